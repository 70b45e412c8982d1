//! The figures that people decide on: useful work, least traffic and the roofline, and timing from shapes alone.

mod flops;
mod random_inputs;
mod roofline;
mod timing;
mod traffic;

use tpuc::{Module, Options, ParseOptions, Program, Report, RunOptions, Target};

const REDUCERS: &str = "
    add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    max { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] maximum(a, b) }
    add_s32 { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
    less { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }";

/// `text` may start with attributes of the module, and may use the reducers above.
fn module(text: &str) -> Module {
    let (attributes, computations) = if text.starts_with(',') { text.split_once('\n').unwrap() } else { ("", text) };
    let text = format!("HloModule test{attributes}\n{REDUCERS}\n{computations}");
    Module::parse(&text, "test.hlo", &ParseOptions::default()).unwrap_or_else(|error| panic!("{error}"))
}

fn compiled(text: &str, target: &str) -> Program {
    module(text).compile(&Target::load(target).unwrap(), &Options::default()).unwrap()
}

fn timed(text: &str) -> Report {
    let report = compiled(text, "v5e").time(&RunOptions::default(), &mut ()).unwrap();
    assert!(report.roofline_share <= 1.0, "{} of the roofline", report.roofline_share);
    report
}

/// The computations `test` and `step` of a loop whose state is `(s32[] i, STATE)`, while `i` is below `bound`.
/// `body` may use `state`, `i` and `zero`, and `next` lists the rest of the next state.
fn counted_loop(state: &str, bound: u32, body: &str, next: &str) -> String {
    format!(
        "test {{
           state = (s32[], {state}) parameter(0)
           i = s32[] get-tuple-element(state), index=0
           bound = s32[] constant({bound})
           ROOT goes_on = pred[] compare(i, bound), direction=LT
         }}
         step {{
           state = (s32[], {state}) parameter(0)
           i = s32[] get-tuple-element(state), index=0
           zero = s32[] constant(0)
           one = s32[] constant(1)
           after = s32[] add(i, one)
           {body}
           ROOT next = (s32[], {state}) tuple(after, {next})
         }}"
    )
}
