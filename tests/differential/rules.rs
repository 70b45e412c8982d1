//! Each rule of the optimiser, and each kind of choice that extraction makes, fires on programs that are generated for
//! it, and those agree with the evaluator.

use proptest::strategy::{Strategy, ValueTree};
use tpuc_compiler::Optimisation::{self, *};
use tpuc_compiler::{Options, Stage, emit};

use crate::case::Case;
use crate::generated::{check, on_any_target, programs_wanted, runner};
use crate::generator::{Builder, programs_of};

struct Rule {
    motif: fn(&mut Builder),
    optimisation: Optimisation,
    /// It has fired if the lines with this word change when its optimisation is switched off. The e-graph's rules go by
    /// their names.
    word: &'static str,
}

impl Rule {
    fn fires_on(&self, case: &Case) -> bool {
        let stage = if self.optimisation == Fusion { Stage::Fused } else { Stage::Rewritten };
        let lines = |disabled: &[Optimisation]| {
            let mut options = Options::default();
            options.disabled = disabled.into();
            let text = emit(&case.module, case.target.as_ref().unwrap(), &options, stage).unwrap();
            // Without the names of values, which any other change may shift.
            let words = |line: &str| line.split(' ').filter(|word| !word.contains('%')).collect::<String>();
            text.lines().filter(|line| line.contains(self.word)).map(words).collect::<Vec<_>>()
        };
        lines(&[]) != lines(&[self.optimisation])
    }

    /// Checks `count` programs on which it fires, which at least one in forty must be.
    fn assert_sound(&self, count: u64) {
        let programs = on_any_target(programs_of(self.motif));
        let case = |number| {
            let text = programs.new_tree(&mut runner(number)).unwrap().current();
            (Case::parse(&text, "generated").unwrap(), text)
        };
        let fired = (0..40 * count).map(case).filter(|(case, _)| self.fires_on(case)).take(count as usize);
        let checked = fired.map(|(case, text)| check(&case).unwrap_or_else(|reason| panic!("{reason}\n{text}")));
        assert_eq!(checked.count() as u64, count, "it fires too seldom");
    }
}

macro_rules! rules {
    ($($name:ident: $motif:ident, $optimisation:ident, $word:literal, one in $share:literal;)*) => {$(
        #[test]
        fn $name() {
            let rule = Rule { motif: Builder::$motif, optimisation: $optimisation, word: $word };
            rule.assert_sound(programs_wanted().div_ceil($share));
        }
    )*};
}

rules! {
    mask_through_number: mask_as_number, Algebra, " ne ", one in 25;
    divide_by_reciprocal: shared_divisor, Algebra, "divide-by-reciprocal", one in 25;
    scale_after_contraction: scaled_rows, Algebra, "scale-after-contraction", one in 25;
    narrow_before_update: narrowed_stack, Algebra, "narrow-before-update", one in 25;
    compose_views: work_between_transposes, Layout, "view", one in 25;
    elementwise_in_operand_layout: work_on_a_transpose, Layout, "add", one in 25;
    reduce_in_operand_layout: reduced_transpose, Layout, "reduce", one in 25;
    contract_in_operand_layout: product_of_a_transpose, Layout, "contract", one in 25;
    exchange_rows_and_weights: transposed_product, Layout, "contract", one in 25;
    work_in_a_roomier_layout: narrow_work, Layout, "reduce", one in 50;
    reduce_off_the_lanes: integer_row_maximum, Layout, "reduce", one in 50;
    read_from_copy: strided_lanes, Layout, "read-from-copy", one in 25;
    turned_update: interleaved_lanes, Layout, "update", one in 25;
    inline_a_shared_value: shared_producer, Fusion, "for", one in 25;
    skip_hidden_blocks: long_causal_attention, CausalSkipping, "contract", one in 25;
    cut_a_gradient_into_bands: attention_gradient, CausalSkipping, "contract", one in 50;
    update_stacks_in_place: loop_over_stacks, Residency, "update", one in 10;
}
