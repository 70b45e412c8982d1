//! How a tensor lies in HBM at a program's boundary.

use std::ops::Range;

use crate::{Native, Shape, Tensor};

const LANES: usize = 128;
const SUBLANES: usize = 8;
/// A last dimension up to this size gives the lanes to a longer one.
const NARROW: usize = 16;
/// Up to these sizes in tiles, padding costs less than a DMA's latency, and a kernel can work on it where it lies.
const MOST_SPARSE_VECTOR_WORDS: usize = 4096;
const MOST_SPARSE_MATRIX_WORDS: usize = 16384;
/// The most elements that share a word.
const MOST_PACKING: usize = 8;

/// The tiled layout of a parameter or result in HBM. It depends on shape and element type alone.
///
/// Dimensions of size 1 are dropped. If the last of the rest is 16 or less and another is 128 or more, the largest
/// (the last of equals) moves to the end. The last dimension then lies on the lanes and the one before it on the
/// rows. 32-bit words are ordered `[plane][outer][lane tile][word row][128 lanes]`, but for the dense [`Form`]s.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DeviceLayout {
    pub shape: Shape,
    pub form: Form,
    /// The kept dimensions of `shape`, outermost first.
    pub order: Vec<usize>,
    /// The product of the kept dimensions before the rows.
    pub outer: usize,
    pub rows: usize,
    pub columns: usize,
    /// How many consecutive rows of a column one word holds, the first in the low bits.
    pub packing: usize,
    /// `rows / packing` rounded up, and in tiles to a multiple of 8 if it is above 8.
    pub word_rows: usize,
    pub lane_tiles: usize,
    /// 2 for 64-bit types, whose low halves come first; else 1.
    pub planes: usize,
    pub plane_words: usize,
    /// The whole size, padding included. Saturates.
    pub bytes: usize,
}

/// How the words of an array are arranged. A large array that tiles would mostly pad takes one of the dense forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Tiles,
    /// For fewer than 128 columns: each row of words follows on from the last.
    NarrowRows,
    /// For a vector of a packed type: it is cut into rows of 128 elements, which share words as a matrix's rows do.
    FoldedVector,
}

impl Form {
    /// The one that suits an array with these dimensions, the last on the lanes, of which `packing` share a word.
    pub fn of(dims: &[usize], packing: usize) -> Form {
        match *dims {
            [length] if packing > 1 && length > MOST_SPARSE_VECTOR_WORDS => Form::FoldedVector,
            [ref outer @ .., rows, 2..LANES] => {
                let word_rows = outer.iter().fold(rows.div_ceil(packing), |rows, &size| rows.saturating_mul(size));
                if word_rows > MOST_SPARSE_MATRIX_WORDS / LANES { Form::NarrowRows } else { Form::Tiles }
            }
            _ => Form::Tiles,
        }
    }
}

/// Up to 128 consecutive words of a plane, and the elements that they hold.
struct Run {
    word: usize,
    lanes: usize,
    /// The row-major index of lane 0, for each row packed into the words.
    firsts: [usize; MOST_PACKING],
    /// Which of `firsts` are real rows.
    parts: Range<usize>,
    /// The row-major distance between lanes.
    stride: usize,
}

impl Run {
    /// Each real row's place in the words, and its first element.
    fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.parts.clone().map(|part| (part, self.firsts[part]))
    }
}

impl DeviceLayout {
    pub fn of(shape: &Shape) -> Self {
        let tiled = Self::in_tiles(shape);
        let dims: Vec<usize> = tiled.order.iter().map(|&axis| shape.dims[axis]).collect();
        let form = Form::of(&dims, tiled.packing);
        let (word_rows, row_words) = match form {
            Form::Tiles => return tiled,
            Form::NarrowRows => (tiled.rows.div_ceil(tiled.packing), tiled.columns),
            Form::FoldedVector => (tiled.lane_tiles.div_ceil(tiled.packing), LANES),
        };
        let words = tiled.outer.saturating_mul(word_rows).saturating_mul(row_words);
        let plane_words = words.div_ceil(LANES).saturating_mul(LANES);
        Self { form, word_rows, plane_words, bytes: plane_words.saturating_mul(tiled.planes * 4), ..tiled }
    }

    /// Never dense. Binaries of format 1 have all their arrays so.
    pub fn in_tiles(shape: &Shape) -> Self {
        let dims = &shape.dims;
        let mut order: Vec<usize> = (0..dims.len()).filter(|&axis| dims[axis] != 1).collect();
        if let Some(largest) = (0..order.len()).max_by_key(|&at| dims[order[at]])
            && dims[order[largest]] >= LANES
            && dims[order[order.len() - 1]] <= NARROW
        {
            order[largest..].rotate_left(1);
        }
        let mut sizes = order.iter().rev().map(|&axis| dims[axis]);
        let columns = sizes.next().unwrap_or(1);
        let rows = sizes.next().unwrap_or(1);
        let outer = sizes.fold(1, usize::saturating_mul);
        let packing = shape.element.per_word().max(1);
        let word_rows = match rows.div_ceil(packing) {
            few @ ..=SUBLANES => few,
            many => many.div_ceil(SUBLANES).saturating_mul(SUBLANES),
        };
        let lane_tiles = columns.div_ceil(LANES);
        let planes = shape.element.bytes().div_ceil(4);
        let plane_words = [outer, lane_tiles, word_rows].into_iter().fold(LANES, usize::saturating_mul);
        let bytes = plane_words.saturating_mul(planes * 4);
        let (shape, form) = (shape.clone(), Form::Tiles);
        Self { shape, form, order, outer, rows, columns, packing, word_rows, lane_tiles, planes, plane_words, bytes }
    }

    /// The size in 32-bit words, over all planes.
    pub fn words(&self) -> usize {
        self.bytes / 4
    }

    /// Lays `tensor` out in `words`. Padding, down to the unused bits of a word, keeps what `words` held.
    ///
    /// # Panics
    /// If the tensor has another shape, or `words` is not [`Self::words`] long.
    pub fn write_words(&self, tensor: &Tensor, words: &mut [u32]) {
        assert_eq!((tensor.shape(), words.len()), (&self.shape, self.words()));
        match self.shape.element.bits() {
            4 => self.pack::<u8, 8>(tensor.as_slice(), words, |value| u32::from(value & 0xf)),
            8 => self.pack::<u8, 4>(tensor.as_slice(), words, u32::from),
            16 => self.pack::<u16, 2>(tensor.as_slice(), words, u32::from),
            32 => self.pack::<u32, 1>(tensor.as_slice(), words, |value| value),
            _ => {
                let (low, high) = words.split_at_mut(self.plane_words);
                self.pack::<u64, 1>(tensor.as_slice(), low, |value| value as u32);
                self.pack::<u64, 1>(tensor.as_slice(), high, |value| (value >> 32) as u32);
            }
        }
    }

    /// The tensor that `words` hold.
    ///
    /// # Panics
    /// If `words` is not [`Self::words`] long.
    pub fn read_words(&self, words: &[u32]) -> Tensor {
        assert_eq!(words.len(), self.words());
        let mut tensor = Tensor::zeros(self.shape.clone());
        match self.shape.element.bits() {
            4 => self.unpack(words, tensor.as_mut_slice(), |value, bits| *value = bits as u8 & 0xf),
            8 => self.unpack(words, tensor.as_mut_slice(), |value, bits| *value = bits as u8),
            16 => self.unpack(words, tensor.as_mut_slice(), |value, bits| *value = bits as u16),
            32 => self.unpack(words, tensor.as_mut_slice(), |value, bits| *value = bits),
            _ => {
                let (low, high) = words.split_at(self.plane_words);
                self.unpack(low, tensor.as_mut_slice(), |value, bits| *value = u64::from(bits));
                self.unpack::<u64>(high, tensor.as_mut_slice(), |value, bits| *value |= u64::from(bits) << 32);
            }
        }
        tensor
    }

    fn pack<T: Native, const PACKING: usize>(&self, values: &[T], plane: &mut [u32], bits: impl Fn(T) -> u32) {
        let width = 32 / PACKING;
        self.for_each_run(|run| {
            let words = &mut plane[run.word..][..run.lanes];
            if run.stride == 1 && run.parts.len() == PACKING {
                let rows: [&[T]; PACKING] = std::array::from_fn(|row| &values[run.firsts[row]..][..words.len()]);
                for (lane, word) in words.iter_mut().enumerate() {
                    *word = (0..PACKING).fold(0, |word, row| word | bits(rows[row][lane]) << (row * width));
                }
                return;
            }
            for (row, first) in run.rows() {
                let others = !(u32::MAX >> (32 - width) << (row * width));
                for (lane, word) in words.iter_mut().enumerate() {
                    *word = *word & others | bits(values[first + lane * run.stride]) << (row * width);
                }
            }
        });
    }

    fn unpack<T: Native>(&self, plane: &[u32], values: &mut [T], store: impl Fn(&mut T, u32)) {
        self.for_each_run(|run| {
            let words = &plane[run.word..][..run.lanes];
            for (row, first) in run.rows() {
                let shift = row * 32 / self.packing;
                let store = |(value, word): (&mut T, &u32)| store(value, word >> shift);
                // The first form is the common one, and it vectorises.
                match run.stride {
                    1 => values[first..].iter_mut().zip(words).for_each(store),
                    stride => values[first..].iter_mut().step_by(stride).zip(words).for_each(store),
                }
            }
        });
    }

    fn for_each_run(&self, mut visit: impl FnMut(Run)) {
        if self.plane_words == 0 {
            return;
        }
        let row_words = match self.form {
            Form::FoldedVector => return self.for_each_folded_run(visit),
            Form::NarrowRows => self.columns,
            Form::Tiles => LANES,
        };
        let stride = self.order.last().map_or(1, |&axis| self.shape.strides()[axis]);
        // Seen from the lane dimension, the tensor is [before][columns][stride], and rows count before * stride.
        let start_of = |row: usize| row / stride * self.columns * stride + row % stride;
        for outer in 0..self.outer {
            for (word_row, row) in (0..self.rows).step_by(self.packing).enumerate() {
                let starts: [usize; MOST_PACKING] =
                    std::array::from_fn(|part| start_of(outer * self.rows + row + part));
                for tile in 0..self.lane_tiles {
                    visit(Run {
                        word: ((outer * self.lane_tiles + tile) * self.word_rows + word_row) * row_words,
                        lanes: LANES.min(self.columns - tile * LANES),
                        firsts: starts.map(|start| start + tile * LANES * stride),
                        parts: 0..self.packing.min(self.rows - row),
                        stride,
                    });
                }
            }
        }
    }

    fn for_each_folded_run(&self, mut visit: impl FnMut(Run)) {
        for word_row in 0..self.word_rows {
            let first = word_row * self.packing * LANES;
            let (word, firsts) = (word_row * LANES, std::array::from_fn(|part| first + part * LANES));
            let elements = (self.columns - first).min(self.packing * LANES);
            let (whole_rows, rest) = (elements / LANES, elements % LANES);
            visit(Run { word, lanes: LANES, firsts, parts: 0..whole_rows, stride: 1 });
            if rest > 0 {
                visit(Run { word, lanes: rest, firsts, parts: whole_rows..whole_rows + 1, stride: 1 });
            }
        }
    }
}
