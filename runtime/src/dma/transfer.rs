//! What a descriptor asks for: which words go where, and what that costs.

use arrayvec::ArrayVec;
use tpuc_isa::descriptor::{self, DIMENSIONS, Space};
use tpuc_isa::{LANES, Program, ROW_BYTES};

use super::{Footprint, space_name};
use crate::FaultKind::{Illegal, Memory, Range};
use crate::error::Outcome;

/// The traffic that a DMA is charged for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub hbm_read_bytes: u64,
    pub hbm_write_bytes: u64,
    pub cmem_read_bytes: u64,
    pub cmem_write_bytes: u64,
    pub vmem_rows: u64,
}

impl Cost {
    pub fn hbm_bytes(&self) -> u64 {
        self.hbm_read_bytes + self.hbm_write_bytes
    }

    pub fn cmem_bytes(&self) -> u64 {
        self.cmem_read_bytes + self.cmem_write_bytes
    }

    /// The cost of some of a transfer's bytes. The parts add up to the whole exactly.
    pub fn of_part(&self, part: std::ops::Range<u64>, all_bytes: u64) -> Cost {
        let up_to = |whole: u64, bytes: u64| u128::from(whole) * u128::from(bytes) / u128::from(all_bytes.max(1));
        let share = |whole: u64| (up_to(whole, part.end) - up_to(whole, part.start)) as u64;
        Cost {
            hbm_read_bytes: share(self.hbm_read_bytes),
            hbm_write_bytes: share(self.hbm_write_bytes),
            cmem_read_bytes: share(self.cmem_read_bytes),
            cmem_write_bytes: share(self.cmem_write_bytes),
            vmem_rows: share(self.vmem_rows),
        }
    }
}

/// Whose memory a transfer writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Local,
    Remote,
}

/// The source or the destination.
#[derive(Clone, Debug)]
pub struct Side {
    pub space: Space,
    pub words: Footprint,
    start: u64,
    /// Count and stride, innermost first, leaving out counts of 1.
    axes: ArrayVec<(u32, i32), DIMENSIONS>,
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub source: Side,
    pub destination: Side,
    /// The code address of the bundle that started it.
    pub origin: u32,
}

impl Transfer {
    /// `None` if it moves nothing.
    pub fn parse(
        program: &Program,
        words: &[u32; descriptor::WORDS],
        offsets: [u32; 2],
        origin: u32,
        reach: Reach,
    ) -> Outcome<Option<Self>> {
        let counts: [u32; DIMENSIONS] = std::array::from_fn(|dimension| words[descriptor::count(dimension)]);
        if counts.contains(&0) {
            return Ok(None);
        }
        let side = |role: &str, at: usize, offset: u32, stride: fn(usize) -> usize| {
            let (space, address) = descriptor::decode_address([words[at], words[at + 1]])
                .ok_or_else(|| Range.alone(format_args!("a DMA's {role} is in no memory: {:#x}", words[at + 1])))?;
            let axes = counts.iter().enumerate().filter(|&(_, &count)| count > 1);
            let axes = axes.map(|(dimension, &count)| (count, words[stride(dimension)] as i32));
            Side::new(program, role, space, address + u64::from(offset), axes.collect())
        };
        let source = side("source", descriptor::SOURCE, offsets[0], descriptor::source_stride)?;
        let destination = side("destination", descriptor::DESTINATION, offsets[1], descriptor::destination_stride)?;
        let transfer = Self { source, destination, origin };
        transfer.check(counts.iter().fold(1, |words: u64, &count| words.saturating_mul(count.into())), reach)?;
        Ok(Some(transfer))
    }

    fn check(&self, word_count: u64, reach: Reach) -> Outcome {
        let Self { source, destination, .. } = self;
        let (from, to) = (space_name(source.space), space_name(destination.space));
        let spaces = [source.space, destination.space];
        if spaces.contains(&Space::Smem) && !spaces.contains(&Space::Hbm) {
            return Err(Illegal.alone(format_args!("no DMA goes from {from} to {to}")));
        }
        if reach == Reach::Remote && (spaces.contains(&Space::Smem) || destination.space == Space::Cmem) {
            return Err(Illegal.alone(format_args!("no remote DMA goes from {from} to {to}")));
        }
        // This also bounds the work that one instruction can ask for.
        if word_count > destination.words.last - destination.words.first + 1 {
            return Err(Memory.alone(format_args!("a DMA writes {word_count} words to {to} {}", destination.words)));
        }
        if reach == Reach::Local && source.space == destination.space && source.words.meets(&destination.words) {
            let message = format_args!("a DMA writes {to} {}, while it reads {}", destination.words, source.words);
            return Err(Memory.against(self.origin, message));
        }
        Ok(())
    }

    /// What it moves, which may be less than it is charged for.
    pub fn bytes(&self) -> u64 {
        4 * volume(&self.source.axes)
    }

    pub fn cost(&self) -> Cost {
        Cost {
            hbm_read_bytes: self.source.bytes_in(Space::Hbm),
            hbm_write_bytes: self.destination.bytes_in(Space::Hbm),
            cmem_read_bytes: self.source.bytes_in(Space::Cmem),
            cmem_write_bytes: self.destination.bytes_in(Space::Cmem),
            vmem_rows: self.source.vmem_rows() + self.destination.vmem_rows(),
        }
    }

    /// What a remote DMA costs the sender's memories, and the receiver's.
    pub fn cost_at_each_end(&self) -> [Cost; 2] {
        let whole = self.cost();
        let vmem_rows = self.source.vmem_rows();
        let written =
            Cost { hbm_write_bytes: whole.hbm_write_bytes, vmem_rows: whole.vmem_rows - vmem_rows, ..Cost::default() };
        [Cost { hbm_write_bytes: 0, vmem_rows, ..whole }, written]
    }

    /// Calls `copy(from, to, length)` for each range of words that is contiguous on both sides.
    #[inline]
    pub fn for_each_contiguous(&self, mut copy: impl FnMut(usize, usize, usize)) {
        let contiguous = self.source.contiguous_axes().min(self.destination.contiguous_axes());
        let length = volume(&self.source.axes[..contiguous]) as usize;
        let mut outer = [(1, 0, 0); DIMENSIONS];
        let axes = self.source.axes.iter().zip(&self.destination.axes).skip(contiguous);
        for (slot, (&(count, from), &(_, to))) in outer.iter_mut().zip(axes) {
            *slot = (i64::from(count), i64::from(from), i64::from(to));
        }
        let along = |(from, to): (i64, i64), (count, from_stride, to_stride): (i64, i64, i64)| {
            (0..count).map(move |index| (from + index * from_stride, to + index * to_stride))
        };
        along((self.source.start as i64, self.destination.start as i64), outer[3])
            .flat_map(|start| along(start, outer[2]))
            .flat_map(|start| along(start, outer[1]))
            .flat_map(|start| along(start, outer[0]))
            .for_each(|(from, to)| copy(from as usize, to as usize, length));
    }
}

impl Side {
    fn new(
        program: &Program,
        role: &str,
        space: Space,
        start: u64,
        axes: ArrayVec<(u32, i32), DIMENSIONS>,
    ) -> Outcome<Self> {
        let size = program.words_of(space);
        let words = Footprint::strided(start, axes.iter().copied(), size).ok_or_else(|| {
            Range.alone(format_args!(
                "a DMA's {role} starts at word {start:#x} with counts and strides {axes:?}, but {} has {size:#x} words",
                space_name(space)
            ))
        })?;
        Ok(Self { space, words, start, axes })
    }

    /// How many of the innermost axes together make one contiguous run.
    fn contiguous_axes(&self) -> usize {
        let continues = |&index: &usize| i64::from(self.axes[index].1) == volume(&self.axes[..index]) as i64;
        (0..self.axes.len()).take_while(continues).count()
    }

    /// The length of a run in words, and the axes that repeat it.
    fn runs(&self) -> (u64, &[(u32, i32)]) {
        let (inner, outer) = self.axes.split_at(self.contiguous_axes());
        (volume(inner), outer)
    }

    /// In HBM and CMEM, each run costs a whole number of 512-byte units.
    fn bytes_in(&self, space: Space) -> u64 {
        if self.space != space {
            return 0;
        }
        let (length, repeats) = self.runs();
        (4 * length).next_multiple_of(ROW_BYTES as u64) * volume(repeats)
    }

    /// Each run costs every row that it touches, which depends on the lane at which it starts.
    fn vmem_rows(&self) -> u64 {
        const ROW: u64 = LANES as u64;
        if self.space != Space::Vmem {
            return 0;
        }
        let (length, repeats) = self.runs();
        let rows_from = |lane: u64| (lane + length).div_ceil(ROW);
        if length == 1 || repeats.iter().all(|(_, stride)| stride % LANES as i32 == 0) {
            return rows_from(self.start % ROW) * volume(repeats);
        }
        let mut runs_at_lane = [0; LANES];
        runs_at_lane[(self.start % ROW) as usize] = 1;
        for &(count, stride) in repeats {
            let before = std::mem::replace(&mut runs_at_lane, [0; LANES]);
            let (count, shift) = (count as usize, stride.rem_euclid(LANES as i32) as usize);
            for (lane, runs) in before.into_iter().enumerate().filter(|&(_, runs)| runs > 0) {
                // Lanes repeat after 128 steps.
                for step in 0..count.min(LANES) {
                    runs_at_lane[(lane + step * shift) % LANES] += runs * (count - step).div_ceil(LANES) as u64;
                }
            }
        }
        runs_at_lane.into_iter().zip(0..).map(|(runs, lane)| runs * rows_from(lane)).sum()
    }
}

fn volume(axes: &[(u32, i32)]) -> u64 {
    axes.iter().map(|&(count, _)| u64::from(count)).product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vmem_rows_agree_with_visiting_every_run() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..500 {
            let length = random.u32(2..300);
            let axes =
                [(length, 1), (random.u32(2..300), random.i32(301..700)), (random.u32(2..5), random.i32(-900..0))];
            let start = random.u64(4000..5000);
            let side =
                Side::new(&Program::default(), "source", Space::Vmem, start, axes.into_iter().collect()).unwrap();
            let mut rows = 0;
            Transfer { source: side.clone(), destination: side.clone(), origin: 0 }
                .for_each_contiguous(|from, _, length| rows += (from + length - 1) / LANES - from / LANES + 1);
            assert_eq!(side.vmem_rows(), rows as u64, "{side:?}");
        }
    }
}
