//! Sits between the lexer and the grammar. It captures layouts, literals and attribute values as one token each,
//! which keeps the grammar LR(1) and lets an attribute hold JSON or anything else with balanced brackets. It also
//! bounds nesting, and so the depth of every tree that the grammar builds.

use logos::Lexer;

use super::lexer::{LexError, Token};
use crate::error::{Parsed, Problem};
use crate::limits;

pub struct Tokens<'t> {
    lexer: Lexer<'t, Token<'t>>,
    /// The last three tokens, the latest last.
    recent: [Option<Token<'t>>; 3],
    /// False inside an attribute's value, where nothing is captured.
    captures: bool,
    depth: usize,
    count: usize,
}

impl<'t> Tokens<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { lexer: Lexer::new(text), recent: [None; 3], captures: true, depth: 0, count: 0 }
    }

    pub fn of_value(text: &'t str) -> Self {
        Self { captures: false, ..Self::new(text) }
    }

    fn adapt(&mut self, lexed: Result<Token<'t>, LexError>) -> Parsed<'t, Token<'t>> {
        use Token::*;
        match (self.recent, lexed) {
            _ if !self.captures => self.plain(lexed),
            ([_, Some(Word("replica_groups")), Some(Equals)], Ok(Word("mesh"))) => {
                self.capture_mesh().map(AttributeValue)
            }
            ([Some(Comma), Some(Word(_)), Some(Equals)], _) => self.capture_value(lexed).map(AttributeValue),
            ([.., Some(CloseBracket)], Ok(OpenBrace)) if self.layout_follows() => self.capture_group().map(Layout),
            ([_, Some(CloseBracket | CloseParen | Layout(_)), Some(Word("constant"))], Ok(OpenParen)) => {
                self.capture_group().map(Literal)
            }
            _ => self.plain(lexed),
        }
    }

    fn plain(&mut self, lexed: Result<Token<'t>, LexError>) -> Parsed<'t, Token<'t>> {
        let token = lexed.map_err(|error| self.problem(error))?;
        self.depth = (self.depth + usize::from(token.opens())).saturating_sub(token.closes().into());
        self.count += 1;
        let excess = match () {
            _ if self.depth > limits::NESTING => format!("brackets nest too deep: the limit is {}", limits::NESTING),
            _ if self.count > limits::TOKENS => {
                format!("the text is too large: the limit is {} tokens", limits::TOKENS)
            }
            _ => return Ok(token),
        };
        Err(Problem::new(self.lexer.slice(), excess))
    }

    /// Tells `f32[2]{0}` from `-> f32[2] { x = ...`.
    fn layout_follows(&self) -> bool {
        let rest = self.lexer.remainder().trim_ascii_start();
        rest.starts_with(|next: char| next.is_ascii_digit() || next == ':' || next == '}')
    }

    /// The text from the opening bracket just read to its partner.
    fn capture_group(&mut self) -> Parsed<'t, &'t str> {
        let (start, opening) = (self.lexer.span().start, self.lexer.slice());
        let mut depth = 1usize;
        while depth > 0 {
            match self.lexer.next() {
                None => return Err(Problem::new(opening, format!("this `{opening}` is never closed"))),
                Some(Ok(token)) => depth = depth + usize::from(token.opens()) - usize::from(token.closes()),
                Some(Err(LexError::StrayCharacter)) => {}
                Some(Err(error)) => return Err(self.problem(error)),
            }
        }
        Ok(&self.lexer.source()[start..self.lexer.span().end])
    }

    /// A value runs up to the first space, comma or closing bracket that is outside its own brackets and strings.
    fn capture_value(&mut self, first: Result<Token<'t>, LexError>) -> Parsed<'t, &'t str> {
        let start = self.lexer.span().start;
        let mut lexed = first;
        loop {
            match lexed {
                Ok(token) if token.opens() => drop(self.capture_group()?),
                Ok(token) if token.closes() || token == Token::Comma => {
                    return Err(Problem::new(self.lexer.slice(), "expected the attribute's value"));
                }
                Ok(_) | Err(LexError::StrayCharacter) => {}
                Err(error) => return Err(self.problem(error)),
            }
            let end = self.lexer.span().end;
            let ends = |next: char| next.is_whitespace() || ",)]}/".contains(next);
            match self.lexer.remainder().starts_with(ends) {
                false if let Some(next) = self.lexer.next() => lexed = next,
                _ => return Ok(&self.lexer.source()[start..end]),
            }
        }
    }

    /// `mesh['x'=2,'y'=4], device_ids=(...) {'y'}` has commas and spaces of its own, and ends with its braces.
    fn capture_mesh(&mut self) -> Parsed<'t, &'t str> {
        let (start, word) = (self.lexer.span().start, self.lexer.slice());
        let line = self.lexer.remainder().split('\n').next().unwrap_or_default();
        let end =
            line.find('}').ok_or_else(|| Problem::new(word, "expected the mesh's axes in braces on this line"))?;
        self.lexer.bump(end + 1);
        Ok(&self.lexer.source()[start..self.lexer.span().end])
    }

    fn problem(&self, error: LexError) -> Problem<'t> {
        let at = self.lexer.slice();
        match error {
            LexError::StrayCharacter => Problem::new(at, format!("unexpected character `{at}`")),
            LexError::UnclosedString => Problem::new(at, "this string is never closed"),
            LexError::UnclosedComment => Problem::new(at, "this comment is never closed"),
        }
    }
}

impl<'t> Iterator for Tokens<'t> {
    type Item = Parsed<'t, (usize, Token<'t>, usize)>;

    fn next(&mut self) -> Option<Self::Item> {
        let lexed = self.lexer.next()?;
        let start = self.lexer.span().start;
        Some(self.adapt(lexed).map(|token| {
            self.recent = [self.recent[1], self.recent[2], Some(token)];
            (start, token, self.lexer.span().end)
        }))
    }
}
