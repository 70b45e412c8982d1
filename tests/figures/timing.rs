//! Timing from shapes: what a run without tensors works out, what it makes up, and when it asks for inputs.

use tpuc::{ErrorKind, Program, Report, RunOptions, Tensor};

use crate::{compiled, counted_loop};

const TARGETS: [&str; 2] = ["v3", "v6e"];

fn full_run(program: &Program, inputs: &[Tensor]) -> Report {
    let mut device = program.load().unwrap();
    device.write_all(inputs).unwrap();
    device.run(&RunOptions::default(), &mut ()).unwrap()
}

/// With only the inputs of these numbers.
fn time_given(program: &Program, inputs: &[Tensor], given: &[usize]) -> Result<Report, tpuc::Error> {
    let inputs: Vec<_> = (0..inputs.len()).map(|at| given.contains(&at).then(|| inputs[at].clone())).collect();
    program.time_with(&inputs, &RunOptions::default(), &mut ())
}

fn made_up(report: &Report) -> Vec<&str> {
    report.made_up_indices.iter().map(|source| &*source.hlo_name).collect()
}

/// A loop whose trip count is `count`, which `instructions` define. Parameter 0 is `weights`.
fn loop_of_length(instructions: &str) -> String {
    format!(
        "test {{ state = (s32[], f32[8,128]) parameter(0)  left = s32[] get-tuple-element(state), index=0
                 zero = s32[] constant(0)  ROOT goes_on = pred[] compare(left, zero), direction=GT }}
         step {{ state = (s32[], f32[8,128]) parameter(0)  left = s32[] get-tuple-element(state), index=0
                 x = f32[8,128] get-tuple-element(state), index=1  y = f32[8,128] tanh(x)
                 one = s32[] constant(1)  fewer = s32[] subtract(left, one)
                 ROOT next = (s32[], f32[8,128]) tuple(fewer, y) }}
         ENTRY e {{ weights = f32[8,128] parameter(0)  zero = s32[] constant(0)  nought = f32[] constant(0)
           {instructions}
           mask = s32[] constant(63)  trips = s32[] and(count, mask)
           first = (s32[], f32[8,128]) tuple(trips, weights)
           ROOT last = (s32[], f32[8,128]) while(first), condition=test, body=step }}"
    )
}

#[test]
fn a_trip_count_is_worked_out_through_every_unit() {
    let sum_of_products = |operands: &str, sums: &str, contracted: &str| {
        format!(
            "a = s32[21,45] parameter(1)  b = s32[45,45] parameter(2)
             x = {operands}[21,45] convert(a)  w = {operands}[45,45] convert(b)
             sums = {sums}[21,45] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{contracted}}}
             whole = s32[21,45] convert(sums)
             count = s32[] reduce(whole, zero), dimensions={{0,1}}, to_apply=add_s32"
        )
    };
    let cases = [
        "count = s32[] parameter(1)".to_owned(),
        sum_of_products("bf16", "f32", "0"),
        sum_of_products("bf16", "f32", "1"),
        sum_of_products("s8", "s32", "0"),
        sum_of_products("s8", "s32", "1"),
        "a = f32[37,150] parameter(1)  b = f32[150,37] transpose(a), dimensions={1,0}  c = f32[150,37] exponential(b)
         rows = f32[150] reduce(c, nought), dimensions={1}, to_apply=add  whole = s32[150] convert(rows)
         count = s32[] reduce(whole, zero), dimensions={0}, to_apply=add_s32"
            .to_owned(),
        "a = pred[13,70] parameter(1)  b = bf16[13,70] parameter(2)  c = bf16[13,70] abs(b)
         differs = pred[13,70] compare(b, c), direction=NE  both = pred[13,70] and(a, differs)
         whole = s32[13,70] convert(both)  count = s32[] reduce(whole, zero), dimensions={0,1}, to_apply=add_s32"
            .to_owned(),
        "a = s32[300] parameter(1)  sorted = s32[300] sort(a), dimensions={0}, to_apply=less
         some = s32[1] slice(sorted), slice={[200:201]}  count = s32[] reshape(some)"
            .to_owned(),
        // The known part of an array stays known beside the rest.
        "a = s32[8,50] parameter(1)  b = s32[8,128] convert(weights)
         both = s32[8,178] concatenate(a, b), dimensions={1}  twice = s32[8,178] add(both, both)
         some = s32[8,40] slice(twice), slice={[0:8], [5:45]}
         count = s32[] reduce(some, zero), dimensions={0,1}, to_apply=add_s32"
            .to_owned(),
    ];
    for (case, target) in cases.iter().flat_map(|case| TARGETS.map(|target| (case, target))) {
        let program = compiled(&loop_of_length(case), target);
        let (mut lengths, all_but_weights) = (Vec::new(), [1, 2]);
        for seed in 0..4 {
            let inputs = program.random_inputs(seed).unwrap();
            let timed =
                time_given(&program, &inputs, &all_but_weights).unwrap_or_else(|error| panic!("{case}\n{error}"));
            assert_eq!(timed, full_run(&program, &inputs), "{case}");
            assert_eq!(time_given(&program, &inputs, &[0]).unwrap_err().kind(), ErrorKind::NeedsInputs, "{case}");
            lengths.push(timed.total.cycles);
        }
        assert!(case.contains("sort") || lengths.iter().any(|&cycles| cycles != lengths[0]), "{case}");
    }
}

#[test]
fn one_unknown_term_makes_a_sum_unknown() {
    for operands in ["bf16", "s8"] {
        let sums = if operands == "s8" { "s32" } else { "f32" };
        let program = compiled(
            &loop_of_length(&format!(
                "a = s32[8,44] parameter(1)  b = s32[45,130] parameter(2)
                 column = f32[8,1] slice(weights), slice={{[0:8], [0:1]}}  c = s32[8,1] convert(column)
                 joined = s32[8,45] concatenate(a, c), dimensions={{1}}
                 x = {operands}[8,45] convert(joined)  w = {operands}[45,130] convert(b)
                 sums = {sums}[8,130] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
                 whole = s32[8,130] convert(sums)
                 count = s32[] reduce(whole, zero), dimensions={{0,1}}, to_apply=add_s32"
            )),
            "v3",
        );
        let inputs = program.random_inputs(0).unwrap();
        assert_eq!(time_given(&program, &inputs, &[1, 2]).unwrap_err().kind(), ErrorKind::NeedsInputs);
        assert_eq!(time_given(&program, &inputs, &[0, 1, 2]).unwrap(), full_run(&program, &inputs));
    }
}

fn lookup(ids: &str) -> String {
    format!(
        "ENTRY e {{ table = bf16[5000,256] parameter(0)  {ids}
           ROOT rows = bf16[100,256] gather(table, ids), offset_dims={{1}}, collapsed_slice_dims={{0}},
             start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,256}} }}"
    )
}

#[test]
fn indices_are_made_up_and_named_only_where_they_are_not_known() {
    let constant = format!(
        "ids = s32[100] constant({{{}}})",
        (0..100).map(|at| (at * 37).to_string()).collect::<Vec<_>>().join(",")
    );
    let computed = "x = f32[100] parameter(1)  y = f32[100] exponential(x)  ids = s32[100] convert(y)";
    let cases = [(&*constant, vec![]), ("ids = s32[100] parameter(1)", vec!["rows"]), (computed, vec!["rows"])];
    for ((ids, names), target) in cases.iter().flat_map(|case| TARGETS.map(|target| (case, target))) {
        let program = compiled(&lookup(ids), target);
        let inputs = program.random_inputs(0).unwrap();
        let (full, from_shapes) = (full_run(&program, &inputs), time_given(&program, &inputs, &[]).unwrap());
        assert_eq!(made_up(&from_shapes), *names);
        assert_eq!(from_shapes.total, full.total);
        assert_eq!(time_given(&program, &inputs, &[1]).unwrap(), full);
    }
}

#[test]
fn a_position_that_follows_from_a_counter_is_known_and_one_from_a_parameter_is_made_up() {
    let text = |position: &str| {
        let body = "cache = f32[64,128] get-tuple-element(state), index=1
                    positions = s32[32] get-tuple-element(state), index=2
                    picked = s32[1] dynamic-slice(positions, i), dynamic_slice_sizes={1}  at = s32[] reshape(picked)
                    value = f32[] convert(i)  row = f32[1,128] broadcast(value)
                    written = f32[64,128] dynamic-update-slice(cache, row, at, zero)";
        format!(
            "{} ENTRY e {{ cache = f32[64,128] parameter(0)  positions = s32[32] {position}  zero = s32[] constant(0)
               first = (s32[], f32[64,128], s32[32]) tuple(zero, cache, positions)
               ROOT last = (s32[], f32[64,128], s32[32]) while(first), condition=test, body=step }}",
            counted_loop("f32[64,128], s32[32]", 32, body, "written, positions")
        )
    };
    for (position, names) in [("iota(), iota_dimension=0", vec![]), ("parameter(1)", vec!["written"])] {
        let program = compiled(&text(position), "v5e");
        let report = program.time(&RunOptions::default(), &mut ()).unwrap();
        assert_eq!(made_up(&report), names);
        assert_eq!(report.total, full_run(&program, &program.random_inputs(0).unwrap()).total);
    }
}

#[test]
fn a_scatter_takes_as_long_however_its_indices_repeat() {
    let program = compiled(
        "ENTRY e { table = f32[2000,256] parameter(0)  ids = s32[1500] parameter(1)  rows = f32[1500,256] parameter(2)
           ROOT sums = f32[2000,256] scatter(table, ids, rows), update_window_dims={1}, inserted_window_dims={0},
             scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add }",
        "v3",
    );
    let mut inputs = program.random_inputs(0).unwrap();
    let (from_shapes, typical) = (time_given(&program, &inputs, &[]).unwrap(), full_run(&program, &inputs));
    assert_eq!(made_up(&from_shapes), ["sums"]);
    assert_eq!(from_shapes, time_given(&program, &inputs, &[]).unwrap());
    assert_eq!(from_shapes.total.cycles, typical.total.cycles);

    inputs[1] = Tensor::zeros(inputs[1].shape()).unwrap();
    let all_alike = time_given(&program, &inputs, &[1]).unwrap();
    assert_eq!(all_alike, full_run(&program, &inputs));
    assert_eq!(all_alike.total.cycles, typical.total.cycles);
}

#[test]
fn a_binary_and_a_listing_are_timed_as_their_hlo_is() {
    let program = compiled(&lookup("ids = s32[100] parameter(1)"), "v3");
    let time = |program: &Program| program.time(&RunOptions::default(), &mut ()).unwrap();
    assert_eq!(time(&Program::from_bytes(&program.to_bytes(), "a.tpu").unwrap()), time(&program));
    assert_eq!(time(&Program::assemble(program.listing(), "a.tpus").unwrap()), time(&program));
}

#[test]
fn an_input_of_another_shape_is_refused() {
    let program = compiled(&lookup("ids = s32[100] parameter(1)"), "v3");
    let ids = program.random_inputs(0).unwrap().pop();
    let error = program.time_with(&[ids], &RunOptions::default(), &mut ()).unwrap_err();
    assert!(error.to_string().contains("parameter 0 (table) is bf16[5000,256], but the input is s32[100]"), "{error}");
}
