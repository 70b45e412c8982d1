//! A ragged all-to-all: a remote DMA for each run of rows, whose ends and length are scalars.

use itertools::Itertools;
use tpuc_isa::{LANES, SUBLANES};
use tpuc_tensor::ElementType::S32;

use super::Lowering;
use super::array::{Array, plane_type};
use crate::communicator::{Column, Communicator};
use crate::graph::map::{Map, squeezed};
use crate::graph::{Op, Pattern, Value, packing};

impl Lowering<'_> {
    /// `x` is HLO's operands: the input, the output, the input offsets, the send sizes, the output offsets and the
    /// receive sizes.
    pub fn ragged_all_to_all(&self, x: &[Array], groups: &[Vec<u32>]) -> Array {
        let (input, output) = (&x[0], &x[1]);
        if input.is_empty() || x[2].is_empty() {
            return output.clone();
        }
        let vectors = self.clamped_runs(x);
        if groups[0].len() == 1 {
            return self.runs_within_a_device(input, output, &vectors);
        }
        let (communicator, for_each) = (self.communicator(groups), x[2].dims[0] / groups[0].len());
        let mut scalars = Vec::new();
        for (way, entry) in communicator.offsets().iter().cartesian_product(0..for_each) {
            let position = ranks_at(&communicator, way)
                .values()
                .iter()
                .map(|rank| rank * for_each as i32 + entry as i32)
                .collect();
            let position = self.per_device(S32, position);
            scalars.extend(vectors.iter().map(|vector| self.element_at(vector, 0, &position).value()));
        }
        let [from, to] = [input, output].map(|array| self.as_whole_words(array));
        let exchanged = self.array(to.ty, &to.dims, |plane, _, dims| {
            let inputs = [&[from.planes[plane], to.planes[plane]], &scalars[..]].concat();
            self.collective_node(Pattern::Ragged { communicator: communicator.clone() }, &inputs, dims)
        });
        self.reshaped(&self.range(&exchanged, 0, 0, output.dims[0]), &output.dims)
    }

    /// Where each run starts in the input and in the output, and its length. A timing-only run that does not know them
    /// makes up lengths that on average send the input once.
    fn clamped_runs(&self, x: &[Array]) -> [Array; 3] {
        let [rows_in, rows_out] = [&x[0], &x[1]].map(|array| array.dims[0].min(i32::MAX as usize));
        let mean = rows_in.div_ceil(x[2].dims[0]).min(rows_out);
        let known = |vector: &Array, limit: usize| {
            let word = self.index_word(vector);
            self.max(self.node_of(Op::Indices { limit }, S32, &self.dims(word), &[word]), 0)
        };
        let start = |vector: &Array, rows: usize| self.min(known(vector, rows.saturating_sub(2 * mean)), rows as u32);
        let (from, to) = (start(&x[2], rows_in), start(&x[4], rows_out));
        let room = |start: Value, rows: usize| self.sub(self.splat(S32, rows as u32, &self.dims(start)), start);
        let count = self.min(known(&x[3], 2 * mean), self.min(room(from, rows_in), room(to, rows_out)));
        [from, to, count].map(|value| x[2].with(S32, [value]))
    }

    /// With at least two rows, which lie along an outer dimension if otherwise they would share words.
    fn as_whole_words(&self, x: &Array) -> Array {
        let x = if x.dims[0] == 1 { self.lengthened(x, 0, 2, None) } else { x.clone() };
        match squeezed(&x.dims)[..] {
            [rows, columns] if packing(plane_type(x.ty)) > 1 && columns.is_multiple_of(SUBLANES * LANES) => {
                self.reshaped(&x, &[rows, SUBLANES, columns / SUBLANES])
            }
            _ => x,
        }
    }

    /// Each run is a rotation of the input, masked.
    fn runs_within_a_device(&self, input: &Array, output: &Array, [from, to, count]: &[Array; 3]) -> Array {
        let (rows_in, rows_out) = (input.dims[0], output.dims[0]);
        let mut dims = input.dims.clone();
        dims[0] = rows_in + 2 * rows_out;
        let mut map = Map::identity(input.rank());
        map.0[0].offset = rows_out as i64;
        let padded = self.overwritten(&self.undefined(input.ty, &dims), input, &map);
        let rows = self.positions(0, S32, &output.dims).value();
        (0..from.dims[0]).fold(output.clone(), |result, entry| {
            let [from, to, count] = [from, to, count].map(|vector| self.element(vector, 0, entry));
            let first = from.with(S32, [self.add(self.sub(from.value(), to.value()), rows_out as u32)]);
            let moved = self.dynamic_slice(&padded, &self.starts_along(&padded, 0, &first), &output.dims);
            let within = self.sub(rows, self.spread(&to, &output.dims).value());
            let is_written = self.and(self.ge(within, 0), self.lt(within, self.spread(&count, &output.dims).value()));
            self.selected(is_written, &moved, &result)
        })
    }
}

/// For each device, the rank of the member that lies some way from it.
fn ranks_at(communicator: &Communicator, way: &[isize]) -> Column {
    let along = |(axis, &ahead): (usize, &isize)| {
        communicator.column(axis, ahead, |other| (other.digit * communicator.axes[axis].rank_stride) as i32)
    };
    let parts = way.iter().enumerate().map(along).collect_vec();
    (0..parts[0].values().len()).map(|device| parts.iter().map(|part| part.values()[device]).sum()).collect()
}
