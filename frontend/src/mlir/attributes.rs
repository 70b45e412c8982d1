//! Attributes. What stands between angle brackets has a syntax of its own in each dialect, and is kept as text.

use super::cursor::{Cursor, Kind, unquoted};
use crate::error::Parsed;

#[derive(Debug)]
pub enum Attribute<'t> {
    /// A number or a keyword, without its type.
    Word(&'t str),
    String(String),
    /// Without its `@`.
    Symbol(String),
    List(Vec<Attribute<'t>>),
    Dictionary(Attributes<'t>),
    /// `array<i64: 8, 128>`, `dense<0.0>` or `#vector.kind<add>`: what stands between the brackets.
    Angled(&'t str),
    /// A key with no value, or a function's type.
    Unit,
}

#[derive(Debug, Default)]
pub struct Attributes<'t>(Vec<(&'t str, Attribute<'t>)>);

impl<'t> Attributes<'t> {
    pub const NONE: &'t Attributes<'t> = &Attributes(Vec::new());

    pub fn get(&self, name: &str) -> Option<&Attribute<'t>> {
        self.0.iter().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn extend(&mut self, more: Attributes<'t>) {
        self.0.extend(more.0);
    }

    /// A word, a string, a symbol, or the text between angle brackets.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.text()
    }

    pub fn integer<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.text(name) == Some("true")
    }

    /// From `array<i64: 8, 128>` or `[8, 128]`.
    pub fn integers<T: std::str::FromStr>(&self, name: &str) -> Option<Vec<T>> {
        match self.get(name)? {
            Attribute::Angled(text) => integers_in(text.split_once(':').map_or("", |(_, numbers)| numbers)),
            Attribute::List(items) => items.iter().map(|item| item.text()?.parse().ok()).collect(),
            _ => None,
        }
    }

    pub fn list(&self, name: &str) -> &[Attribute<'t>] {
        if let Some(Attribute::List(items)) = self.get(name) { items } else { &[] }
    }
}

impl Attribute<'_> {
    pub fn text(&self) -> Option<&str> {
        match self {
            Attribute::Word(text) | Attribute::Angled(text) => Some(text),
            Attribute::String(text) | Attribute::Symbol(text) => Some(text),
            Attribute::List(_) | Attribute::Dictionary(_) | Attribute::Unit => None,
        }
    }
}

/// `8, 128`
fn integers_in<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
    text.split(',').map(str::trim).filter(|number| !number.is_empty()).map(|number| number.parse().ok()).collect()
}

/// `[1, 0], [], [2]`
pub fn integer_lists_in<T: std::str::FromStr>(text: &str) -> Option<Vec<Vec<T>>> {
    text.split('[').skip(1).map(|list| integers_in(list.split(']').next()?)).collect()
}

impl<'t> Cursor<'t> {
    pub fn dictionary(&mut self) -> Parsed<'t, Attributes<'t>> {
        let entry = |cursor: &mut Self| {
            let key =
                if cursor.kind() == Kind::String { cursor.advance()? } else { cursor.take(Kind::Word, "a name")? };
            Ok((key.trim_matches('"'), if cursor.eat("=")? { cursor.attribute()? } else { Attribute::Unit }))
        };
        self.list(["{", "}"], entry).map(Attributes)
    }

    pub fn attribute(&mut self) -> Parsed<'t, Attribute<'t>> {
        let attribute = match (self.kind(), self.peek()) {
            (_, "{") => return self.dictionary().map(Attribute::Dictionary),
            (_, "[") => return self.list(["[", "]"], Self::attribute).map(Attribute::List),
            (_, "(") => return self.function_type().map(|_| Attribute::Unit),
            (_, "@") => {
                return self.advance().and(self.take(Kind::String, "a name")).map(unquoted).map(Attribute::Symbol);
            }
            (Kind::String, _) => Attribute::String(unquoted(self.advance()?)),
            (Kind::Name, _) if self.has_sigil('@') => Attribute::Symbol(self.advance()?[1..].to_owned()),
            (Kind::Name | Kind::Word, _) => {
                let word = self.advance()?;
                if self.peek() == "<" { Attribute::Angled(self.angled()?) } else { Attribute::Word(word) }
            }
            (Kind::Punctuation | Kind::End, _) => return Err(self.expected("an attribute")),
        };
        if self.eat(":")? {
            self.ty()?;
        }
        Ok(attribute)
    }
}
