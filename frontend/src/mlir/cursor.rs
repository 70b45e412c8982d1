//! The tokens of MLIR, and a cursor over them that holds the text to the [limits](crate::limits).

use logos::Logos;

use crate::error::{Parsed, Problem, offset_in};
use crate::limits;

#[derive(Clone, Copy, Debug, PartialEq, Logos)]
#[logos(skip r"[ \t\r\n]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
pub enum Kind {
    /// A keyword, a number, or the start of a shaped type such as `8x128xf32`.
    #[regex(r"[A-Za-z0-9_.$?+\-]+")]
    Word,
    /// A word after one of `%^#!@`.
    #[regex(r"[%^#!@][A-Za-z0-9_.$\-]+")]
    Name,
    #[regex(r#""([^"\\\n]|\\.)*""#)]
    String,
    #[regex(r"->|[()\[\]{}<>,:=*@]")]
    Punctuation,
    End,
}

pub struct Cursor<'t> {
    text: &'t str,
    lexer: logos::Lexer<'t, Kind>,
    kind: Kind,
    next: &'t str,
    tokens: usize,
    depth: usize,
}

impl<'t> Cursor<'t> {
    pub fn new(text: &'t str) -> Parsed<'t, Self> {
        let mut cursor = Cursor { text, lexer: Kind::lexer(text), kind: Kind::End, next: text, tokens: 0, depth: 0 };
        cursor.advance()?;
        Ok(cursor)
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn peek(&self) -> &'t str {
        self.next
    }

    /// Gives the token that it passes.
    pub fn advance(&mut self) -> Parsed<'t, &'t str> {
        let passed = self.next;
        (self.kind, self.next) = match self.lexer.next() {
            Some(Ok(kind)) => (kind, self.lexer.slice()),
            Some(Err(())) => {
                let stray = &self.text[self.lexer.span().start..];
                return Err(Problem::new(stray, "a stray character, or a string that is not closed"));
            }
            None => (Kind::End, &self.text[self.text.len()..]),
        };
        self.tokens += 1;
        if self.tokens > limits::TOKENS {
            return Err(Problem::new(self.next, format!("it is too large: the limit is {} tokens", limits::TOKENS)));
        }
        Ok(passed)
    }

    pub fn expected(&self, what: &str) -> Problem<'t> {
        match self.kind {
            Kind::End => Problem::new(self.next, format!("the text ends too soon: expected {what}")),
            _ => Problem::new(self.next, format!("expected {what}, but found `{}`", self.next)),
        }
    }

    pub fn eat(&mut self, token: &str) -> Parsed<'t, bool> {
        let is_there = self.next == token;
        if is_there {
            self.advance()?;
        }
        Ok(is_there)
    }

    pub fn expect(&mut self, token: &str) -> Parsed<'t, ()> {
        if self.eat(token)? { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    pub fn take(&mut self, kind: Kind, what: &str) -> Parsed<'t, &'t str> {
        if self.kind == kind { self.advance() } else { Err(self.expected(what)) }
    }

    pub fn has_sigil(&self, sigil: char) -> bool {
        self.kind == Kind::Name && self.next.starts_with(sigil)
    }

    /// Passes an opening bracket. All recursion goes through here, which bounds it.
    pub fn open(&mut self, bracket: &str) -> Parsed<'t, ()> {
        self.depth += 1;
        if self.depth > limits::MLIR_NESTING {
            let message = format!("brackets nest too deep: the limit is {}", limits::MLIR_NESTING);
            return Err(Problem::new(self.next, message));
        }
        self.expect(bracket)
    }

    pub fn close(&mut self, bracket: &str) -> Parsed<'t, ()> {
        self.depth -= 1;
        self.expect(bracket)
    }

    /// Passes what comes before an item of a list, or the list's closing bracket. Says whether there is an item.
    pub fn has_item(&mut self, is_first: bool, close: &str) -> Parsed<'t, bool> {
        if self.next == close {
            return self.close(close).map(|()| false);
        }
        if !is_first && !self.eat(",")? {
            return Err(self.expected(&format!("`,` or `{close}`")));
        }
        Ok(true)
    }

    /// Items between brackets, with commas between them.
    pub fn list<T>(
        &mut self,
        [open, close]: [&str; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<'t, T>,
    ) -> Parsed<'t, Vec<T>> {
        let mut items = Vec::new();
        self.open(open)?;
        while self.has_item(items.is_empty(), close)? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The text between `<` and its `>`, whatever its syntax. It is empty if there is no `<`.
    pub fn angled(&mut self) -> Parsed<'t, &'t str> {
        if self.next != "<" {
            return Ok(&self.next[..0]);
        }
        let (start, mut depth) = (offset_in(self.text, self.next) + 1, 0);
        loop {
            match (self.kind, self.next) {
                (Kind::End, _) => return Err(self.expected("`>`")),
                (_, "<") => depth += 1,
                (_, ">") if depth == 1 => return Ok(&self.text[start..offset_in(self.text, self.advance()?)]),
                (_, ">") => depth -= 1,
                _ => {}
            }
            self.advance()?;
        }
    }
}

/// MLIR writes a byte that is not printable as two hexadecimal digits.
pub fn unquoted(string: &str) -> String {
    let (mut rest, mut bytes) = (&string.as_bytes()[1..string.len() - 1], Vec::new());
    let digit = |byte: u8| char::from(byte).to_digit(16);
    while let Some(&first) = rest.first() {
        let (byte, length) = match *rest {
            [b'\\', high, low, ..] if let Some((high, low)) = digit(high).zip(digit(low)) => {
                ((16 * high + low) as u8, 3)
            }
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', quoted, ..] => (quoted, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
