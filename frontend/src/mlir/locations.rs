//! Locations, of which only a line of Python and a name are kept.
//!
//! JAX writes an operation's as `"add:"("scope/add"(STACK))`, where a stack is `callsite(INNER at OUTER)`. Where it has
//! reused the lowering of an earlier operation, it puts that one's stack innermost, and the primitive comes twice in the name.

use std::collections::HashMap;

use super::cursor::{Cursor, Kind, unquoted};
use crate::error::Parsed;
use crate::ir::SourceLine;

#[derive(Clone, Debug, Default)]
pub struct Location {
    pub line: Option<SourceLine>,
    /// The outermost: that of a primitive or of an argument.
    pub name: Option<String>,
    /// For a call site, the line of the caller.
    callers_line: Option<SourceLine>,
}

/// A location as an operation gives it. An alias may be defined further on.
#[derive(Clone, Default)]
pub enum Mention<'t> {
    #[default]
    Unknown,
    Alias(&'t str),
    Given(Box<Location>),
}

#[derive(Default)]
pub struct Locations<'t>(HashMap<&'t str, Location>);

impl<'t> Locations<'t> {
    pub fn resolve(&self, mention: &Mention<'t>) -> Location {
        match mention {
            Mention::Unknown => Location::default(),
            Mention::Alias(alias) => self.0.get(alias).cloned().unwrap_or_default(),
            Mention::Given(location) => Location::clone(location),
        }
    }

    /// Reads the `loc(...)` after `#alias =`.
    pub fn define(&mut self, alias: &'t str, cursor: &mut Cursor<'t>) -> Parsed<'t, ()> {
        let location = self.resolve(&self.mention(cursor)?);
        self.0.insert(alias, location);
        Ok(())
    }

    /// Reads a `loc(...)`, if there is one.
    pub fn mention(&self, cursor: &mut Cursor<'t>) -> Parsed<'t, Mention<'t>> {
        if !cursor.eat("loc")? {
            return Ok(Mention::Unknown);
        }
        cursor.open("(")?;
        let mention = match cursor.has_sigil('#') {
            true => Mention::Alias(cursor.advance()?),
            false => Mention::Given(Box::new(self.location(cursor)?)),
        };
        cursor.close(")").map(|()| mention)
    }

    fn location(&self, cursor: &mut Cursor<'t>) -> Parsed<'t, Location> {
        if cursor.has_sigil('#') {
            return Ok(self.resolve(&Mention::Alias(cursor.advance()?)));
        }
        if cursor.eat("unknown")? {
            return Ok(Location::default());
        }
        if cursor.eat("fused")? {
            cursor.angled()?;
            let parts = cursor.list(["[", "]"], |cursor| self.location(cursor))?;
            return Ok(parts.into_iter().find(|part| part.line.is_some()).unwrap_or_default());
        }
        if cursor.eat("callsite")? {
            cursor.open("(")?;
            let callee = self.location(cursor)?;
            cursor.expect("at")?;
            let callers_line = self.location(cursor)?.line;
            cursor.close(")")?;
            return Ok(Location { line: callee.line.or(callers_line.clone()), name: None, callers_line });
        }
        let text = unquoted(cursor.take(Kind::String, "a location")?);
        match cursor.peek() {
            ":" => file_and_line(text, cursor),
            "(" => {
                cursor.open("(")?;
                let inner = self.location(cursor)?;
                cursor.close(")").map(|()| named(text, inner))
            }
            _ => Ok(named(text, Location::default())),
        }
    }
}

/// `:12:4 to :30`
fn file_and_line<'t>(file: String, cursor: &mut Cursor<'t>) -> Parsed<'t, Location> {
    cursor.expect(":")?;
    let line = cursor.take(Kind::Word, "a line")?.parse().ok();
    while cursor.peek() == ":" || cursor.peek() == "to" || cursor.peek().parse::<u32>().is_ok() {
        cursor.advance()?;
    }
    Ok(Location { line: line.map(|line| SourceLine { file: file.into(), line }), ..Location::default() })
}

fn named(name: String, inner: Location) -> Location {
    let Some(primitive) = name.strip_suffix(':') else { return Location { name: Some(name), ..inner } };
    let mentions = inner.name.iter().flat_map(|path| path.split('/')).filter(|&part| part == primitive).count();
    let is_reused = mentions > 1 && inner.callers_line.is_some();
    let line = if is_reused { inner.callers_line } else { inner.line };
    Location { line, name: Some(primitive.to_owned()), callers_line: None }
}
