//! The static verifier. Without running a program, and for every input, it proves that:
//!
//! - no register is touched while a write to it is pending, and no unit is fed too soon ([`timing`]);
//! - every pop has a ready result, no FIFO overflows, and none is left holding a result;
//! - MXU tiles, row groups and transposes are pushed whole ([`units`]);
//! - every WAIT ends, not too many DMAs are in flight, and all are waited for before a halt ([`flags`]);
//! - execution stays on code that has been fetched and waited for ([`imem`]).
//!
//! It works from the bundles alone: it trusts no part of the source map, and shares nothing with the scheduler but the
//! instruction table. It follows the scalar values that steer the program ([`values`]), takes both ways where a branch
//! depends on data, and leaves a loop once its timing repeats ([`explore`]).

mod block;
mod explore;
mod flags;
mod imem;
mod state;
mod timing;
mod units;
mod values;

use std::fmt;

use explore::{Explorer, Loops};

use crate::Program;

/// The kind of rule that a program breaks. Those that the simulator also checks have its tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Violation {
    Latency,
    Fifo,
    Overlay,
    Deadlock,
    Halt,
    Memory,
    /// An address or a flag that does not exist.
    Range,
    /// Instructions that make no sense together, such as a branch in a delay bundle.
    Illegal,
    /// The program may be right, but the verifier cannot show it.
    Unproved,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Violation::Latency => "hazard[latency]",
            Violation::Fifo => "hazard[fifo]",
            Violation::Overlay => "hazard[overlay]",
            Violation::Deadlock => "hazard[deadlock]",
            Violation::Halt => "hazard[halt]",
            Violation::Memory => "hazard[memory]",
            Violation::Range => "fault[range]",
            Violation::Illegal => "fault[illegal]",
            Violation::Unproved => "unproved",
        })
    }
}

/// The first violation that was found.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{violation}: bundle {address:#06x}: {message}")]
#[non_exhaustive]
pub struct VerifyError {
    pub violation: Violation,
    /// A code address, as in the listing.
    pub address: u32,
    pub message: String,
}

type Result<T> = std::result::Result<T, VerifyError>;

fn fail<T>(violation: Violation, address: u32, message: impl Into<String>) -> Result<T> {
    Err(VerifyError { violation, address, message: message.into() })
}

/// What a successful check covered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verified {
    pub bundles: usize,
    /// The bundles that some path reaches. The others can never execute.
    pub reachable_bundles: usize,
    /// Whether it is for a slice, so that what cores ask of each other has been taken on trust.
    pub has_other_cores: bool,
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Verified { bundles, reachable_bundles, has_other_cores } = self;
        write!(f, "{bundles} bundles, {reachable_bundles} reachable: ")?;
        f.write_str("latencies, FIFOs, DMA waits and overlays are right on every path")?;
        f.write_str(if *has_other_cores { "; remote DMAs and signals are left to the simulator" } else { "" })
    }
}

/// Checks a program's timing and synchronisation without running it.
///
/// Memory hazards, the range of data addresses, and all that passes between cores are left to the simulator.
pub fn verify(program: &Program) -> Result<Verified> {
    program.validate().or_else(|invalid| fail(Violation::Range, invalid.address.unwrap_or(0), invalid.message))?;
    let mut quick = Explorer::new(program, Loops::Summarised);
    match quick.explore() {
        // A summary forgets a loop's counter, so the violation may lie on a path that the counter rules out.
        Err(first) if quick.has_forgotten() => {
            let mut exact = Explorer::new(program, Loops::Unrolled);
            exact.explore().map_err(|second| if second.violation == Violation::Unproved { first } else { second })
        }
        outcome => outcome,
    }
}
