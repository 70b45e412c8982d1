//! Operations that combine or order the elements along some dimensions.

use tpuc_tensor::{ElementType, Shape};

use super::{Checked, Site, alike, array_or_tuple, distinct_axes, one_per_dimension, padded_length, same_shape};
use crate::ir::axes::{other_axes, pick};
use crate::ir::{ComputationId, Type, WindowDim};

impl<'m> Site<'m> {
    pub(super) fn reduce(self, dimensions: &[usize], reducer: ComputationId) -> Checked<()> {
        let (operand, elements) = self.reduced_operands(reducer)?;
        distinct_axes("dimensions", dimensions, operand.rank())?;
        self.gives(&array_or_tuple(&elements, &pick(&operand.dims, &other_axes(operand.rank(), dimensions))))
    }

    pub(super) fn reduce_window(self, window: &[WindowDim], reducer: ComputationId) -> Checked<()> {
        let (operand, elements) = self.reduced_operands(reducer)?;
        self.gives(&array_or_tuple(&elements, &pooled_dims(window, operand)?))
    }

    /// Checks N arrays, their N initial values and their reducer.
    fn reduced_operands(self, reducer: ComputationId) -> Checked<(&'m Shape, Vec<ElementType>)> {
        let operands = self.all_arrays()?;
        require!(operands.len() % 2 == 0, "expected N arrays and N initial values");
        let (arrays, initial) = operands.split_at(operands.len() / 2);
        let (first, elements) = alike(arrays)?;
        for (value, &element) in initial.iter().zip(&elements) {
            same_shape("the initial value", value, &Shape::scalar(element))?;
        }
        self.scalar_signature(reducer, &elements.repeat(2), &elements)?;
        Ok((first, elements))
    }

    pub(super) fn select_and_scatter(
        self,
        window: &[WindowDim],
        select: ComputationId,
        scatter: ComputationId,
    ) -> Checked<()> {
        let [operand, source, initial] = self.arrays()?;
        let element = operand.element;
        let undilated = window.iter().all(|dim| dim.base_dilation == 1 && dim.window_dilation == 1);
        require!(undilated, "a dilated window is not supported here");
        same_shape("the source", source, &Shape::new(element, pooled_dims(window, operand)?))?;
        same_shape("the initial value", initial, &Shape::scalar(element))?;
        self.scalar_signature(select, &[element; 2], &[ElementType::Pred])?;
        self.scalar_signature(scatter, &[element; 2], &[element])?;
        self.gives_array(element, &*operand.dims)
    }

    pub(super) fn sort(self, dimension: usize, comparator: ComputationId) -> Checked<()> {
        let (operand, elements) = alike(&self.all_arrays()?)?;
        distinct_axes("dimensions", &[dimension], operand.rank())?;
        let pairs: Vec<ElementType> = elements.iter().flat_map(|&element| [element; 2]).collect();
        self.scalar_signature(comparator, &pairs, &[ElementType::Pred])?;
        self.gives(&array_or_tuple(&elements, &operand.dims))
    }

    pub(super) fn top_k(self, k: usize) -> Checked<()> {
        let [operand] = self.arrays()?;
        require!(operand.element != ElementType::C64, "it is not defined on c64");
        let (&length, outer) = operand.dims.split_last().ok_or("it is not defined on a scalar")?;
        require!(k <= length, "k={k} exceeds the last dimension of {operand}");
        require!(i32::try_from(length).is_ok(), "the last dimension is too large for s32 indices");
        self.gives(&array_or_tuple(&[operand.element, ElementType::S32], &[outer, &[k]].concat()))
    }

    pub(super) fn batch_norm_inference(self, feature_index: usize) -> Checked<()> {
        let [operand, scale, offset, mean, variance] = self.arrays()?;
        per_feature(operand, feature_index, &[scale, offset, mean, variance])?;
        self.gives_array(operand.element, &*operand.dims)
    }

    pub(super) fn batch_norm_training(self, feature_index: usize) -> Checked<()> {
        let [operand, scale, offset] = self.arrays()?;
        per_feature(operand, feature_index, &[scale, offset])?;
        self.gives(&Type::Tuple([operand, scale, scale].map(|shape| shape.clone().into()).into()))
    }

    pub(super) fn batch_norm_grad(self, feature_index: usize) -> Checked<()> {
        let [operand, scale, mean, variance, gradient] = self.arrays()?;
        per_feature(operand, feature_index, &[scale, mean, variance])?;
        same_shape("the output's gradient", gradient, operand)?;
        self.gives(&Type::Tuple([operand, scale, scale].map(|shape| shape.clone().into()).into()))
    }
}

fn per_feature(operand: &Shape, feature_index: usize, vectors: &[&Shape]) -> Checked<()> {
    require!(operand.element.is_float(), "it is not defined on {}", operand.element);
    distinct_axes("feature_index", &[feature_index], operand.rank())?;
    let needed = Shape::new(operand.element, [operand.dims[feature_index]]);
    vectors.iter().try_for_each(|vector| same_shape("an operand with a value per feature", vector, &needed))
}

fn pooled_dims(window: &[WindowDim], operand: &Shape) -> Checked<Vec<usize>> {
    one_per_dimension("the window", window.len(), operand)?;
    require!(window.iter().all(|dim| !dim.reversed), "only a convolution's window can be reversed");
    window_positions(window, &operand.dims)
}

/// How many positions the window takes along each of `dims`.
pub(super) fn window_positions(window: &[WindowDim], dims: &[usize]) -> Checked<Vec<usize>> {
    let positions = |(dim, &size): (&WindowDim, &usize)| {
        let factors = [dim.size, dim.stride, dim.base_dilation, dim.window_dilation];
        require!(!factors.contains(&0), "a window's size, stride and dilations must be at least 1");
        let length = padded_length(size, dim.base_dilation, dim.padding_low, dim.padding_high)?;
        let span = padded_length(dim.size, dim.window_dilation, 0, 0)?;
        Ok(if length < span { 0 } else { (length - span) as usize / dim.stride + 1 })
    };
    window.iter().zip(dims).map(positions).collect()
}
