//! HBM, CMEM and VMEM: large, poisoned, and paid for only where they are touched.

use std::ops::Range;

use memmap2::{MmapMut, MmapOptions};
use tpuc_isa::Program;
use tpuc_isa::descriptor::Space;

use crate::Error;

/// What every word of memory, every vreg and every scalar holds at first: NaN as an f32, as two bf16 and as two f16.
pub const POISON: u32 = 0x7fde_7fde;

/// Poison is written this many words at a time, on the first touch.
const CHUNK: usize = 1 << 14;

pub(crate) struct Memory {
    map: MmapMut,
    words: usize,
    touched: Vec<bool>,
}

impl Memory {
    fn new(name: &'static str, bytes: u64) -> Result<Self, Error> {
        let refuse = |cause| Error::OutOfMemory { memory: name, bytes, cause };
        let words = usize::try_from(bytes.div_ceil(4)).map_err(|error| refuse(std::io::Error::other(error)))?;
        let chunks = words.div_ceil(CHUNK);
        let map =
            MmapOptions::new().len(chunks.saturating_mul(CHUNK * 4)).no_reserve_swap().map_anon().map_err(refuse)?;
        // One fault for 2 MiB in place of 512. A host that declines is only slower.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, words, touched: vec![false; chunks] })
    }

    /// Poisons everything again.
    pub fn forget(&mut self) {
        self.touched.fill(false);
    }

    #[inline(always)]
    pub fn words(&mut self, range: Range<usize>) -> &mut [u32] {
        self.touch(range.clone());
        &mut self.all()[range]
    }

    pub fn write_bytes(&mut self, address: usize, bytes: &[u8]) {
        self.touch(address / 4..(address + bytes.len()).div_ceil(4));
        self.map[address..][..bytes.len()].copy_from_slice(bytes);
    }

    #[inline]
    pub fn copy_within(&mut self, from: usize, to: usize, length: usize) {
        self.touch(from..from + length);
        self.touch(to..to + length);
        self.all().copy_within(from..from + length, to);
    }

    #[inline(always)]
    fn all(&mut self) -> &mut [u32] {
        bytemuck::cast_slice_mut(&mut self.map)
    }

    #[inline(always)]
    fn touch(&mut self, range: Range<usize>) {
        for chunk in range.start / CHUNK..range.end.div_ceil(CHUNK) {
            if !self.touched[chunk] {
                self.poison(chunk);
            }
        }
    }

    #[cold]
    fn poison(&mut self, chunk: usize) {
        self.all()[chunk * CHUNK..][..CHUNK].fill(POISON);
        self.touched[chunk] = true;
    }
}

/// The memories that hold tensors.
pub struct Memories {
    pub(crate) hbm: Memory,
    pub(crate) cmem: Memory,
    pub(crate) vmem: Memory,
}

impl Memories {
    pub(crate) fn new(program: &Program, hbm_bytes: u64) -> Result<Self, Error> {
        Ok(Self {
            hbm: Memory::new("HBM", hbm_bytes)?,
            cmem: Memory::new("CMEM", program.target.cmem_bytes())?,
            vmem: Memory::new("VMEM", program.target.vmem_bytes())?,
        })
    }

    pub(crate) fn of(&mut self, space: Space) -> &mut Memory {
        match space {
            Space::Hbm => &mut self.hbm,
            Space::Cmem => &mut self.cmem,
            Space::Vmem => &mut self.vmem,
            Space::Smem => unreachable!("the scalar unit keeps SMEM"),
        }
    }

    /// A range of a memory, addressed in 4-byte words. `None` if it is out of range, and for SMEM.
    pub fn read(&mut self, space: Space, words: Range<usize>) -> Option<&[u32]> {
        let memory = (space != Space::Smem).then(|| self.of(space))?;
        (words.start <= words.end && words.end <= memory.words).then(|| &*memory.words(words))
    }
}
