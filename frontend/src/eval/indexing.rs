//! Operations that move elements to or from places that an operand gives.

use tpuc_tensor::{Shape, Tensor, View};

use super::Evaluated;
use super::movement::spread;
use super::scalar_function::ScalarFunction;
use crate::ir::axes::other_axes;
use crate::ir::{Gather, Scatter};

pub fn dynamic_slice(operand: &Tensor, starts: &[Tensor], result: &Shape) -> Tensor {
    operand.read(&clamped_window(operand.shape(), starts, &result.dims))
}

pub fn dynamic_update_slice(mut operands: Vec<Tensor>) -> Tensor {
    let mut target = operands.remove(0);
    let (update, starts) = (&operands[0], &operands[1..]);
    target.write(&clamped_window(target.shape(), starts, &update.shape().dims), update, &View::of(update.shape()));
    target
}

fn clamped_window(shape: &Shape, starts: &[Tensor], sizes: &[usize]) -> View {
    starts.iter().zip(sizes).enumerate().fold(View::of(shape), |view, (axis, (start, &size))| {
        view.narrow(axis, clamp(integer_at(start, 0), shape.dims[axis] - size), size, 1)
    })
}

fn integer_at(tensor: &Tensor, index: usize) -> i128 {
    tensor.shape().element.to_integer(tensor.bits_at(index))
}

fn clamp(start: i128, last: usize) -> usize {
    start.clamp(0, last as i128) as usize
}

pub fn gather(operand: &Tensor, indices: &Tensor, gather: &Gather, result: &Shape) -> Tensor {
    if operand.shape().element_count() == 0 {
        return Tensor::zeros(result.clone());
    }
    let indexing = Indexing {
        operand: operand.shape(),
        indices,
        index_vector_dim: gather.index_vector_dim,
        index_map: &gather.start_index_map,
        operand_batching: &gather.operand_batching_dims,
        indices_batching: &gather.start_indices_batching_dims,
        sizes: &gather.slice_sizes,
    };
    let mut from = indexing.window(&gather.collapsed_slice_dims);
    let (mut to, places) = split_windows(result, &gather.offset_dims);
    let mut gathered = Tensor::zeros(result.clone());
    for (start, place) in indexing.starts().zip(places) {
        gathered.write(to.at(place), operand, from.at(start.clamped));
    }
    gathered
}

pub fn scatter(mut targets: Vec<Tensor>, scatter: &Scatter, mut combiner: ScalarFunction) -> Evaluated<Vec<Tensor>> {
    let mut updates = targets.split_off(targets.len() / 2);
    let indices = updates.remove(0);
    let (shape, update_shape) = (targets[0].shape().clone(), updates[0].shape());
    if update_shape.element_count() == 0 {
        return Ok(targets);
    }
    let sizes = scatter.window_sizes(shape.rank(), &update_shape.dims);
    let indexing = Indexing {
        operand: &shape,
        indices: &indices,
        index_vector_dim: scatter.index_vector_dim,
        index_map: &scatter.scatter_dims_to_operand_dims,
        operand_batching: &scatter.input_batching_dims,
        indices_batching: &scatter.scatter_indices_batching_dims,
        sizes: &sizes,
    };
    let (from, places) = split_windows(update_shape, &scatter.update_window_dims);
    let (to, from) = (indexing.window(&scatter.inserted_window_dims).offsets(), from.offsets());
    for (start, place) in indexing.starts().zip(places).filter(|(start, _)| start.fits) {
        for (to, from) in to.iter().zip(&from) {
            let present = targets.iter().map(|target| target.bits_at(start.clamped + to));
            let combined = combiner.call(present.chain(updates.iter().map(|update| update.bits_at(place + from))))?;
            targets.iter_mut().zip(combined).for_each(|(target, &bits)| target.set_bits(start.clamped + to, bits));
        }
    }
    Ok(targets)
}

/// The first window of an array of windows, and where each of them starts.
fn split_windows(shape: &Shape, window_axes: &[usize]) -> (View, Vec<usize>) {
    let whole = View::of(shape);
    (whole.select(window_axes), whole.select(&other_axes(shape.rank(), window_axes)).offsets())
}

/// How gather and scatter find their windows in the operand.
struct Indexing<'a> {
    operand: &'a Shape,
    indices: &'a Tensor,
    index_vector_dim: usize,
    index_map: &'a [usize],
    operand_batching: &'a [usize],
    indices_batching: &'a [usize],
    /// The window's size along each dimension of the operand.
    sizes: &'a [usize],
}

struct Start {
    /// The offset in the operand, once the window is moved to fit.
    clamped: usize,
    /// Whether it fitted without moving.
    fits: bool,
}

impl Indexing<'_> {
    /// The window at the operand's origin, without the dropped and the batching dimensions.
    fn window(&self, dropped: &[usize]) -> View {
        let kept = other_axes(self.operand.rank(), &[dropped, self.operand_batching].concat());
        View { dims: self.sizes.to_vec(), ..View::of(self.operand) }.select(&kept)
    }

    /// One for each index vector, in row-major order.
    fn starts(&self) -> impl Iterator<Item = Start> {
        let (all, strides) = (View::of(self.indices.shape()), self.operand.strides());
        let batch_axes = other_axes(all.dims.len(), &[self.index_vector_dim]);
        let part_stride = all.strides.get(self.index_vector_dim).map_or(0, |&stride| stride as usize);
        let batching = View::of(self.operand).select(self.operand_batching);
        let bases = spread(&batching, &all.dims, self.indices_batching).select(&batch_axes).offsets();
        all.select(&batch_axes).offsets().into_iter().zip(bases).map(move |(vector, base)| {
            let mut start = Start { clamped: base, fits: true };
            for (part, &axis) in self.index_map.iter().enumerate() {
                let wanted = integer_at(self.indices, vector + part * part_stride);
                let clamped = clamp(wanted, self.operand.dims[axis] - self.sizes[axis]);
                start.clamped += clamped * strides[axis];
                start.fits &= clamped as i128 == wanted;
            }
            start
        })
    }
}
