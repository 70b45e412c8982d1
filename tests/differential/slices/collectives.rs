//! Writes programs in which each collective works on the parameter, or on what an earlier one has made.
//!
//! All values are small whole numbers, so that sums are exact in any order.

use fastrand::Rng;

use super::groups::{groups, listed, pairs, written};

const TYPES: &[&str] = &["f32", "f32", "bf16", "bf16", "s32", "s8", "f16", "s16", "s64"];
const LENGTHS: &[usize] = &[1, 2, 3, 8, 16, 33, 128, 130, 256];
const MOST_ELEMENTS: usize = 1 << 17;

#[derive(Clone)]
struct Value {
    name: String,
    dims: Vec<usize>,
}

struct Writer {
    random: Rng,
    sides: [usize; 5],
    ty: &'static str,
    /// Whether the devices are partitions, or else replicas.
    are_partitions: bool,
    computations: String,
    body: String,
    names: usize,
}

pub fn program(sides: [usize; 5], seed: u64, length: usize) -> String {
    let mut random = Rng::with_seed(seed);
    let (ty, are_partitions, devices) =
        (TYPES[random.usize(..TYPES.len())], random.u8(..4) > 0, sides.iter().product::<usize>());
    let (computations, body) = Default::default();
    let mut writer = Writer { random, sides, ty, are_partitions, computations, body, names: 0 };
    let dims = writer.dims(1).0;
    writer.body = format!("  whole.0 = {} parameter(0)\n", writer.shape(&dims));
    let mut values = vec![Value { name: "whole.0".to_owned(), dims }];
    let mut results = Vec::new();
    for _ in 0..length {
        let operand = values[writer.random.usize(..values.len())].clone();
        let result = writer.step(&operand);
        values.push(writer.tamed(&result));
        results.push(result);
    }
    let shapes: Vec<String> = results.iter().map(|result| writer.shape(&result.dims)).collect();
    let names: Vec<String> = results.into_iter().map(|result| result.name).collect();
    let (Writer { computations, body, .. }, count) =
        (writer, if are_partitions { "num_partitions" } else { "replica_count" });
    format!(
        "// results: value\nHloModule generated, {count}={devices}\n\n{computations}ENTRY main {{\n{body}  ROOT results = ({}) tuple({})\n}}\n",
        shapes.join(", "),
        names.join(", ")
    )
}

impl Writer {
    fn shape(&self, dims: &[usize]) -> String {
        format!("{}[{}]", self.ty, listed(dims))
    }

    fn line(&mut self, shape: &str, operation: &str) -> String {
        self.names += 1;
        self.body += &format!("  v.{} = {shape} {operation}\n", self.names);
        format!("v.{}", self.names)
    }

    fn array(&mut self, dims: &[usize], operation: &str) -> Value {
        Value { name: self.line(&self.shape(dims), operation), dims: dims.to_vec() }
    }

    /// A shape that is small enough to grow by a factor, and one of its dimensions.
    fn dims(&mut self, factor: usize) -> (Vec<usize>, usize) {
        let rank = [1, 2, 2, 2, 3, 3, 4, 5][self.random.usize(..8)];
        let mut dims: Vec<usize> = (0..rank).map(|_| LENGTHS[self.random.usize(..LENGTHS.len())]).collect();
        let padded = |dims: &[usize]| dims[..rank - 1].iter().product::<usize>() * dims[rank - 1].max(16);
        while padded(&dims) * factor > MOST_ELEMENTS {
            let dimension = self.random.usize(..rank);
            dims[dimension] = dims[dimension].div_ceil(2);
        }
        (dims, self.random.usize(..rank))
    }

    /// The same elements over and over, in another shape.
    fn resized(&mut self, value: &Value, dims: &[usize]) -> Value {
        let (have, want): (usize, usize) = (value.dims.iter().product(), dims.iter().product());
        let (flat, copies) = (self.array(&[have], &format!("reshape({})", value.name)), want.div_ceil(have));
        let spread = self.array(&[copies, have], &format!("broadcast({}), dimensions={{1}}", flat.name));
        let all = self.array(&[copies * have], &format!("reshape({})", spread.name));
        let enough = self.array(&[want], &format!("slice({}), slice={{[0:{want}]}}", all.name));
        self.array(dims, &format!("reshape({})", enough.name))
    }

    fn device(&mut self) -> String {
        let number = self.line("u32[]", if self.are_partitions { "partition-id()" } else { "replica-id()" });
        self.line("s32[]", &format!("convert({number})"))
    }

    fn spread(&mut self, scalar: &str, dims: &[usize]) -> String {
        self.line(&format!("s32[{}]", listed(dims)), &format!("broadcast({scalar}), dimensions={{}}"))
    }

    fn integers(&mut self, number: usize, dims: &[usize]) -> String {
        let scalar = self.line("s32[]", &format!("constant({number})"));
        self.spread(&scalar, dims)
    }

    /// Brings a value back within 3 of zero, and makes it differ between the devices.
    fn tamed(&mut self, Value { name, dims }: &Value) -> Value {
        let (shape, device) = (format!("s32[{}]", listed(dims)), self.device());
        let (whole, device) = (self.line(&shape, &format!("convert({name})")), self.spread(&device, dims));
        let (sum, four) = (self.line(&shape, &format!("add({whole}, {device})")), self.integers(4, dims));
        let rest = self.line(&shape, &format!("remainder({sum}, {four})"));
        self.array(dims, &format!("convert({rest})"))
    }

    fn channel(&self, has_global_ids: bool) -> String {
        let ids = if has_global_ids { ", use_global_device_ids=true" } else { "" };
        if self.are_partitions { format!(", channel_id={}{ids}", self.names + 1) } else { String::new() }
    }

    /// Writes a computation of one parameter, and gives its name.
    fn computation(&mut self, parameter: &str, write: impl FnOnce(&mut Self, String)) -> String {
        let outer = std::mem::take(&mut self.body);
        let name = self.line(parameter, "parameter(0)");
        write(self, name.clone());
        let body = std::mem::replace(&mut self.body, outer);
        self.computations += &format!("of.{name} {{\n{body}}}\n\n");
        format!("of.{name}")
    }

    fn reducer(&mut self) -> String {
        let (scalar, operation) = (self.shape(&[]), ["add", "add", "maximum", "minimum"][self.random.usize(..4)]);
        self.computation(&scalar, |writer, first| {
            let second = writer.line(&scalar, "parameter(1)");
            writer.line(&scalar, &format!("{operation}({first}, {second})"));
        })
    }

    fn step(&mut self, value: &Value) -> Value {
        match self.random.u8(..10) {
            0 => self.repeated(value),
            1 => self.perhaps(value),
            _ => self.collective(value),
        }
    }

    fn same_shape(&mut self, value: &Value) -> Value {
        let result = self.step(value);
        let result = self.tamed(&result);
        self.resized(&result, &value.dims)
    }

    fn repeated(&mut self, value: &Value) -> Value {
        let (state, trips) = (format!("(s32[], {})", self.shape(&value.dims)), self.random.usize(..4));
        let condition = self.computation(&state, |writer, state| {
            let trip = writer.line("s32[]", &format!("get-tuple-element({state}), index=0"));
            let trips = writer.line("s32[]", &format!("constant({trips})"));
            writer.line("pred[]", &format!("compare({trip}, {trips}), direction=LT"));
        });
        let body = self.computation(&state, |writer, old| {
            let trip = writer.line("s32[]", &format!("get-tuple-element({old}), index=0"));
            let carried = writer.array(&value.dims, &format!("get-tuple-element({old}), index=1"));
            let (next, one) = (writer.same_shape(&carried), writer.line("s32[]", "constant(1)"));
            let trip = writer.line("s32[]", &format!("add({trip}, {one})"));
            writer.line(&state, &format!("tuple({trip}, {})", next.name));
        });
        let zero = self.line("s32[]", "constant(0)");
        let first = self.line(&state, &format!("tuple({zero}, {})", value.name));
        let last = self.line(&state, &format!("while({first}), condition={condition}, body={body}"));
        self.array(&value.dims, &format!("get-tuple-element({last}), index=1"))
    }

    /// All the devices take one branch, which their data chooses.
    fn perhaps(&mut self, value: &Value) -> Value {
        let (own, reducer) = (self.resized(value, &[]), self.reducer());
        let everyone = written(&vec![(0..self.sides.iter().product()).collect()]);
        let attributes = format!("replica_groups={everyone}{}, to_apply={reducer}", self.channel(true));
        let (agreed, one) =
            (self.array(&[], &format!("all-reduce({}), {attributes}", own.name)), self.array(&[], "constant(1)"));
        let choice = self.line("pred[]", &format!("compare({}, {}), direction=GT", agreed.name, one.name));
        let shape = self.shape(&value.dims);
        let [yes, no] = [(); 2].map(|()| {
            self.computation(&shape, |writer, name| _ = writer.same_shape(&Value { name, dims: value.dims.clone() }))
        });
        let name = &value.name;
        self.array(
            &value.dims,
            &format!("conditional({choice}, {name}, {name}), true_computation={yes}, false_computation={no}"),
        )
    }

    fn collective(&mut self, value: &Value) -> Value {
        let groups = groups(self.sides, &mut self.random);
        let (size, among) = (groups[0].len(), format!("replica_groups={}", written(&groups)));
        let (piece, dimension) = self.dims(size);
        let mut whole = piece.clone();
        whole[dimension] *= size;
        let along = format!("{among}, dimensions={{{dimension}}}");
        let (opcode, operand, result, attributes) = match self.random.u8(..12) {
            0..3 => {
                ("all-reduce", &whole, &whole, format!("{among}, to_apply={}{}", self.reducer(), self.channel(true)))
            }
            3..5 => ("all-gather", &piece, &whole, along + &self.channel(true)),
            5..7 => (
                "reduce-scatter",
                &whole,
                &piece,
                format!("{along}, to_apply={}{}", self.reducer(), self.channel(true)),
            ),
            7 => ("all-to-all", &whole, &whole, along + &self.channel(false)),
            8 => ("collective-broadcast", &piece, &piece, among + &self.channel(false)),
            9 => return self.ragged(value, &groups, &piece),
            _ => {
                let pairs = written(&pairs(self.sides, &mut self.random));
                ("collective-permute", &piece, &piece, format!("source_target_pairs={pairs}{}", self.channel(false)))
            }
        };
        let (from, to, operand) = (self.shape(operand), self.shape(result), self.resized(value, operand).name);
        let under_way = match opcode {
            "all-reduce" => Some(to),
            "all-gather" | "collective-permute" => Some(format!("({from}, {to})")),
            _ => None,
        };
        let Some(under_way) = under_way.filter(|_| self.random.u8(..4) == 0) else {
            return self.array(result, &format!("{opcode}({operand}), {attributes}"));
        };
        let start = self.line(&under_way, &format!("{opcode}-start({operand}), {attributes}"));
        self.array(result, &format!("{opcode}-done({start})"))
    }

    /// Each pair of members trades a number of rows that follows from their ranks.
    fn ragged(&mut self, value: &Value, groups: &Vec<Vec<usize>>, piece: &[usize]) -> Value {
        let (size, rows) = (groups[0].len(), piece[0]);
        let (dims, list) = ([&[size * rows], &piece[1..]].concat(), format!("s32[{size}]"));
        let mut ranks = vec![0; size * groups.len()];
        groups.iter().flat_map(|group| group.iter().enumerate()).for_each(|(rank, &device)| ranks[device] = rank);
        let (ranks, device) =
            (self.line(&format!("s32[{}]", ranks.len()), &format!("constant({{{}}})", listed(&ranks))), self.device());
        let own = self.line("s32[1]", &format!("dynamic-slice({ranks}, {device}), dynamic_slice_sizes={{1}}"));
        let own = self.line("s32[]", &format!("reshape({own})"));
        let (own, others) = (self.spread(&own, &[size]), self.line(&list, "iota(), iota_dimension=0"));
        let (pitch, bound) = (self.integers(rows, &[size]), self.integers(rows + 1, &[size]));
        let [from, to] = [&others, &own].map(|rank| self.line(&list, &format!("multiply({rank}, {pitch})")));
        let sum = self.line(&list, &format!("add({own}, {others})"));
        let counts = self.line(&list, &format!("remainder({sum}, {bound})"));
        let input = self.resized(value, &dims);
        let output = self.tamed(&input);
        let operands = format!("{}, {}, {from}, {counts}, {to}, {counts}", input.name, output.name);
        self.array(
            &dims,
            &format!("ragged-all-to-all({operands}), replica_groups={}{}", written(groups), self.channel(false)),
        )
    }
}
