//! Compares the compiler and the simulator with the reference evaluator, on whole tensors: on the written cases of
//! `tests/opcodes/`, and on generated programs. `docs/testing-hlo.md` describes the cases and the long run.

mod agreement;
mod case;
mod complex;
mod generated;
mod generator;
mod growth;
mod inputs;
mod limits;
mod machine;
mod numerics;
mod opcodes;
mod reach;
mod rules;
mod slices;

/// As in the command, where it saves a fifth of a compile.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
