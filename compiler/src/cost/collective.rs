//! The time of a collective by each of its algorithms, in cycles. It need only be good enough to choose between them.

use tpuc_isa::Target;

use crate::teams::{Team, TeamAxis, Wire};

/// To describe and start one remote DMA.
const SEND_CYCLES: f64 = 50.0;
/// A small kernel between two exchanges.
const KERNEL_CYCLES: f64 = 500.0;

fn latency(axis: &TeamAxis, target: &Target) -> f64 {
    match axis.wire {
        Wire::Chip => 0.0,
        Wire::Links { hops } => (hops as u64 * target.cycles_of_ns(target.ici_hop_ns)) as f64,
        Wire::Dcn => target.cycles_of_ns(target.dcn_latency_ns) as f64,
    }
}

/// Members that lie apart share their links with other groups, and the cores of a chip share theirs.
fn cycles_per_byte(axis: &TeamAxis, target: &Target) -> f64 {
    let of_a_link = |gb_per_s: f64| target.clock_ghz / gb_per_s * f64::from(target.devices_per_chip());
    match axis.wire {
        Wire::Chip => 2.0 / target.hbm_bytes_per_cycle(),
        Wire::Links { hops } => hops as f64 * of_a_link(target.ici_gb_per_s),
        Wire::Dcn => of_a_link(target.dcn_gb_per_s),
    }
}

/// Every member sends so many bytes straight to every other.
pub fn direct(team: &Team, bytes: usize, target: &Target) -> f64 {
    let (members, mut farthest, mut busiest) = (team.size() as f64, 0.0, 0.0f64);
    for axis in &team.axes {
        let size = axis.size as f64;
        let (steps, pieces) = match axis.wire {
            Wire::Links { .. } if axis.is_a_ring => ((size / 2.0).floor(), members * size / 8.0),
            Wire::Links { .. } => (size - 1.0, members * size / 4.0),
            Wire::Chip | Wire::Dcn => (1.0, members * (size - 1.0) / size),
        };
        farthest += steps * latency(axis, target);
        busiest = busiest.max(pieces * bytes as f64 * cycles_per_byte(axis, target));
    }
    farthest + busiest.max(members * SEND_CYCLES) + 2.0 * target.dma_latency_cycles() as f64
}

/// The same, and then a kernel that combines what has come.
pub fn direct_and_fold(team: &Team, bytes: usize, target: &Target) -> f64 {
    direct(team, bytes, target) + KERNEL_CYCLES + (team.size() * bytes) as f64 / target.hbm_bytes_per_cycle()
}

/// An all-gather of pieces of so many bytes from neighbour to neighbour, or with `adds` a reduce-scatter.
pub fn by_neighbours(team: &Team, bytes: usize, adds: bool, target: &Target) -> f64 {
    let colours = team.axes.iter().filter(|axis| matches!(axis.wire, Wire::Links { .. })).count().max(1) as f64;
    let in_each_round = 2.0 * target.dma_latency_cycles() as f64 + if adds { KERNEL_CYCLES } else { 0.0 };
    let (mut cycles, mut held) = (0.0, bytes as f64);
    for axis in &team.axes {
        let rounds = if axis.is_a_ring { axis.size / 2 } else { axis.size - 1 };
        let links = match axis.wire {
            Wire::Links { .. } => colours * if axis.is_a_ring { 2.0 } else { 1.0 },
            Wire::Chip | Wire::Dcn => 1.0,
        };
        cycles += rounds as f64 * (latency(axis, target) + in_each_round + 2.0 * colours * SEND_CYCLES);
        cycles += held * (axis.size - 1) as f64 * cycles_per_byte(axis, target) / links;
        held *= axis.size as f64;
    }
    cycles
}
