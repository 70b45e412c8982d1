//! Gives every buffer an address. Buffers whose lifetimes do not overlap share memory, and a temporary stays in VMEM
//! if it fits above the blocks of every kernel that runs while it lives. Prefetched copies get what is left between.

use std::collections::BTreeMap;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Constant, LANES, Target};
use tpuc_tensor::{DeviceLayout, Shape};

use super::timeline::{Lifetime, Timeline};
use crate::abi::smem;
use crate::fuse::{Prefetch, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Buffer, BufferId, Home};
use crate::{Error, Optimisation, Options};

/// Offsets within a buffer are 32-bit counts of words.
const MOST_WORDS: usize = 1 << 32;
const MOST_TABLE_BYTES: usize = tpuc_frontend::limits::CONSTANT_BYTES / 4 * 5;

/// All addresses and sizes count words.
#[derive(Default)]
pub struct Memory {
    pub addresses: SecondaryMap<BufferId, Option<(Space, usize)>>,
    pub parameters: Vec<usize>,
    pub results: Vec<usize>,
    pub constants: Vec<Constant>,
    pub hbm_words: usize,
    /// For each step in program order, the words in use in HBM and in VMEM.
    pub live: Vec<(usize, usize)>,
    /// For each launch in program order, what it fetches for later ones.
    pub prefetched: Vec<Vec<Prefetched>>,
}

/// A copy in VMEM of a buffer in HBM.
#[derive(Clone, Copy)]
pub struct Prefetched {
    pub buffer: BufferId,
    pub address: usize,
    pub words: usize,
    /// The number of the launch that reads it.
    pub reader: usize,
}

/// First fit, for requests that come in order of time.
#[derive(Default)]
struct Arena {
    /// By offset: the size, and the last time of use.
    taken: BTreeMap<usize, (usize, usize)>,
    peak: usize,
}

impl Arena {
    fn take(&mut self, words: usize, lifetime: Lifetime, limit: usize) -> Option<usize> {
        self.taken.retain(|_, held| held.1 >= lifetime.first);
        let mut offset = 0usize;
        for (&start, &(size, _)) in &self.taken {
            if offset.saturating_add(words) <= start {
                break;
            }
            offset = start.saturating_add(size);
        }
        let end = Some(offset.saturating_add(words)).filter(|&end| end <= limit)?;
        self.taken.insert(offset, (words, lifetime.last));
        self.peak = self.peak.max(end);
        Some(offset)
    }
}

pub fn plan(
    program: &TiledProgram,
    kernel_rows: &[usize],
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<Memory, Error> {
    let mut memory = Memory::default();
    memory.place_interface(program, interface);
    let timeline = Timeline::of(&program.statements, kernel_rows);
    let fixed_words = memory.hbm_words;
    memory.place_temporaries(program, &timeline, target, options)?;
    memory.hold_to_limits(program, interface, target)?;
    memory.place_prefetches(program, &timeline, target.vmem_rows() as usize * LANES);
    memory.count_live(program, &timeline, fixed_words);
    memory.fill_constants(program, interface);
    Ok(memory)
}

impl Memory {
    fn reserve(&mut self, words: usize) -> usize {
        let address = self.hbm_words;
        self.hbm_words = address.saturating_add(words);
        address
    }

    fn place_interface(&mut self, program: &TiledProgram, interface: &Interface) {
        let words = |shape: &Shape| DeviceLayout::of(shape).words();
        self.parameters = interface.parameters.iter().map(|parameter| self.reserve(words(&parameter.1))).collect();
        for (index, shape) in interface.results.iter().enumerate() {
            let address = interface
                .donor(index)
                .map(|donor| self.parameters[donor])
                .unwrap_or_else(|| self.reserve(words(shape)));
            self.results.push(address);
        }
        for (id, buffer) in &program.buffers {
            let address = match buffer.home {
                Home::Parameter(port) => self.parameters[port.index].saturating_add(port.plane * buffer.layout.words),
                Home::Result(port) => self.results[port.index].saturating_add(port.plane * buffer.layout.words),
                Home::Table(_) => self.reserve(buffer.layout.words),
                Home::Temporary | Home::Scalar => continue,
            };
            self.addresses[id] = Some((Space::Hbm, address));
        }
    }

    fn place_temporaries(
        &mut self,
        program: &TiledProgram,
        timeline: &Timeline,
        target: &Target,
        options: &Options,
    ) -> Result<(), Error> {
        let vmem_words = target.vmem_rows() as usize * LANES;
        let [mut hbm, mut vmem, mut smem] = [(); 3].map(|()| Arena::default());
        for (id, lifetime) in timeline.buffers().sorted_by_key(|(_, lifetime)| lifetime.first) {
            let Buffer { home, layout, .. } = &program.buffers[id];
            if *home == Home::Scalar {
                let word = smem.take(1, lifetime, (target.smem_words() - smem::SCALARS) as usize);
                let word =
                    word.ok_or_else(|| Error::Program("more scalars are live at once than SMEM holds".to_owned()))?;
                self.addresses[id] = Some((Space::Smem, smem::SCALARS as usize + word));
            } else if *home == Home::Temporary {
                let may_stay =
                    options.enables(Optimisation::Residency) && !lifetime.is_index && layout.words <= vmem_words;
                let room = || vmem_words - timeline.footprint(lifetime.first, lifetime.last);
                let from_top = may_stay.then(|| vmem.take(layout.words, lifetime, room())).flatten();
                self.addresses[id] = Some(match from_top {
                    Some(offset) => (Space::Vmem, vmem_words - offset - layout.words),
                    None => {
                        let offset = hbm.take(layout.words, lifetime, usize::MAX).unwrap_or(0);
                        (Space::Hbm, self.hbm_words.saturating_add(offset))
                    }
                });
            }
        }
        self.reserve(hbm.peak);
        Ok(())
    }

    fn hold_to_limits(&self, program: &TiledProgram, interface: &Interface, target: &Target) -> Result<(), Error> {
        // What stays inside a kernel has no address, and may be of any size.
        let placed = || program.buffers.iter().filter(|&(id, _)| self.addresses[id].is_some()).map(|entry| entry.1);
        if self.hbm_words > target.hbm_bytes() as usize / 4 || placed().any(|buffer| buffer.layout.words > MOST_WORDS) {
            return Err(too_large(placed(), interface, self.hbm_words, target));
        }
        let tables = program.buffers.values().filter(|buffer| matches!(buffer.home, Home::Table(_)));
        if tables.map(|table| 4 * table.layout.words).sum::<usize>() > MOST_TABLE_BYTES {
            let limit = format!("with their padding they take more than {} MiB", MOST_TABLE_BYTES >> 20);
            return Err(Error::Program(format!(
                "the constants are too large: {limit}. Pass large arrays as parameters"
            )));
        }
        Ok(())
    }

    fn count_live(&mut self, program: &TiledProgram, timeline: &Timeline, fixed_words: usize) {
        let temporaries = timeline.buffers().filter(|&(id, _)| program.buffers[id].home == Home::Temporary);
        let temporaries = temporaries.map(|(id, Lifetime { first, last, .. })| {
            (matches!(self.addresses[id], Some((Space::Vmem, _))), program.buffers[id].layout.words, first, last)
        });
        let copies = self.prefetched.iter().zip(&timeline.launches).flat_map(|(copies, &first)| {
            copies.iter().map(move |copy| (true, copy.words, first, timeline.launches[copy.reader]))
        });
        let mut changes = vec![[0isize; 2]; timeline.footprints.len() + 1];
        for (is_in_vmem, words, first, last) in temporaries.chain(copies) {
            changes[first][usize::from(is_in_vmem)] += words as isize;
            changes[last + 1][usize::from(is_in_vmem)] -= words as isize;
        }
        let (mut hbm, mut vmem) = (fixed_words, 0usize);
        for (footprint, change) in timeline.footprints.iter().zip(changes) {
            (hbm, vmem) = (hbm.wrapping_add_signed(change[0]), vmem.wrapping_add_signed(change[1]));
            self.live.extend(footprint.map(|footprint| (hbm, vmem + footprint)));
        }
    }

    /// Drops those that find no room, and those whose buffer has stayed in VMEM anyway.
    fn place_prefetches(&mut self, program: &TiledProgram, timeline: &Timeline, vmem_words: usize) {
        // At each time, where the lowest temporary in VMEM lies.
        let mut ceilings = vec![vmem_words; timeline.footprints.len()];
        for (id, Lifetime { first, last, .. }) in timeline.buffers() {
            if let Some((Space::Vmem, address)) = self.addresses[id] {
                ceilings[first..=last].iter_mut().for_each(|ceiling| *ceiling = address.min(*ceiling));
            }
        }
        let mut held: Vec<Prefetched> = Vec::new();
        for (index, launch) in program.launches().into_iter().enumerate() {
            held.retain(|copy| copy.reader >= index);
            let earlier = held.len();
            for &Prefetch { buffer, ahead } in &launch.prefetches {
                let Some((Space::Hbm, _)) = self.addresses[buffer] else { continue };
                let (first, last) = (timeline.launches[index], timeline.launches[index + ahead]);
                let (floor, words) = (timeline.footprint(first, last), program.buffers[buffer].layout.words);
                let ceiling = ceilings[first..=last].iter().copied().min().unwrap_or(0);
                let is_free = |&address: &usize| {
                    let is_apart =
                        |other: &Prefetched| address + words <= other.address || other.address + other.words <= address;
                    address >= floor && address + words <= ceiling && held.iter().all(is_apart)
                };
                let ends = held.iter().map(|other| other.address).chain([ceiling]);
                let address = ends.filter_map(|end| end.checked_sub(words)).filter(is_free).max();
                held.extend(address.map(|address| Prefetched { buffer, address, words, reader: index + ahead }));
            }
            self.prefetched.push(held[earlier..].to_vec());
        }
    }

    fn fill_constants(&mut self, program: &TiledProgram, interface: &Interface) {
        for (id, buffer) in &program.buffers {
            let (Home::Table(table), Some((_, address))) = (buffer.home, self.addresses[id]) else { continue };
            let columns = buffer.dims.last().copied().unwrap_or(1);
            let padded = |row: &[u32]| {
                row.iter()
                    .copied()
                    .pad_using(columns.next_multiple_of(LANES), |_| 0)
                    .flat_map(u32::to_le_bytes)
                    .collect_vec()
            };
            self.constants.push(Constant {
                hbm_address: 4 * address as u64,
                bytes: interface.tables[table].chunks(columns).flat_map(padded).collect(),
            });
        }
    }
}

fn too_large<'a>(
    buffers: impl Iterator<Item = &'a Buffer>,
    interface: &Interface,
    words: usize,
    target: &Target,
) -> Error {
    let size = |words: usize| match words as f64 * 4.0 / f64::from(1 << 20) {
        mebibytes if mebibytes < 1024.0 => format!("{mebibytes:.1} MiB"),
        mebibytes => format!("{:.2} GiB", mebibytes / 1024.0),
    };
    let describe = |buffer: &Buffer| {
        let name = match buffer.home {
            Home::Parameter(port) => format!("parameter {}", interface.parameters[port.index].0),
            Home::Result(port) => format!("result {}", port.index),
            Home::Table(_) => "a constant".to_owned(),
            Home::Temporary | Home::Scalar => format!("a temporary of {}", interface.sources[buffer.source].hlo_name),
        };
        format!("\n  {:>12}  {name}, {}[{}]", size(buffer.layout.words), buffer.ty, buffer.dims.iter().format(","))
    };
    let largest = buffers.k_largest_by_key(5, |buffer| buffer.layout.words).map(describe).join("");
    Error::Program(format!(
        "the program is too large: it needs {} of HBM, padding included, and {} has {}, of which one array may take {}. \
         Choose a target with more, or a smaller batch. The largest buffers:{largest}",
        size(words),
        target.name,
        size(target.hbm_bytes() as usize / 4),
        size(MOST_WORDS.min(target.hbm_bytes() as usize / 4)),
    ))
}
