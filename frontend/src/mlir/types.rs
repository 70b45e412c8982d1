//! Scalars, vectors and memory references. An element type is kept as its name.

use super::cursor::{Cursor, Kind};
use crate::error::{Parsed, Problem};
use crate::limits;

/// `f32`, `index`, or a dialect's own, such as `!tpu.semaphore`.
pub type Element<'t> = &'t str;

#[derive(Clone, Debug, PartialEq)]
pub enum Type<'t> {
    Scalar(Element<'t>),
    Vector(Vec<usize>, Element<'t>),
    /// A size that only a run can tell is `None`. The space is as in `#tpu.memory_space<vmem>`.
    Memref {
        dims: Vec<Option<usize>>,
        element: Element<'t>,
        space: &'t str,
    },
}

impl<'t> Cursor<'t> {
    pub fn ty(&mut self) -> Parsed<'t, Type<'t>> {
        match self.peek() {
            keyword @ "vector" => {
                let (dims, element) = self.shape()?;
                self.close(">")?;
                let dims = dims.into_iter().collect::<Option<_>>();
                Ok(Type::Vector(dims.ok_or_else(|| Problem::new(keyword, "a vector's sizes must be fixed"))?, element))
            }
            "memref" => {
                let ((dims, element), mut space) = (self.shape()?, "");
                // A layout may come before the space.
                while self.has_item(false, ">")? {
                    self.advance()?;
                    space = self.angled()?;
                }
                Ok(Type::Memref { dims, element, space })
            }
            _ => self.element().map(Type::Scalar),
        }
    }

    fn element(&mut self) -> Parsed<'t, Element<'t>> {
        let name = if self.has_sigil('!') { self.advance()? } else { self.take(Kind::Word, "a type")? };
        self.angled()?;
        Ok(name)
    }

    /// `vector<8x128xf32`, without the closing bracket.
    fn shape(&mut self) -> Parsed<'t, (Vec<Option<usize>>, Element<'t>)> {
        let keyword = self.advance()?;
        self.open("<")?;
        let (mut dims, mut rest) = (Vec::new(), if self.kind() == Kind::Word { self.advance()? } else { "" });
        while let Some((size, after)) = rest.split_once('x')
            && (size == "?" || size.parse::<usize>().is_ok())
        {
            dims.push(size.parse().ok());
            rest = after;
        }
        let elements = dims.iter().flatten().try_fold(1usize, |count, &size: &usize| count.checked_mul(size.max(1)));
        if dims.len() > limits::RANK || elements.is_none_or(|count| count > limits::ELEMENTS) {
            let most = format!("{} dimensions and {} elements", limits::RANK, limits::ELEMENTS);
            return Err(Problem::new(keyword, format!("the type is too large: the limits are {most}")));
        }
        Ok((dims, if rest.is_empty() { self.element()? } else { rest }))
    }

    /// `(i32, i32) -> i32`. Gives the results.
    pub fn function_type(&mut self) -> Parsed<'t, Vec<Type<'t>>> {
        self.list(["(", ")"], Self::ty)?;
        self.expect("->")?;
        if self.peek() == "(" { self.list(["(", ")"], Self::ty) } else { Ok(vec![self.ty()?]) }
    }
}
