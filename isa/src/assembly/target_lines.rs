//! The `.target` and `.set` directives. What a name means depends on the listing's format, which may come after them.

use super::cursor::{Cursor, Result};
use crate::{Format, Target};

#[derive(Default)]
pub(super) struct TargetLines {
    base: Option<String>,
    name: Option<String>,
    figures: Vec<(String, f64)>,
    /// The target so far, by which each line is checked as it comes.
    draft: Target,
}

impl TargetLines {
    /// Format 1 lets lines come first that leave the default target as it is, so their figures are carried over.
    pub fn name_base(&mut self, cursor: &mut Cursor) -> Result<()> {
        if self.draft != Target::default() {
            return Err("`.target` may come only once, and before any `.set`".to_owned());
        }
        self.base = Some(cursor.text()?);
        self.draft = self.finish(Format::NEWEST)?;
        Ok(())
    }

    pub fn set(&mut self, cursor: &mut Cursor) -> Result<()> {
        let figure = cursor.parsed("the name of a figure", Some)?;
        cursor.eat("=");
        if figure == "name" {
            self.draft.name = cursor.text()?;
            self.name = Some(self.draft.name.clone());
            return Ok(());
        }
        let value = cursor.parsed("a number", |word| word.parse().ok())?;
        self.figures.push((figure.to_owned(), value));
        self.draft.set(figure, value).map_err(|error| error.message)
    }

    pub fn finish(&self, format: Format) -> Result<Target> {
        let base = self.base.clone().unwrap_or(Target::default().name);
        let mut target = Target::base(&base, format).map_err(|error| error.message)?;
        target.name = self.name.clone().unwrap_or(base);
        for (figure, value) in &self.figures {
            target.set(figure, *value).map_err(|error| error.message)?;
        }
        Ok(target)
    }
}
