//! Pallas kernels as MLIR text, with no JAX. Those in `kernels/` are what JAX writes for some in `python/tests/pallas/`.

mod running;
mod wrapping;

use running::{check, run};
use tpuc_frontend::limits;
use wrapping::as_hlo;

const KERNELS: [&str; 8] = [
    include_str!("kernels/double_buffering.mlir"),
    include_str!("kernels/loops.mlir"),
    include_str!("kernels/matmul.mlir"),
    include_str!("kernels/narrow_rows.mlir"),
    include_str!("kernels/rolls.mlir"),
    include_str!("kernels/scalars.mlir"),
    include_str!("kernels/softmax.mlir"),
    include_str!("kernels/sparse_product.mlir"),
];
const VECTOR: &str = "vector<8x128xi32>";

/// A kernel that stores `%out`, which some operations make of an iota along the lanes, `%in`. They begin on line 6.
fn kernel(operations: &str) -> String {
    let reference = "memref<8x128xi32, #tpu.memory_space<vmem>>";
    let text = format!(
        r#"// -> s32[8,128]
"builtin.module"() ({{
"func.func"() <{{sym_name = "sample"}}> ({{
^bb0(%result: {reference}):
%zero = "arith.constant"() <{{value = 0 : index}}> : () -> index
%in = "tpu.iota"() <{{dimensions = array<i32: 1>}}> : () -> {VECTOR}
{operations}
"vector.store"(%out, %result, %zero, %zero) : ({VECTOR}, {reference}, index, index) -> ()
"func.return"() : () -> ()
}}) {{scalar_prefetch = 0 : i64, scratch_operands = 0 : i64}} : () -> ()
}}) : () -> ()"#
    );
    as_hlo(&text).unwrap()
}

fn sum(result: &str, a: &str, b: &str) -> String {
    format!("%{result} = \"arith.addi\"(%{a}, %{b}) : ({VECTOR}, {VECTOR}) -> {VECTOR}\n")
}

#[track_caller]
fn assert_gives_lanes_times(operations: &str, factor: usize) {
    let results = run(&kernel(operations)).unwrap_or_else(|error| panic!("{error}"));
    assert!(results[0].values().eq((0..1024).map(|index| (index % 128 * factor) as f64)));
}

#[track_caller]
fn assert_refused(hlo: &str, words: &str) {
    let error = run(hlo).expect_err("it is accepted").to_string();
    assert!(error.contains(words), "expected `{words}` in:\n{error}");
}

#[test]
fn a_kernel_runs() {
    assert_gives_lanes_times(&sum("out", "in", "in"), 2);
}

#[test]
fn an_unknown_operation_is_refused_by_name_and_line() {
    let operation = format!("%out = \"tpu.conjure\"(%in) : ({VECTOR}) -> {VECTOR} loc(\"spell\"(\"magic.py\":12:3))");
    assert_refused(
        &kernel(&operation),
        "`sample`, at magic.py:12: `spell` (tpu.conjure): this operation is not supported",
    );
}

#[test]
fn bad_mlir_is_refused_with_its_line() {
    for operation in [sum("out", "in", "nothing"), sum("in", "in", "in"), sum("out", "in", "in").replace("->", "=>")] {
        assert_refused(&kernel(&operation), "in line 6 of the MLIR of a Pallas kernel");
    }
}

#[test]
fn bytecode_is_refused_with_the_way_to_read_it() {
    let hlo = kernel("").replace("\"mlir\":", "\"body\":\"TUzvUgFN\",\"other\":");
    assert_refused(&hlo, "the `tpuc` command of the Python package reads it");
}

#[test]
fn a_long_chain_needs_no_deep_stack() {
    let chain: String = (0..3000).map(|at| sum(&format!("x{}", at + 1), &format!("x{at}"), "in")).collect();
    assert_gives_lanes_times(&format!("{}{chain}{}", sum("x0", "in", "in"), sum("out", "x3000", "in")), 3003);
}

#[test]
fn nesting_is_bounded() {
    let scopes = |depth: usize| {
        let (open, close) = ("\"tpu.region\"() ({\n", "\"tpu.yield\"() : () -> ()\n}) : () -> ()\n");
        format!("{}{}{}", open.repeat(depth), close.repeat(depth), sum("out", "in", "in"))
    };
    assert_gives_lanes_times(&scopes(limits::MLIR_NESTING / 2 - 4), 2);
    assert_refused(&kernel(&scopes(100_000)), "nest too deep");
    for (open, close) in [("[", "]"), ("{a = ", "}"), ("#a<", ">")] {
        let attribute =
            format!("%out = \"a.b\"() {{a = {}1{}}} : () -> i32", open.repeat(100_000), close.repeat(100_000));
        assert!(run(&kernel(&attribute)).is_err());
    }
    let location =
        format!("%out = \"a.b\"() : () -> i32 loc({}unknown{})", "\"a\"(".repeat(100_000), ")".repeat(100_000));
    assert_refused(&kernel(&location), "nest too deep");
}

#[test]
fn a_location_that_names_itself_ends() {
    let hlo = kernel(&sum("out", "in", "in").replace('\n', " loc(#a)"));
    let cyclic = hlo.replace("\"mlir\":\"", "\"mlir\":\"#a = loc(callsite(#a at #a))\\n");
    assert_ne!(cyclic, hlo);
    check(&cyclic);
}

#[test]
fn sizes_are_bounded() {
    let iota =
        |dims: &str| kernel(&format!("%out = \"tpu.iota\"() <{{dimension = 0 : i32}}> : () -> vector<{dims}i32>"));
    for dims in ["4294967296x4294967296x", &"1x".repeat(limits::RANK + 1)] {
        assert_refused(&iota(dims), "too large");
    }
    assert_refused(&iota("99999999999999999999999x"), "is not supported");
    assert_refused(&iota("65536x65536x"), "a vector must have from 1 to");
}

/// Changes one number, name or line.
fn damaged(kernel: &str, random: &mut fastrand::Rng) -> String {
    const NUMBERS: [&str; 8] = ["0", "1", "3", "16", "129", "-1", "65536", "2147483647"];
    let mut lines: Vec<String> = kernel.lines().map(str::to_owned).collect();
    let operations: Vec<usize> = (1..lines.len()).filter(|&at| !lines[at].starts_with("#loc")).collect();
    let [at, other] = [(); 2].map(|()| operations[random.usize(..operations.len())]);
    let digits: Vec<usize> = lines[at].match_indices(|it: char| it.is_ascii_digit()).map(|it| it.0).collect();
    match (random.u8(..6), random.choice(digits)) {
        (0, _) | (_, None) => lines[at].clear(),
        (1, _) => lines.swap(at, other),
        (_, Some(digit)) => lines[at].replace_range(digit..=digit, NUMBERS[random.usize(..NUMBERS.len())]),
    }
    lines.join("\n")
}

#[test]
fn a_damaged_kernel_runs_or_is_refused() {
    let (mut random, mut ran, trials) = (fastrand::Rng::with_seed(0), 0, 150);
    for kernel in KERNELS {
        ran += (0..trials).filter(|_| check(&as_hlo(&damaged(kernel, &mut random)).unwrap())).count();
    }
    assert!((trials..7 * trials).contains(&ran), "{ran} ran");
}
