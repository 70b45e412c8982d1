//! The values of constants. Numbers stay text until here, where their type is known.

use logos::Lexer;
use tpuc_tensor::{ElementType, Shape, Tensor};

use super::attributes::expected;
use super::lexer::Token;
use super::refusals;
use crate::error::{Parsed, Problem};
use crate::ir::Type;

/// Reads one constant's value.
pub struct LiteralReader<'t> {
    lexer: Lexer<'t, Token<'t>>,
    name: &'t str,
    allow_placeholders: bool,
    pub used_placeholder: bool,
}

impl<'t> LiteralReader<'t> {
    /// `text` includes the parentheses.
    pub fn new(text: &'t str, name: &'t str, allow_placeholders: bool) -> Self {
        Self { lexer: Lexer::new(text), name, allow_placeholders, used_placeholder: false }
    }

    /// The arrays of a value of type `ty`, depth first.
    pub fn read(&mut self, ty: &Type) -> Parsed<'t, Vec<Tensor>> {
        let mut arrays = Vec::new();
        self.expect(Token::OpenParen, "`(`", ty)?;
        self.value(ty, &mut arrays)?;
        self.expect(Token::CloseParen, "`)`", ty)?;
        Ok(arrays)
    }

    fn value(&mut self, ty: &Type, arrays: &mut Vec<Tensor>) -> Parsed<'t, ()> {
        match ty {
            _ if self.skip(&[Token::OpenBrace, Token::Word("..."), Token::CloseBrace]) => {
                if !self.allow_placeholders {
                    return Err(refusals::elided_constant(self.lexer.source(), self.name));
                }
                self.used_placeholder = true;
                arrays.extend(ty.arrays().into_iter().map(|array| placeholder(&array.shape)));
            }
            Type::Array(array) => {
                let mut bytes = Vec::new();
                self.elements(&array.shape.dims, array.shape.element, ty, &mut bytes)?;
                arrays.push(Tensor::from_bytes(array.shape.clone(), &bytes).expect("one value was read per element"));
            }
            Type::Tuple(elements) => {
                self.expect(Token::OpenParen, "`(`", ty)?;
                for (index, element) in elements.iter().enumerate() {
                    if index > 0 {
                        self.expect(Token::Comma, "`,`", ty)?;
                    }
                    self.value(element, arrays)?;
                }
                self.expect(Token::CloseParen, "`)`", ty)?;
            }
        }
        Ok(())
    }

    fn elements(&mut self, dims: &[usize], element: ElementType, ty: &Type, bytes: &mut Vec<u8>) -> Parsed<'t, ()> {
        let Some((&count, inner)) = dims.split_first() else {
            let bits = if element == ElementType::C64 { self.complex(ty)? } else { self.scalar(element)? };
            bytes.extend_from_slice(&bits.to_le_bytes()[..element.bytes()]);
            return Ok(());
        };
        self.expect(Token::OpenBrace, "`{`", ty)?;
        for index in 0..count {
            if index > 0 {
                self.expect(Token::Comma, "`,` and more values", ty)?;
            }
            self.elements(inner, element, ty, bytes)?;
        }
        self.expect(Token::CloseBrace, "`}`", ty)
    }

    /// `(1, -2.5)`
    fn complex(&mut self, ty: &Type) -> Parsed<'t, u64> {
        self.expect(Token::OpenParen, "`(`", ty)?;
        let real = self.scalar(ElementType::F32)?;
        self.expect(Token::Comma, "`,` and the imaginary part", ty)?;
        let imaginary = self.scalar(ElementType::F32)?;
        self.expect(Token::CloseParen, "`)`", ty)?;
        Ok(real | imaginary << 32)
    }

    fn scalar(&mut self, element: ElementType) -> Parsed<'t, u64> {
        self.lexer.next();
        let text = self.lexer.slice();
        let bits = match (element, text) {
            (ElementType::Pred, "true" | "1") => Some(1),
            (ElementType::Pred, "false" | "0") => Some(0),
            (ElementType::Pred, _) => None,
            (_, "nan" | "-nan") if element.is_float() => self.nan(element, text == "-nan"),
            _ if element.is_float() => float_bits(element, text),
            _ => text
                .parse::<i128>()
                .ok()
                .filter(|&value| element.to_integer(value as u64) == value)
                .map(|v| v as u64 & element.mask()),
        };
        bits.ok_or_else(|| expected(&format!("a value that {element} can hold"), text))
    }

    /// The rest of `nan` or `nan(0x1f)`.
    fn nan(&mut self, element: ElementType, negative: bool) -> Option<u64> {
        let infinity = element.nearest_bits(if negative { f64::NEG_INFINITY } else { f64::INFINITY });
        // A type that has no infinity rounds it to its only NaN of that sign.
        if element.to_f64(infinity).is_nan() {
            return Some(infinity);
        }
        let payloads = 1 << infinity.trailing_zeros();
        if !self.skip(&[Token::OpenParen]) {
            return Some(infinity | (payloads / 2));
        }
        self.lexer.next();
        let payload = u64::from_str_radix(self.lexer.slice().strip_prefix("0x")?, 16).ok()?;
        (self.skip(&[Token::CloseParen]) && (1..payloads).contains(&payload)).then_some(infinity | payload)
    }

    /// Consumes these tokens if they come next.
    fn skip(&mut self, tokens: &[Token<'t>]) -> bool {
        let mut ahead = self.lexer.clone();
        let found = tokens.iter().all(|&token| ahead.next() == Some(Ok(token)));
        if found {
            self.lexer = ahead;
        }
        found
    }

    fn expect(&mut self, token: Token<'t>, what: &str, ty: &Type) -> Parsed<'t, ()> {
        if self.lexer.next() == Some(Ok(token)) {
            return Ok(());
        }
        let found = self.lexer.slice();
        Err(Problem::new(found, format!("this constant does not fit {ty}: expected {what}, but found `{found}`")))
    }
}

fn float_bits(element: ElementType, text: &str) -> Option<u64> {
    // Going through f64 would round an f32 twice.
    let value = if element == ElementType::F32 { text.parse::<f32>().ok()?.into() } else { text.parse().ok()? };
    let bits = element.nearest_bits(value);
    (element.to_f64(bits).is_finite() || text.ends_with("inf")).then_some(bits)
}

/// Values that differ from each other, so that the optimiser cannot treat the constant as a broadcast and flatter
/// the timing. Integers are 0 or 1, which keeps indices in range and loops short; floats are small and positive.
fn placeholder(shape: &Shape) -> Tensor {
    let is_float = shape.element.is_inexact();
    Tensor::from_f64(shape.clone(), |index| if is_float { (index % 61 + 1) as f64 / 256.0 } else { (index % 2) as f64 })
}
