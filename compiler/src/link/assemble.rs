//! Wraps the finished code with all that a binary says about it: its interface, its kernels and its steps.

use itertools::{Itertools, izip};
use rayon::prelude::*;
use tpuc_isa::{self as isa, Bundle, Program};
use tpuc_tensor::{DeviceLayout, Form, Shape};

use super::Parts;
use super::driver::Item;
use super::layout::Image;
use super::source_map::SourceMap;
use super::steering::{self, Steering};
use super::{roofline, symmetry, traffic};
use crate::Error;
use crate::fuse::{Step, TiledProgram};
use crate::graph::Interface;
use crate::memory::Memory;

/// The image has the code of each of `items`.
pub fn assemble(mut image: Image, items: &[Item], parts: &Parts) -> Result<Program, Error> {
    let Parts { tiled: program, memory, interface, target, .. } = *parts;
    let (items, ranges): (Vec<&Item>, Vec<_>) =
        items.iter().zip(&image.items).filter(|(item, _)| item.step.is_some()).unzip();
    let SourceMap { mut kernels, steps: described } = SourceMap::of(parts, &items, &image);
    let (work, places) = roofline::work_of_steps(program, parts.splits, interface);
    let steering = Steering::of(parts, &items, &image);
    for (stage, steers) in kernels.iter_mut().flat_map(|kernel| &mut kernel.stages).zip_eq(steering.stages.concat()) {
        stage.steers = steers;
    }
    let steps = izip!(described, program.steps(), ranges, &memory.live, work, steering.steps);
    let steps = steps.map(|(described, step, range, &(hbm, vmem), work, steers)| isa::Step {
        start: range.start as u32,
        length: range.len() as u32,
        work: work.work,
        counted_by: work.counted_by,
        hbm_live_bytes: 4 * hbm as u64,
        vmem_live_bytes: 4 * vmem as u64,
        steers,
        indices: steering::indices(step, program, memory, interface),
        ..described
    });
    let mut steps = steps.collect_vec();
    join_parts(&mut steps, program);
    let (parameters, results) = signature(interface, memory);
    let (least_hbm_bytes, conditional_traffic) = traffic::least_traffic(program, &places, interface);
    image.notes.sort_by_key(|note| note.address);
    let code = image.bundles.into_par_iter().map(Bundle::new).collect::<Result<_, _>>();
    Ok(Program {
        format: isa::Format::NEWEST,
        target: target.clone(),
        pod: symmetry::pod(program, interface, target),
        name: interface.name.clone(),
        parameters,
        results,
        constants: memory.constants.clone(),
        hbm_bytes: 4 * memory.hbm_words as u64,
        code: code.map_err(|error| Error::Internal(error.to_string()))?,
        boot_bundles: image.boot_bundles as u32,
        kernels,
        useful_flops: steps.iter().fold(0, |sum, step| sum.saturating_add(step.work.flops)),
        least_hbm_bytes,
        conditional_traffic,
        steps,
        loops: image.loops,
        notes: image.notes,
    })
}

/// A launch is one step to a profile, however many chunks and cores it runs in.
fn join_parts(steps: &mut [isa::Step], program: &TiledProgram) {
    if let Some(second) = &program.second_core {
        steps[second.first_step..].iter_mut().zip_eq(&second.helped).for_each(|(step, helped)| step.helps = *helped);
    }
    let mut first_chunk = 0;
    for (number, step) in program.steps().into_iter().enumerate() {
        if step.resumes() {
            steps[number].helps = Some(first_chunk);
            steps[first_chunk].steers |= steps[number].steers;
        } else if matches!(step, Step::Launch(launch) if !launch.chunk.is_last()) {
            first_chunk = number;
        }
    }
}

/// The parameters and the results.
fn signature(interface: &Interface, memory: &Memory) -> (Vec<isa::Buffer>, Vec<isa::Buffer>) {
    let buffer = |name: String, shape: &Shape, address: usize, index_limit| isa::Buffer {
        name,
        shape: shape.clone(),
        hbm_address: 4 * address as u64,
        index_limit,
        is_dense: DeviceLayout::of(shape).form != Form::Tiles,
    };
    let parameters = izip!(&interface.parameters, &memory.parameters, &interface.census.index_limits)
        .map(|((name, shape), &address, &limit)| buffer(name.clone(), shape, address, limit));
    let results = izip!(0usize.., &interface.results, &memory.results)
        .map(|(index, shape, &address)| buffer(index.to_string(), shape, address, None));
    (parameters.collect(), results.take(interface.results.len() - usize::from(interface.ends_with_a_token)).collect())
}
