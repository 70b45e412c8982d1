//! Errors in HLO text, and how they are shown.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

/// The most characters of a message. Messages quote the input, which can be of any length.
const MESSAGE_CHARS: usize = 500;
/// The most bytes of the offending line that are shown on either side of the fault.
const CONTEXT_BYTES: usize = 120;

/// A fault in the text. `at` is a slice of that text, and so says where the fault is.
#[derive(Debug)]
pub struct Problem<'t> {
    at: &'t str,
    message: String,
    help: Option<&'static str>,
}

pub(crate) type Parsed<'t, T> = Result<T, Problem<'t>>;

impl<'t> Problem<'t> {
    pub fn new(at: &'t str, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), help: None }
    }

    pub fn at(&self) -> &'t str {
        self.at
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn help(self, help: &'static str) -> Self {
        Self { help: Some(help), ..self }
    }
}

/// Why a text is not an HLO module that tpuc supports. Displays as a message, the place with the offending text,
/// and a way forward if there is one.
#[derive(Clone, Debug)]
pub struct ParseError {
    message: String,
    line: Option<usize>,
    rendered: String,
}

impl ParseError {
    /// What is wrong, without the place.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The line at fault, counted from 1, unless the whole file is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    pub(crate) fn of_file(file: &str, message: String, help: Option<&str>) -> Self {
        let help = help.map(|help| format!("\nhelp: {help}")).unwrap_or_default();
        Self { rendered: format!("{file}: {message}{help}"), message, line: None }
    }

    pub(crate) fn locate(problem: Problem<'_>, text: &str, file: &str) -> Self {
        let start = offset_in(text, problem.at);
        let line = text[..start].matches('\n').count() + 1;
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end = text[start..].find('\n').map_or(text.len(), |newline| start + newline);
        let column = text[line_start..start].chars().count() + 1;
        let from = text.ceil_char_boundary(start.saturating_sub(CONTEXT_BYTES)).max(line_start);
        let to = text.floor_char_boundary(start + CONTEXT_BYTES).min(line_end);
        let end = (start + problem.at.len()).min(to);

        let mut message: String = problem.message.chars().take(MESSAGE_CHARS).flat_map(visible).collect();
        if problem.message.chars().nth(MESSAGE_CHARS).is_some() {
            message.push_str("...");
        }
        let snippet = Snippet::source(&text[from..to])
            .line_start(line)
            .annotation(AnnotationKind::Primary.span(start - from..end - from));
        let mut group = annotate_snippets::Group::with_level(Level::ERROR).element(snippet);
        if let Some(help) = problem.help {
            group = group.element(Level::HELP.message(help));
        }
        let excerpt = Renderer::plain().term_width(3 * CONTEXT_BYTES).render(&[group]);
        Self { rendered: format!("{file}:{line}:{column}: {message}\n{excerpt}"), message, line: Some(line) }
    }
}

/// Keeps the input's control characters away from the user's terminal.
fn visible(char: char) -> Vec<char> {
    if char.is_control() { char.escape_default().collect() } else { vec![char] }
}

/// Where `part`, a slice of `text`, starts.
pub(crate) fn offset_in(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl std::error::Error for ParseError {}
