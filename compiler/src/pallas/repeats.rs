//! Stores a value that repeats along the lanes only once.
//!
//! Kernels keep a row's maximum or sum in all 128 lanes, and widen that with `jnp.tile`, which takes no work on a chip. Here the
//! wide array gets a layout in which all its tiles are the same memory.

use tpuc_isa::LANES;

use super::regions::{change_nests, nests_of};
use crate::graph::formula::Term;
use crate::graph::map::{Affine, Axis, Map};
use crate::nest::{Access, BufferId, Home, Kind, Layout, Nest, NestProgram};

pub fn store_repeats_once(program: &mut NestProgram) {
    let found: Vec<(BufferId, Layout)> =
        nests_of(program).into_iter().filter_map(|nest| repeated(nest, program)).collect();
    for (buffer, layout) in found {
        let own = &mut program.buffers[buffer];
        (own.home, own.layout, own.starts_undefined) = (Home::Reference, layout, true);
        change_nests(program, |nest| {
            if nest.writes().any(|written| written == buffer) {
                let first_copy = Map([Affine::axis(0), Affine::constant(0), Affine::axis(1)].into_iter().collect());
                nest.loads.iter_mut().for_each(|load| load.placement = load.placement.through(&first_copy));
                nest.stores = vec![Access::fixed(buffer, Map::identity(2))];
                nest.sizes.remove(1);
            }
        });
    }
}

/// The temporary that a nest fills with copies of one tile of columns, and its new layout.
fn repeated(nest: &Nest, program: &NestProgram) -> Option<(BufferId, Layout)> {
    let (Kind::Map, &[rows, copies, LANES], [store]) = (&nest.kind, &nest.sizes[..], &nest.stores[..]) else {
        return None;
    };
    let (buffer, side_by_side) =
        (&program.buffers[store.array], [Affine::axis(0), Affine::axis(2).plus(1, LANES as i64)]);
    let fills_it = buffer.dims[..] == [rows, copies * LANES]
        && store.starts.is_empty()
        && store.placement.map.0[..] == side_by_side;
    let counts = nest.formula.terms.iter().any(|(_, term)| matches!(term, Term::Iota(_)));
    let copies_differ = counts || nest.loads.iter().any(|load| load.placement.uses(Axis::from(1)));

    let layout = Layout { tile_stride: Some(0), ..Layout::row_major(&[rows, LANES], 1) };
    let is_served = |other: &Nest| {
        let mut accesses = other.accesses().filter(|(access, _)| access.array == store.array);
        accesses
            .all(|(access, is_store)| !is_store && layout.serves(&buffer.dims, &access.placement, &other.sizes, false))
            && !other.indices().any(|(array, ..)| array == store.array)
    };
    let serves_all = nests_of(program).into_iter().filter(|&other| !std::ptr::eq(other, nest)).all(is_served);
    (buffer.home == Home::Temporary && fills_it && !copies_differ && serves_all).then_some((store.array, layout))
}
