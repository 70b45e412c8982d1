//! Writes the text of a program for several devices. All its values are small whole numbers, so that sums are exact in any order.

use fastrand::Rng;

use super::groups::listed;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub dims: Vec<usize>,
}

pub struct Writer {
    pub random: Rng,
    pub sides: [usize; 5],
    pub ty: &'static str,
    /// Whether the devices are partitions, or else replicas.
    are_partitions: bool,
    computations: String,
    body: String,
    names: usize,
}

impl Writer {
    pub fn new(sides: [usize; 5], seed: u64, types: &[&'static str]) -> Writer {
        let mut random = Rng::with_seed(seed);
        let (ty, are_partitions) = (types[random.usize(..types.len())], random.u8(..4) > 0);
        Writer { random, sides, ty, are_partitions, computations: String::new(), body: String::new(), names: 0 }
    }

    pub fn parameter(&mut self, number: usize, dims: &[usize]) -> Value {
        self.body += &format!("  whole.{number} = {} parameter({number})\n", self.shape(dims));
        Value { name: format!("whole.{number}"), dims: dims.to_vec() }
    }

    pub fn finish(self, results: &[Value]) -> String {
        let shapes: Vec<String> = results.iter().map(|result| self.shape(&result.dims)).collect();
        let names: Vec<&str> = results.iter().map(|result| &*result.name).collect();
        let count = if self.are_partitions { "num_partitions" } else { "replica_count" };
        let (Writer { computations, body, .. }, devices) = (&self, self.sides.iter().product::<usize>());
        format!(
            "// results: value\nHloModule generated, {count}={devices}\n\n{computations}ENTRY main {{\n{body}  ROOT results = ({}) tuple({})\n}}\n",
            shapes.join(", "),
            names.join(", ")
        )
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn shape(&self, dims: &[usize]) -> String {
        format!("{}[{}]", self.ty, listed(dims))
    }

    pub fn line(&mut self, shape: &str, operation: &str) -> String {
        self.names += 1;
        self.body += &format!("  v.{} = {shape} {operation}\n", self.names);
        format!("v.{}", self.names)
    }

    pub fn array(&mut self, dims: &[usize], operation: &str) -> Value {
        Value { name: self.line(&self.shape(dims), operation), dims: dims.to_vec() }
    }

    /// The same elements over and over, in another shape.
    pub fn resized(&mut self, value: &Value, dims: &[usize]) -> Value {
        let (have, want): (usize, usize) = (value.dims.iter().product(), dims.iter().product());
        let (flat, copies) = (self.array(&[have], &format!("reshape({})", value.name)), want.div_ceil(have));
        let spread = self.array(&[copies, have], &format!("broadcast({}), dimensions={{1}}", flat.name));
        let all = self.array(&[copies * have], &format!("reshape({})", spread.name));
        let enough = self.array(&[want], &format!("slice({}), slice={{[0:{want}]}}", all.name));
        self.array(dims, &format!("reshape({})", enough.name))
    }

    pub fn device(&mut self) -> String {
        let number = self.line("u32[]", if self.are_partitions { "partition-id()" } else { "replica-id()" });
        self.line("s32[]", &format!("convert({number})"))
    }

    pub fn spread(&mut self, scalar: &str, dims: &[usize]) -> String {
        self.line(&format!("s32[{}]", listed(dims)), &format!("broadcast({scalar}), dimensions={{}}"))
    }

    pub fn integers(&mut self, number: usize, dims: &[usize]) -> String {
        let scalar = self.line("s32[]", &format!("constant({number})"));
        self.spread(&scalar, dims)
    }

    /// Brings a value back within 3 of zero, and makes it differ between the devices.
    pub fn made_small(&mut self, Value { name, dims }: &Value) -> Value {
        let (shape, device) = (format!("s32[{}]", listed(dims)), self.device());
        let (whole, device) = (self.line(&shape, &format!("convert({name})")), self.spread(&device, dims));
        let (sum, four) = (self.line(&shape, &format!("add({whole}, {device})")), self.integers(4, dims));
        let rest = self.line(&shape, &format!("remainder({sum}, {four})"));
        self.array(dims, &format!("convert({rest})"))
    }

    /// The attribute that makes a collective run among partitions. Replicas need none.
    pub fn channel(&self) -> String {
        if self.are_partitions { format!(", channel_id={}", self.names + 1) } else { String::new() }
    }

    /// As [`Self::channel`], for the opcodes that must also be told that their groups hold the numbers of devices.
    pub fn channel_with_global_ids(&self) -> String {
        if self.are_partitions { self.channel() + ", use_global_device_ids=true" } else { String::new() }
    }

    /// Writes a computation of one parameter, and gives its name.
    pub fn computation(&mut self, parameter: &str, write: impl FnOnce(&mut Self, String)) -> String {
        let outer = std::mem::take(&mut self.body);
        let name = self.line(parameter, "parameter(0)");
        write(self, name.clone());
        let body = std::mem::replace(&mut self.body, outer);
        self.computations += &format!("of.{name} {{\n{body}}}\n\n");
        format!("of.{name}")
    }

    pub fn reducer(&mut self) -> String {
        let (scalar, operation) = (self.shape(&[]), ["add", "add", "maximum", "minimum"][self.random.usize(..4)]);
        self.computation(&scalar, |writer, first| {
            let second = writer.line(&scalar, "parameter(1)");
            writer.line(&scalar, &format!("{operation}({first}, {second})"));
        })
    }

    /// A counted loop. `body` is given the number of the trip and the carried values, and returns the next ones.
    pub fn looped(
        &mut self,
        trips: usize,
        first: &[Value],
        body: impl FnOnce(&mut Self, &str, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let shapes: Vec<String> = first.iter().map(|value| self.shape(&value.dims)).collect();
        let state = format!("(s32[], {})", shapes.join(", "));
        let tuple = |writer: &mut Self, trip: &str, values: &[Value]| {
            let names: Vec<&str> = values.iter().map(|value| &*value.name).collect();
            writer.line(&state, &format!("tuple({trip}, {})", names.join(", ")))
        };
        let elements = |writer: &mut Self, tuple: &str| -> Vec<Value> {
            let element = |(like, index): (&Value, usize)| {
                writer.array(&like.dims, &format!("get-tuple-element({tuple}), index={index}"))
            };
            first.iter().zip(1..).map(element).collect()
        };
        let condition = self.computation(&state, |writer, state| {
            let trip = writer.line("s32[]", &format!("get-tuple-element({state}), index=0"));
            let trips = writer.line("s32[]", &format!("constant({trips})"));
            writer.line("pred[]", &format!("compare({trip}, {trips}), direction=LT"));
        });
        let body = self.computation(&state, |writer, old| {
            let (trip, carried) =
                (writer.line("s32[]", &format!("get-tuple-element({old}), index=0")), elements(writer, &old));
            let (next, one) = (body(writer, &trip, &carried), writer.line("s32[]", "constant(1)"));
            let trip = writer.line("s32[]", &format!("add({trip}, {one})"));
            tuple(writer, &trip, &next);
        });
        let zero = self.line("s32[]", "constant(0)");
        let initial = tuple(self, &zero, first);
        let last = self.line(&state, &format!("while({initial}), condition={condition}, body={body}"));
        elements(self, &last)
    }
}
