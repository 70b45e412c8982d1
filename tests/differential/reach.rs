//! Counts the generated programs that reach each of the compiler's special cases, since a long clean run says nothing of
//! code that it never ran. With `--nocapture`, the test prints the counts.

use proptest::strategy::{Strategy, ValueTree};
use tpuc_compiler::Optimisation::{self, CausalSkipping, Fusion, Residency};
use tpuc_compiler::{Options, Stage, emit};

use crate::case::Case;
use crate::generated::{cases, programs_wanted, runner};
use crate::generator::GRADIENT_SCALE;
use crate::numerics::{LARGE_SHARE, LARGE_STEPS};

struct Compiled {
    hlo: String,
    case: Case,
    kernels: String,
}

impl Compiled {
    fn of(hlo: String) -> Compiled {
        let case = Case::parse(&hlo, "generated").unwrap();
        Compiled { kernels: text_of(&case, Stage::Kernel, &[]), hlo, case }
    }

    fn has(&self, opcode: &str) -> bool {
        self.hlo.contains(&format!(" {opcode}("))
    }

    /// The rewritten graph's count of a word, less its count without an optimisation.
    fn gains(&self, word: &str, optimisation: Optimisation) -> isize {
        let count =
            |disabled: &[Optimisation]| text_of(&self.case, Stage::Rewritten, disabled).matches(word).count() as isize;
        count(&[]) - count(&[optimisation])
    }

    fn has_a_long_constant(&self) -> bool {
        self.hlo.lines().any(|line| line.contains(" constant(") && line.len() > 100_000)
    }

    fn has_bands(&self) -> bool {
        self.has("exponential") && self.gains(" contract ", CausalSkipping) > 1
    }

    /// Such as `block0: f32[a0+2, a1/128] in r3`.
    fn has_a_halo(&self) -> bool {
        let is_wider = |line: &str| {
            line.split('+')
                .skip(1)
                .any(|rest| rest.starts_with(|it: char| it.is_ascii_digit()) && rest[1..].starts_with([',', ']']))
        };
        let blocks = self.kernels.lines().filter(|line| line.trim_start().starts_with("block") && line.contains(": "));
        blocks.filter(|line| !line.contains(" within ")).filter_map(|line| line.split(" in ").next()).any(is_wider)
    }

    fn vector(&self) -> String {
        text_of(&self.case, Stage::Vector, &[])
    }

    /// What goes into the transposer is then the `or` of two halves.
    fn transposes_pairs(&self) -> bool {
        let vector = self.vector();
        vector
            .lines()
            .zip(vector.lines().skip(1))
            .any(|(made, used)| made.contains("= vor ") && used.contains("vtranspose"))
    }

    fn has_line(&self, words: &[&str]) -> bool {
        self.kernels.lines().any(|line| words.iter().all(|word| line.contains(word)))
    }
}

fn text_of(case: &Case, stage: Stage, disabled: &[Optimisation]) -> String {
    let mut options = Options::default();
    options.disabled = disabled.into();
    emit(&case.module, case.target.as_ref().unwrap(), &options, stage).unwrap()
}

/// Whether the text of some stage shows that a program has reached a special case.
type Sign = fn(&Compiled) -> bool;

const SIGNS: &[(&str, Sign)] = &[
    ("a sorting network", |it| (it.has("sort") || it.has("topk")) && it.has_line(&["= network", "select"])),
    ("a network of prefix sums", |it| !it.has("sort") && !it.has("topk") && it.has_line(&["= network"])),
    ("a scatter in VMEM", |it| it.has_line(&["= scatter"])),
    ("a scatter in batches", |it| it.has_line(&["a batch of the scatter"])),
    ("a ragged dot in tiles", |it| {
        it.has("ragged-dot") && it.has_line(&["shift-right-arithmetic", "iota", "accumulate"])
    }),
    ("a window with a halo", |it| it.has("slice") && it.has_a_halo()),
    ("two heads in one tile", |it| it.has_line(&[" paired "])),
    ("a kept window", |it| it.has_line(&["if step <"])),
    ("a stack that is not filled", |it| it.has("while") && it.gains(" undefined", Residency) > 0),
    ("an update sunk into its stack", |it| it.has("while") && it.gains(" update ", Residency) < 0),
    ("a loop's state split into components", |it| it.has("while") && it.gains(" carried ", Fusion) > 0),
    ("attention in bands", Compiled::has_bands),
    ("attention's gradient in bands", |it| it.hlo.contains(GRADIENT_SCALE) && it.has_bands()),
    ("a gradient with no mask", |it| {
        let is_masked = it.hlo.contains("length.") || it.hlo.contains("direction=GE");
        it.hlo.contains(GRADIENT_SCALE) && !is_masked && it.gains(" update ", CausalSkipping) > 0
    }),
    ("a mask that is written out", |it| it.has_a_long_constant() && it.has_bands()),
    ("padding that is skipped", |it| it.hlo.contains("length.") && it.gains(" conditional", CausalSkipping) > 0),
    ("rolls of one copy", |it| it.hlo.matches(" concatenate(").count() > 1 && it.has_a_halo()),
    ("jammed loops", |it| it.has("dot") && it.vector().lines().any(|line| line.contains(" | "))),
    ("two tiles transposed at once", |it| it.has("transpose") && it.transposes_pairs()),
];

/// How many of the first programs show each sign.
fn count(programs: &impl Strategy<Value = String>, first: u64) -> Vec<usize> {
    let mut counts = vec![0; SIGNS.len()];
    for number in 0..first {
        let compiled = Compiled::of(programs.new_tree(&mut runner(number)).unwrap().current());
        for (count, (_, sign)) in counts.iter_mut().zip(SIGNS) {
            *count += usize::from(sign(&compiled));
        }
    }
    counts
}

#[test]
fn generated_programs_reach_each_special_case() {
    let (mixed, of_each_large_step) = (8 * programs_wanted(), 4 * programs_wanted() / LARGE_SHARE);
    let mut counts = count(&cases(), mixed);
    let large = LARGE_STEPS.map(|programs| count(&programs(), of_each_large_step));
    for (sign, (count, (name, _))) in counts.iter_mut().zip(SIGNS).enumerate() {
        let in_large: usize = large.iter().map(|counts| counts[sign]).sum();
        println!(
            "{count} of {mixed}, and {in_large} of {} large ones: {name}",
            of_each_large_step * large.len() as u64
        );
        *count += in_large;
    }
    assert!(!counts.contains(&0), "some special case is never reached");
}
