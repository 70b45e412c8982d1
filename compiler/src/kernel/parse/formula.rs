//! Reads formulas, reducers and affine indices.

use std::sync::Arc;

use tpuc_frontend::ir::{BinaryOp, CompareDirection, UnaryOp};
use tpuc_tensor::ElementType;

use super::cursor::{Parsed, Parser};
use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::is_float_word;
use crate::graph::map::{Affine, Axis};

/// Of a primitive's name, or of a constant such as `-1.5e-7`.
fn is_in_term(char: char) -> bool {
    char.is_ascii_alphanumeric() || "+-.".contains(char)
}

fn prim_named(name: &str) -> Option<Prim> {
    use Prim::*;
    let mut prims = vec![PrecisePower, MultiplyAdd, Select, Convert, Reinterpret, Reciprocal, MultiplyHigh];
    prims.extend([HalfToFloat, FloatToHalf, Fp8ToFloat, FloatToFp8]);
    prims.extend(UnaryOp::ALL.iter().flat_map(|&op| [Unary(op), Precise(op)]));
    prims.extend(BinaryOp::ALL.iter().copied().map(Binary));
    prims.extend(CompareDirection::ALL.iter().copied().map(Compare));
    prims.into_iter().find(|prim| prim.to_string() == name)
}

fn constant_bits(ty: ElementType, text: &str) -> Option<u32> {
    if let Some(digits) = text.strip_prefix("0x") {
        u32::from_str_radix(digits, 16).ok()
    } else if is_float_word(ty) {
        text.parse().ok().map(f32::to_bits)
    } else if ty.is_signed() {
        text.parse().ok().map(i32::cast_unsigned)
    } else {
        text.parse().ok()
    }
}

impl Parser<'_> {
    pub fn element_type(&mut self) -> Parsed<ElementType> {
        self.one_of(&ElementType::ALL, ElementType::name).ok_or_else(|| self.expected("an element type"))
    }

    /// `{t0 = f32 x0; t1 = f32 2.0; t2 = f32 add(t0, t1); t2}`
    pub fn formula(&mut self) -> Parsed<Formula> {
        self.expect("{")?;
        let mut formula = Formula::default();
        while self.sees_term() {
            self.declares("t", formula.terms.len())?;
            self.expect("=")?;
            let ty = self.element_type()?;
            let term = self.term(ty, formula.terms.len())?;
            formula.push(ty, term);
            self.expect(";")?;
        }
        formula.outputs = self.items("}", |parser| parser.declared("t", formula.terms.len()))?;
        Ok(formula)
    }

    fn sees_term(&self) -> bool {
        let mut ahead = self.clone();
        ahead.numbered("t").is_some() && ahead.sees("=")
    }

    fn term(&mut self, ty: ElementType, earlier_terms: usize) -> Parsed<Term> {
        if let Some(input) = self.numbered("x") {
            return Ok(Term::Input(input));
        }
        if self.eat("iota") {
            self.expect("(")?;
            let index = self.affine()?;
            self.expect(")")?;
            return Ok(Term::Iota(index));
        }
        let constant_or_prim = |text: &str| match constant_bits(ty, text) {
            Some(bits) => Some(Term::Constant(bits)),
            None => prim_named(text).map(|prim| Term::Apply(prim, Default::default())),
        };
        let mut term =
            self.token(&format!("an input, a primitive or a constant of {ty}"), is_in_term, constant_or_prim)?;
        if let Term::Apply(_, operands) = &mut term {
            *operands = self.list("(", ")", |parser| parser.declared("t", earlier_terms))?.into();
        }
        Ok(term)
    }

    /// `by {...} from [f32 0.0]`
    pub fn reducer(&mut self) -> Parsed<Arc<Reducer>> {
        self.expect("by")?;
        let combine = self.formula()?;
        let identity = self.list("from [", "]", |parser| {
            let ty = parser.element_type()?;
            parser.token(&format!("a constant of {ty}"), is_in_term, |text| constant_bits(ty, text))
        })?;
        Ok(Arc::new(Reducer { combine, identity }))
    }

    pub fn axis(&mut self) -> Parsed<Axis> {
        self.declared("a", self.scope.axes).map(Axis::from)
    }

    /// `a0+2a1-3`
    pub fn affine(&mut self) -> Parsed<Affine> {
        let mut sum = Affine::default();
        loop {
            let sign = if self.eat("-") { -1 } else { 1 };
            let has_number = self.sees_number();
            let number = if has_number { sign * self.count()? as i64 } else { sign };
            if has_number && !self.sees_numbered("a") {
                return Ok(sum.shifted(number));
            }
            let axis = self.axis()?;
            if sum.factor(axis) != 0 {
                return Err(self.error(format!("`{axis}` is in this index twice")));
            }
            sum = sum.plus(axis, number);
            if !self.eat("+") && !self.sees("-") {
                return Ok(sum);
            }
        }
    }
}
