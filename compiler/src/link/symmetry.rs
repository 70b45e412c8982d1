//! Finds the axes of a slice along which every chip does as its neighbour does, so that a timing-only run can take one for all.
//!
//! One small permutation outside the loops would spoil that for a whole training step. So such *stray* transfers are let
//! through with a bound on their time, and the simulator decides whether the run is long enough to neglect them.

use itertools::Itertools;
use rayon::prelude::*;
use tpuc_isa::{LANES, Pod, Target, Topology};

use super::steering;
use crate::fuse::{Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Amount, Nest, Remote, Statement, Transfer};

/// Only a run of some minutes on the chip could neglect more.
const MOST_STRAY_CYCLES: u64 = 1 << 24;

/// A transfer, with the most cycles that it can take. One in a loop has no such bound.
type Priced<'a> = (&'a Transfer, Option<u64>);

pub fn pod(program: &TiledProgram, interface: &Interface, target: &Target) -> Option<Pod> {
    let (pod, topology) = interface.pod.as_ref()?;
    let mut transfers = Vec::new();
    list_transfers(&program.statements, false, &|transfer| most_cycles(transfer, topology, target), &mut transfers);
    let are_fixed = transfers.iter().flat_map(|it| &it.0.edges).all(|edge| edge.count.constant().is_some());
    let mut pod = pod.clone();
    if !are_fixed || paths_may_differ(program) {
        return Some(pod);
    }
    let by_route = transfers.into_iter().into_group_map_by(|&(it, _)| [&it.to, &it.from, &it.sends, &it.receives]);
    let routes = by_route.into_values().collect_vec();
    for axis in (0..=Topology::SLICES).filter(|&axis| topology.sides[axis] > 1 && topology.is_symmetric_along(axis)) {
        let next = (0..topology.devices).map(|device| next_along(axis, device, topology)).collect_vec();
        let strays = routes.par_iter().filter(|alike| !moves_with_its_sender(alike[0].0, &next)).flatten();
        let cycles: Option<u64> = strays.map(|&(_, cycles)| cycles).sum();
        if let Some(cycles) = cycles.filter(|&cycles| cycles <= MOST_STRAY_CYCLES) {
            pod.alike_along.push(axis);
            pod.stray_cycles += cycles;
        }
    }
    Some(pod)
}

fn list_transfers<'a>(
    statements: &'a [Statement<Step>],
    is_in_a_loop: bool,
    price: &impl Fn(&Transfer) -> u64,
    transfers: &mut Vec<Priced<'a>>,
) {
    for statement in statements {
        match statement {
            Statement::Step(step) => {
                let sent = step.nests().iter().filter_map(Nest::as_remote).flat_map(Remote::sent);
                transfers.extend(sent.map(|transfer| (transfer, (!is_in_a_loop).then(|| price(transfer)))));
            }
            Statement::While { head, body, .. } => {
                [head, body].into_iter().for_each(|part| list_transfers(part, true, price, transfers));
            }
            Statement::Conditional { branches, .. } => {
                branches.iter().for_each(|branch| list_transfers(branch, is_in_a_loop, price, transfers));
            }
            // It has no exchanges, and `paths_may_differ` holds if it reaches another core.
            Statement::Pallas { .. } => {}
        }
    }
}

/// As if all the devices' copies shared the slowest link, and the signal and the data both went the longest way.
fn most_cycles(transfer: &Transfer, topology: &Topology, target: &Target) -> u64 {
    let mut counts = transfer.edges.iter().map(|edge| edge.count.constant().unwrap_or(0) as u64);
    let padded_row = counts.next_back().unwrap_or(1).next_multiple_of(LANES as u64);
    let bytes = counts.fold(4 * padded_row * u64::from(topology.devices), u64::saturating_mul).min(1 << 48);
    let (rate, nanoseconds) = match topology.sides {
        [x, y, z, 1] => (target.ici_gb_per_s, (x + y + z) * target.ici_hop_ns),
        _ => (target.dcn_gb_per_s.min(target.ici_gb_per_s), target.dcn_latency_ns),
    };
    target.link_cycles(bytes, rate) + 2 * (target.cycles_of_ns(nanoseconds) + target.dma_latency_cycles())
}

/// Whether a branch may depend on which device it is, or on what another device has sent.
fn paths_may_differ(program: &TiledProgram) -> bool {
    let deciding = steering::deciding_buffers(program);
    let differs = |nest: &Nest| match nest.as_remote() {
        Some(Remote::Set(amounts)) => {
            let mut results = amounts.iter().zip(nest.writes());
            results.any(|(amount, result)| deciding.contains(result) && amount.columns().next().is_some())
        }
        Some(Remote::Exchange(..)) => nest.writes().any(|buffer| deciding.contains(buffer)),
        Some(Remote::Script(effects)) => effects.iter().any(|effect| {
            effect.reaches_another_core() || effect.amounts().into_iter().flat_map(Amount::columns).next().is_some()
        }),
        Some(Remote::Sibling(_) | Remote::Callback(_) | Remote::Pallas(_)) | None => false,
    };
    program.steps().into_iter().flat_map(Step::nests).any(differs)
}

fn next_along(axis: usize, device: u32, topology: &Topology) -> usize {
    let (mut chip, per_chip) = (topology.chip_of_device(device), topology.devices_per_chip());
    chip[axis] = (chip[axis] + 1) % topology.sides[axis];
    (topology.number_of(chip) * per_chip + device % per_chip) as usize
}

/// Whether a transfer looks the same one chip further on: the peer of the `next` device is the `next` of the peer.
fn moves_with_its_sender(transfer: &Transfer, next: &[usize]) -> bool {
    let sides = [(&transfer.to, &transfer.sends), (&transfer.from, &transfer.receives)];
    sides.into_iter().all(|(distance, exists): (&Amount, &Amount)| {
        let peer = |device: usize| {
            let distance = distance.on_device(device).filter(|_| exists.on_device(device) == Some(1));
            distance.map(|distance| (device as i64 + distance) as usize)
        };
        let peers = (0..next.len()).map(peer).collect_vec();
        (0..next.len()).all(|device| peers[next[device]] == peers[device].map(|peer| next[peer]))
    })
}
