//! Softmax and attention as models have them: logits of up to 1e4, the masks that libraries use, and padding that hides
//! whole rows.
//!
//! At that size, one step of bf16 changes a weight entirely. So the scores here are ones that every implementation must
//! round alike: whole-number products, one inexact operation, and masks that either leave a score alone or swamp it.

use tpuc_tensor::ElementType::{self, Bf16, F16, F32, Pred, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list, other_axes, pick};
use super::networks::WITHIN;
use super::operands::SMALL;

/// Weights that sum to 1 may be off by this much in all.
fn softmax_error(element: ElementType, terms: usize) -> f64 {
    match element {
        // The exponent, the power, the sum and the quotient may each fall to either side.
        Bf16 => 4.0 / 128.0,
        F16 => 4.0 / 1024.0 + 6e-8 * terms as f64,
        _ => 4e-5 + 6e-8 * terms as f64,
    }
}

/// What the scores are scaled by in `attention_gradient`. No other step has this number, so it tells such a program.
pub const GRADIENT_SCALE: &str = "0.03125";

impl Builder {
    fn filled_like(&mut self, x: &Value, number: &str) -> Value {
        let number = self.scalar(x.shape.element, number, WITHIN);
        self.spread(&number, &x.shape.dims, &[])
    }

    fn fill(&mut self, element: ElementType) -> &'static str {
        match element {
            F16 => self.one_of(&["-65504", "-inf"]),
            Bf16 => self.one_of(&["-1e30", "-3.39e38", "-3.39e38", "-inf", "-1e9"]),
            _ => self.one_of(&["-1e30", "-3.40282347e38", "-2.38197633e38", "-inf", "-1e9"]),
        }
    }

    /// By a select, or by adding 0 or the fill.
    fn masked(&mut self, scores: &Value, visible: &Value, fill: &str) -> Value {
        let hidden = self.filled_like(scores, fill);
        if !self.one_in(3) {
            return self.select(visible, scores, &hidden);
        }
        let zeros = self.filled_like(scores, "0");
        let mask = self.select(visible, &zeros, &hidden);
        self.apply("add", &[scores, &mask])
    }

    /// A softmax of large logits. Where they are rounded alike, its weights are compared. Otherwise it is left with
    /// its invariant: they sum to 1.
    pub fn masked_softmax(&mut self) {
        let (element, rank) = (self.one_of(&[Bf16, Bf16, F32, F16]), 2 + self.below(2));
        let shape = Shape::new(element, self.proper_sizes(rank));
        let axis = if self.one_in(4) { self.below(rank) } else { rank - 1 };
        let (error, is_beyond_dispute) = (softmax_error(element, shape.dims[axis]), self.one_in(2));
        self.chain(Facts::near(error, error / 16.0), |builder| {
            let logits = builder.fresh("logit", &shape);
            let scale = builder.one_of(&["0.3", "1", "0.0884", "1.7"]);
            let mut logits = builder.with_number("multiply", &logits, scale, WITHIN);
            if !is_beyond_dispute {
                let bias = builder.fresh("real", &shape);
                logits = builder.apply("add", &[&logits, &bias]);
            }
            if !builder.one_in(3) {
                let (visible, fill) = (builder.fresh("padding", &shape.with_element(Pred)), builder.fill(element));
                logits = builder.masked(&logits, &visible, fill);
            }
            let weights = builder.softmax(&logits, axis);
            if is_beyond_dispute {
                return weights;
            }
            let (weights, rows) = (builder.converted(&weights, F32), pick(&shape.dims, &other_axes(rank, &[axis])));
            builder.fold("reduce", &weights, "add", (rows, WITHIN), &list("dimensions", &[axis]))
        });
    }

    pub fn attention(&mut self) {
        let heads = self.size(3);
        let most = self.room(&[heads]).isqrt();
        let sizes = [most, most, most.min(130), most.min(130)].map(|most| self.size(most));
        let is_causal = self.one_in(2);
        self.attend(heads, sizes, is_causal);
    }

    /// With enough scores that it pays to skip the hidden ones.
    pub fn long_causal_attention(&mut self) {
        let (heads, lengths) = self.one_of(&[(2, [1025, 1100]), (1, [1537, 1500]), (8, [513, 600]), (15, [384, 385])]);
        let sizes = [self.one_of(&lengths), self.one_of(&lengths), self.one_of(&[4, 9]), self.one_of(&[3, 8])];
        self.attend(heads, sizes, true);
    }

    /// With enough keys and scores that it pays to skip the padding, if a DMA is quick.
    pub fn long_padded_attention(&mut self) {
        let (heads, queries, keys) = self.one_of(&[(3, 130, 1025), (1, 1100, 1100), (2, 300, 2049), (4, 1025, 1280)]);
        let (sizes, is_causal) = ([queries, keys, self.one_of(&[4, 9]), self.one_of(&[3, 8])], self.one_in(4));
        self.attend(heads, sizes, is_causal);
    }

    /// A triangle, written out. At times one element is wrong.
    fn constant_mask(&mut self, dims: &[usize]) -> Value {
        let (columns, mut positions) = (dims[2], 0..);
        let (reach, flaw) = (self.one_of(&[0, 0, 130]), self.one_in(4).then_some(dims[1] * columns / 2));
        let visible = self.constant(&Shape::new(Pred, &dims[1..]), Facts::BITS, |_| {
            let at = positions.next().unwrap();
            u8::from((at % columns <= at / columns + reach) != (flaw == Some(at))).to_string()
        });
        self.spread(&visible, dims, &[1, 2])
    }

    /// What lies on or to the left of a diagonal, in one of several spellings.
    fn causal_mask(&mut self, dims: &[usize]) -> Value {
        if dims[1] * dims[2] < 400_000 && self.one_in(2) {
            return self.constant_mask(dims);
        }
        let first = self.below(2);
        let [rows, columns] = [1, 2].map(|axis| self.iota(&Shape::new(S32, &dims[first..]), axis - first));
        let (direction, least_reach) = self.one_of(&[("GE", 0), ("LE", 0), ("GT", 1), ("LT", 1)]);
        let reach = least_reach + self.one_of(&[0, 0, 0, 1, 130, -1]);
        let rows = self.with_number("add", &rows, reach, WITHIN);
        let [left, right] = if direction.starts_with('G') { [rows, columns] } else { [columns, rows] };
        let visible = self.compare(&left, &right, &format!("direction={direction}"));
        self.spread(&visible, dims, &Vec::from_iter(first..3))
    }

    /// What lies less than some distance to the left of the diagonal.
    fn window_mask(&mut self, dims: &[usize]) -> Value {
        let [rows, columns] = [0, 1].map(|axis| self.iota(&Shape::new(S32, &dims[1..]), axis));
        let width = self.one_of(&[100, 128, 1, 257, 400]);
        let visible = if self.one_in(2) {
            let distance = self.apply("subtract", &[&rows, &columns]);
            let width = self.filled_like(&distance, &width.to_string());
            self.compare(&distance, &width, "direction=LT")
        } else {
            let farthest = self.with_number("subtract", &rows, width, WITHIN);
            self.compare(&columns, &farthest, "direction=GT")
        };
        self.spread(&visible, dims, &[1, 2])
    }

    /// Hides the first or the last keys of each sequence, or of all alike. Now and then it hides queries, or both.
    fn padding_mask(&mut self, dims: &[usize]) -> Value {
        let (axis, recipe) = (self.one_of(&[2, 2, 2, 2, 1]), self.one_of(&["padding", "length", "length"]));
        let axes = if self.one_in(3) { vec![axis] } else { vec![0, axis] };
        let kept = self.fresh(recipe, &Shape::new(Pred, pick(dims, &axes)));
        let visible = self.spread(&kept, dims, &axes);
        if !self.one_in(6) {
            return visible;
        }
        let other = self.padding_mask(dims);
        self.apply("and", &[&visible, &other])
    }

    /// With a causal mask, a window and a padding mask, or some of them, in either order or as one.
    fn with_masks(&mut self, scores: &Value, is_causal: bool) -> Value {
        let (dims, element) = (&scores.shape.dims, scores.shape.element);
        let mut masks = Vec::new();
        if !self.one_in(3) {
            masks.push(self.padding_mask(dims));
        }
        if is_causal {
            masks.push(self.causal_mask(dims));
        }
        if is_causal && self.one_in(3) {
            masks.push(self.window_mask(dims));
        }
        match self.below(4) {
            2 => masks.reverse(),
            3 => masks = masks.into_iter().reduce(|all, next| self.apply("and", &[&all, &next])).into_iter().collect(),
            _ => {}
        }
        let mut fill = self.fill(element);
        let mut scores = scores.clone();
        for visible in &masks {
            scores = self.masked(&scores, visible, fill);
            if self.one_in(4) {
                fill = self.fill(element);
            }
        }
        scores
    }

    fn batched_dot(&mut self, element: ElementType, operands: [&Value; 2], [lhs, rhs]: [usize; 2]) -> Value {
        let (lhs_dims, rhs_dims) = (&operands[0].shape.dims, &operands[1].shape.dims);
        let shape = Shape::new(element, [lhs_dims[0], lhs_dims[3 - lhs], rhs_dims[3 - rhs]]);
        let attributes = format!(
            "lhs_batch_dims={{0}}, lhs_contracting_dims={{{lhs}}}, rhs_batch_dims={{0}}, rhs_contracting_dims={{{rhs}}}"
        );
        self.emit(shape, WITHIN, "dot", &operands, &attributes)
    }

    fn attend(&mut self, heads: usize, [queries, keys, depth, width]: [usize; 4], is_causal: bool) {
        let shapes = [[heads, queries, depth], [heads, keys, depth], [heads, keys, width]];
        let [q, k, v] = shapes.map(|dims| self.operand(&Shape::new(Bf16, dims), SMALL));
        let element = self.one_of(&[F32, Bf16]);
        // The weights add up to 1 and are rounded to bf16, by either side, and the values are at most 3.
        let error = 3.0 * if element == F32 { 2.0 / 256.0 + 1e-3 } else { softmax_error(element, keys) };
        self.chain(Facts::near(0.0, error), |builder| {
            let scores = builder.batched_dot(element, [&q, &k], [2, 2]);
            let scale = builder.one_of(&["0.125", "0.125", "0.3", "7.3"]);
            let scores = builder.with_number("multiply", &scores, scale, WITHIN);
            let scores = builder.with_masks(&scores, is_causal);
            let weights = builder.softmax(&scores, 2);
            let weights = builder.converted(&weights, Bf16);
            if builder.one_in(3) {
                builder.batched_dot(F32, [&v, &weights], [1, 2])
            } else {
                builder.batched_dot(F32, [&weights, &v], [2, 1])
            }
        });
    }

    /// Some of a causal mask, a window and padding at the end of the keys, as one. No row is hidden whole.
    fn mask_of_a_gradient(&mut self, dims: &[usize]) -> Option<Value> {
        let [rows, columns] = [1, 2].map(|axis| self.iota(&Shape::new(S32, dims), axis));
        let mut masks = Vec::new();
        if !self.one_in(3) {
            masks.push(self.compare(&rows, &columns, "direction=GE"));
        }
        if self.one_in(2) {
            let kept = self.fresh("length", &Shape::new(Pred, [dims[0], dims[2]]));
            let (kept, fewest) = (self.spread(&kept, dims, &[0, 2]), self.filled_like(&columns, "200"));
            let early = self.compare(&columns, &fewest, "direction=LT");
            masks.push(self.apply("or", &[&kept, &early]));
        } else if !masks.is_empty() && self.one_in(2) {
            masks.push(self.window_mask(dims));
        }
        masks.into_iter().reduce(|all, next| self.apply("and", &[&all, &next]))
    }

    /// The result of attention and its three gradients, as JAX derives them.
    pub fn attention_gradient(&mut self) {
        let (heads, length) = self.one_of(&[(8, 513), (2, 1025), (6, 600), (2, 1280), (1, 2200)]);
        let [depth, width] = [[4, 9], [3, 8]].map(|sizes| self.one_of(&sizes));
        let [q, k, v, mut given] =
            [depth, depth, width, width].map(|last| self.fresh("whole", &Shape::new(Bf16, [heads, length, last])));
        let before = self.scope.values.len();

        let visible = if self.one_in(6) { None } else { self.mask_of_a_gradient(&[heads, length, length]) };
        let scores = self.batched_dot(F32, [&q, &k], [2, 2]);
        let mut scores = self.with_number("multiply", &scores, GRADIENT_SCALE, WITHIN);
        if let Some(visible) = &visible {
            let fill = self.fill(F32);
            scores = self.masked(&scores, visible, fill);
        }
        let weights = self.softmax(&scores, 2);
        let narrow_weights = self.converted(&weights, Bf16);
        let mut results = vec![self.batched_dot(F32, [&narrow_weights, &v], [2, 1])];

        // Under a loss, the gradient has to wait for the result.
        if !self.one_in(3) {
            let is_finite = self.emit(given.shape.with_element(Pred), WITHIN, "is-finite", &[&results[0]], "");
            let zeros = self.filled_like(&given, "0");
            given = self.select(&is_finite, &given, &zeros);
        }
        let of_weights = self.batched_dot(F32, [&given, &v], [2, 2]);
        let weighted = self.apply("multiply", &[&weights, &of_weights]);
        let mean = self.across(&weighted, 2, "add");
        let centred = self.apply("subtract", &[&of_weights, &mean]);
        let mut of_scores = self.apply("multiply", &[&weights, &centred]);
        if let Some(visible) = &visible {
            let zeros = self.filled_like(&scores, "0");
            of_scores = self.select(visible, &of_scores, &zeros);
        }
        let of_scores = self.with_number("multiply", &of_scores, GRADIENT_SCALE, WITHIN);
        let of_scores = self.converted(&of_scores, Bf16);
        results.push(self.batched_dot(F32, [&narrow_weights, &given], [1, 1]));
        results.push(self.batched_dot(F32, [&of_scores, &k], [2, 1]));
        results.push(self.batched_dot(F32, [&of_scores, &q], [1, 1]));

        // With so small a scale the weights are spread out, so the errors of their rounding mostly cancel.
        self.scope.values.truncate(before);
        for result in results {
            self.offer(result.name, result.shape, Facts::near(0.02, 0.06));
        }
    }
}
