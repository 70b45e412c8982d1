//! Finds the axes of a slice along which every chip does as its neighbour does, so that a timing-only run can take one for all.

use itertools::Itertools;
use rayon::prelude::*;
use tpuc_isa::{Pod, Topology};

use super::steering;
use crate::fuse::{Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Amount, Nest, Remote, Transfer};

pub fn pod(program: &TiledProgram, interface: &Interface) -> Option<Pod> {
    let (pod, topology) = interface.pod.as_ref()?;
    let transfers = program.remote_work().flat_map(Remote::sent).collect_vec();
    let are_fixed = transfers.iter().flat_map(|it| &it.edges).all(|edge| edge.count.constant().is_some());
    if !are_fixed || paths_may_differ(program) {
        return Some(pod.clone());
    }
    let routes = transfers.into_iter().unique_by(|it| [&it.to, &it.from, &it.sends, &it.receives]).collect_vec();
    let is_alike = |&axis: &usize| {
        let next = (0..topology.devices).map(|device| next_along(axis, device, topology)).collect_vec();
        routes.par_iter().all(|transfer| moves_with_its_sender(transfer, &next))
    };
    let symmetric =
        (0..=Topology::SLICES).filter(|&axis| topology.sides[axis] > 1 && topology.is_symmetric_along(axis));
    Some(Pod { alike_along: symmetric.filter(is_alike).collect(), ..pod.clone() })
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
        None => false,
    };
    program.steps().into_iter().flat_map(Step::nests).any(differs)
}

fn next_along(axis: usize, device: u32, topology: &Topology) -> usize {
    let (mut chip, per_chip) = (topology.chip_of_device(device), topology.cores_per_chip / topology.cores_per_device);
    chip[axis] = (chip[axis] + 1) % topology.sides[axis];
    (topology.number_of(chip) * per_chip + device % per_chip) as usize
}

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
