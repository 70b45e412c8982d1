//! Products with vector work before and after them, large enough for the compiler to run that under the MXUs' work.

use tpuc_tensor::ElementType::{Bf16, F32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list};
use super::operands::SMALL;

impl Builder {
    /// One or two products, each between transpositions and reductions of rows. All the arithmetic is exact.
    pub fn layers(&mut self) {
        let before = self.scope.values.len();
        let dims = [self.one_of(&[512, 1024, 640, 1025, 2048]), self.one_of(&[256, 128, 384, 300])];
        let mut x = self.operand(&Shape::new(Bf16, dims), SMALL);
        for _ in 0..1 + self.below(2) {
            x = self.vector_work(&x);
            x = self.projected(&x);
        }
        let result = self.vector_work(&x);
        self.scope.values.truncate(before);
        self.offer(result.name, result.shape, Facts { whole: None, ..Facts::computed(0) });
    }

    fn projected(&mut self, x: &Value) -> Value {
        let [low, high] = [-3, 3].map(|end| self.scalar(x.shape.element, end, Facts::BITS));
        let x = self.emit(x.shape.clone(), Facts::computed(3), "clamp", &[&low, x, &high], "");
        let (x, summed) = (self.converted(&x, Bf16), self.below(2));
        let (depth, columns) = (x.shape.dims[1], self.one_of(&[256, 512, 128, 384, 640]));
        let dims = if summed == 0 { [depth, columns] } else { [columns, depth] };
        let weights = self.fresh("whole", &Shape::new(Bf16, dims));
        let attributes = format!("lhs_contracting_dims={{1}}, rhs_contracting_dims={{{summed}}}");
        let shape = Shape::new(F32, [x.shape.dims[0], columns]);
        self.emit(shape, Facts::computed(9 * depth as u64), "dot", &[&x, &weights], &attributes)
    }

    fn vector_work(&mut self, x: &Value) -> Value {
        let mut x = x.clone();
        for _ in 0..self.one_of(&[1, 1, 2, 0]) {
            x = match self.below(4) {
                0 => self.moved(&x, &[x.shape.dims[1], x.shape.dims[0]], "transpose", &list("dimensions", &[1, 0])),
                1 => self.with_heads_first(&x),
                _ => self.below_the_largest(&x),
            };
        }
        x
    }

    /// Splits the columns among heads, and stacks the heads' rows.
    fn with_heads_first(&mut self, x: &Value) -> Value {
        let (rows, columns, width) = (x.shape.dims[0], x.shape.dims[1], self.one_of(&[128, 64]));
        if !columns.is_multiple_of(width) || rows * columns / width > 4096 {
            return x.clone();
        }
        let heads = self.moved(x, &[rows, columns / width, width], "reshape", "");
        let heads = self.moved(&heads, &[columns / width, rows, width], "transpose", &list("dimensions", &[1, 0, 2]));
        self.moved(&heads, &[columns / width * rows, width], "reshape", "")
    }

    /// As a softmax begins.
    fn below_the_largest(&mut self, x: &Value) -> Value {
        let axis = self.one_of(&[1, 1, 1, 0]);
        let largest = self.across(x, axis, "maximum");
        let gaps = self.apply("subtract", &[x, &largest]);
        self.with_number("remainder", &gaps, 4, Facts::computed(3))
    }
}
