//! Callbacks into the host: their values, their order, and what they cost.

use std::ops::ControlFlow;

use tpuc::internal::Callbacks;
use tpuc::{ErrorKind, Level, Observer, Program, RunOptions, Shape, Tensor};

use crate::support::Job;

/// Callback 0 doubles its array, and the others only note the first element of theirs.
struct Host {
    callbacks: Callbacks,
    heard: Vec<(u32, f64)>,
}

impl Observer for Host {
    fn progress(&mut self, _: u64) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }

    fn call_back(&mut self, number: u32, words: &mut [u32]) -> Result<(), String> {
        self.callbacks.answer(number, words, |operands| {
            self.heard.push((number, operands[0].values().next().unwrap()));
            let doubled: Vec<f64> = operands[0].values().map(|value| 2.0 * value).collect();
            Ok((number == 0).then(|| Tensor::from_values(operands[0].shape(), &doubled).unwrap()).into_iter().collect())
        })
    }
}

fn call(number: u32, operand: &str) -> String {
    format!("custom-call({operand}), custom_call_target=\"tpuc.callback\", backend_config={{index = {number} : ui64}}")
}

/// Nothing uses the results of callbacks 1 to 4. They lie before a loop, in its condition, in a branch of its body and after it.
fn job() -> Job {
    let state = "(s32[], bf16[3,200])";
    Job::of(&format!(
        "more {{
           state = {state} parameter(0)
           trip = s32[] get-tuple-element(state), index=0
           told = () {}
           trips = s32[] constant(2)
           ROOT is_early = pred[] compare(trip, trips), direction=LT
         }}
         quiet {{\n trip = s32[] parameter(0)\n ROOT nothing = token[] after-all()\n}}
         loud {{\n trip = s32[] parameter(0)\n told = () {}\n ROOT nothing = token[] after-all()\n}}
         body {{
           state = {state} parameter(0)
           trip = s32[] get-tuple-element(state), index=0
           x = bf16[3,200] get-tuple-element(state), index=1
           doubled = bf16[3,200] {}
           told = token[] conditional(trip, trip, trip), branch_computations={{quiet, loud}}
           one = s32[] constant(1)
           next_trip = s32[] add(trip, one)
           ROOT next = {state} tuple(next_trip, doubled)
         }}
         ENTRY e {{
           x = bf16[3,200] parameter(0)
           zero = s32[] constant(0)
           before = () {}
           first = {state} tuple(zero, x)
           last = {state} while(first), condition=more, body=body
           after = () {}
           ROOT y = bf16[3,200] get-tuple-element(last), index=1
         }}",
        call(2, "trip"),
        call(3, "trip"),
        call(0, "x"),
        call(1, "zero"),
        call(4, "zero"),
    ))
}

fn loaded(program: &Program) -> tpuc::Device {
    let values: Vec<f64> = (0..600).map(|at| f64::from(at % 50 + 5)).collect();
    let mut device = program.load().unwrap();
    device.write(0, &Tensor::from_values(Shape::new("bf16", [3, 200]).unwrap(), &values).unwrap()).unwrap();
    device
}

#[test]
fn callbacks_run_in_the_order_of_the_text_on_every_kind_of_core() {
    let (mut unoptimised, two_cores) = (job(), job().on_slice("v4", "1x1x1"));
    unoptimised.options.level = Level::O0;
    for job in [job(), job().on("v4"), job().on("v6e"), unoptimised, two_cores] {
        for seed in [None, Some(1), Some(2)] {
            let mut host = Host { callbacks: Callbacks::of(&job.module()), heard: Vec::new() };
            let (mut device, mut options) = (loaded(&job.compile()), RunOptions::default());
            options.dma_jitter = seed;
            let report = device.run(&options, &mut host).unwrap();
            assert_eq!(host.heard, [(1, 0.0), (2, 0.0), (0, 5.0), (2, 1.0), (0, 10.0), (3, 1.0), (2, 2.0), (4, 0.0)]);
            let [result] = &device.results().unwrap()[..] else { panic!("the token must stay hidden") };
            assert!(result.values().eq((0..600).map(|at| f64::from(4 * (at % 50 + 5)))));
            assert!(seed.is_some() || report.total.cycles == job.cycles());
        }
    }
}

#[test]
fn each_callback_takes_a_round_trip_to_the_host() {
    let cycles = |nanoseconds| job().on("v5e").with_figure("launch_ns", nanoseconds).cycles();
    // Eight of them, there and back, at 1.5 GHz.
    assert_eq!(cycles(20_000.0) - cycles(10_000.0), 8 * 2 * 15_000);
}

#[test]
fn a_run_without_a_host_says_where_callbacks_work() {
    let error = loaded(&job().compile()).run(&RunOptions::default(), &mut ()).unwrap_err();
    assert!(error.kind() == ErrorKind::Input && error.to_string().contains("tpuc.jit"), "{error}");
}
