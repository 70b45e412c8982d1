//! fp8, and products with weights of few bits.

use tpuc_tensor::ElementType::{self, Bf16, F8, F32, S4, S8, U4};
use tpuc_tensor::{Float8, Shape};

use super::builder::{Builder, Facts, Value, list, pick};
use super::operands::Need;

/// The bound of a `whole` parameter, in which a u4 wraps around.
const LARGEST_WEIGHT: u64 = 15;

impl Builder {
    /// Narrows any value, perhaps moves it, and widens it again.
    pub fn through_fp8(&mut self) {
        let wide = self.any_value_where(0, |element| element.is_float());
        let kind = self.one_of(&Float8::ALL);
        let mut narrow = self.emit(wide.shape.with_element(F8(kind)), Facts::BITS, "convert", &[&wide], "");
        if self.one_in(2) {
            let axes = self.permutation(narrow.shape.rank());
            let dims = pick(&narrow.shape.dims, &axes);
            narrow = self.moved(&narrow, &dims, "transpose", &list("dimensions", &axes));
        }
        if self.one_in(2) {
            // The least e8m0 is an f32 subnormal, which arithmetic need not keep.
            let facts = if kind == Float8::E8M0Fnu { Facts::near(0.0, 0.0) } else { wide.facts.touched() };
            let shape = narrow.shape.with_element(self.one_of(&[F32, Bf16]));
            self.emit(shape, Facts { whole: None, ..facts }, "convert", &[&narrow], "");
        }
    }

    /// A few rows times weights that are widened, and perhaps scaled in groups. Or both are fp8.
    pub fn quantized_product(&mut self) {
        if self.depth > 0 {
            return self.dot();
        }
        let kinds = [Float8::E4M3Fn, Float8::E5M2, Float8::E4M3Fnuz].map(F8);
        let element = self.one_of(&[&[S4, S4, U4, S8][..], &kinds].concat());
        let (rows, columns) = (self.one_of(&[1, 3, 8, 40, 130]), self.one_of(&[5, 128, 200, 513]));
        let (groups, size) = (self.one_of(&[2, 3, 5]), self.one_of(&[7, 32, 64, 128, 130]));
        let (depth, is_transposed) = (groups * size, self.one_in(3));
        let dims = if is_transposed { [columns, depth] } else { [depth, columns] };

        let mut weights = self.whole_parameter(element, &dims);
        let (x, mut bound) = (self.one_of(&kinds), 3 * LARGEST_WEIGHT);
        let x = if matches!(element, F8(_)) && self.one_in(2) {
            self.whole_parameter(x, &[rows, depth])
        } else {
            weights = self.emit(Shape::new(Bf16, dims), Facts::computed(LARGEST_WEIGHT), "convert", &[&weights], "");
            if self.one_in(2) {
                weights = self.scaled_in_groups(&weights, usize::from(is_transposed), groups);
                bound *= 3;
            }
            self.operand(&Shape::new(Bf16, [rows, depth]), Need::Whole(3))
        };
        let attributes = format!("lhs_contracting_dims={{1}}, rhs_contracting_dims={{{}}}", usize::from(is_transposed));
        let facts = Facts::computed(bound * depth as u64);
        self.emit(Shape::new(F32, [rows, columns]), facts, "dot", &[&x, &weights], &attributes);
    }

    fn whole_parameter(&mut self, element: ElementType, dims: &[usize]) -> Value {
        self.parameter("whole", &Shape::new(element, dims), Facts::BITS)
    }

    fn scaled_in_groups(&mut self, weights: &Value, axis: usize, groups: usize) -> Value {
        let mut dims = weights.shape.dims.clone();
        dims.splice(axis..=axis, [groups, dims[axis] / groups]);
        let grouped = self.moved(weights, &dims, "reshape", "");
        let kept: Vec<usize> = (0..3).filter(|&other| other != axis + 1).collect();
        let scales = self.operand(&Shape::new(Bf16, [dims[kept[0]], dims[kept[1]]]), Need::Whole(3));
        let scales = self.spread(&scales, &dims, &kept);
        let facts = Facts::computed(3 * LARGEST_WEIGHT);
        let scaled = self.emit(grouped.shape.clone(), facts, "multiply", &[&grouped, &scales], "");
        self.moved(&scaled, &weights.shape.dims, "reshape", "")
    }
}
