//! Why a run ends early.

use std::fmt;

use tpuc_isa::Program;
use tpuc_tensor::Shape;

use crate::python_lines;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The program broke a rule of the machine.
    #[error(transparent)]
    Fault(Box<Fault>),
    #[error(
        "timing this program needs its inputs: {what} depends on a value that is not known\n  at {place}\n  \
         the value comes from {origin}"
    )]
    #[non_exhaustive]
    NeedsInputs { what: &'static str, place: Box<Place>, origin: Box<Place> },
    #[error("the program did not halt within {limit} cycles\n  stopped at {place}")]
    #[non_exhaustive]
    CycleLimit { limit: u64, place: Box<Place> },
    #[error("the run was cancelled")]
    Cancelled,
    #[error("{0}")]
    Callback(String),
    #[error("the program is not valid: {0}")]
    InvalidProgram(String),
    #[error("parameter {index} ({name}) is {expected}, but the input is {found}")]
    #[non_exhaustive]
    WrongShape { index: usize, name: String, expected: Shape, found: Shape },
    #[error("parameter {index} ({name}, {shape}) has no input")]
    #[non_exhaustive]
    MissingParameter { index: usize, name: String, shape: Shape },
    #[error("there is no {kind} {index}: the program has {count}")]
    #[non_exhaustive]
    NoSuchBuffer { kind: &'static str, index: usize, count: usize },
    #[error("there are no results before a run has finished")]
    NoResults,
    #[error("too large for this host: cannot reserve {bytes} bytes for {memory} ({cause}); timing alone needs none")]
    #[non_exhaustive]
    OutOfMemory { memory: &'static str, bytes: u64, cause: std::io::Error },
    #[error("{what} is {cause}")]
    #[non_exhaustive]
    TooLarge { what: String, cause: tpuc_tensor::OutOfMemory },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    Memory,
    Latency,
    Fifo,
    Overlay,
    Deadlock,
    Halt,
    /// An address or a flag number that does not exist.
    Range,
    /// Instructions that make no sense together, such as int8 rows on a bf16 tile.
    Illegal,
    /// Two cores touch one word or flag, and no flag orders them.
    Race,
}

impl FaultKind {
    pub const fn tag(self) -> &'static str {
        match self {
            Self::Memory => "hazard[memory]",
            Self::Latency => "hazard[latency]",
            Self::Fifo => "hazard[fifo]",
            Self::Overlay => "hazard[overlay]",
            Self::Deadlock => "hazard[deadlock]",
            Self::Halt => "hazard[halt]",
            Self::Range => "fault[range]",
            Self::Illegal => "fault[illegal]",
            Self::Race => "hazard[race]",
        }
    }
}

/// A broken rule of the machine, and the two parties to it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    pub cycle: u64,
    /// The bundle that was issuing.
    pub place: Place,
    /// The earlier bundle that it clashes with.
    pub other: Option<Place>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n  in cycle {}, at {}", self.kind.tag(), self.message, self.cycle, self.place)?;
        self.other.iter().try_for_each(|other| write!(f, "\n  the other party is {other}"))
    }
}

impl std::error::Error for Fault {}

/// A bundle of the program, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// A code address.
    pub address: u32,
    pub bundle: String,
    pub kernel: Option<String>,
    /// The step that was running, where it is known.
    pub step: Option<String>,
    /// On a slice.
    pub core: Option<u32>,
    /// In a Pallas kernel: the lines of Python that it may stand for, each as `file:line`.
    pub python: Vec<String>,
}

impl Place {
    pub(crate) fn new(program: &Program, address: u32, step: Option<usize>) -> Self {
        let kernel = program.kernels.iter().find(|kernel| address.wrapping_sub(kernel.start) < kernel.length);
        Self {
            address,
            bundle: program.code.get(address as usize).map_or_else(|| "no code".to_owned(), ToString::to_string),
            kernel: kernel.map(|kernel| kernel.name.clone()),
            step: step.map(|step| program.steps[step].name.clone()),
            core: None,
            python: python_lines::of(program, address, step),
        }
    }

    pub(crate) fn on_core(self, core: Option<u32>) -> Self {
        Self { core, ..self }
    }

    /// Its Python lines, if it has any, to go before the name of its bundle.
    pub(crate) fn python_first(&self) -> String {
        let lines: Vec<String> = self.python.iter().map(|line| line.escape_debug().to_string()).collect();
        if lines.is_empty() { String::new() } else { format!("{}, ", lines.join(" or ")) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.python_first())?;
        self.core.iter().try_for_each(|core| write!(f, "core {core}'s "))?;
        write!(f, "bundle {:#06x}", self.address)?;
        // Names come from the user's files, and must not reach a terminal as control characters.
        self.kernel.iter().try_for_each(|kernel| write!(f, " of kernel {}", kernel.escape_debug()))?;
        self.step.iter().try_for_each(|step| write!(f, " in step {}", step.escape_debug()))?;
        write!(f, ": {}", self.bundle)
    }
}

/// A core of a slice, and the code address of one of its bundles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Author {
    pub core: u32,
    pub origin: u32,
}

/// What a part of the machine knows of a fault. The processor adds the place and the cycle.
#[derive(Debug)]
pub(crate) enum Trap {
    /// `other` is a code address, on this core unless `other_core` names another.
    Fault {
        kind: FaultKind,
        message: String,
        other: Option<u32>,
        other_core: Option<u32>,
    },
    Unknown {
        what: &'static str,
        origin: u32,
    },
}

/// Boxed, so that the success path returns in a register.
pub(crate) type Outcome<T = ()> = Result<T, Box<Trap>>;

impl FaultKind {
    /// A fault with no other party.
    #[cold]
    pub(crate) fn alone(self, message: impl fmt::Display) -> Box<Trap> {
        Box::new(Trap::Fault { kind: self, message: message.to_string(), other: None, other_core: None })
    }

    /// A clash with the bundle at code address `other`.
    #[cold]
    pub(crate) fn against(self, other: u32, message: impl fmt::Display) -> Box<Trap> {
        Box::new(Trap::Fault { kind: self, message: message.to_string(), other: Some(other), other_core: None })
    }

    /// A clash with what a core has done.
    #[cold]
    pub(crate) fn against_core(self, other: Author, message: impl fmt::Display) -> Box<Trap> {
        let (other, other_core) = (Some(other.origin), Some(other.core));
        Box::new(Trap::Fault { kind: self, message: message.to_string(), other, other_core })
    }
}
