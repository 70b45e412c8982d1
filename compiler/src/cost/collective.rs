//! The time of a collective by each of its algorithms, in cycles, and what each exchange asks of the links.

use tpuc_isa::Target;

use crate::communicator::{Communicator, CommunicatorAxis, SLICE_AXES, Wire};
use crate::nest::Load;

/// Cycles to describe and start one remote DMA.
const SEND_CYCLES: f64 = 50.0;
/// Cycles of a small kernel between two exchanges.
const KERNEL_CYCLES: f64 = 500.0;

fn latency(wire: Wire, target: &Target) -> f64 {
    match wire {
        Wire::Chip => 0.0,
        Wire::Links { hops } => (hops as u64 * target.cycles_of_ns(target.ici_hop_ns)) as f64,
        Wire::Dcn => target.cycles_of_ns(target.dcn_latency_ns) as f64,
    }
}

/// A remote DMA is read at one end, and written at the other.
fn latency_at_the_ends(target: &Target) -> f64 {
    2.0 * target.dma_latency_cycles() as f64
}

/// Members that lie apart share their links with other groups, and the cores of a chip share theirs.
fn cycles_per_byte(wire: Wire, target: &Target) -> f64 {
    let of_a_link = |gb_per_s: f64| target.clock_ghz / gb_per_s * f64::from(target.devices_per_chip());
    match wire {
        Wire::Chip => 2.0 / target.hbm_bytes_per_cycle(),
        Wire::Links { hops } => hops as f64 * of_a_link(target.ici_gb_per_s),
        Wire::Dcn => of_a_link(target.dcn_gb_per_s),
    }
}

/// Every member sends so many bytes to its next neighbour along an axis, or to the one before.
pub fn load_of_a_step(axis: &CommunicatorAxis, is_backwards: bool, bytes: usize, target: &Target) -> Load {
    // Only links carry both directions at once.
    let mut cycles = [0.0; 2];
    let direction = usize::from(is_backwards && matches!(axis.wire, Wire::Links { .. }));
    cycles[direction] = bytes as f64 * cycles_per_byte(axis.wire, target);
    let link_cycles = axis.crosses.map(|is_crossed| if is_crossed { cycles } else { [0.0; 2] });
    Load { link_cycles, latency: latency(axis.wire, target) + latency_at_the_ends(target) }
}

/// Every device sends so many bytes over these wires.
pub fn load_of_a_permutation(wires: [Option<Wire>; SLICE_AXES], bytes: usize, target: &Target) -> Load {
    let link_cycles = wires.map(|wire| [wire.map_or(0.0, |wire| bytes as f64 * cycles_per_byte(wire, target)); 2]);
    let on_the_way: f64 = wires.into_iter().flatten().map(|wire| latency(wire, target)).sum();
    Load { link_cycles, latency: on_the_way + latency_at_the_ends(target) }
}

/// Every member sends so many bytes straight to every other.
pub fn direct_load(communicator: &Communicator, bytes: usize, target: &Target) -> Load {
    let (members, mut load) =
        (communicator.size() as f64, Load { latency: latency_at_the_ends(target), ..Load::default() });
    for axis in &communicator.axes {
        let size = axis.size as f64;
        // The steps to the farthest member, and the pieces that cross the busiest link in each direction. On a line
        // that is the middle link, and a ring has two such.
        let (steps, pieces) = match axis.wire {
            Wire::Links { .. } if axis.is_a_ring => ((size / 2.0).floor(), members * size / 8.0),
            Wire::Links { .. } => (size - 1.0, members * size / 4.0),
            Wire::Chip | Wire::Dcn => (1.0, members * (size - 1.0) / size),
        };
        load.latency += steps * latency(axis.wire, target);
        for along in (0..SLICE_AXES).filter(|&along| axis.crosses[along]) {
            load.link_cycles[along] = [pieces * bytes as f64 * cycles_per_byte(axis.wire, target); 2];
        }
    }
    load
}

/// The cycles of a [`direct_load`]. Either the links or the starting of the DMAs set the pace.
pub fn direct(communicator: &Communicator, bytes: usize, target: &Target) -> f64 {
    let load = direct_load(communicator, bytes, target);
    load.latency + load.longest().max(communicator.size() as f64 * SEND_CYCLES)
}

/// The cycles of a [`direct`] exchange, and then of a kernel that combines what has come.
pub fn direct_and_fold(communicator: &Communicator, bytes: usize, target: &Target) -> f64 {
    direct(communicator, bytes, target)
        + KERNEL_CYCLES
        + (communicator.size() * bytes) as f64 / target.hbm_bytes_per_cycle()
}

/// An all-gather of pieces of so many bytes from neighbour to neighbour, or with `adds` a reduce-scatter.
pub fn by_neighbours(communicator: &Communicator, bytes: usize, adds: bool, target: &Target) -> f64 {
    // The data is shared among *colours*, each of which starts on another axis, so that all links are busy at once.
    let colours = communicator.axes.iter().filter(|axis| matches!(axis.wire, Wire::Links { .. })).count().max(1) as f64;
    let in_each_round = latency_at_the_ends(target) + if adds { KERNEL_CYCLES } else { 0.0 };
    let (mut cycles, mut held) = (0.0, bytes as f64);
    for axis in &communicator.axes {
        let rounds = if axis.is_a_ring { axis.size / 2 } else { axis.size - 1 };
        let links = match axis.wire {
            Wire::Links { .. } => colours * if axis.is_a_ring { 2.0 } else { 1.0 },
            Wire::Chip | Wire::Dcn => 1.0,
        };
        cycles += rounds as f64 * (latency(axis.wire, target) + in_each_round + 2.0 * colours * SEND_CYCLES);
        cycles += held * (axis.size - 1) as f64 * cycles_per_byte(axis.wire, target) / links;
        held *= axis.size as f64;
    }
    cycles
}

/// A collective and the contractions that it feeds or is fed by.
#[derive(Clone, Copy)]
pub struct Pair {
    /// For how long the contractions would wait for the collective.
    pub exposed_cycles: f64,
    /// The cycles of the collective that do not depend on its size.
    pub latency: f64,
    pub matrix_cycles: f64,
    /// The operands that each piece of the contractions reads whole.
    pub reread_bytes: usize,
}

/// The time of both in so many pieces, where each piece of the one runs beside the next piece of the other.
pub fn in_pieces(pair: Pair, count: usize, target: &Target) -> f64 {
    let count = count as f64;
    let rereading = count * pair.reread_bytes as f64 / target.hbm_bytes_per_cycle();
    let computing = pair.matrix_cycles.max(rereading) + count * (KERNEL_CYCLES + latency_at_the_ends(target));
    // Two pieces are under way at once, so half of their latencies is hidden.
    let exchanging = pair.exposed_cycles + (count - 1.0) * pair.latency / 2.0;
    computing.max(exchanging) + computing.min(exchanging) / count
}
