//! Puts the cause of a stall into words, with the source map's names for what the DMAs moved.

use tpuc_isa::descriptor::Space;
use tpuc_isa::{Array, Buffer, Program};

use super::numbers::{self, grouped};
use super::stalls::{Awaited, Dma, Payload};
use crate::dma::{Delivery, space_name};

pub(super) struct Causes<'a> {
    program: &'a Program,
    parameters: Vec<Array>,
    results: Vec<Array>,
}

impl<'a> Causes<'a> {
    pub fn new(program: &'a Program) -> Self {
        let arrays = |role: &str, buffers: &[Buffer]| {
            let array = |buffer: &Buffer| Array {
                name: format!("{role} {} ({})", buffer.name, buffer.shape),
                space: Space::Hbm,
                address: buffer.hbm_address / 4,
                words: buffer.layout().words() as u64,
                sources: Vec::new(),
            };
            buffers.iter().map(array).collect()
        };
        Causes {
            program,
            parameters: arrays("parameter", &program.parameters),
            results: arrays("result", &program.results),
        }
    }

    /// `step` is the one that stalled.
    pub fn describe(&self, awaited: &Awaited, step: usize) -> String {
        let (count, bytes, largest) = match awaited {
            Awaited::Unit(unit) => return format!("a result of the {}", unit.name().to_uppercase()),
            Awaited::Network(delivery) => return delivered(*delivery),
            Awaited::Dmas { count, bytes, largest } => (*count, *bytes, largest),
        };
        let mut text = match count {
            1 => format!("a DMA of {}", self.payload(largest)),
            _ => format!("{count} DMAs of {} in all; the largest is {}", numbers::bytes(bytes), self.payload(largest)),
        };
        if largest.step != step {
            let starter = self.program.steps.get(largest.step).map_or("control code", |step| &step.name);
            text += &format!(", started by {starter}");
        }
        let latency = largest.payload.latency(&self.program.target);
        let queued = (largest.served.start - largest.started).saturating_sub(latency);
        let moving = largest.served.end - largest.served.start;
        let [started, latency, queued, moving] = [largest.started, latency, queued, moving].map(grouped);
        format!(
            "{text}. From its start at cycle {started}: latency {latency}, queue {queued}, transfer {moving} cycles"
        )
    }

    fn payload(&self, dma: &Dma) -> String {
        let size = numbers::bytes(dma.payload.bytes());
        match dma.payload {
            Payload::Nothing => "no data".to_owned(),
            Payload::ThroughTheHost { .. } => {
                format!(
                    "{size} to a callback and back, {} cycles away",
                    grouped(self.program.target.host_round_trip_cycles())
                )
            }
            Payload::Code { first, .. } => {
                let kernel = self.program.kernels.iter().find(|kernel| kernel.start == first);
                format!("{size} of the code of {}, HBM to IMEM", kernel.map_or("the driver", |kernel| &kernel.name))
            }
            Payload::Data { from, to, .. } => {
                let own = self.program.steps.get(dma.step).map_or(&[][..], |step| &step.arrays);
                // A donated parameter shares its memory with a result, which is what a write goes to.
                let read = own.iter().chain(&self.parameters).chain(&self.results).find(|array| holds(array, from));
                let written = || own.iter().chain(&self.results).chain(&self.parameters).find(|array| holds(array, to));
                let name = read.or_else(written).map_or("an unnamed array", |array| &array.name);
                format!("{size} of {name}, {} to {}", space_name(from.0), space_name(to.0))
            }
        }
    }
}

fn delivered(delivery: Delivery) -> String {
    match delivery {
        Delivery::Sent { to, bytes } => format!("a remote DMA of {} to leave for core {to}", numbers::bytes(bytes)),
        Delivery::Landed { from, bytes } => {
            format!("a remote DMA of {} from core {}", numbers::bytes(bytes), from.core)
        }
        Delivery::Signal { from } => format!("a signal from core {}", from.core),
    }
}

fn holds(array: &Array, (space, word): (Space, u64)) -> bool {
    array.space == space && word.checked_sub(array.address).is_some_and(|offset| offset < array.words)
}
