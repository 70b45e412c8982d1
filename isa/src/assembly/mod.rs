//! Listings, as `spec/assembly.md` defines them: the assembler and the disassembler.

mod assembler;
mod cursor;
mod directives;
mod listing;
mod syntax;
mod target_lines;

pub use assembler::{AssemblyError, assemble};
pub use listing::{kernel_listing, listing};
