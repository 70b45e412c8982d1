//! Places all that is not in VMEM or CMEM: parameters, results, constants and temporaries in HBM, and scalars in SMEM.
//!
//! Temporaries whose lifetimes do not meet share memory, first fit.

use std::collections::BTreeMap;

use itertools::Itertools;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Constant, LANES, Target};
use tpuc_tensor::{DeviceLayout, ElementType, Shape};

use super::timeline::{Lifetime, Timeline};
use super::{Memory, Place};
use crate::Error;
use crate::abi::smem;
use crate::fuse::TiledProgram;
use crate::graph::Interface;
use crate::nest::{Buffer, Home, size_text};

/// The front end's limit on constants, and a quarter more for their padding.
const MOST_TABLE_BYTES: usize = tpuc_frontend::limits::CONSTANT_BYTES / 4 * 5;
/// How many buffers the message lists when HBM is too small.
const LARGEST_LISTED: usize = 5;

/// The lowest address at which there is room, given the address and size of all that is taken, in order of address.
pub fn first_fit(words: usize, taken: impl Iterator<Item = (usize, usize)>) -> usize {
    let mut address = 0usize;
    for (start, size) in taken {
        if address.saturating_add(words) <= start {
            break;
        }
        address = address.max(start.saturating_add(size));
    }
    address
}

/// For requests that come in order of time.
#[derive(Default)]
struct Arena {
    /// By offset: the size, and the last time of use.
    taken: BTreeMap<usize, (usize, usize)>,
    peak: usize,
}

impl Arena {
    fn take(&mut self, words: usize, lifetime: Lifetime, limit: usize) -> Option<usize> {
        self.taken.retain(|_, held| held.1 >= lifetime.first);
        let offset = first_fit(words, self.taken.iter().map(|(&start, &(size, _))| (start, size)));
        let end = Some(offset.saturating_add(words)).filter(|&end| end <= limit)?;
        self.taken.insert(offset, (words, lifetime.last));
        self.peak = self.peak.max(end);
        Some(offset)
    }
}

impl Memory {
    /// Gives the words of HBM in use at each time.
    pub(super) fn place_the_rest(
        &mut self,
        program: &TiledProgram,
        timeline: &Timeline,
        interface: &Interface,
        target: &Target,
    ) -> Result<Vec<usize>, Error> {
        self.place_interface(program, interface);
        self.place_device_table(program, target)?;
        let in_use = self.count_in_use(program, timeline);
        self.place_temporaries(program, timeline, target)?;
        self.hold_to_limits(program, interface, target)?;
        self.fill_constants(program, interface);
        Ok(in_use)
    }

    pub(super) fn reserve(&mut self, words: usize) -> usize {
        let address = self.hbm_words;
        self.hbm_words = address.saturating_add(words);
        address
    }

    fn place_interface(&mut self, program: &TiledProgram, interface: &Interface) {
        let words = |shape: &Shape| DeviceLayout::of(shape).words();
        self.parameters = interface.parameters.iter().map(|parameter| self.reserve(words(&parameter.1))).collect();
        for (index, shape) in interface.results.iter().enumerate() {
            let donated = interface.donor(index).map(|donor| self.parameters[donor]);
            let address = donated.unwrap_or_else(|| self.reserve(words(shape)));
            self.results.push(address);
        }
        for (id, buffer) in &program.buffers {
            let address = match buffer.home {
                Home::Parameter(port) => self.parameters[port.index].saturating_add(port.plane * buffer.layout.words),
                Home::Result(port) => self.results[port.index].saturating_add(port.plane * buffer.layout.words),
                Home::Table(_) => self.reserve(buffer.layout.words),
                Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch => continue,
            };
            self.places[id] = Some(Place { space: Space::Hbm, address, words: buffer.layout.words });
        }
    }

    fn place_temporaries(&mut self, program: &TiledProgram, timeline: &Timeline, target: &Target) -> Result<(), Error> {
        let (mut hbm, mut scalars) = (Arena::default(), Arena::default());
        let end_of_scalars = self.device_table.as_ref().map_or(target.smem_words() as usize, |it| it.own_row.address);
        for (id, lifetime) in timeline.buffers() {
            let Buffer { home, layout, dims, .. } = &program.buffers[id];
            if *home == Home::Scalar {
                let words = dims.iter().product();
                let word = scalars.take(words, lifetime, end_of_scalars - smem::SCALARS as usize);
                let word =
                    word.ok_or_else(|| Error::Program("more scalars are live at once than SMEM holds".to_owned()))?;
                self.places[id] = Some(Place { space: Space::Smem, address: smem::SCALARS as usize + word, words });
            } else if self.places[id].is_none() {
                let offset = hbm.take(layout.words, lifetime, usize::MAX).unwrap_or(0);
                let address = self.hbm_words.saturating_add(offset);
                self.places[id] = Some(Place { space: Space::Hbm, address, words: layout.words });
            }
        }
        self.reserve(hbm.peak);
        Ok(())
    }

    fn hold_to_limits(&self, program: &TiledProgram, interface: &Interface, target: &Target) -> Result<(), Error> {
        // What stays inside a kernel has no address, and may be of any size.
        let placed = || program.buffers.iter().filter(|&(id, _)| self.places[id].is_some()).map(|entry| entry.1);
        if self.hbm_words > interface.hbm_bytes(target) as usize / 4 {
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

    /// The words of HBM in use at each time: all that is reserved so far, and the live temporaries that have no place yet.
    fn count_in_use(&self, program: &TiledProgram, timeline: &Timeline) -> Vec<usize> {
        let mut changes = vec![0isize; timeline.length + 1];
        for (id, lifetime) in timeline.buffers() {
            if program.buffers[id].home == Home::Temporary && self.places[id].is_none() {
                let words = program.buffers[id].layout.words as isize;
                changes[lifetime.first] = changes[lifetime.first].wrapping_add(words);
                changes[lifetime.last + 1] = changes[lifetime.last + 1].wrapping_sub(words);
            }
        }
        let mut words = self.hbm_words;
        let after = |change: isize| {
            words = words.wrapping_add_signed(change);
            words
        };
        changes.into_iter().map(after).collect()
    }

    fn fill_constants(&mut self, program: &TiledProgram, interface: &Interface) {
        for (id, buffer) in &program.buffers {
            let (Home::Table(table), Some(Place { address, .. })) = (buffer.home, self.places[id]) else { continue };
            let bytes = laid_out(&interface.tables[table], buffer).into_iter().flat_map(u32::to_le_bytes).collect();
            self.constants.push(Constant { hbm_address: 4 * address as u64, bytes });
        }
    }
}

/// The words of a constant, given the word that a register holds for each element in row-major order.
fn laid_out(elements: &[u32], Buffer { ty, dims, layout, .. }: &Buffer) -> Vec<u32> {
    let bits = |element: u32| match layout.packing {
        1 => element,
        _ if *ty == ElementType::Bf16 => element >> 16,
        _ => element & ty.mask() as u32,
    };
    let columns = if layout.is_folded { LANES } else { dims.last().copied().unwrap_or(1) };
    let mut words = vec![0; layout.words];
    for (row, elements) in elements.chunks(columns).enumerate() {
        let folded = (row / layout.packing * LANES, row % layout.packing);
        let (first, part) = if layout.is_folded { folded } else { layout.row_start(dims, row) };
        for (word, &element) in words[first..].iter_mut().zip(elements) {
            *word |= bits(element) << (part * 32 / layout.packing);
        }
    }
    words
}

fn too_large<'a>(
    buffers: impl Iterator<Item = &'a Buffer>,
    interface: &Interface,
    words: usize,
    target: &Target,
) -> Error {
    let describe = |buffer: &Buffer| {
        let name = match buffer.home {
            Home::Parameter(port) => format!("parameter {}", interface.parameters[port.index].0),
            Home::Result(port) => format!("result {}", port.index),
            Home::Table(_) => "a constant".to_owned(),
            Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch => {
                format!("a temporary of {}", interface.sources[buffer.source].hlo_name)
            }
        };
        format!("\n  {:>12}  {name}, {}[{}]", size_text(buffer.layout.words), buffer.ty, buffer.dims.iter().format(","))
    };
    let largest = buffers.k_largest_by_key(LARGEST_LISTED, |buffer| buffer.layout.words).map(describe).join("");
    Error::Program(format!(
        "the program is too large: it needs {} of HBM, padding included, and {} has {}. \
         Choose a target with more, or a smaller batch. The largest buffers:{largest}",
        size_text(words),
        target.name,
        size_text(interface.hbm_bytes(target) as usize / 4),
    ))
}
