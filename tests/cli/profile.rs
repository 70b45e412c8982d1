//! The profile in the user's terms: names, scopes, groups, and the causes of stalls.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Folder, assert_holds};

const REDUCERS: &str = "
    plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
    larger { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] maximum(a, b) }
    less { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = pred[] compare(a, b), direction=LT }";

const PRODUCT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

/// Takes `s` to `p`.
const SOFTMAX: &str = "
    low = f32[] constant(-inf)
    top = f32[128] reduce(s, low), dimensions={1}, to_apply=larger
    tops = f32[128,128] broadcast(top), dimensions={0}
    shifted = f32[128,128] subtract(s, tops)
    e = f32[128,128] exponential(shifted)
    all = f32[128] reduce(e, zero), dimensions={1}, to_apply=plus
    alls = f32[128,128] broadcast(all), dimensions={0}
    p = f32[128,128] divide(e, alls)";

fn module(body: &str) -> String {
    format!(
        "HloModule m {REDUCERS}
        ENTRY main {{
          x = f32[128,128] parameter(0)
          w = f32[128,128] parameter(1)
          zero = f32[] constant(0)
          {body}
        }}"
    )
}

fn steps(folder: &Folder, flags: &str) -> Vec<Value> {
    folder.succeeds(&format!("run m.hlo --random-inputs --report report.json {flags}"));
    folder.json("report.json")["steps"].as_array().unwrap().clone()
}

fn kernel_steps(folder: &Folder, flags: &str) -> Vec<Value> {
    steps(folder, flags).into_iter().filter(|step| !step["kernel"].is_null()).collect()
}

/// The names of a program's kernel calls, without their numbers.
fn activities(body: &str) -> BTreeSet<String> {
    let folder = Folder::new();
    folder.write("m.hlo", module(body));
    let activity = |step: Value| step["name"].as_str().unwrap().split('.').next().unwrap().to_owned();
    kernel_steps(&folder, "").into_iter().map(activity).collect()
}

#[test]
fn a_kernel_is_named_for_what_it_does() {
    let product = format!("s = f32[128,128] dot(x, w), {PRODUCT}");
    let cases = [
        ("matmul+tanh", format!("{product} ROOT y = f32[128,128] tanh(s)")),
        ("softmax", format!("s = f32[128,128] add(x, w) {SOFTMAX}")),
        ("matmul+softmax", format!("{product} {SOFTMAX}")),
        // With scores too large to pass from one kernel to another.
        (
            "attention",
            format!(
                "q = bf16[2048,128] parameter(2) k = bf16[128,2048] parameter(3) v = f32[2048,128] parameter(4)
                 s = f32[2048,2048] dot(q, k), {PRODUCT} {} ROOT y = f32[2048,128] dot(p, v), {PRODUCT}",
                SOFTMAX.replace("128", "2048")
            ),
        ),
        (
            "matmul+softmax",
            format!("narrow = bf16[128,128] dot(x, w), {PRODUCT} s = f32[128,128] convert(narrow) {SOFTMAX}"),
        ),
        ("sort", "ROOT y = f32[128,128] sort(x), dimensions={1}, to_apply=less".to_owned()),
        ("sum", "ROOT y = f32[128] reduce(x, zero), dimensions={1}, to_apply=plus".to_owned()),
        (
            "cumulative",
            "ROOT y = f32[128,128] reduce-window(x, zero), window={size=128x1 pad=127_0x0_0}, to_apply=plus".to_owned(),
        ),
        (
            "pooling",
            "ROOT y = f32[64,128] reduce-window(x, zero), window={size=2x1 stride=2x1}, to_apply=plus".to_owned(),
        ),
        (
            "convolution",
            "image = f32[1,128,128] reshape(x) taps = f32[3,128,128] parameter(2)
             ROOT y = f32[1,126,128] convolution(image, taps), window={size=3}, dim_labels=b0f_0io->b0f"
                .to_owned(),
        ),
        (
            "scatter",
            "rows = s32[128,1] parameter(2)
             ROOT y = f32[128,128] scatter(x, rows, w), update_window_dims={1}, inserted_window_dims={0},
               scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus"
                .to_owned(),
        ),
    ];
    for (expected, body) in cases {
        let found = activities(&body);
        assert!(found.contains(expected), "{expected} is not among {found:?}");
    }
}

#[test]
fn a_root_of_a_sum_is_a_norm_only_where_it_scales_what_was_summed() {
    let root = "squares = f32[128,128] multiply(x, x)
        all = f32[128] reduce(squares, zero), dimensions={1}, to_apply=plus
        scale = f32[128] rsqrt(all)";
    let scaled = "scales = f32[128,128] broadcast(scale), dimensions={0} ROOT y = f32[128,128] multiply(x, scales)";
    assert_eq!(activities(&format!("{root} {scaled}")), ["norm".to_owned()].into());
    assert_eq!(activities(root), ["sum".to_owned()].into());
}

#[test]
fn no_kernel_takes_the_name_of_an_instruction() {
    let folder = Folder::new();
    folder.write("m.hlo", module("first = f32[128,128] tanh(x) ROOT tanh.0 = f32[128,128] exponential(first)"));
    let names: Vec<Value> = kernel_steps(&folder, "-O0").iter().map(|step| step["name"].clone()).collect();
    assert_eq!(names, ["tanh.k0", "exp.1"]);
    for (asked, kernel) in [("tanh.k0", "tanh.k0"), ("exp.1", "exp.1"), ("tanh.0", "exp.1")] {
        let listing = folder.succeeds(&format!("m.hlo -O0 --emit=bundles --kernel {asked}"));
        assert!(listing.starts_with(&format!(".kernel \"{kernel}\"")), "{listing}");
    }
}

/// Two layers, forward and backward. Each is a product on line 7, and an activation of another scope on line 8.
fn layers() -> Folder {
    let layer = |input: &str, output: &str, scope: &str| {
        let metadata = |name: &str, line: u32| {
            format!("metadata={{op_name=\"jit(f)/{scope}/{name}\" source_file=\"/src/net.py\" source_line={line}}}")
        };
        format!(
            "{output}_sums = f32[128,128] dot({input}, w), {PRODUCT}, {}\n{output} = f32[128,128] negate({output}_sums), {}\n",
            metadata("while/body/Dense/dot_general", 7),
            metadata("jit(flip)/neg", 8),
        )
    };
    let body = [
        layer("x", "a", "jvp(Net)/Block_0"),
        layer("a", "b", "jvp(Net)/Block_1"),
        layer("b", "c", "transpose(jvp(Net))/Block_1"),
        layer("c", "d", "transpose(jvp(Net))/Block_0"),
    ];
    let folder = Folder::new();
    folder.write("m.hlo", module(&body.concat()));
    folder
}

fn place(step: &Value) -> Value {
    json!([step["scope"], step["direction"], step["python"]])
}

#[test]
fn a_step_has_the_scope_and_line_of_its_dominant_work() {
    let folder = layers();
    let apart = kernel_steps(&folder, "-O0");
    assert_eq!(place(&apart[0]), json!(["Net/Block_0/Dense", "forward", "/src/net.py:7"]));
    assert_eq!(place(&apart[apart.len() - 1]), json!(["Net/Block_0", "backward", "/src/net.py:8"]));

    // The activation is the last instruction of a fused kernel, but the least of its work.
    let fused = kernel_steps(&folder, "");
    assert!(fused.len() <= 4);
    assert!(fused.iter().all(|step| step["python"] == "/src/net.py:7"), "{fused:#?}");
    assert_holds(&folder.succeeds("run m.hlo -O0 --timing-only --profile"), &["  Net/Block_1/Dense (backward)  "]);
}

/// The name of each row of a table, and its figure in a column. Cells lie at least two spaces apart.
fn column(table: &str, heading: &str) -> Vec<(String, u64)> {
    let lines = table.split_once("\n\n").unwrap().1.lines();
    let mut rows =
        lines.map(|line| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect::<Vec<_>>());
    let position = rows.next().unwrap().iter().position(|&cell| cell == heading).unwrap();
    let figure = |cells: Vec<&str>| {
        // The total has no count of runs or steps.
        let cell = cells[position - usize::from(cells[0] == "total")];
        (cells[0].to_owned(), cell.replace(',', "").parse().unwrap())
    };
    rows.map(figure).collect()
}

#[test]
fn groups_add_up_to_the_total() {
    let folder = layers();
    let table = |grouping: &str| folder.succeeds(&format!("run m.hlo -O0 --timing-only --profile-by {grouping}"));
    let kernels: BTreeSet<String> = steps(&folder, "-O0").iter().map(|step| step["kernel"].to_string()).collect();
    for (grouping, count) in [("kernel", kernels.len()), ("scope", 9), ("line", 3)] {
        for heading in ["cycles", "delay", "wait.dma"] {
            let mut rows = column(&table(grouping), heading);
            let (_, total) = rows.pop().unwrap();
            assert!(total > 0 && rows.len() == count, "{}", table(grouping));
            assert_eq!(rows.iter().map(|row| row.1).sum::<u64>(), total);
        }
    }
    let on_line_7 = steps(&folder, "-O0").into_iter().filter(|step| step["python"] == "/src/net.py:7");
    let cycles = on_line_7.map(|step| step["cycles"].as_u64().unwrap()).sum();
    assert!(column(&table("line"), "cycles").contains(&("net.py:7".to_owned(), cycles)));
    folder.exits("run m.hlo --timing-only --profile-by layer", 2, &["kernel, scope, line"]);
}

#[test]
fn control_code_is_given_no_figure_for_memory() {
    let table = layers().succeeds("run m.hlo --timing-only --profile");
    let control = table.lines().find(|line| line.starts_with("control")).unwrap();
    assert!(control.contains(" - ") && !control.contains("0 B"), "{control}");
}

#[test]
fn the_trace_has_scopes_and_says_what_stalls_waited_for_even_from_a_binary() {
    let folder = layers();
    folder.succeeds("compile m.hlo -O0 -o m.tpu");
    folder.succeeds("run m.tpu --timing-only --trace trace.json");
    let trace = folder.json("trace.json");
    let arguments = || trace["traceEvents"].as_array().unwrap().iter().map(|event| &event["args"]);
    assert!(arguments().any(|step| place(step) == json!(["Net/Block_1/Dense", "backward", "/src/net.py:7"])));
    let causes: Vec<&str> = arguments().filter_map(|stall| stall["longest_stall"]["waited_for"].as_str()).collect();
    assert_holds(
        &causes.join("\n"),
        &[
            "64.0 KiB of parameter w (f32[128,128]), HBM to VMEM",
            "64.0 KiB of temporary a_sums (f32[128,128]), VMEM to HBM",
            "64.0 KiB of result 0 (f32[128,128]), VMEM to HBM",
        ],
    );
    assert!(!causes.iter().any(|cause| cause.contains("unnamed")), "{causes:#?}");
}
