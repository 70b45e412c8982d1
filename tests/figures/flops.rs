//! `useful_flops` is what the HLO asks for, against counts worked out from the shapes.

use crate::{counted_loop, timed};

fn flops(text: &str) -> u64 {
    let report = timed(text);
    assert_eq!(report.steps.iter().map(|step| step.profile.useful_flops).sum::<u64>(), report.total.useful_flops);
    report.total.useful_flops
}

const PLAIN: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

#[test]
fn a_dot_counts_alike_on_any_unit_and_in_any_number_of_passes() {
    for (operands, result, extra) in [
        ("bf16", "f32", ""),
        ("f32", "f32", ", operand_precision={highest,highest}"),
        ("f16", "f16", ""),
        ("s32", "s32", ""),
    ] {
        let text = format!(
            "ENTRY e {{ a = {operands}[72,200] parameter(0)  b = {operands}[200,130] parameter(1)
                        ROOT c = {result}[72,130] dot(a, b), {PLAIN}{extra} }}"
        );
        assert_eq!(flops(&text), 2 * 72 * 200 * 130, "{operands}");
    }
    let outer = "ENTRY e { a = f32[64] parameter(0)  b = f32[256] parameter(1)  ROOT c = f32[64,256] dot(a, b) }";
    assert_eq!(flops(outer), 2 * 64 * 256);
}

#[test]
fn a_convolution_counts_padding_at_its_edges_but_no_holes() {
    let convolution = |input: &str, kernel: &str, result: &str, attributes: &str| {
        flops(&format!(
            "ENTRY e {{ x = bf16[{input}] parameter(0)  k = bf16[{kernel}] parameter(1)
                        ROOT y = bf16[{result}] convolution(x, k), dim_labels=b0f_0io->b0f, {attributes} }}"
        ))
    };
    assert_eq!(convolution("2,40,64", "3,64,32", "2,40,32", "window={size=3 pad=1_1}"), 2 * 2 * 40 * 3 * 64 * 32);
    assert_eq!(
        convolution("2,40,64", "3,1,64", "2,38,64", "window={size=3}, feature_group_count=64"),
        2 * 2 * 38 * 3 * 64
    );
    // In a transposed convolution each input meets each tap once, whether it is compiled in phases or not.
    for stride in [2u64, 8] {
        let (kernel, result) = (format!("{stride},64,32"), format!("2,{},32", 10 * stride));
        let window = format!("window={{size={stride} pad={0}_{0} lhs_dilate={stride}}}", stride - 1);
        assert_eq!(convolution("2,10,64", &kernel, &result, &window), 2 * 2 * 10 * stride * 64 * 32);
    }
}

#[test]
fn a_ragged_dot_counts_each_row_with_its_own_group_alone() {
    let text = "ENTRY e { x = bf16[256,128] parameter(0)  w = bf16[8,128,384] parameter(1)  sizes = s32[8] parameter(2)
                  ROOT y = bf16[256,384] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={1},
                    lhs_ragged_dims={0}, rhs_group_dims={0} }";
    assert_eq!(flops(text), 2 * 256 * 128 * 384);
}

#[test]
fn a_loop_counts_each_trip_and_what_it_would_only_repeat_once() {
    let product = 2 * 128 * 128 * 128;
    let body = format!(
        "x = bf16[128,128] get-tuple-element(state), index=1
         w = bf16[128,128] get-tuple-element(state), index=2
         same = bf16[128,128] dot(w, w), {PLAIN}
         unused = bf16[128,128] dot(x, x), {PLAIN}
         y = bf16[128,128] dot(x, same), {PLAIN}"
    );
    let text = format!(
        "{} ENTRY e {{ x = bf16[128,128] parameter(0)  w = bf16[128,128] parameter(1)  zero = s32[] constant(0)
           first = (s32[], bf16[128,128], bf16[128,128]) tuple(zero, x, w)
           last = (s32[], bf16[128,128], bf16[128,128]) while(first), condition=test, body=step
           ROOT y = bf16[128,128] get-tuple-element(last), index=1 }}",
        counted_loop("bf16[128,128], bf16[128,128]", 9, &body, "y, w")
    );
    assert_eq!(flops(&text), 9 * product + product);
}

/// `mask` defines `visible` from the iotas `row` and `column`.
fn attention(mask: &str, fill: &str) -> String {
    format!(
        "ENTRY e {{
           q = bf16[512,64] parameter(0)  k = bf16[64,512] parameter(1)  v = bf16[512,64] parameter(2)
           padding = pred[512,512] parameter(3)
           scores = f32[512,512] dot(q, k), {PLAIN}
           row = s32[512,512] iota(), iota_dimension=0
           column = s32[512,512] iota(), iota_dimension=1
           causal = pred[512,512] compare(row, column), direction=GE
           {mask}
           fill = f32[] constant({fill})  fills = f32[512,512] broadcast(fill)
           masked = f32[512,512] select(visible, scores, fills)
           least = f32[] constant(-inf)
           top = f32[512] reduce(masked, least), dimensions={{1}}, to_apply=max
           tops = f32[512,512] broadcast(top), dimensions={{0}}
           shifted = f32[512,512] subtract(masked, tops)
           weights = f32[512,512] exponential(shifted)
           ROOT out = f32[512,64] dot(weights, v), {PLAIN} }}"
    )
}

#[test]
fn scores_that_a_mask_hides_do_not_count_whether_or_not_they_are_skipped() {
    let of_scores = |scores: u64| 2 * 2 * 64 * scores;
    let (all, triangle) = (512 * 512, 512 * 513 / 2);
    let causal = "visible = pred[512,512] copy(causal)";
    assert_eq!(flops(&attention(causal, "-1e30")), of_scores(triangle));
    assert_eq!(flops(&attention("visible = pred[512,512] and(causal, padding)", "-inf")), of_scores(triangle));
    // These fills are too small to hide a score for certain, and this mask is not known.
    assert_eq!(flops(&attention(causal, "-1e9")), of_scores(all));
    assert_eq!(flops(&attention("visible = pred[512,512] or(causal, padding)", "-inf")), of_scores(all));

    let window = "width = s32[] constant(100)  widths = s32[512,512] broadcast(width)
                  ahead = s32[512,512] add(column, widths)
                  near = pred[512,512] compare(row, ahead), direction=LT
                  visible = pred[512,512] and(causal, near)";
    let band: u64 = (0..512).map(|row| (row + 1).min(100)).sum();
    assert_eq!(flops(&attention(window, "-inf")), of_scores(band));

    let row = |row: usize| {
        format!("{{{}}}", (0..512).map(|column| if column <= row { "1" } else { "0" }).collect::<Vec<_>>().join(","))
    };
    let written_out =
        format!("visible = pred[512,512] constant({{{}}})", (0..512).map(row).collect::<Vec<_>>().join(","));
    assert_eq!(flops(&attention(&written_out, "-inf")), of_scores(triangle));
}

#[test]
fn the_benchmarks_count_what_their_formulas_say() {
    let count = |name: &str| {
        let text = std::fs::read_to_string(format!("examples/benchmark/{name}.hlo")).unwrap();
        let module = tpuc::Module::parse(text, name, &Default::default()).unwrap();
        let program = module.compile(&Default::default(), &Default::default()).unwrap();
        program.time(&Default::default(), &mut ()).unwrap().total.useful_flops
    };
    // Eight heads of 2,048 positions and 128 features, with two products each.
    assert_eq!(count("attention_2k"), 8 * 2 * 2 * 128 * 2048 * 2048);
    assert_eq!(count("attention_causal"), 8 * 2 * 2 * 128 * (2048 * 2049 / 2));
    // Each product of the forward pass has two in the backward pass, however often the compiler works out scores.
    assert_eq!(count("gpt2_block_train"), 3 * count("gpt2_block"));
}
