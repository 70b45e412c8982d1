//! Steps that compute each element on its own.

use tpuc_frontend::ir::{BinaryOp, CompareDirection, RngAlgorithm, UnaryOp};
use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts, Value};
use super::operands::{Need, VALUE, exact_limit};
use crate::agreement::Agreement;

/// For operations in which the sign of a zero decides the result, as in `1 / x`.
const SIGNS: Need = Need::Agrees(Agreement::Signs);

impl Builder {
    pub fn unary(&mut self) {
        use UnaryOp::*;
        let op = if self.one_in(3) { self.one_of(&[Negate, Abs, Not]) } else { self.one_of(UnaryOp::ALL) };
        let x = self.any_value_where(0, |element| op.accepts(element));
        let element = x.shape.element;
        let x = self.conform(&x, element, if op == Rsqrt { SIGNS } else { VALUE });
        let facts = match op {
            Abs | Negate | Sign | Ceil | Floor | RoundNearestAfz | RoundNearestEven => x.facts.touched(),
            _ => Facts::inexact(element),
        };
        let shape = x.shape.with_element(if op == IsFinite { ElementType::Pred } else { element });
        self.emit(shape, facts, op.name(), &[&x], "");
    }

    pub fn binary(&mut self) {
        use BinaryOp::*;
        let op =
            if self.one_in(2) { self.one_of(BinaryOp::ALL) } else { self.one_of(&[Add, Multiply, Subtract, Maximum]) };
        let x = self.any_value_where(0, |element| op.accepts(element));
        let element = x.shape.element;
        let need = match op {
            Add | Subtract | Multiply if self.one_in(8) => VALUE,
            Add | Subtract => Need::Whole(exact_limit(element) / 2),
            Multiply => Need::Whole(exact_limit(element).isqrt()),
            Divide | Power | Atan2 => SIGNS,
            _ => VALUE,
        };
        let mut operands = [self.conform(&x, element, need), self.operand(&x.shape, need)];
        operands.rotate_left(self.below(2));
        let [x, y] = &operands;
        let facts = match (op, need) {
            (Add | Subtract, Need::Whole(_)) => Facts::computed(x.bound() + y.bound()),
            (Multiply, Need::Whole(_)) => Facts::computed(x.bound() * y.bound()),
            // An operand that is itself a sum of whole numbers may be regrouped with this one.
            (Add | Subtract, _) => {
                let Agreement::Near { relative, .. } = Agreement::one_operation(element) else { unreachable!() };
                Facts::near(relative, 1e-6 * (x.bound() + y.bound()) as f64)
            }
            (Maximum | Minimum, _) => x.facts.or(y.facts).touched(),
            (Remainder, _) => Facts { whole: None, ..x.facts.or(y.facts).touched() },
            _ => Facts::inexact(element),
        };
        self.emit(x.shape.clone(), facts, op.name(), &[x, y], "");
    }

    pub fn compare(&mut self, x: &Value, y: &Value, attributes: &str) -> Value {
        self.emit(x.shape.with_element(ElementType::Pred), Facts::BITS, "compare", &[x, y], attributes)
    }

    pub fn select(&mut self, predicate: &Value, x: &Value, y: &Value) -> Value {
        self.emit(x.shape.clone(), x.facts.or(y.facts), "select", &[predicate, x, y], "")
    }

    pub fn compare_and_select(&mut self) {
        let x = self.any_value(0, VALUE);
        let total = x.shape.element.is_float() && x.facts.agreement == Agreement::Bits && self.one_in(3);
        let y = self.operand(&x.shape, if total { Need::Agrees(Agreement::Bits) } else { VALUE });
        let direction = self.one_of(CompareDirection::ALL).name();
        let predicate =
            self.compare(&x, &y, &format!("direction={direction}{}", if total { ", type=TOTALORDER" } else { "" }));
        if !self.one_in(4) {
            let on_true = if x.shape.rank() == 0 { self.any_value(0, Need::Nothing) } else { x };
            let on_false = self.operand(&on_true.shape, Need::Nothing);
            self.select(&predicate, &on_true, &on_false);
        }
    }

    pub fn clamp(&mut self) {
        let x = self.any_value(0, VALUE);
        let [low, high] = [(); 2].map(|()| {
            let shape = if self.one_in(2) { x.shape.clone() } else { Shape::scalar(x.shape.element) };
            self.operand(&shape, VALUE)
        });
        self.emit(x.shape.clone(), x.facts.or(low.facts).or(high.facts).touched(), "clamp", &[&low, &x, &high], "");
    }

    pub fn fma(&mut self) {
        let a = self.any_value_where(0, ElementType::is_float);
        let a = self.conform(&a, a.shape.element, VALUE);
        let [b, c] = [(); 2].map(|()| self.operand(&a.shape, VALUE));
        self.emit(a.shape.clone(), Facts::inexact(a.shape.element), "fma", &[&a, &b, &c], "");
    }

    pub fn convert(&mut self) {
        let x = self.any_value(0, VALUE);
        let element = self.element_where(|element| element != x.shape.element);
        self.converted(&x, element);
    }

    pub fn bitcast_convert(&mut self) {
        let x = self.any_value_where(0, |element| element != ElementType::Pred);
        let (from, mut dims) = (x.shape.element, x.shape.dims.clone());
        let x = self.conform(&x, from, Need::Agrees(Agreement::Bits));
        let joins = |to: ElementType| dims.last() == Some(&((to.bits() / from.bits()) as usize));
        let to = self.element_where(|to| to != ElementType::Pred && (to.bits() <= from.bits() || joins(to)));
        if to.bits() < from.bits() {
            dims.push((from.bits() / to.bits()) as usize);
        } else if to.bits() > from.bits() {
            dims.pop();
        }
        // The result may hold subnormals, which moves keep and arithmetic need not.
        self.emit(Shape::new(to, dims), Facts::near(0.0, 0.0), "bitcast-convert", &[&x], "");
    }

    pub fn reduce_precision(&mut self) {
        let x = self.any_value_where(0, ElementType::is_float);
        let (exponent, mantissa) = (self.one_of(&[8, 5, 4, 2]), self.one_of(&[7, 10, 3, 1, 0, 23]));
        self.rounded(&x, exponent, mantissa);
    }

    pub fn rounded(&mut self, x: &Value, exponent_bits: u32, mantissa_bits: u32) -> Value {
        let attributes = format!("exponent_bits={exponent_bits}, mantissa_bits={mantissa_bits}");
        self.emit(x.shape.clone(), Facts { whole: None, ..x.facts.touched() }, "reduce-precision", &[x], &attributes)
    }

    pub fn rng_bit_generator(&mut self) {
        let algorithm = self.one_of(RngAlgorithm::ALL);
        let words = if algorithm == RngAlgorithm::ThreeFry { 2 } else { self.one_of(&[2, 3]) };
        let state = self.operand(&Shape::new(ElementType::U64, [words]), VALUE);
        let rank = self.below(4);
        let bits = Shape::new(
            self.element_where(|element| element.is_unsigned() && element.bits() >= 8),
            self.sizes(rank, self.budget),
        );
        let results = [(state.shape.clone(), Facts::BITS), (bits, Facts::BITS)];
        self.emit_many(&results, "rng-bit-generator", &[&state], &format!("algorithm={}", algorithm.name()));
    }
}
