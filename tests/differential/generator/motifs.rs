//! Steps that each give one rule of the optimiser something to do.

use tpuc_tensor::ElementType::{Bf16, F32, Pred, S8, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list, pick};
use super::operands::{Need, SMALL};
use crate::agreement::Agreement;

impl Builder {
    pub fn motif(&mut self) {
        let motifs: [fn(&mut Self); 9] = [
            Self::mask_as_number,
            Self::shared_divisor,
            Self::scaled_rows,
            Self::work_on_a_transpose,
            Self::work_between_transposes,
            Self::reduced_transpose,
            Self::product_of_a_transpose,
            Self::transposed_product,
            Self::shared_producer,
        ];
        self.one_of(&motifs)(self);
    }

    /// Small whole numbers, of rank 2 or 3.
    pub fn small_array(&mut self) -> Value {
        let rank = 2 + self.below(2);
        let shape = Shape::new(self.one_of(&[F32, Bf16]), self.proper_sizes(rank));
        self.operand(&shape, SMALL)
    }

    /// With another dimension last.
    fn transposed(&mut self, x: &Value) -> Value {
        let mut order: Vec<usize> = (0..x.shape.rank()).collect();
        order.swap(self.below(x.shape.rank() - 1), x.shape.rank() - 1);
        self.moved(x, &pick(&x.shape.dims, &order), "transpose", &list("dimensions", &order))
    }

    fn doubled(&mut self, x: &Value) -> Value {
        self.emit(x.shape.clone(), Facts::computed(2 * x.bound()), "add", &[x, x], "")
    }

    fn doubled_transpose(&mut self) -> Value {
        let x = self.small_array();
        let transposed = self.transposed(&x);
        self.doubled(&transposed)
    }

    /// A number for each row of `x`, broadcast along it.
    fn one_for_each_row(&mut self, x: &Value, need: Need) -> Value {
        let rows = x.shape.rank() - 1;
        let numbers = self.operand(&Shape::new(x.shape.element, &x.shape.dims[..rows]), need);
        self.spread(&numbers, &x.shape.dims, &Vec::from_iter(0..rows))
    }

    /// Contracts the last dimension of `x` with a new matrix.
    pub fn times_weights(&mut self, x: &Value) -> Value {
        let (&depth, rows) = x.shape.dims.split_last().unwrap();
        let columns = self.size(self.room(rows).min(self.room(&[depth]))).max(2);
        let weights = self.operand(&Shape::new(x.shape.element, [depth, columns]), SMALL);
        let facts = Facts::computed(depth as u64 * x.bound() * weights.bound());
        let attributes = format!("lhs_contracting_dims={{{}}}, rhs_contracting_dims={{0}}", rows.len());
        self.emit(Shape::new(F32, [rows, &[columns]].concat()), facts, "dot", &[x, &weights], &attributes)
    }

    pub fn mask_as_number(&mut self) {
        let x = self.small_array();
        let (mask, element) = (self.converted(&x, Pred), self.one_of(&[F32, Bf16, S32]));
        let number = self.converted(&mask, element);
        let zero = self.scalar(element, 0, Facts::BITS);
        let zeros = self.spread(&zero, &x.shape.dims, &[]);
        self.emit(mask.shape, Facts::BITS, "compare", &[&number, &zeros], "direction=NE");
    }

    pub fn shared_divisor(&mut self) {
        let x = self.small_array();
        let divisors = self.one_for_each_row(&x, Need::Agrees(Agreement::Signs));
        let facts = Facts::inexact(x.shape.element);
        self.emit(x.shape.clone(), facts, "divide", &[&x, &divisors], "");
    }

    /// The rows are widened integers, and their scales at most 2, so that even bf16 holds the products.
    pub fn scaled_rows(&mut self) {
        let like = self.small_array();
        let integers = self.operand(&like.shape.with_element(S8), SMALL);
        let x = self.converted(&integers, like.shape.element);
        let scales = self.one_for_each_row(&x, Need::Whole(2));
        let scaled = self.emit(x.shape.clone(), Facts::computed(256), "multiply", &[&x, &scales], "");
        self.times_weights(&scaled);
    }

    pub fn work_on_a_transpose(&mut self) {
        self.doubled_transpose();
    }

    pub fn work_between_transposes(&mut self) {
        let x = self.doubled_transpose();
        self.transposed(&x);
    }

    pub fn reduced_transpose(&mut self) {
        let x = self.small_array();
        let x = self.transposed(&x);
        self.maximum_along_any_axis(&x);
    }

    pub fn maximum_along_any_axis(&mut self, x: &Value) {
        let axis = self.below(x.shape.rank());
        let mut dims = x.shape.dims.clone();
        dims.remove(axis);
        self.fold("reduce", x, "maximum", (dims, x.facts.touched()), &list("dimensions", &[axis]));
    }

    pub fn product_of_a_transpose(&mut self) {
        let x = self.doubled_transpose();
        self.times_weights(&x);
    }

    pub fn transposed_product(&mut self) {
        let x = self.small_array();
        let product = self.times_weights(&x);
        self.transposed(&product);
    }

    pub fn shared_producer(&mut self) {
        let x = self.small_array();
        let shared = self.doubled(&x);
        self.doubled(&shared);
        self.with_number("subtract", &shared, 1, Facts::computed(shared.bound() + 1));
    }
}
