//! The instructions by which a program checks itself. The note beside one says what it checks.

use super::Processor;
use crate::FaultKind;
use crate::decode::Op;
use crate::error::Outcome;

impl Processor<'_> {
    /// In a timing-only run, a check of an unknown value passes.
    pub(super) fn check_range(&self, op: &Op) -> Outcome {
        let [value, bound] = [0, 1].map(|operand| self.scalars.operand(op, operand).value());
        let Some((value, bound)) = value.zip(bound).filter(|(value, bound)| value >= bound) else { return Ok(()) };
        let (what, value) = (self.note_beside(op).unwrap_or_else(|| "a value".to_owned()), value.cast_signed());
        Err(FaultKind::Range.alone(match bound {
            0 => format!("{what} is {value}, and nothing would be in range"),
            1 => format!("{what} is {value}, and must be 0"),
            2.. => format!("{what} is {value}, and must be from 0 to {}", bound - 1),
        }))
    }

    pub(super) fn check_flag(&self, op: &Op) -> Outcome {
        let flag = self.flag(op)?;
        self.dma.check_idle(flag, || self.note_beside(op).unwrap_or_else(|| format!("f{flag}")))
    }

    fn note_beside(&self, op: &Op) -> Option<String> {
        let note = self.program.notes.iter().find(|note| note.address == op.address)?;
        Some(note.text.replace(char::is_control, " "))
    }
}
