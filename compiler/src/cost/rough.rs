//! The work in a nest, from its sizes alone.

use tpuc_isa::{LANES, MxuInput, SUBLANES, Target};

use super::vector::scatter_cycles;
use super::{OpCounts, mxu_cycles};
use crate::nest::{Kind, Nest};

/// The cycles for which a nest keeps its busiest unit working, whatever kernel it is in.
pub fn nest_work(nest: &Nest, target: &Target) -> f64 {
    let volume = |sizes: &[usize]| sizes.iter().map(|&size| size as f64).product::<f64>();
    let on_the_alus = |operations: usize| {
        let each = OpCounts { alu: operations as f64, ..OpCounts::default() };
        volume(&nest.sizes) / (SUBLANES * LANES) as f64 * each.cycles(target)
    };
    match &nest.kind {
        Kind::Map => on_the_alus(nest.formula.cost().max(1)),
        Kind::Reduce { reducer, .. } => on_the_alus(nest.formula.cost() + reducer.combine.cost()),
        Kind::Network(network) => on_the_alus(nest.formula.cost() + network.formula.cost() / nest.sizes[network.axis]),
        Kind::Scatter(combine) => nest.sizes[1] as f64 * scatter_cycles(combine, target),
        Kind::Remote(_) => 0.0,
        Kind::Contract { rank } => {
            let (kept, summed) = nest.sizes.split_at(*rank);
            let (rows, columns) = kept.split_at(rank.saturating_sub(1));
            let tiles = |sizes| (volume(sizes) / f64::from(target.mxu_size)).ceil();
            mxu_cycles(tiles(columns) * tiles(summed), volume(rows), MxuInput::Bf16, false, target)
        }
    }
}
