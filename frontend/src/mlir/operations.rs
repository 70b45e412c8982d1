//! Operations and their regions, by recursive descent.

use std::collections::HashMap;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::cursor::{Cursor, Kind};
use super::locations::{Locations, Mention};
use super::{Attributes, Block, Module, Operation, Type, Value, ValueId};
use crate::error::{Parsed, Problem};

struct Parser<'t> {
    cursor: Cursor<'t>,
    locations: Locations<'t>,
    values: PrimaryMap<ValueId, Value<'t>>,
    /// The first value of each name that is in scope, and how many it has.
    visible: HashMap<&'t str, (ValueId, usize)>,
    /// Those names, in the order of their definitions.
    defined: Vec<&'t str>,
    operations: usize,
}

pub fn module(text: &str) -> Parsed<'_, Module<'_>> {
    let (locations, values, visible, defined) = Default::default();
    let mut parser = Parser { cursor: Cursor::new(text)?, locations, values, visible, defined, operations: 0 };
    parser.aliases()?;
    let root = parser.operation()?;
    parser.aliases()?;
    parser.cursor.take(Kind::End, "the end of the text")?;
    Ok(Module { root, values: parser.values, locations: parser.locations })
}

impl<'t> Parser<'t> {
    /// Only those of locations are kept.
    fn aliases(&mut self) -> Parsed<'t, ()> {
        while self.cursor.has_sigil('#') {
            let alias = self.cursor.advance()?;
            self.cursor.expect("=")?;
            if self.cursor.peek() == "loc" {
                self.locations.define(alias, &mut self.cursor)?;
            } else {
                self.cursor.attribute()?;
            }
        }
        Ok(())
    }

    fn operation(&mut self) -> Parsed<'t, Operation<'t>> {
        let (names, position) = (self.result_names()?, self.operations);
        self.operations += 1;
        let quoted = self.cursor.take(Kind::String, "an operation in the generic form, with its name in quotes")?;
        let mut operands = Vec::new();
        self.cursor.open("(")?;
        while self.cursor.has_item(operands.is_empty(), ")")? {
            operands.push(self.operand(position)?);
        }
        let mut attributes = Attributes::default();
        if self.cursor.eat("<")? {
            attributes = self.cursor.dictionary()?;
            self.cursor.expect(">")?;
        }
        let regions = if self.cursor.peek() == "(" { self.regions()? } else { Vec::new() };
        if self.cursor.peek() == "{" {
            attributes.extend(self.cursor.dictionary()?);
        }
        self.cursor.expect(":")?;
        let types = self.cursor.function_type()?;
        if names.iter().try_fold(0usize, |sum, &(_, count)| sum.checked_add(count)) != Some(types.len()) {
            return Err(Problem::new(quoted, format!("{quoted} must name as many results as its type has")));
        }
        let (mut types, mut results) = (types.into_iter(), Vec::new());
        for (name, count) in names {
            results.extend(self.define(name, types.by_ref().take(count), Mention::Unknown)?);
        }
        let (name, location) = (quoted.trim_matches('"'), self.locations.mention(&mut self.cursor)?);
        Ok(Operation { name, position, operands, results, attributes, regions, location })
    }

    /// `%a, %b:2 =`
    fn result_names(&mut self) -> Parsed<'t, Vec<(&'t str, usize)>> {
        let mut names = Vec::new();
        while self.cursor.has_sigil('%') {
            let name = self.cursor.advance()?;
            let count = if self.cursor.eat(":")? { self.cursor.advance()?.parse().ok() } else { Some(1) };
            names.push((name, count.ok_or_else(|| Problem::new(name, "expected a count of results"))?));
            if !self.cursor.eat(",")? {
                return self.cursor.expect("=").map(|()| names);
            }
        }
        Ok(names)
    }

    /// `%a` or `%b#1`
    fn operand(&mut self, user: usize) -> Parsed<'t, ValueId> {
        let name = self.cursor.take(Kind::Name, "a value")?;
        let number = if self.cursor.has_sigil('#') { self.cursor.advance()?[1..].parse().ok() } else { Some(0) };
        let found = self.visible.get(name).zip(number).filter(|&(&(_, count), number)| number < count);
        let (&(first, _), number) = found.ok_or_else(|| Problem::new(name, format!("`{name}` is not defined")))?;
        let value = ValueId::new(first.index() + number);
        self.values[value].last_use = Some(user);
        Ok(value)
    }

    fn define(
        &mut self,
        name: &'t str,
        types: impl Iterator<Item = Type<'t>>,
        location: Mention<'t>,
    ) -> Parsed<'t, Vec<ValueId>> {
        let first = self.values.next_key();
        let value = |ty| self.values.push(Value { ty, last_use: None, location: location.clone() });
        let values: Vec<ValueId> = types.map(value).collect();
        if self.visible.insert(name, (first, values.len())).is_some() {
            return Err(Problem::new(name, format!("`{name}` is defined twice")));
        }
        self.defined.push(name);
        Ok(values)
    }

    fn regions(&mut self) -> Parsed<'t, Vec<Block<'t>>> {
        let mut regions = Vec::new();
        self.cursor.open("(")?;
        while self.cursor.has_item(regions.is_empty(), ")")? {
            regions.push(self.block()?);
        }
        Ok(regions)
    }

    fn block(&mut self) -> Parsed<'t, Block<'t>> {
        let (mut block, outer_names) = (Block::default(), self.defined.len());
        self.cursor.open("{")?;
        if self.cursor.has_sigil('^') {
            self.cursor.advance()?;
            block.arguments = if self.cursor.peek() == "(" { self.arguments()? } else { Vec::new() };
            self.cursor.expect(":")?;
        }
        while self.cursor.peek() != "}" {
            if self.cursor.has_sigil('^') {
                return Err(Problem::new(self.cursor.peek(), "a region of several blocks is not supported"));
            }
            block.operations.push(self.operation()?);
        }
        for name in self.defined.drain(outer_names..) {
            self.visible.remove(name);
        }
        self.cursor.close("}").map(|()| block)
    }

    fn arguments(&mut self) -> Parsed<'t, Vec<ValueId>> {
        let mut arguments = Vec::new();
        self.cursor.open("(")?;
        while self.cursor.has_item(arguments.is_empty(), ")")? {
            let name = self.cursor.take(Kind::Name, "an argument")?;
            self.cursor.expect(":")?;
            let (ty, location) = (self.cursor.ty()?, self.locations.mention(&mut self.cursor)?);
            arguments.extend(self.define(name, std::iter::once(ty), location)?);
        }
        Ok(arguments)
    }
}
