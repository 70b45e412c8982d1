//! The words that a transfer moves, given the layouts at its two ends.

use tpuc_isa::LANES;

use super::{Amount, Buffer, Corner, Edge, Transfer};

/// Rows go with their padding, in one run, if that adds no more than one part in so many.
const PADDING_SHARE: usize = 4;

pub struct Words {
    /// At the source and at the destination: positions that add up to the first word, each with its stride.
    pub firsts: [Vec<(Amount, usize)>; 2],
    /// Innermost first: a count, and the stride at each end.
    pub dimensions: Vec<(Amount, [usize; 2])>,
}

/// How a layout steps along a dimension: so many elements at a time, by so many words.
fn grain(buffer: &Buffer, dimension: usize) -> (usize, usize) {
    let (layout, is_last) = (&buffer.layout, dimension + 1 == buffer.dims.len());
    match layout.tile_stride {
        _ if layout.is_folded => (LANES * layout.packing, LANES),
        Some(tile_stride) if is_last => (LANES, tile_stride),
        _ if layout.packed_dimension() == Some(dimension) => (layout.packing, layout.strides[dimension]),
        _ => (1, layout.strides[dimension]),
    }
}

impl Transfer {
    /// Gives nothing where a DMA would have to take a word or a tile apart. That cannot be if both ends are row-major,
    /// with one element to a word.
    pub fn words(&self, buffers: [&Buffer; 2]) -> Option<Words> {
        let [source, destination] = buffers.map(|buffer| (buffer.layout.packing, buffer.layout.is_folded));
        if source != destination {
            return None;
        }
        let firsts = [first_word(&self.source, buffers[0])?, first_word(&self.destination, buffers[1])?];
        // Where rows share words, the box must run along them at both ends alike.
        let packed = buffers.map(|buffer| buffer.layout.packed_dimension());
        let runs_along_rows =
            |edge: &Edge| [edge.source, edge.destination].map(Some) == packed.map(|it| it.zip(Some(1)));
        if packed != [None; 2] && !self.edges.iter().any(runs_along_rows) {
            return None;
        }
        let mut dimensions = Vec::new();
        for edge in &self.edges {
            dimensions.extend(self.dimensions_of(edge, buffers)?);
        }
        Some(Words { firsts, dimensions: merged(dimensions) })
    }

    fn dimensions_of(&self, edge: &Edge, buffers: [&Buffer; 2]) -> Option<Vec<(Amount, [usize; 2])>> {
        let ends = [edge.source, edge.destination];
        let grains = [0, 1].map(|end| grain(buffers[end], ends[end].0));
        if ends.iter().zip(grains).all(|((_, step), (elements, _))| step.is_multiple_of(elements)) {
            let strides = [0, 1].map(|end| ends[end].1 / grains[end].0 * grains[end].1);
            let is_a_row = strides == [1; 2] && self.ends_in_padding(edge, buffers);
            let count = edge.count.constant().filter(|_| is_a_row).map_or(edge.count.clone(), with_a_little_padding);
            return Some(vec![(count, strides)]);
        }
        let unit = grains[0].0.max(grains[1].0);
        let units = match edge.count.constant() {
            _ if ends.iter().any(|&(_, step)| step != 1) => return None,
            _ if edge.count.divisor().is_multiple_of(unit as u64) => edge.count.clone() / unit,
            Some(count) if self.ends_in_padding(edge, buffers) => (count as usize).div_ceil(unit).into(),
            Some(_) | None => return None,
        };
        if buffers[0].layout.packed_dimension() == Some(edge.source.0) {
            return Some(vec![(units, grains.map(|(_, words)| words))]);
        }
        let from_tile_to_tile = grains.map(|(elements, words)| if elements == 1 { LANES * words } else { words });
        let are_lanes = grains.iter().all(|&(elements, words)| elements > 1 || words == 1);
        are_lanes.then(|| vec![(LANES.into(), [1, 1]), (units, from_tile_to_tile)])
    }

    /// Whether nothing but padding lies beyond an edge at either end, as far as the end of a word or of a row of memory.
    fn ends_in_padding(&self, edge: &Edge, buffers: [&Buffer; 2]) -> bool {
        let ends = [(&self.source, edge.source.0, buffers[0]), (&self.destination, edge.destination.0, buffers[1])];
        ends.into_iter().all(|(corner, dimension, buffer)| {
            let end = corner.position[dimension].clone() + edge.count.clone();
            let is_last = dimension + 1 == buffer.dims.len();
            let starts_a_row = corner.position[dimension].divisor().is_multiple_of(LANES as u64);
            let has_padding = match is_last {
                true => starts_a_row && buffer.layout.pads_its_rows(),
                false => buffer.layout.packed_dimension() == Some(dimension),
            };
            has_padding && end.constant() == Some(buffer.dims[dimension] as i64)
        })
    }
}

fn with_a_little_padding(words: i64) -> Amount {
    let (words, padded) = (words as usize, (words as usize).next_multiple_of(LANES));
    Amount::from(if (padded - words) * PADDING_SHARE <= words { padded } else { words })
}

fn first_word(corner: &Corner, buffer: &Buffer) -> Option<Vec<(Amount, usize)>> {
    let along = |(dimension, position): (usize, &Amount)| {
        let (elements, words) = grain(buffer, dimension);
        position.divisor().is_multiple_of(elements as u64).then(|| (position.clone() / elements, words))
    };
    corner.position.iter().enumerate().map(along).collect()
}

/// A dimension that continues the one before at both ends becomes part of it.
fn merged(mut dimensions: Vec<(Amount, [usize; 2])>) -> Vec<(Amount, [usize; 2])> {
    dimensions.retain(|(count, _)| count.constant() != Some(1));
    dimensions.sort_by_key(|&(_, [source, destination])| (destination, source));
    let mut merged: Vec<(Amount, [usize; 2])> = Vec::new();
    for (count, strides) in dimensions {
        match merged.last_mut() {
            Some((inner, its))
                if inner.constant().is_some_and(|inner| its.map(|it| it * inner as usize) == strides) =>
            {
                *inner = inner.clone() * count;
            }
            Some(_) | None => merged.push((count, strides)),
        }
    }
    merged
}
