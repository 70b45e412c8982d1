//! The tpuc instruction set: targets, the instruction table, programs, their two file formats and the static verifier.
//!
//! `spec/` in the repository defines all of it in prose. This crate knows nothing of HLO, and executes nothing.

mod assembly;
mod binary;
mod bundle;
pub mod descriptor;
mod encoding;
mod immediates;
mod instruction;
mod machine;
mod opcode;
mod program;
mod scalar;
mod shape;
mod slice;
#[cfg(test)]
mod spec_tests;
mod table;
mod validate;
mod verify;

pub use assembly::{AssemblyError, assemble, kernel_listing, listing};
pub use binary::BinaryError;
pub use bundle::{Bundle, BundleError};
pub use immediates::{IMMEDIATE_FIELDS, immediate_fields};
pub use instruction::{Instruction, Operand, Operands};
pub use machine::{LANES, MAX_UNITS, ROW_BYTES, SUBLANES, SYNC_FLAGS, TRANSPOSE_VREGS, Target, TargetError};
pub use opcode::{Class, MxuFamily, MxuInput, OperandKind, RegisterClass, Slot, Unit};
pub use program::{
    Array, Buffer, ConditionalTraffic, Constant, Format, Indices, Kernel, Loop, Note, Program, Source, Stage, Step,
    Work,
};
pub use shape::{BundleShape, MAX_SLOTS};
pub use slice::{BrokenLink, Chip, Pod, Slice, SliceError, Topology};
pub use table::Opcode;
pub use validate::InvalidProgram;
pub use verify::{Verified, VerifyError, Violation, verify};

/// The end of an error message that names the closest of `known`, or nothing if none is close.
fn suggest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    const MOST_CHARACTERS_COMPARED: usize = 64;
    const LEAST_LIKENESS: f64 = 0.8;
    let unknown: String = unknown.chars().take(MOST_CHARACTERS_COMPARED).flat_map(char::to_lowercase).collect();
    let closest = known.map(|name| (strsim::jaro_winkler(&unknown, name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    closest
        .filter(|&(likeness, _)| likeness > LEAST_LIKENESS)
        .map_or(String::new(), |(_, name)| format!("; did you mean `{name}`?"))
}
