//! What the scalar unit does for a Pallas kernel: its integer arithmetic, its DMAs and its semaphores.
//!
//! These are the author's, so no pass moves them, or moves anything past them. The nests and the kernel IR share them, each
//! with its own kind of address `A` and of expression `E`.

use std::fmt::{self, Display};

use itertools::Itertools;

use super::{Amount, BufferId, quoted};

#[derive(Clone, Debug, PartialEq)]
pub enum Effect<A, E> {
    /// Writes some scalars, all at once.
    Assign(Vec<(A, E)>),
    /// Between a scalar and a word of an array in SMEM.
    Load {
        scalar: A,
        from: A,
    },
    Store {
        to: A,
        value: E,
    },
    /// Writes the core's own number to a scalar.
    Locate(A),
    /// Faults unless the value, taken as unsigned, is below the bound.
    Check {
        value: E,
        bound: E,
        what: String,
    },
    Start(Descriptor<A, E>),
    /// Adds to a semaphore, of the core of this number or else of this one.
    Signal {
        semaphore: A,
        count: E,
        core: Option<E>,
    },
    Wait {
        semaphore: A,
        count: E,
        what: String,
    },
    /// Faults unless a semaphore is 0, with nothing on its way to it.
    Release {
        semaphore: A,
        what: String,
    },
    Delay(u32),
    /// Takes no code. The memory is in use from here on, or up to here.
    Hold(A),
}

/// One DMA.
#[derive(Clone, Debug, PartialEq)]
pub struct Descriptor<A, E> {
    pub source: A,
    pub destination: A,
    /// Innermost first: a count, and the source's and the destination's strides.
    pub dimensions: Vec<(E, [i64; 2])>,
    pub semaphore: A,
    /// For a remote one: the number of the receiving core, and its semaphore.
    pub receiver: Option<(E, A)>,
}

/// The effects of one step of a program of nests.
pub type Script = Vec<Effect<Location, Amount>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub base: Base,
    /// In words, or in flags.
    pub offset: Amount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Buffer(BufferId),
    /// Flags that only this core adds to. `number` tells apart those of one kernel.
    Semaphores {
        number: usize,
        count: usize,
    },
    /// Flags that other cores add to, of which the kernel needs so many. All kernels share them, as a kernel meets its
    /// peers before it signals them.
    RemoteSemaphores {
        count: usize,
    },
    /// Flags that other cores may add to at any time.
    Barrier {
        id: Option<u32>,
        count: usize,
    },
}

impl Location {
    pub fn of(buffer: BufferId) -> Location {
        Location { base: Base::Buffer(buffer), offset: 0.into() }
    }

    pub fn buffer(&self) -> Option<BufferId> {
        if let Base::Buffer(buffer) = self.base { Some(buffer) } else { None }
    }
}

impl<A, E> Effect<A, E> {
    /// With each address and each expression translated by some context.
    pub fn map<C, B, F>(
        &self,
        context: &mut C,
        address: fn(&mut C, &A) -> B,
        value: fn(&mut C, &E) -> F,
    ) -> Effect<B, F> {
        let c = context;
        match self {
            Effect::Assign(pairs) => {
                Effect::Assign(pairs.iter().map(|(to, x)| (address(c, to), value(c, x))).collect())
            }
            Effect::Load { scalar, from } => Effect::Load { scalar: address(c, scalar), from: address(c, from) },
            Effect::Store { to, value: x } => Effect::Store { to: address(c, to), value: value(c, x) },
            Effect::Locate(scalar) => Effect::Locate(address(c, scalar)),
            Effect::Check { value: x, bound, what } => {
                Effect::Check { value: value(c, x), bound: value(c, bound), what: what.clone() }
            }
            Effect::Start(copy) => Effect::Start(Descriptor {
                source: address(c, &copy.source),
                destination: address(c, &copy.destination),
                dimensions: copy.dimensions.iter().map(|(count, strides)| (value(c, count), *strides)).collect(),
                semaphore: address(c, &copy.semaphore),
                receiver: copy.receiver.as_ref().map(|(core, arrival)| (value(c, core), address(c, arrival))),
            }),
            Effect::Signal { semaphore, count, core } => Effect::Signal {
                semaphore: address(c, semaphore),
                count: value(c, count),
                core: core.as_ref().map(|core| value(c, core)),
            },
            Effect::Wait { semaphore, count, what } => {
                Effect::Wait { semaphore: address(c, semaphore), count: value(c, count), what: what.clone() }
            }
            Effect::Release { semaphore, what } => {
                Effect::Release { semaphore: address(c, semaphore), what: what.clone() }
            }
            Effect::Delay(cycles) => Effect::Delay(*cycles),
            Effect::Hold(memory) => Effect::Hold(address(c, memory)),
        }
    }

    /// The addresses that it only reads, and those that it writes or adds to.
    pub fn addresses(&self) -> (Vec<&A>, Vec<&A>) {
        match self {
            Effect::Assign(pairs) => (Vec::new(), pairs.iter().map(|(to, _)| to).collect()),
            Effect::Load { scalar, from } => (vec![from], vec![scalar]),
            Effect::Start(Descriptor { source, destination, semaphore, receiver, .. }) => {
                (vec![source], [destination, semaphore].into_iter().chain(receiver.as_ref().map(|it| &it.1)).collect())
            }
            Effect::Store { to, .. }
            | Effect::Locate(to)
            | Effect::Signal { semaphore: to, .. }
            | Effect::Wait { semaphore: to, .. }
            | Effect::Release { semaphore: to, .. }
            | Effect::Hold(to) => (Vec::new(), vec![to]),
            Effect::Check { .. } | Effect::Delay(_) => (Vec::new(), Vec::new()),
        }
    }

    /// Its expressions, but for those within its addresses.
    pub fn values(&self) -> Vec<&E> {
        match self {
            Effect::Assign(pairs) => pairs.iter().map(|(_, value)| value).collect(),
            Effect::Store { value, .. } | Effect::Wait { count: value, .. } => vec![value],
            Effect::Check { value, bound, .. } => vec![value, bound],
            Effect::Start(copy) => {
                copy.dimensions.iter().map(|it| &it.0).chain(copy.receiver.as_ref().map(|it| &it.0)).collect()
            }
            Effect::Signal { count, core, .. } => std::iter::once(count).chain(core).collect(),
            Effect::Load { .. } | Effect::Locate(_) | Effect::Release { .. } | Effect::Delay(_) | Effect::Hold(_) => {
                Vec::new()
            }
        }
    }

    pub fn reaches_another_core(&self) -> bool {
        matches!(self, Effect::Start(Descriptor { receiver: Some(_), .. }) | Effect::Signal { core: Some(_), .. })
    }

    /// For the name of its step.
    pub fn activity(&self) -> &'static str {
        match self {
            Effect::Start(Descriptor { receiver: Some(_), .. }) => "send",
            Effect::Start(_) => "start",
            Effect::Signal { .. } => "signal",
            Effect::Wait { .. } => "wait",
            Effect::Delay(_) => "delay",
            Effect::Release { .. } | Effect::Hold(_) => "scope",
            Effect::Assign(_)
            | Effect::Load { .. }
            | Effect::Store { .. }
            | Effect::Locate(_)
            | Effect::Check { .. } => "scalar",
        }
    }
}

impl Effect<Location, Amount> {
    /// All its expressions.
    pub fn amounts(&self) -> Vec<&Amount> {
        let (read, written) = self.addresses();
        read.into_iter().chain(written).map(|location| &location.offset).chain(self.values()).collect()
    }
}

impl<A: Display, E: Display> Display for Effect<A, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Effect::Assign(pairs) => {
                write!(f, "assign [{}]", pairs.iter().map(|(to, x)| format!("{to} = {x}")).format(", "))
            }
            Effect::Load { scalar, from } => write!(f, "load {scalar} = {from}"),
            Effect::Store { to, value } => write!(f, "store {to} = {value}"),
            Effect::Locate(scalar) => write!(f, "core {scalar}"),
            Effect::Check { value, bound, what } => write!(f, "check {value}, {bound} {}", quoted(what)),
            Effect::Start(Descriptor { source, destination, dimensions, semaphore, receiver }) => {
                let dimensions = dimensions.iter().map(|(count, [from, to])| format!("{count} by {from} {to}, "));
                write!(f, "copy {source} -> {destination}, {}on {semaphore}", dimensions.format(""))?;
                receiver.iter().try_for_each(|(core, arrival)| write!(f, " and {arrival} of {core}"))
            }
            Effect::Signal { semaphore, count, core } => {
                write!(f, "add {semaphore}, {count}")?;
                core.iter().try_for_each(|core| write!(f, " of {core}"))
            }
            Effect::Wait { semaphore, count, what } => write!(f, "take {semaphore}, {count} {}", quoted(what)),
            Effect::Release { semaphore, what } => write!(f, "release {semaphore} {}", quoted(what)),
            Effect::Delay(cycles) => write!(f, "delay {cycles}"),
            Effect::Hold(memory) => write!(f, "hold {memory}"),
        }
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.base {
            Base::Buffer(buffer) => write!(f, "{buffer}"),
            Base::Semaphores { number, .. } => write!(f, "semaphores{number}"),
            Base::RemoteSemaphores { .. } => f.write_str("remote"),
            Base::Barrier { id, .. } => write!(f, "barrier{}", id.iter().format("")),
        }?;
        if self.offset.constant() == Some(0) { Ok(()) } else { write!(f, "[{}]", self.offset) }
    }
}
