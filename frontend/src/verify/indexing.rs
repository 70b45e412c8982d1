//! Operations that move elements to or from places known only at run time.

use tpuc_tensor::Shape;

use super::{Checked, Site, alike, array_or_tuple, distinct_axes, one_per_dimension};
use crate::ir::axes::{other_axes, pick};
use crate::ir::{Gather, Scatter};

impl Site<'_> {
    pub(super) fn dynamic_slice(self) -> Checked<()> {
        let [operand, ref starts @ ..] = self.all_arrays()?[..] else {
            return Err("expected an array to slice".into());
        };
        window_within(self.stated()?, operand, starts)
    }

    pub(super) fn dynamic_update_slice(self) -> Checked<()> {
        let [operand, update, ref starts @ ..] = self.all_arrays()?[..] else {
            return Err("expected an array and an update".into());
        };
        window_within(update, operand, starts)?;
        self.gives_array(operand.element, &*operand.dims)
    }

    pub(super) fn gather(self, gather: &Gather) -> Checked<()> {
        let [operand, indices] = self.arrays()?;
        let Layout { batch_dims, window_axes } = Indexing {
            operand,
            indices,
            index_vector_dim: gather.index_vector_dim,
            index_map: &gather.start_index_map,
            dropped: &gather.collapsed_slice_dims,
            operand_batching: &gather.operand_batching_dims,
            indices_batching: &gather.start_indices_batching_dims,
            window_positions: &gather.offset_dims,
        }
        .check()?;
        let sizes = &gather.slice_sizes;
        one_per_dimension("`slice_sizes`", sizes.len(), operand)?;
        let dims = interleave(&batch_dims, &pick(sizes, &window_axes), &gather.offset_dims);
        for (axis, (&size, &limit)) in sizes.iter().zip(&operand.dims).enumerate() {
            require!(size <= limit, "the slice size {size} exceeds dimension {axis} of {operand}");
            let droppable = size == 1 || (size == 0 && (limit == 0 || dims.contains(&0)));
            require!(
                droppable || window_axes.contains(&axis),
                "dimension {axis} is dropped, so its slice size must be 1"
            );
        }
        self.gives_array(operand.element, dims)
    }

    pub(super) fn scatter(self, scatter: &Scatter) -> Checked<()> {
        let arrays = self.all_arrays()?;
        require!(arrays.len() % 2 == 1, "expected N arrays, the indices and N updates");
        let count = arrays.len() / 2;
        let (operand, elements) = alike(&arrays[..count])?;
        let (update, update_elements) = alike(&arrays[count + 1..])?;
        require!(update_elements == elements, "each update must have the element type of its array");
        let Layout { batch_dims, window_axes } = Indexing {
            operand,
            indices: arrays[count],
            index_vector_dim: scatter.index_vector_dim,
            index_map: &scatter.scatter_dims_to_operand_dims,
            dropped: &scatter.inserted_window_dims,
            operand_batching: &scatter.input_batching_dims,
            indices_batching: &scatter.scatter_indices_batching_dims,
            window_positions: &scatter.update_window_dims,
        }
        .check()?;
        let rank = batch_dims.len() + window_axes.len();
        require!(update.rank() == rank, "the updates must have rank {rank}, but are {update}");
        let window = pick(&update.dims, &scatter.update_window_dims);
        require!(
            update.dims == interleave(&batch_dims, &window, &scatter.update_window_dims),
            "the updates, {update}, must hold one window for each of the {batch_dims:?} indices"
        );
        require!(fits(&window, &pick(&operand.dims, &window_axes)), "a window of {window:?} does not fit in {operand}");
        self.scalar_signature(scatter.combiner, &elements.repeat(2), &elements)?;
        self.gives(&array_or_tuple(&elements, &operand.dims))
    }
}

fn fits(window: &[usize], dims: &[usize]) -> bool {
    window.len() == dims.len() && window.iter().zip(dims).all(|(size, limit)| size <= limit)
}

fn window_within(window: &Shape, operand: &Shape, starts: &[&Shape]) -> Checked<()> {
    require!(
        window.element == operand.element && fits(&window.dims, &operand.dims),
        "{window} is no part of {operand}"
    );
    one_per_dimension("the list of start indices", starts.len(), operand)?;
    for start in starts {
        require!(start.rank() == 0 && start.element.is_integer(), "a start must be an integer scalar, but is {start}");
    }
    Ok(())
}

/// What gather and scatter have in common, under neutral names. The "windows" are gather's result and scatter's updates.
struct Indexing<'m> {
    operand: &'m Shape,
    indices: &'m Shape,
    index_vector_dim: usize,
    index_map: &'m [usize],
    dropped: &'m [usize],
    operand_batching: &'m [usize],
    indices_batching: &'m [usize],
    window_positions: &'m [usize],
}

struct Layout {
    /// The sizes of the indices without the index vector.
    batch_dims: Vec<usize>,
    /// The operand's dimensions that a window keeps.
    window_axes: Vec<usize>,
}

impl Indexing<'_> {
    fn check(&self) -> Checked<Layout> {
        let &Self { operand, indices, index_vector_dim, operand_batching, indices_batching, window_positions, .. } =
            self;
        require!(indices.element.is_integer(), "the indices must be integers, but are {indices}");
        require!(
            index_vector_dim <= indices.rank(),
            "index_vector_dim={index_vector_dim} is out of range for {indices}"
        );
        let length = indices.dims.get(index_vector_dim).copied().unwrap_or(1);
        require!(
            self.index_map.len() == length,
            "an index has {length} parts, but {} are mapped",
            self.index_map.len()
        );

        let dropped = [self.dropped, operand_batching].concat();
        distinct_axes(
            "the indexed and batching dimensions",
            &[self.index_map, operand_batching].concat(),
            operand.rank(),
        )?;
        distinct_axes("the dropped and batching dimensions", &dropped, operand.rank())?;
        distinct_axes("the indices' batching dimensions", indices_batching, indices.rank())?;
        require!(!indices_batching.contains(&index_vector_dim), "index_vector_dim cannot be a batching dimension");
        require!(
            pick(&operand.dims, operand_batching) == pick(&indices.dims, indices_batching),
            "the batching dimensions of {operand} and {indices} differ"
        );

        let batch_dims = pick(&indices.dims, &other_axes(indices.rank(), &[index_vector_dim]));
        let window_axes = other_axes(operand.rank(), &dropped);
        let kept = window_axes.len();
        require!(window_positions.len() == kept, "a window has {kept} dimensions, but {window_positions:?} are named");
        distinct_axes("the window's dimensions", window_positions, batch_dims.len() + kept)?;
        require!(window_positions.is_sorted(), "the window's dimensions, {window_positions:?}, must be sorted");
        Ok(Layout { batch_dims, window_axes })
    }
}

/// Puts the window's sizes at their sorted positions, and the batch's around them.
fn interleave(batch: &[usize], window: &[usize], positions: &[usize]) -> Vec<usize> {
    let mut dims = batch.to_vec();
    for (&position, &size) in positions.iter().zip(window) {
        dims.insert(position, size);
    }
    dims
}
