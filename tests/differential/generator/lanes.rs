//! Steps whose last dimension is strided or narrow, on arrays large enough for the optimiser to give it up.

use tpuc_tensor::ElementType::{Bf16, F32, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list};
use super::operands::{Need, VALUE};

impl Builder {
    pub fn awkward_lanes(&mut self) {
        let steps: [fn(&mut Self); 4] =
            [Self::strided_lanes, Self::interleaved_lanes, Self::narrow_work, Self::integer_row_maximum];
        self.one_of(&steps)(self);
    }

    /// A long dimension, and at times a short one before or after it.
    fn many_rows(&mut self) -> Vec<usize> {
        let mut dims = vec![self.one_of(&[128, 131, 257])];
        if self.one_in(2) {
            dims.insert(self.below(2), self.one_of(&[2, 3]));
        }
        dims
    }

    fn any_array(&mut self, dims: &[usize]) -> Value {
        let shape = Shape::new(self.element(), dims);
        self.operand(&shape, Need::Nothing)
    }

    pub fn strided_lanes(&mut self) {
        let (rows, lanes) = (self.many_rows(), self.one_of(&[64, 127, 130]));
        let x = self.any_array(&[&rows[..], &[lanes]].concat());
        if self.one_in(3) {
            self.moved(&x, &x.shape.dims, "reverse", &list("dimensions", &[rows.len()]));
            return;
        }
        let (start, stride) = (self.below(3), self.one_of(&[2, 2, 3]));
        let whole: String = rows.iter().map(|size| format!("[0:{size}], ")).collect();
        let dims = [&rows[..], &[(lanes - start).div_ceil(stride)]].concat();
        self.moved(&x, &dims, "slice", &format!("slice={{{whole}[{start}:{lanes}:{stride}]}}"));
    }

    pub fn interleaved_lanes(&mut self) {
        let (rows, lanes, count) = (self.many_rows(), self.one_of(&[32, 50]), self.one_of(&[2, 3]));
        let dims = |last: &[usize]| [&rows[..], last].concat();
        let first = self.any_array(&dims(&[lanes, 1]));
        let others: Vec<Value> = (1..count).map(|_| self.operand(&first.shape, Need::Nothing)).collect();
        let facts = others.iter().fold(first.facts, |facts, other| facts.or(other.facts));
        let parts: Vec<&Value> = [&first].into_iter().chain(&others).collect();
        let shape = Shape::new(first.shape.element, dims(&[lanes, count]));
        let stack = self.emit(shape, facts, "concatenate", &parts, &list("dimensions", &[rows.len() + 1]));
        self.moved(&stack, &dims(&[lanes * count]), "reshape", "");
    }

    /// A concatenation in f32, of which only a narrower copy is used.
    pub fn narrowed_stack(&mut self) {
        let (rows, lanes, count) = (self.one_of(&[3, 8, 21]), self.one_of(&[5, 128, 130]), self.one_of(&[2, 3]));
        let parts: Vec<Value> = (0..count).map(|_| self.operand(&Shape::new(F32, [rows, lanes]), VALUE)).collect();
        let facts = parts.iter().fold(parts[0].facts, |facts, part| facts.or(part.facts));
        let along = self.below(2);
        let mut dims = [rows, lanes];
        dims[along] *= count;
        let parts: Vec<&Value> = parts.iter().collect();
        let stack = self.emit(Shape::new(F32, dims), facts, "concatenate", &parts, &list("dimensions", &[along]));
        self.converted(&stack, Bf16);
    }

    /// Each row of a narrow constant with each of a few others.
    pub fn narrow_work(&mut self) {
        let dims = [self.one_of(&[257, 300]), self.one_of(&[2, 9]), self.one_of(&[2, 3, 10])];
        let facts = Facts { whole: Some(9), ..Facts::BITS };
        let table = self.constant(&Shape::new(F32, [dims[0], dims[2]]), facts, |builder| builder.below(10).to_string());
        let others = self.operand(&Shape::new(F32, &dims[1..]), Need::Whole(3));
        let (a, b) = (self.spread(&table, &dims, &[0, 2]), self.spread(&others, &dims, &[1, 2]));
        let sums = self.emit(a.shape.clone(), Facts::computed(12), "add", &[&a, &b], "");
        self.maximum_along_any_axis(&sums);
    }

    pub fn integer_row_maximum(&mut self) {
        let (rows, lanes) = (self.many_rows(), self.one_of(&[40, 130]));
        let x = self.operand(&Shape::new(S32, [&rows[..], &[lanes]].concat()), VALUE);
        let last = list("dimensions", &[rows.len()]);
        self.fold("reduce", &x, "maximum", (rows, Facts::BITS), &last);
    }
}
