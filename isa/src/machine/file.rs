//! Target files: TOML that starts from a built-in target and changes some figures.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use toml::{Spanned, Value};

use super::figures::Origin;
use super::{FIGURES, Target};
use crate::Format;

/// Why a target, or its file, is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct TargetError {
    /// The line of the file, from 1, where one line is to blame.
    pub line: Option<usize>,
    pub message: String,
}

impl TargetError {
    pub(crate) fn new(message: String) -> TargetError {
        TargetError { line: None, message }
    }

    fn at(self, text: &str, offset: usize) -> TargetError {
        TargetError { line: Some(1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()), ..self }
    }
}

impl fmt::Display for TargetError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl Target {
    /// Reads and validates a target file. Figures that it leaves out are those of its `base`, by default `v3`.
    ///
    /// A file that says `format = 1` starts from the chips as that format had them.
    pub fn from_toml(text: &str) -> Result<Target, TargetError> {
        let text = &tpuc_tensor::text::normalize(text);
        let entries: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            TargetError::new(format!("not valid TOML: {}", error.message())).at(text, offset)
        })?;
        if entries.is_empty() {
            return Err(TargetError::new("the file is empty; start it with a line such as `base = \"v3\"`".to_owned()));
        }
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|(key, _)| (key.get_ref() != "format", key.get_ref() != "base", key.span().start));
        let (mut target, mut format) = (Target::default().renamed("custom"), Format::NEWEST);
        for (key, value) in entries {
            target.apply(key.get_ref(), value, &mut format).map_err(|error| error.at(text, key.span().start))?;
        }
        target.validate()?;
        Ok(target)
    }

    fn apply(&mut self, key: &str, value: Value, format: &mut Format) -> Result<(), TargetError> {
        let refuse = |message| Err(TargetError::new(message));
        match (key, value) {
            ("format", Value::Integer(number)) => {
                let Some(known) = u64::try_from(number).ok().and_then(Format::numbered) else {
                    let newest = Format::NEWEST as u32;
                    return refuse(format!("the file has format {number}, and this tpuc reads formats 1 to {newest}"));
                };
                (*format, *self) = (known, Target::base(&Target::default().name, known)?.renamed(&self.name));
            }
            ("base", Value::String(base)) => *self = Target::base(&base, *format)?.renamed(&format!("{base}-custom")),
            ("name", Value::String(name)) => self.name = name,
            ("base" | "name", other) => return refuse(format!("`{key}` must be text in quotes, not {other}")),
            (_, Value::Integer(number)) => self.set(key, number as f64)?,
            (_, Value::Float(number)) => self.set(key, number)?,
            (_, Value::Table(_)) => return refuse(format!("a target file has no sections, so remove {key:?}")),
            (_, other) => return refuse(format!("{key:?} needs a number without quotes, not {other}")),
        }
        Ok(())
    }

    /// The whole target as a commented file that [`Target::from_toml`] reads back.
    pub fn to_toml(&self) -> String {
        let mut text = format!("format = {}\nname = {}\n", Format::NEWEST as u32, quoted(&self.name));
        for origin in [Origin::Published, Origin::Measured, Origin::Assumed] {
            let _ = writeln!(text, "\n# {origin:?} for some or all of the built-in targets");
            for figure in FIGURES.iter().filter(|figure| figure.origin == origin) {
                let setting = format!("{} = {}", figure.name, (figure.get)(self));
                let _ = writeln!(text, "{setting:<36}# {}", figure.meaning);
            }
        }
        text
    }
}

/// A TOML string on one line, with escapes for the invisible characters that reading would otherwise drop.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == '\'' || c.escape_debug().len() == 1 => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
