use tpuc_frontend::{ParseOptions, parse};

use super::decisions::Decision;
use super::*;
use crate::graph::Op;
use crate::rewrite::classes::Class;
use crate::rewrite::egraph::EGraph;
use crate::rewrite::rewritten::Storage;
use crate::rewrite::rules;

/// Attention with two heads on the sublanes, a shared divisor, a strided slice and a concatenation: work for every
/// kind of move.
const PROGRAM: &str = "
    add {
        a = f32[] parameter(0)
        b = f32[] parameter(1)
        ROOT sum = f32[] add(a, b)
    }
    max {
        a = f32[] parameter(0)
        b = f32[] parameter(1)
        ROOT larger = f32[] maximum(a, b)
    }
    ENTRY main {
        q = f32[LENGTH,2,64] parameter(0)
        k = f32[LENGTH,2,64] parameter(1)
        even = f32[LENGTH,2,32] slice(q), slice={[0:LENGTH], [0:2], [0:64:2]}
        odd = f32[LENGTH,2,32] slice(q), slice={[0:LENGTH], [0:2], [1:64:2]}
        halves = f32[LENGTH,2,64] concatenate(odd, even), dimensions={2}
        scores = f32[2,LENGTH,LENGTH] dot(halves, k), lhs_batch_dims={1}, rhs_batch_dims={1},
            lhs_contracting_dims={2}, rhs_contracting_dims={2}
        least = f32[] constant(-inf)
        most = f32[2,LENGTH] reduce(scores, least), dimensions={2}, to_apply=max
        mosts = f32[2,LENGTH,LENGTH] broadcast(most), dimensions={0,1}
        below = f32[2,LENGTH,LENGTH] subtract(scores, mosts)
        e = f32[2,LENGTH,LENGTH] exponential(below)
        zero = f32[] constant(0)
        total = f32[2,LENGTH] reduce(e, zero), dimensions={2}, to_apply=add
        totals = f32[2,LENGTH,LENGTH] broadcast(total), dimensions={0,1}
        p = f32[2,LENGTH,LENGTH] divide(e, totals)
        y = f32[2,LENGTH,64] dot(p, k), lhs_batch_dims={0}, rhs_batch_dims={1},
            lhs_contracting_dims={2}, rhs_contracting_dims={0}
        ROOT t = f32[LENGTH,2,64] transpose(y), dimensions={1,0,2}
    }";

/// Runs `check` on the program at a length that stays in VMEM, one that does not, and one whose rows do not fit it.
fn at_each_length(check: impl Fn(&Setting)) {
    let (target, options) = (Target::builtin("v3").unwrap(), Options::default());
    for length in ["50", "2048", "32768"] {
        let module = parse(&PROGRAM.replace("LENGTH", length), "test", &ParseOptions::default()).unwrap();
        let (graph, _) = crate::simplify::simplify(&module, &Target::default(), &options).unwrap();
        let scopes = Scopes::of(&graph);
        let classes = Classes::of(&EGraph::grow(&graph, &rules::enabled(&options)), &graph, &scopes);
        check(&Setting::new(&classes, &scopes, &target, &options));
    }
}

#[test]
fn the_search_improves_on_its_start() {
    at_each_length(|setting| {
        let start = start::inline(setting, Decisions::of_input(setting.classes), Inlining::WhereverFree);
        let chosen = choose(setting, &Options::default());
        assert!(chosen.total_cycles() < Extraction::new(setting, start).total_cycles());
    });
}

#[test]
fn what_was_kept_up_to_date_is_what_comes_of_starting_afresh() {
    at_each_length(|setting| {
        let chosen = choose(setting, &Options::default());
        let afresh = Extraction::new(setting, chosen.decisions().clone());
        for class in setting.classes.all.keys() {
            assert!(chosen.nests_of(class).eq(afresh.nests_of(class)), "the nests of {class}");
            assert!(chosen.readers(class) == afresh.readers(class), "the readers of {class}");
        }
        assert!((chosen.total_cycles() / afresh.total_cycles() - 1.0).abs() < 1e-9);
    });
}

#[test]
fn a_contraction_is_never_respelled_into_a_layout_that_it_cannot_have() {
    at_each_length(|setting| {
        let mut extraction = Extraction::new(
            setting,
            start::inline(setting, Decisions::of_input(setting.classes), Inlining::WhereverFree),
        );
        let has_both =
            |(_, class): &(ClassId, &Class)| matches!(class.op, Op::Contract { .. }) && class.spellings.len() > 1;
        let (class, _) = setting.classes.all.iter().find(has_both).unwrap();
        let heads_on_lanes = Decision { spelling: 1, storage: Storage::Stored, order: [1, 2, 0][..].into() };
        assert!(extraction.apply([(class, heads_on_lanes)]));
        moves::respell(&mut extraction, class, Freedom { storage: false, layout: false });
        assert!(extraction.decisions()[class].spelling == 0 || setting.classes[class].dims[1] > 50);
        assert_eq!(emit::emit(&extraction).verify(), Ok(()));
    });
}

#[test]
fn any_choice_of_spellings_is_acyclic() {
    at_each_length(|setting| {
        assert!(setting.classes.all.values().any(|class| class.spellings.len() > 1));
        for (id, class) in &setting.classes.all {
            assert!(class.spellings.iter().flat_map(|spelling| &spelling.children).all(|&child| child < id));
        }
    });
}
