//! Writes layers as a partitioner leaves them: matrix products between collectives, in straight code or in a `scan`. These are
//! what the compiler cuts into pieces, rotates and interleaves.

use super::groups::{Groups, groups, listed, written};
use super::writer::{Value, Writer};

/// The sizes that can be cut into pieces are long, so the others are short.
const SHORT: &[usize] = &[16, 128, 136];
const LONG: &[usize] = &[384, 512, 512, 1024];
const MOST_GATHERED: usize = 2048;

#[derive(Clone, Copy)]
enum Layer {
    /// Its weights are gathered, along the summed dimension or along the other.
    FullySharded { is_along_the_sum: bool },
    /// Its rows are gathered, and its products reduce-scattered or else all-reduced.
    TensorParallel { is_scattered: bool },
    /// A product is reduce-scattered, and is a result.
    Gradient { dimension: usize },
    /// Any other collective, whose value is made small and is a result.
    Aside,
}

struct Plan {
    layer: Layer,
    groups: Groups,
    width: usize,
}

impl Plan {
    fn new(writer: &mut Writer) -> Plan {
        let (choice, coin) = (writer.random.u8(..7), writer.random.bool());
        let layer = match choice {
            0 | 1 => Layer::FullySharded { is_along_the_sum: coin },
            2 | 3 => Layer::TensorParallel { is_scattered: coin },
            4 | 5 => Layer::Gradient { dimension: coin.into() },
            _ => Layer::Aside,
        };
        Plan { layer, groups: groups(writer.sides, &mut writer.random), width: writer.one_of(LONG) }
    }

    fn members(&self) -> usize {
        self.groups[0].len()
    }

    /// One member's part of a long dimension.
    fn long_part(&self) -> usize {
        self.width.min(MOST_GATHERED / self.members())
    }

    /// Those of a device's part of its weights, which a gradient has too.
    fn weight_dims(&self) -> [usize; 2] {
        match self.layer {
            Layer::FullySharded { is_along_the_sum: true } | Layer::Gradient { dimension: 0 } => [32, self.width],
            Layer::FullySharded { .. } | Layer::Gradient { .. } => [128, self.long_part()],
            Layer::TensorParallel { .. } | Layer::Aside => [128, self.width / 2],
        }
    }
}

pub fn program(sides: [usize; 5], seed: u64, length: usize) -> String {
    let mut writer = Writer::new(sides, seed, &["bf16", "bf16", "f32"]);
    let plans: Vec<Plan> = (0..length).map(|_| Plan::new(&mut writer)).collect();
    let (dims, trips) = ([writer.one_of(SHORT), 128], writer.one_of(&[1, 1, 3, 4, 5]));
    let mut state = vec![writer.parameter(0, &dims)];
    for (plan, number) in plans.iter().zip(1..) {
        state.push(writer.parameter(number, &[&[trips][..], &plan.weight_dims()].concat()));
    }
    state[0] = writer.made_small(&state[0]);
    let results = if trips == 1 {
        let zero = writer.line("s32[]", "constant(0)");
        writer.layers(&plans, &zero, &state)
    } else {
        writer.looped(trips, &state, |writer, trip, carried| {
            let last = writer.line("s32[]", &format!("constant({})", trips - 1));
            let backwards = writer.line("s32[]", &format!("subtract({last}, {trip})"));
            let slab = writer.one_of(&[trip, &backwards]);
            writer.layers(&plans, slab, carried)
        })
    };
    writer.finish(&results)
}

impl Writer {
    /// The state is the activations, and then a stack for each layer: of weights to read, or of results to fill.
    fn layers(&mut self, plans: &[Plan], slab: &str, state: &[Value]) -> Vec<Value> {
        let (mut next, zero) = (state.to_vec(), self.line("s32[]", "constant(0)"));
        for (plan, number) in plans.iter().zip(1..) {
            let (dims, stack) = (plan.weight_dims(), &state[number]);
            let one_slab = [1, dims[0], dims[1]];
            let starts = format!("{slab}, {zero}, {zero}");
            if let Layer::Gradient { .. } | Layer::Aside = plan.layer {
                let result = self.side_result(plan, &next[0]);
                let result = self.array(&one_slab, &format!("reshape({})", result.name));
                let update = format!("dynamic-update-slice({}, {}, {starts})", stack.name, result.name);
                next[number] = self.array(&stack.dims, &update);
            } else {
                let slice =
                    format!("dynamic-slice({}, {starts}), dynamic_slice_sizes={{{}}}", stack.name, listed(&one_slab));
                let weights = self.array(&one_slab, &slice);
                let weights = self.array(&dims, &format!("reshape({})", weights.name));
                let weights = self.made_small(&weights);
                let output = self.layer(plan, &next[0], &weights);
                next[0] = self.resized(&output, &state[0].dims);
            }
        }
        next
    }

    /// A product in f32, which is exact, and then made small.
    fn product(&mut self, a: &Value, b: &Value, summed: [usize; 2]) -> Value {
        let dims = [a.dims[1 - summed[0]], b.dims[1 - summed[1]]];
        let dot = format!(
            "dot({}, {}), lhs_contracting_dims={{{}}}, rhs_contracting_dims={{{}}}",
            a.name, b.name, summed[0], summed[1]
        );
        let name = self.line(&format!("f32[{}]", listed(&dims)), &dot);
        self.made_small(&Value { name, dims: dims.to_vec() })
    }

    fn among(&mut self, opcode: &str, value: &Value, dimension: usize, plan: &Plan) -> Value {
        let (mut dims, mut attributes) = (value.dims.clone(), format!("replica_groups={}", written(&plan.groups)));
        match opcode {
            "all-gather" => dims[dimension] *= plan.members(),
            "reduce-scatter" => dims[dimension] /= plan.members(),
            _ => {}
        }
        if opcode != "all-reduce" {
            attributes += &format!(", dimensions={{{dimension}}}");
        }
        if opcode != "all-gather" {
            attributes += &format!(", to_apply={}", self.reducer());
        }
        self.array(&dims, &format!("{opcode}({}), {attributes}{}", value.name, self.channel_with_global_ids()))
    }

    /// All of a value bears on its sums along the longer dimension, and so on whatever is made of those.
    fn summarised(&mut self, value: &Value) -> Value {
        let longer = usize::from(value.dims[1] > value.dims[0]);
        let other = self.resized(value, &[value.dims[longer], 16]);
        self.product(value, &other, [longer, 0])
    }

    fn layer(&mut self, plan: &Plan, x: &Value, weights: &Value) -> Value {
        let output = if let Layer::FullySharded { is_along_the_sum } = plan.layer {
            let weights = self.among("all-gather", weights, usize::from(!is_along_the_sum), plan);
            let x = self.resized(x, &[x.dims[0], weights.dims[0]]);
            self.product(&x, &weights, [1, 0])
        } else {
            let x = self.resized(x, &[plan.long_part(), 128]);
            let rows = self.among("all-gather", &x, 0, plan);
            let hidden = self.product(&rows, weights, [1, 0]);
            let partial = self.product(&hidden, weights, [1, 1]);
            let is_scattered = matches!(plan.layer, Layer::TensorParallel { is_scattered: true });
            let sum = self.among(if is_scattered { "reduce-scatter" } else { "all-reduce" }, &partial, 0, plan);
            self.made_small(&sum)
        };
        self.summarised(&output)
    }

    fn side_result(&mut self, plan: &Plan, x: &Value) -> Value {
        let mut dims = plan.weight_dims();
        let Layer::Gradient { dimension } = plan.layer else {
            let result = self.step(x);
            let result = self.made_small(&result);
            return self.resized(&result, &dims);
        };
        dims[dimension] *= plan.members();
        let [a, b] = dims.map(|columns| self.resized(x, &[x.dims[0], columns]));
        let whole = self.product(&a, &b, [0, 0]);
        self.among("reduce-scatter", &whole, dimension, plan)
    }
}
