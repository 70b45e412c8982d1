//! Finds the line of Python behind an instruction. This is advisory: what does not make sense is passed over.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::syntax::{Table, Value, unescape};
use crate::ir::SourceLine;

/// What an instruction's `metadata` says.
#[derive(Default)]
pub struct Metadata {
    pub source: Option<SourceLine>,
    pub op_name: Option<String>,
}

#[derive(Default)]
pub struct Sources<'t> {
    /// By the quoted name, so that instructions share one copy.
    files: HashMap<&'t str, Arc<str>>,
    /// The line that stands for each stack, by the id of its innermost frame in the `StackFrames` table.
    stacks: HashMap<u32, SourceLine>,
}

/// The rows of a table, by id.
fn rows<'a, 't>(tables: &'a [Table<'t>], name: &str) -> BTreeMap<u32, &'a Value<'t>> {
    let rows = tables.iter().filter(|table| table.name == name).flat_map(|table| &table.rows);
    rows.filter_map(|(id, row)| Some((id.parse().ok()?, row))).collect()
}

fn number(record: &Value, field: &str) -> Option<u32> {
    record.field(field)?.word()?.parse().ok()
}

impl<'t> Sources<'t> {
    pub fn new(tables: &[Table<'t>]) -> Self {
        let (names, locations) = (rows(tables, "FileNames"), rows(tables, "FileLocations"));
        let mut sources = Self::default();
        // A caller's id is lower than its callee's, so its line has been settled by then.
        for (id, frame) in rows(tables, "StackFrames") {
            let location = number(frame, "file_location_id").and_then(|id| locations.get(&id));
            let own = location.and_then(|location| {
                sources.line(names.get(&number(location, "file_name_id")?)?, location.field("line")?)
            });
            // XLA prints one more than the caller's id.
            let caller = number(frame, "parent_frame_id").and_then(|id| sources.stacks.get(&id.checked_sub(1)?));
            let is_users = |line: &&SourceLine| !line.is_in_library();
            let line = own.as_ref().filter(is_users).or(caller.filter(is_users)).or(own.as_ref()).cloned();
            sources.stacks.extend(line.map(|line| (id, line)));
        }
        sources
    }

    /// Reads the value of an instruction's `metadata`.
    pub fn of_metadata(&mut self, text: &'t str) -> Option<Metadata> {
        let metadata = super::value(text).ok()?;
        let of_stack = number(&metadata, "stack_frame_id").and_then(|id| self.stacks.get(&id).cloned());
        let source = of_stack.or_else(|| self.line(metadata.field("source_file")?, metadata.field("source_line")?));
        let op_name = match metadata.field("op_name") {
            Some(Value::String(quoted)) => Some(unescape(quoted)),
            _ => None,
        };
        Some(Metadata { source, op_name })
    }

    fn line(&mut self, file: &Value<'t>, line: &Value<'t>) -> Option<SourceLine> {
        let Value::String(quoted) = *file else { return None };
        let file = self.files.entry(quoted).or_insert_with(|| unescape(quoted).into()).clone();
        Some(SourceLine { file, line: line.word()?.parse().ok()? })
    }
}
