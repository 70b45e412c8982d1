//! Steps that chain inexact operations as networks do, which is where the optimiser rewrites most. Their inputs are
//! small, so that a tolerance for the whole chain is known.

use tpuc_tensor::ElementType::F32;
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list, other_axes, pick};
use super::operands::{SMALL, VALUE};
use crate::agreement::Agreement;

/// For the values within a chain, which are all withdrawn at its end.
pub const WITHIN: Facts = Facts { agreement: Agreement::Near { relative: 0.0, absolute: 0.0 }, whole: None };

impl Builder {
    /// Runs `chain`, and keeps only its result for later steps.
    pub fn chain(&mut self, facts: Facts, chain: impl FnOnce(&mut Self) -> Value) {
        let before = self.scope.values.len();
        let result = chain(self);
        self.scope.values.truncate(before);
        self.offer(result.name, result.shape, facts);
    }

    pub fn apply(&mut self, opcode: &str, operands: &[&Value]) -> Value {
        self.emit(operands[0].shape.clone(), WITHIN, opcode, operands, "")
    }

    /// Reduces along `axis` and broadcasts back.
    pub fn across(&mut self, x: &Value, axis: usize, by: &str) -> Value {
        let kept = other_axes(x.shape.rank(), &[axis]);
        let reduced = self.fold("reduce", x, by, (pick(&x.shape.dims, &kept), WITHIN), &list("dimensions", &[axis]));
        self.spread(&reduced, &x.shape.dims, &kept)
    }

    pub fn softmax(&mut self, x: &Value, axis: usize) -> Value {
        let largest = self.across(x, axis, "maximum");
        let shifted = self.apply("subtract", &[x, &largest]);
        let powers = self.apply("exponential", &[&shifted]);
        let total = self.across(&powers, axis, "add");
        self.apply("divide", &[&powers, &total])
    }

    fn mean(&mut self, x: &Value, axis: usize) -> Value {
        let total = self.across(x, axis, "add");
        self.with_number("divide", &total, x.shape.dims[axis], WITHIN)
    }

    fn small_f32(&mut self) -> Value {
        let x = self.any_value(1, VALUE);
        self.conform(&x, F32, SMALL)
    }

    /// A softmax or a layer norm.
    pub fn normalize(&mut self) {
        let x = self.small_f32();
        let axis = x.shape.rank() - 1 - self.below(x.shape.rank());
        // Each addition may round, whatever the order.
        let relative = 4e-5 + 6e-8 * x.shape.dims[axis] as f64;
        if self.one_in(2) {
            return self.chain(Facts::near(relative, 0.0), |builder| builder.softmax(&x, axis));
        }
        self.chain(Facts::near(relative, 1e-5), |builder| {
            let mean = builder.mean(&x, axis);
            let centred = builder.apply("subtract", &[&x, &mean]);
            let squares = builder.apply("multiply", &[&centred, &centred]);
            let variance = builder.mean(&squares, axis);
            let variance = builder.with_number("add", &variance, 1, WITHIN);
            let scale = builder.apply("rsqrt", &[&variance]);
            builder.apply("multiply", &[&centred, &scale])
        });
    }

    pub fn batch_norm(&mut self) {
        let x = self.small_f32();
        let axis = self.below(x.shape.rank());
        let vector = Shape::new(F32, [x.shape.dims[axis]]);
        let [scale, offset, root] = [(); 3].map(|()| self.operand(&vector, SMALL));
        let attributes = format!("epsilon=0.5, feature_index={axis}");
        let terms = (x.shape.element_count() / vector.dims[0].max(1)) as f64;
        let near = |shape: &Shape, absolute| (shape.clone(), Facts::near(1e-4 + 6e-8 * terms, absolute));
        let variant = self.below(3);
        if variant == 0 {
            let results = [near(&x.shape, 1e-3), near(&vector, 1e-5), near(&vector, 1e-4)];
            self.emit_many(&results, "batch-norm-training", &[&x, &scale, &offset], &attributes);
            return;
        }
        let (mean, variance) =
            (self.operand(&vector, SMALL), self.emit(vector.clone(), root.facts, "abs", &[&root], ""));
        if variant == 1 {
            let operands = [&x, &scale, &offset, &mean, &variance];
            self.emit_many(&[near(&x.shape, 1e-3)], "batch-norm-inference", &operands, &attributes);
        } else {
            let gradient = self.operand(&x.shape, SMALL);
            let results = [near(&x.shape, 2e-3 + 1e-7 * terms), near(&vector, 1e-3 + 1e-5 * terms), near(&vector, 0.0)];
            self.emit_many(&results, "batch-norm-grad", &[&x, &scale, &mean, &variance, &gradient], &attributes);
        }
    }
}
