//! Reads MLIR's generic form, in which all operations have one syntax. It knows no dialect.
//!
//! ```text
//! %2 = "arith.addi"(%0, %1) <{overflowFlags = #arith.overflow<none>}> : (i32, i32) -> i32 loc(#loc7)
//! ```
//!
//! Names are resolved on the way, so in a [`Module`] each value is defined once, ahead of its uses and in their scope.

mod attributes;
mod cursor;
mod locations;
mod operations;
mod types;

use cranelift_entity::{PrimaryMap, entity_impl};

pub use self::attributes::{Attribute, Attributes, integer_lists_in};
pub use self::locations::Location;
use self::locations::{Locations, Mention};
pub use self::types::Type;
use crate::error::Parsed;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);
entity_impl!(ValueId, "value");

pub struct Module<'t> {
    pub root: Operation<'t>,
    pub values: PrimaryMap<ValueId, Value<'t>>,
    locations: Locations<'t>,
}

pub struct Value<'t> {
    pub ty: Type<'t>,
    /// The [position](Operation::position) of the last operation that reads it.
    pub last_use: Option<usize>,
    /// A block's argument has a location of its own.
    pub location: Mention<'t>,
}

pub struct Operation<'t> {
    /// Without its quotes.
    pub name: &'t str,
    /// How many operations begin before it in the text.
    pub position: usize,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    /// Both its properties, in `<{...}>`, and its other attributes.
    pub attributes: Attributes<'t>,
    pub regions: Vec<Block<'t>>,
    pub location: Mention<'t>,
}

/// In structured control flow, each region is a single block.
#[derive(Default)]
pub struct Block<'t> {
    pub arguments: Vec<ValueId>,
    pub operations: Vec<Operation<'t>>,
}

pub fn parse(text: &str) -> Parsed<'_, Module<'_>> {
    operations::module(text)
}

impl<'t> Module<'t> {
    pub fn location(&self, mention: &Mention<'t>) -> Location {
        self.locations.resolve(mention)
    }
}

impl<'t> Operation<'t> {
    /// Itself, and all that is inside it, in the order of the text.
    pub fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a Operation<'t>)) {
        visit(self);
        self.regions.iter().flat_map(|block| &block.operations).for_each(|inner| inner.for_each(visit));
    }
}
