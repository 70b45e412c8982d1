//! Which words of an array a kernel stores.
//!
//! Several kernels may each fill a part of one array, as those of a concatenation or of attention's bands do. The parts
//! mostly interleave, so they are listed run by run. One kernel's stores can then end under the next.

use std::ops::Range;

use itertools::Itertools;

use crate::kernel::{Dma, Kernel, RefId, Statement, flattened};

/// These bound the time that listing takes.
const MOST_STEPS: usize = 256;
const MOST_RUNS: usize = 4096;

/// Runs of words, in order, counted from the start of an array.
#[derive(PartialEq)]
pub struct Part(Vec<Range<i64>>);

impl Part {
    /// Gives nothing if the kernel does anything else with the parameter, or if only a run can tell where it stores.
    pub fn stored_by(kernel: &Kernel, parameter: RefId) -> Option<Part> {
        let dmas = flattened(&kernel.statements).into_iter().filter_map(Statement::as_start).collect_vec();
        let is_read = dmas.iter().any(|dma| dma.source.reference == parameter)
            || kernel.views.values().flatten().any(|view| view.reference == parameter);
        if is_read || kernel.grid.steps() > MOST_STEPS {
            return None;
        }
        let mut runs = Vec::new();
        for dma in dmas.into_iter().filter(|dma| dma.destination.reference == parameter) {
            for step in 0..kernel.grid.steps() {
                runs.extend(written_runs(&dma.at_step(&step.into()), MOST_RUNS - runs.len())?);
            }
        }
        runs.sort_by_key(|run| run.start);
        let joined =
            |a: Range<i64>, b: Range<i64>| if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) };
        Some(Part(runs.into_iter().coalesce(joined).collect()))
    }

    pub fn meets(&self, other: &Part) -> bool {
        self.0.iter().any(|run| {
            let first_to_end_later = other.0.partition_point(|its| its.end <= run.start);
            other.0.get(first_to_end_later).is_some_and(|its| its.start < run.end)
        })
    }
}

/// Gives nothing if there are more than `most`.
fn written_runs(dma: &Dma, most: usize) -> Option<Vec<Range<i64>>> {
    let (mut firsts, mut length) = (vec![dma.destination.offset.constant()?], 1);
    for dimension in &dma.dimensions {
        let (count, stride) = (dimension.count.constant()?, dimension.destination_stride);
        if stride == length {
            length *= count;
            continue;
        }
        if firsts.len().saturating_mul(usize::try_from(count).ok()?) > most {
            return None;
        }
        firsts = (0..count).cartesian_product(firsts).map(|(index, first)| first + index * stride).collect();
    }
    (firsts.len() <= most).then(|| firsts.into_iter().map(|first| first..first + length).collect())
}
