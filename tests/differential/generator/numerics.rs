//! Steps whose results show a liberty that the optimiser must not take: two roundings of one value, and a sum or a
//! piece of a product that overflows where the program's own values do not.

use tpuc_tensor::ElementType::{Bf16, F16, F32, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list};
use super::networks::WITHIN;
use super::operands::SMALL;
use crate::agreement::Agreement;

const EXACT: Facts = Facts { agreement: Agreement::Value, whole: None };

impl Builder {
    /// An inexact bf16 or f16 value with two or three users, each of which must see it rounded.
    pub fn shared_inexact_value(&mut self) {
        let rank = 2 + self.below(2);
        let shape = Shape::new(self.one_of(&[Bf16, Bf16, Bf16, F16]), self.proper_sizes(rank));
        // One result holds what all the users give, so that none can be dropped as dead.
        self.chain(EXACT, |builder| {
            let [a, b] = ["real", "logit"].map(|recipe| builder.fresh(recipe, &shape));
            let opcode = builder.one_of(&["multiply", "add", "subtract"]);
            let shared = builder.apply(opcode, &[&a, &b]);
            let count = 2 + builder.below(2);
            let kinds = builder.positions(count, 6);
            let uses: Vec<Value> = kinds.into_iter().map(|kind| builder.exact_use(kind, &shared, &b)).collect();
            let mut dims = shape.dims.clone();
            dims[0] *= count;
            let operands: Vec<&Value> = uses.iter().collect();
            builder.emit(Shape::new(F32, dims), EXACT, "concatenate", &operands, "dimensions={0}")
        });
    }

    /// Rounds at most once, and gives f32.
    fn exact_use(&mut self, kind: usize, x: &Value, other: &Value) -> Value {
        let last = x.shape.rank() - 1;
        let used = match kind {
            0 => self.apply("subtract", &[x, other]),
            1 => {
                let axis = self.below(last + 1);
                let largest = self.across(x, axis, "maximum");
                self.apply("subtract", &[x, &largest])
            }
            2 => {
                let whole = self.apply("floor", &[x]);
                self.apply("subtract", &[x, &whole])
            }
            3 => {
                let reversed = self.moved(x, &x.shape.dims, "reverse", &list("dimensions", &[0]));
                self.apply("subtract", &[x, &reversed])
            }
            4 => {
                let wide = self.converted(x, F32);
                let narrow = self.converted(&wide, x.shape.element);
                self.apply("add", &[&narrow, other])
            }
            _ => self.times_diagonal(x, "1", "highest"),
        };
        self.converted(&used, F32)
    }

    /// Contracts the last dimension with a multiple of the identity, so that each sum has one term.
    fn times_diagonal(&mut self, x: &Value, factor: &str, precision: &str) -> Value {
        let last = x.shape.rank() - 1;
        let square = Shape::new(S32, [x.shape.dims[last]; 2]);
        let [rows, columns] = [0, 1].map(|axis| self.iota(&square, axis));
        let is_diagonal = self.compare(&rows, &columns, "direction=EQ");
        let identity = self.converted(&is_diagonal, x.shape.element);
        let diagonal = self.with_number("multiply", &identity, factor, WITHIN);
        let attributes = format!(
            "lhs_contracting_dims={{{last}}}, rhs_contracting_dims={{0}}, operand_precision={{{precision},{precision}}}"
        );
        self.emit(x.shape.clone(), WITHIN, "dot", &[x, &diagonal], &attributes)
    }

    /// Huge numbers times tiny scales, or the other way round, and then a product. The scaled ones are small and whole.
    pub fn extreme_scales(&mut self) {
        // A long sum with few columns is where a scale would be cheaper after the product.
        let shape = Shape::new(self.one_of(&[F32, Bf16]), [self.size(130).max(2), self.one_of(&[300, 129, 513])]);
        let x = self.operand(&shape, SMALL);
        let exponent = self.one_of(&[126, 126, -126]);
        let before = self.scope.values.len();
        let scales = self.operand(&Shape::new(x.shape.element, &x.shape.dims[..x.shape.rank() - 1]), SMALL);
        let [x, scales] = [(x, exponent), (scales, -exponent)].map(|(small, exponent)| {
            self.with_number("multiply", &small, format!("{:e}", 2f64.powi(exponent)), WITHIN)
        });
        let scales = self.spread(&scales, &x.shape.dims, &Vec::from_iter(0..scales.shape.rank()));
        self.scope.values.truncate(before);
        let scaled = self.emit(x.shape.clone(), Facts::computed(9), "multiply", &[&x, &scales], "");
        self.times_weights(&scaled);
    }

    /// A product in several passes, of numbers at the top of f32's range.
    pub fn product_of_vast_numbers(&mut self) {
        let shape = Shape::new(F32, self.proper_sizes(2));
        let (precision, facts) = self.one_of(&[("highest", EXACT), ("high", Facts::near(2e-5, 0.0))]);
        let factor = self.one_of(&["1", "-0.5", "0.0078125"]);
        self.chain(facts, |builder| {
            let x = builder.fresh("vast", &shape);
            builder.times_diagonal(&x, factor, precision)
        });
    }
}
