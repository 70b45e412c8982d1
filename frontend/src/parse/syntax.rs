//! What the grammar builds. Every `&str` is a slice of the text, and so doubles as a place for errors.

use tpuc_tensor::{ElementType, Shape};

use super::refusals;
use crate::error::{Parsed, Problem};
use crate::ir::{ArrayType, Type};
use crate::limits;

pub struct Module<'t> {
    pub header: Option<Header<'t>>,
    pub tables: Vec<Table<'t>>,
    pub computations: Vec<Computation<'t>>,
}

pub struct Header<'t> {
    pub name: &'t str,
    pub attributes: Vec<Attribute<'t>>,
}

/// `FileNames`, `StackFrames` and their like: numbered rows.
pub struct Table<'t> {
    pub name: &'t str,
    pub rows: Vec<(&'t str, Value<'t>)>,
}

pub struct Computation<'t> {
    pub is_entry: bool,
    pub name: &'t str,
    /// The result type, where a signature states it.
    pub result: Option<Type>,
    pub instructions: Vec<Instruction<'t>>,
    pub attributes: Vec<Attribute<'t>>,
}

pub struct Instruction<'t> {
    pub is_root: bool,
    pub name: &'t str,
    pub ty: Type,
    pub opcode: &'t str,
    pub arguments: Arguments<'t>,
    pub attributes: Vec<Attribute<'t>>,
}

pub enum Arguments<'t> {
    Operands(Vec<Operand<'t>>),
    Literal(&'t str),
}

pub struct Operand<'t> {
    pub ty: Option<Type>,
    pub name: &'t str,
}

pub struct Attribute<'t> {
    pub name: &'t str,
    pub value: &'t str,
}

pub enum Value<'t> {
    Word(&'t str),
    String(&'t str),
    /// Items between brackets of any kind.
    Group(Vec<Value<'t>>),
    /// `name=value`
    Field(&'t str, Box<Value<'t>>),
}

impl<'t> Value<'t> {
    pub fn word(&self) -> Option<&'t str> {
        if let Self::Word(word) = self { Some(word) } else { None }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::Group(items) = self { Some(items) } else { None }
    }

    /// The value of `name=` within this group.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.items()?.iter().find_map(|item| match item {
            Self::Field(key, value) if *key == name => Some(&**value),
            _ => None,
        })
    }
}

/// A name without the `%` that it may be written with.
pub fn bare(name: &str) -> &str {
    name.strip_prefix('%').unwrap_or(name)
}

/// An integer whose size is within [`limits::ELEMENTS`], so that sums of a few cannot overflow.
pub fn signed(text: &str) -> Parsed<'_, i64> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Problem::new(text, format!("expected an integer, but found `{text}`")));
    }
    let within_limit = |value: &i64| value.unsigned_abs() <= limits::ELEMENTS as u64;
    let too_large = || Problem::new(text, format!("{text} is too large: the limit is {}", limits::ELEMENTS));
    text.parse().ok().filter(within_limit).ok_or_else(too_large)
}

pub fn unsigned(text: &str) -> Parsed<'_, usize> {
    usize::try_from(signed(text)?).map_err(|_| Problem::new(text, format!("expected 0 or more, but found {text}")))
}

/// The element count with empty dimensions taken as 1, which bounds any loop over some of the dimensions.
pub fn extent(shape: &Shape) -> usize {
    shape.dims.iter().fold(1, |count, &dim| dim.max(1).saturating_mul(count))
}

/// A token holds nothing, and effects are kept in the order of the text.
pub fn token() -> Shape {
    Shape::new(ElementType::Pred, [0])
}

pub fn array_type<'t>(element: &'t str, dims: Vec<&'t str>, layout: Option<&'t str>) -> Parsed<'t, Type> {
    if element == "token" && dims.is_empty() {
        return Ok(token().into());
    }
    let element_type = ElementType::from_name(element).ok_or_else(|| refusals::element_type(element))?;
    if dims.len() > limits::RANK {
        return Err(Problem::new(element, format!("rank {} is too large: the limit is {}", dims.len(), limits::RANK)));
    }
    let shape = Shape::new(element_type, dims.into_iter().map(unsigned).collect::<Parsed<Vec<_>>>()?);
    if extent(&shape) > limits::ELEMENTS {
        return Err(Problem::new(element, format!("{shape} is too large: the limit is {} elements", limits::ELEMENTS)));
    }
    let Some(layout) = layout else { return Ok(shape.into()) };

    let inside = layout.trim_matches(['{', '}']);
    let (axes, details) = inside.split_once(':').unwrap_or((inside, ""));
    let axes = axes.trim().split_terminator(',').take(limits::RANK + 1).map(|axis| unsigned(axis.trim()));
    let minor_to_major = axes.collect::<Parsed<Vec<_>>>()?;
    if minor_to_major.len() != shape.rank() || !(0..shape.rank()).all(|axis| minor_to_major.contains(&axis)) {
        return Err(Problem::new(layout, format!("the layout of {shape} must list each of its dimensions once")));
    }
    Ok(Type::Array(ArrayType { shape, minor_to_major, tiled: details.contains("T(") }))
}

/// The text of a quoted string, with C's escapes resolved.
pub fn unescape(quoted: &str) -> String {
    let mut rest = &quoted.as_bytes()[1..quoted.len() - 1];
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some(&first) = rest.first() {
        let (byte, length) = match *rest {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high & 7) << 6 | (middle & 7) << 3 | low & 7, 4)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted @ (b'\\' | b'"' | b'\''), ..] => (quoted, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
