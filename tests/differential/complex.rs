//! Generated programs of complex numbers. Exact steps on a matrix of small whole numbers come first, and then one that rounds: a
//! function, a Fourier transform, a factor or a triangular system.

use proptest::prelude::*;
use proptest::sample::select;

use crate::generated::{agree_on_some, programs_wanted};

const SIZES: &[usize] = &[1, 2, 3, 5, 8, 12, 33, 128, 130, 260];
/// Each way of transforming has some: sums, a matrix, two steps or more, and a convolution.
const LENGTHS: &[usize] = &[1, 2, 3, 4, 6, 7, 8, 9, 97, 256, 257, 384, 1000, 1024, 1031, 2062, 18_432];
const FUNCTIONS: &[&str] = &[
    "exponential",
    "exponential-minus-one",
    "exp2",
    "log",
    "log-plus-one",
    "log2",
    "logistic",
    "sqrt",
    "rsqrt",
    "cbrt",
    "sine",
    "cosine",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "sign",
];
const HELPERS: &str = "
sum {\n a = c64[] parameter(0)\n b = c64[] parameter(1)\n ROOT c = c64[] add(a, b)\n}
greater {\n a = c64[] parameter(0)\n b = c64[] parameter(1)\n ROOT c = c64[] maximum(a, b)\n}
less {\n a = c64[] parameter(0)\n b = c64[] parameter(1)\n ROOT c = pred[] compare(a, b), direction=LT\n}";
const EXACTLY: &str = "operand_precision={highest,highest}";

/// The entry computation so far. Its latest value is a matrix, whose parts are no larger than `bound`.
struct Writer {
    random: fastrand::Rng,
    lines: Vec<String>,
    parameters: usize,
    latest: String,
    dims: [usize; 2],
    bound: usize,
}

impl Writer {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn line(&mut self, element: &str, dims: &[usize], text: String) -> String {
        let name = format!("v{}", self.lines.len());
        self.lines.push(format!("{name} = {element}{dims:?} {text}"));
        name
    }

    fn parameter(&mut self, recipe: &str, element: &str, dims: &[usize]) -> String {
        let name = format!("{recipe}.{}", self.parameters);
        self.lines.push(format!("{name} = {element}{dims:?} parameter({})", self.parameters));
        self.parameters += 1;
        name
    }

    fn fresh(&mut self, recipe: &str, dims: &[usize]) -> String {
        let [re, im] = [(); 2].map(|()| self.parameter(recipe, "f32", dims));
        self.line("c64", dims, format!("complex({re}, {im})"))
    }

    fn step(&mut self, dims: [usize; 2], bound: usize, text: String) {
        (self.latest, self.dims, self.bound) = (self.line("c64", &dims, text), dims, bound);
    }

    fn exact_step(&mut self) {
        let (x, dims @ [rows, columns], bound) = (self.latest.clone(), self.dims, self.bound);
        let (size, axis) = (self.pick(SIZES), self.random.usize(..2));
        let scalar = self.line("c64", &[], "constant((1, -2))".to_owned());
        match self.random.u32(..9) {
            0 => self.step([columns, rows], bound, format!("transpose({x}), dimensions={{1,0}}")),
            1 => self.step([columns, rows], bound, format!("reshape({x})")),
            2 => self.step([rows + 3, 2 * columns - 1], bound, format!("pad({x}, {scalar}), padding=1_2x0_0_1")),
            3 => self.step(dims, bound, format!("sort({x}), dimensions={{{axis}}}, to_apply=less")),
            4 if bound < 1000 => {
                let (op, other) = (self.pick(&["add", "subtract", "multiply", "minimum"]), self.fresh("whole", &dims));
                self.step(dims, 6 * bound, format!("{op}({x}, {other})"));
            }
            5 if bound < 1000 => {
                let (other, sums) =
                    (self.fresh("whole", &[columns, size]), "lhs_contracting_dims={1}, rhs_contracting_dims={0}");
                self.step([rows, size], 6 * bound * columns, format!("dot({x}, {other}), {sums}, {EXACTLY}"));
            }
            6 if bound < 1000 => {
                let reducer = self.pick(&["sum", "greater"]);
                let line = self.line(
                    "c64",
                    &[dims[1 - axis]],
                    format!("reduce({x}, {scalar}), dimensions={{{axis}}}, to_apply={reducer}"),
                );
                self.step(
                    [dims[1 - axis], size],
                    bound * dims[axis] + 2,
                    format!("broadcast({line}), dimensions={{0}}"),
                );
            }
            7 if bound < 1000 => {
                let (indices, updates) =
                    (self.parameter(&format!("index{rows}"), "s32", &[size]), self.fresh("whole", &[size, columns]));
                let how = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1";
                self.step(dims, bound + 3 * size, format!("scatter({x}, {indices}, {updates}), {how}, to_apply=sum"));
            }
            _ => {
                let indices = self.parameter(&format!("index{rows}"), "s32", &[size]);
                let how = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1";
                self.step(
                    [size, columns],
                    bound,
                    format!("gather({x}, {indices}), {how}, slice_sizes={{1,{columns}}}"),
                );
            }
        }
    }

    fn function(&mut self) -> Rounded {
        let (dims, z) = (self.dims, self.fresh("positive", &self.dims.clone()));
        let quadrant = self.pick(&["(0.3, 0)", "(0, 0.3)", "(-0.2, 0)", "(0, -0.3)"]);
        let turn = self.line("c64", &[], format!("constant({quadrant})"));
        let turn = self.line("c64", &dims, format!("broadcast({turn}), dimensions={{}}"));
        let (z, other) = (self.line("c64", &dims, format!("multiply({z}, {turn})")), self.fresh("positive", &dims));
        let (element, text) = match self.random.u32(..8) {
            0 => ("c64", format!("divide({z}, {other})")),
            1 => ("c64", format!("power({other}, {z})")),
            2 => ("f32", format!("{}({z})", self.pick(&["abs", "real", "imag"]))),
            _ => ("c64", format!("{}({z})", self.pick(FUNCTIONS))),
        };
        self.rounded(element, &dims, text, 3e-5)
    }

    fn transform(&mut self) -> Rounded {
        let (length, batch) = (self.pick(LENGTHS), self.pick(&[1, 3, 8]));
        let lengths = if self.random.bool() { format!("{{{length}}}") } else { format!("{{{batch},{length}}}") };
        let (whole, half) = ([batch, length], [batch, length / 2 + 1]);
        let (kind, x, element, dims) = match self.random.u32(..4) {
            0 => ("FFT", self.fresh("real", &whole), "c64", whole),
            1 => ("IFFT", self.fresh("real", &whole), "c64", whole),
            2 => ("RFFT", self.parameter("real", "f32", &whole), "c64", half),
            _ => ("IRFFT", self.fresh("real", &half), "f32", whole),
        };
        // The root mean square of a result is about 3 times this.
        let points = (length * if lengths.contains(',') { batch } else { 1 }) as f64;
        let scale = if kind.starts_with('I') { 1.0 / points.sqrt() } else { points.sqrt() };
        self.rounded(element, &dims, format!("fft({x}), fft_type={kind}, fft_length={lengths}"), 2e-5 * scale)
    }

    /// Its diagonal outweighs the rest of each row, and the two triangles have nothing to do with each other.
    fn dominant(&mut self, element: &str, dims: [usize; 3], diagonal: f64) -> String {
        let [row, column] = [1, 2].map(|axis| self.line("s32", &dims, format!("iota(), iota_dimension={axis}")));
        let is_diagonal = self.line("pred", &dims, format!("compare({row}, {column}), direction=EQ"));
        let [diagonal, scale] = [diagonal, 0.125 / dims[1] as f64].map(|value| {
            let scalar = self.line("f32", &[], format!("constant({value})"));
            let filled = self.line("f32", &dims, format!("broadcast({scalar}), dimensions={{}}"));
            self.line(element, &dims, format!("convert({filled})"))
        });
        let others = self.of_type(element, &dims);
        let others = self.line(element, &dims, format!("multiply({others}, {scale})"));
        self.line(element, &dims, format!("select({is_diagonal}, {diagonal}, {others})"))
    }

    fn of_type(&mut self, element: &str, dims: &[usize]) -> String {
        if element == "c64" { self.fresh("real", dims) } else { self.parameter("real", element, dims) }
    }

    fn triangular(&mut self) -> Rounded {
        let (element, batch, order, width) =
            (self.pick(&["f32", "c64"]), self.pick(&[1, 1, 3]), self.pick(SIZES), self.pick(SIZES));
        let [lower, left, unit, factors] = [(); 4].map(|()| self.random.bool());
        // A negative diagonal has no factor, and gives NaN.
        let diagonal = self.pick(&[1.5, 2.0, 1.0, -2.0]);
        let a = self.dominant(element, [batch, order, order], diagonal);
        if factors {
            return self.rounded(element, &[batch, order, order], format!("cholesky({a}), lower={lower}"), 2e-6);
        }
        let dims = if left { [batch, order, width] } else { [batch, width, order] };
        let (b, transposition) = (self.of_type(element, &dims), self.pick(&["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]));
        let how = format!("left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={transposition}");
        self.rounded(element, &dims, format!("triangular-solve({a}, {b}), {how}"), 1e-5)
    }

    fn rounded(&mut self, element: &str, dims: &[usize], text: String, absolute: f64) -> Rounded {
        Rounded { ty: format!("{element}{dims:?}"), name: self.line(element, dims, text), absolute }
    }
}

/// The last step's result, and the absolute error that it may have.
struct Rounded {
    ty: String,
    name: String,
    absolute: f64,
}

fn program(seed: u64, steps: usize) -> String {
    let random = fastrand::Rng::with_seed(seed);
    let mut writer = Writer { random, lines: Vec::new(), parameters: 0, latest: String::new(), dims: [1, 1], bound: 3 };
    writer.dims = [writer.pick(SIZES), writer.pick(SIZES)];
    writer.latest = writer.fresh("whole", &writer.dims.clone());
    (0..steps).for_each(|_| writer.exact_step());
    let last = writer.pick(&[Writer::function, Writer::transform, Writer::triangular]);
    let Rounded { ty, name, absolute } = last(&mut writer);
    let Writer { lines, latest, dims, .. } = writer;
    format!(
        "// result 0: value\n// result 1: near 2e-5 {absolute:e}\nHloModule complex\n{HELPERS}\nENTRY main {{\n{}\n\
         ROOT both = (c64{dims:?}, {ty}) tuple({latest}, {name})\n}}\n",
        lines.join("\n")
    )
}

pub fn cases() -> impl Strategy<Value = String> {
    let targets = select(&["v3", "v4", "v5e", "v6e", "v7"][..]);
    let choices = (targets, select(&[1, 16][..]), any::<u64>(), 0..4usize);
    choices.prop_map(|(base, vmem, seed, steps)| {
        format!("// target: base = \"{base}\"\n// target: vmem_mib = {vmem}\n{}", program(seed, steps))
    })
}

#[test]
fn the_machine_agrees_on_generated_complex_programs() {
    agree_on_some(&cases(), "complex", programs_wanted() / 2);
}
