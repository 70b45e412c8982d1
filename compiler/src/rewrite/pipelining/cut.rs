//! An array as equal pieces along one dimension.

use tpuc_isa::LANES;

use crate::graph::map::{Affine, Dims, Map};
use crate::graph::{GraphBuilder, Op, Placement, Value};

/// With fewer rows or columns in a piece, the MXU would spend its time loading weights.
const LEAST_LENGTH: usize = 2 * LANES;

/// Where the dimension is the one that a collective deals out to its members, a piece has some of each member's part,
/// and a new first dimension that counts the members.
#[derive(Clone, Copy, PartialEq)]
pub struct Cut {
    pub dimension: usize,
    pub members: usize,
    pub count: usize,
    length: usize,
}

impl Cut {
    pub fn new(dims: &[usize], dimension: usize, members: usize, count: usize) -> Option<Cut> {
        let length = dims[dimension] / members / count;
        let is_in_a_matrix = dimension + 2 >= dims.len();
        let suits = if is_in_a_matrix { length >= LEAST_LENGTH && length.is_multiple_of(LANES) } else { length > 1 };
        (suits && members * count * length == dims[dimension]).then_some(Cut { dimension, members, count, length })
    }

    /// The same cut of one member's `part` of a `whole`, which is dealt out along dimension `dealt`.
    pub fn of_a_member(self, whole: &[usize], part: &[usize], dealt: usize) -> Cut {
        let is_shifted = part.len() < whole.len() && dealt < self.dimension;
        Cut { dimension: self.dimension - usize::from(is_shifted), members: 1, ..self }
    }

    pub fn along(self, dimension: usize) -> Cut {
        Cut { dimension, ..self }
    }

    /// The axis of a piece that the whole's first is.
    pub fn first_axis(self) -> usize {
        usize::from(self.members > 1)
    }

    pub fn dims(self, whole: &[usize]) -> Dims {
        let mut dims: Dims =
            std::iter::repeat_n(self.members, self.first_axis()).chain(whole.iter().copied()).collect();
        dims[self.first_axis() + self.dimension] = self.length;
        dims
    }

    /// Where each element of a piece lies in a whole of this rank.
    pub fn map(self, rank: usize, number: usize) -> Map {
        let mut map = Map::of_axes(self.first_axis()..self.first_axis() + rank);
        let between_members = if self.members > 1 { self.count * self.length } else { 0 };
        let index: Affine = map[self.dimension].clone().plus(0, between_members as i64);
        map.0[self.dimension] = index.shifted((number * self.length) as i64);
        map
    }

    pub fn piece(self, whole: Value, number: usize, builder: &GraphBuilder) -> Value {
        let dims = builder.dims(whole);
        builder.view(whole, &self.map(dims.len(), number), &self.dims(&dims))
    }

    pub fn joined(self, pieces: &[Value], dims: &[usize], builder: &GraphBuilder) -> Value {
        let ty = builder.ty(pieces[0]);
        let add = |whole: Value, (number, &piece): (usize, &Value)| {
            builder.node_of(Op::Update(Placement::fixed(self.map(dims.len(), number))), ty, dims, &[whole, piece])
        };
        pieces.iter().enumerate().fold(builder.node_of(Op::Undefined, ty, dims, &[]), add)
    }
}
