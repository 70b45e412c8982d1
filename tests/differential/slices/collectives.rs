//! Writes programs in which each collective works on the parameter, or on what an earlier one has made.

use super::groups::{groups, listed, pairs, written};
use super::writer::{Value, Writer};

const TYPES: &[&str] = &["f32", "f32", "bf16", "bf16", "s32", "s8", "f16", "s16", "s64"];
const LENGTHS: &[usize] = &[1, 2, 3, 8, 16, 33, 128, 130, 256];
const MOST_ELEMENTS: usize = 1 << 17;

pub fn program(sides: [usize; 5], seed: u64, length: usize) -> String {
    let mut writer = Writer::new(sides, seed, TYPES);
    let dims = writer.dims(1).0;
    let (mut values, mut results) = (vec![writer.parameter(0, &dims)], Vec::new());
    for _ in 0..length {
        let operand = values[writer.random.usize(..values.len())].clone();
        let result = writer.step(&operand);
        values.push(writer.made_small(&result));
        results.push(result);
    }
    writer.finish(&results)
}

impl Writer {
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

    pub fn step(&mut self, value: &Value) -> Value {
        match self.random.u8(..10) {
            0 => self.repeated(value),
            1 => self.perhaps(value),
            _ => self.collective(value),
        }
    }

    fn same_shape(&mut self, value: &Value) -> Value {
        let result = self.step(value);
        let result = self.made_small(&result);
        self.resized(&result, &value.dims)
    }

    fn repeated(&mut self, value: &Value) -> Value {
        let trips = self.random.usize(..4);
        self.looped(trips, std::slice::from_ref(value), |writer, _, carried| vec![writer.same_shape(&carried[0])])
            .remove(0)
    }

    /// All the devices take one branch, which their data chooses.
    fn perhaps(&mut self, value: &Value) -> Value {
        let (own, reducer) = (self.resized(value, &[]), self.reducer());
        let everyone = written(&vec![(0..self.sides.iter().product()).collect()]);
        let attributes = format!("replica_groups={everyone}{}, to_apply={reducer}", self.channel_with_global_ids());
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
            0..3 => (
                "all-reduce",
                &whole,
                &whole,
                format!("{among}, to_apply={}{}", self.reducer(), self.channel_with_global_ids()),
            ),
            3..5 => ("all-gather", &piece, &whole, along + &self.channel_with_global_ids()),
            5..7 => (
                "reduce-scatter",
                &whole,
                &piece,
                format!("{along}, to_apply={}{}", self.reducer(), self.channel_with_global_ids()),
            ),
            7 => ("all-to-all", &whole, &whole, along + &self.channel()),
            8 => ("collective-broadcast", &piece, &piece, among + &self.channel()),
            9 => return self.ragged(value, &groups, &piece),
            _ => {
                let pairs = written(&pairs(self.sides, &mut self.random));
                ("collective-permute", &piece, &piece, format!("source_target_pairs={pairs}{}", self.channel()))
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
        let output = self.made_small(&input);
        let operands = format!("{}, {}, {from}, {counts}, {to}, {counts}", input.name, output.name);
        self.array(
            &dims,
            &format!("ragged-all-to-all({operands}), replica_groups={}{}", written(groups), self.channel()),
        )
    }
}
