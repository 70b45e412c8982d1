//! The parser's place in the text, and the words, numbers and lists that every form is made of.

use std::str::FromStr;

/// Bodies and expressions nest no deeper, which bounds the parser's recursion.
const MOST_DEPTH: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ParseError {
    /// From 1.
    pub line: usize,
    pub cause: String,
}

pub type Parsed<T> = Result<T, ParseError>;

/// How many names of each kind the function has declared so far.
#[derive(Clone, Default)]
pub struct Scope {
    /// Those of each kernel's grid.
    pub steps: Vec<usize>,
    pub references: usize,
    pub axes: usize,
    pub blocks: usize,
    pub passes: usize,
}

#[derive(Clone)]
pub struct Parser<'t> {
    text: &'t str,
    /// What is yet to be read. It never starts with a space or a comment.
    rest: &'t str,
    /// Where what was read last ends.
    read_up_to: usize,
    depth: usize,
    pub scope: Scope,
}

fn is_in_word(char: char) -> bool {
    char.is_ascii_alphanumeric() || char == '_'
}

impl<'t> Parser<'t> {
    pub fn new(text: &'t str) -> Parser<'t> {
        let mut parser = Parser { text, rest: text, read_up_to: 0, depth: 0, scope: Scope::default() };
        parser.advance(0);
        parser
    }

    fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn advance(&mut self, bytes: usize) {
        self.read_up_to = self.position() + bytes;
        self.rest = self.rest[bytes..].trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.trim_start_matches(|char| char != '\n').trim_start();
        }
    }

    fn error_at(&self, position: usize, cause: String) -> ParseError {
        ParseError { line: 1 + self.text[..position].matches('\n').count(), cause }
    }

    /// Blames what was read last.
    pub fn error(&self, cause: impl Into<String>) -> ParseError {
        self.error_at(self.read_up_to, cause.into())
    }

    /// Blames what comes next.
    pub fn expected(&self, what: &str) -> ParseError {
        let Some(next) = self.rest.chars().next() else {
            return self.error(format!("expected {what}, but the text ends"));
        };
        let found = if is_in_word(next) { self.peek(is_in_word) } else { &self.rest[..next.len_utf8()] };
        self.error_at(self.position(), format!("expected {what}, but found `{found}`"))
    }

    fn peek(&self, belongs: impl Fn(char) -> bool) -> &'t str {
        &self.rest[..self.rest.find(|char| !belongs(char)).unwrap_or(self.rest.len())]
    }

    /// Whether a mark or a whole word comes next.
    pub fn sees(&self, token: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(token) else { return false };
        !(token.ends_with(is_in_word) && after.starts_with(is_in_word))
    }

    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.sees(token);
        if is_next {
            self.advance(token.len());
        }
        is_next
    }

    /// Each of some marks or words, which have spaces between them.
    pub fn expect(&mut self, tokens: &str) -> Parsed<()> {
        for token in tokens.split(' ') {
            if !self.eat(token) {
                return Err(self.expected(&format!("`{token}`")));
            }
        }
        Ok(())
    }

    pub fn expect_end(&self, otherwise: &str) -> Parsed<()> {
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected(otherwise)) }
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T], name: impl Fn(T) -> &'static str) -> Option<T> {
        choices.iter().copied().find(|&choice| self.eat(name(choice)))
    }

    /// What follows a keyword, if the keyword is there.
    pub fn clause<T>(&mut self, keyword: &str, value: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<Option<T>> {
        if self.eat(keyword) { value(self).map(Some) } else { Ok(None) }
    }

    /// Items with commas between them, up to and including `close`.
    pub fn items<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(item(self)?);
            if !self.eat(",") && !self.sees(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    pub fn list<T>(&mut self, open: &str, close: &str, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.expect(open)?;
        self.items(close, item)
    }

    pub fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == MOST_DEPTH {
            return Err(self.error(format!("this nests too deep: the limit is {MOST_DEPTH}")));
        }
        self.depth += 1;
        let parsed = inner(self);
        self.depth -= 1;
        parsed
    }

    /// The characters that come next and belong together, if they mean something.
    pub fn token<T>(
        &mut self,
        what: &str,
        belongs: impl Fn(char) -> bool,
        meaning: impl FnOnce(&str) -> Option<T>,
    ) -> Parsed<T> {
        let token = self.peek(belongs);
        let meant = meaning(token).ok_or_else(|| self.expected(what))?;
        self.advance(token.len());
        Ok(meant)
    }

    pub fn sees_number(&self) -> bool {
        self.rest.starts_with(|char: char| char.is_ascii_digit())
    }

    fn digits<T: FromStr>(&mut self, what: &str) -> Parsed<T> {
        self.token(what, |char| char.is_ascii_digit(), |digits| digits.parse().ok())
    }

    pub fn count(&mut self) -> Parsed<usize> {
        self.digits::<i64>("a count below 2^63").map(|count| count as usize)
    }

    pub fn integer(&mut self) -> Parsed<i64> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let magnitude: u64 = self.digits("an integer of 64 bits")?;
        i64::try_from(sign * i128::from(magnitude)).map_err(|_| self.error("this integer does not fit 64 bits"))
    }

    /// Text in quotes, where a backslash takes the next character as it is.
    pub fn string(&mut self) -> Parsed<Option<String>> {
        let Some(inside) = self.rest.strip_prefix('"') else { return Ok(None) };
        let mut string = String::new();
        let mut chars = inside.chars();
        while let Some(char) = chars.next() {
            match char {
                '"' => {
                    self.advance(self.rest.len() - chars.as_str().len());
                    return Ok(Some(string));
                }
                '\\' => string.extend(chars.next()),
                _ => string.push(char),
            }
        }
        Err(self.error_at(self.position(), "this string is never closed".to_owned()))
    }

    /// The number in a name such as `block3`, if such a name comes next.
    pub fn numbered(&mut self, prefix: &str) -> Option<usize> {
        let word = self.peek(is_in_word);
        let number = word.strip_prefix(prefix)?.parse().ok()?;
        self.advance(word.len());
        Some(number)
    }

    pub fn sees_numbered(&self, prefix: &str) -> bool {
        self.clone().numbered(prefix).is_some()
    }

    /// Whether such a name and a colon come next.
    pub fn sees_declaration(&self, prefix: &str) -> bool {
        let mut ahead = self.clone();
        ahead.numbered(prefix).is_some() && ahead.sees(":")
    }

    /// Reads the name that a declaration gives, if one comes next. Its number must be `next`.
    pub fn declares(&mut self, prefix: &str, next: usize) -> Parsed<bool> {
        match self.numbered(prefix) {
            None => Ok(false),
            Some(number) if number == next => Ok(true),
            Some(number) => Err(self.error(format!("`{prefix}{number}` is out of order: `{prefix}{next}` comes next"))),
        }
    }

    /// The number of a name that is one of the first `count`.
    pub fn declared(&mut self, prefix: &str, count: usize) -> Parsed<usize> {
        let number = self.numbered(prefix).ok_or_else(|| self.expected(&format!("a name such as `{prefix}0`")))?;
        if number < count { Ok(number) } else { Err(self.error(format!("`{prefix}{number}` is not declared"))) }
    }
}
