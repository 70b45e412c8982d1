//! Sums of products.

use tpuc_tensor::{ElementType, Shape};

use super::reduction::window_positions;
use super::{Checked, Site, distinct_axes, one_per_dimension};
use crate::ir::axes::{other_axes, pick};
use crate::ir::{Convolution, Dot, RaggedDot, RaggedMode};

impl Site<'_> {
    pub(super) fn dot(self, dot: &Dot) -> Checked<()> {
        let [lhs, rhs] = self.arrays()?;
        self.gives_array(self.product_type(lhs, rhs)?, dot_dimensions(dot, lhs, rhs, None)?)
    }

    pub(super) fn ragged_dot(self, ragged: &RaggedDot) -> Checked<()> {
        let [lhs, rhs, sizes] = self.arrays()?;
        distinct_axes("lhs_ragged_dims", &[ragged.lhs_ragged], lhs.rank())?;
        let rhs_group = match ragged.mode {
            RaggedMode::NonContracting { rhs_group } => Some(rhs_group),
            RaggedMode::Contracting | RaggedMode::Batch => None,
        };
        let mut dims = dot_dimensions(&ragged.dot, lhs, rhs, rhs_group)?;

        require!(sizes.element.is_integer(), "the group sizes must be integers, but are {sizes}");
        let (&groups, outer) = sizes.dims.split_last().ok_or("the group sizes cannot be a scalar")?;
        let lhs_outer = pick(&lhs.dims, &ragged.outer_dimensions());
        require!(
            outer.is_empty() || outer == lhs_outer,
            "the group sizes are {sizes}, but may have only the dimensions {lhs_outer:?} ahead of the groups"
        );
        if let Some(axis) = rhs_group {
            require!(rhs.dims[axis] == groups, "there are {groups} group sizes, but {rhs} has {}", rhs.dims[axis]);
        }
        if ragged.mode == RaggedMode::Contracting {
            dims.insert(0, groups);
        }
        self.gives_array(self.product_type(lhs, rhs)?, dims)
    }

    pub(super) fn convolution(self, conv: &Convolution) -> Checked<()> {
        let [input, kernel] = self.arrays()?;
        one_per_dimension("its part of dim_labels", conv.input_spatial.len() + 2, input)?;
        one_per_dimension("its part of dim_labels", conv.kernel_spatial.len() + 2, kernel)?;
        require!(
            input.rank() == kernel.rank() && conv.output_spatial.len() == conv.input_spatial.len(),
            "the three parts of dim_labels must be equally long"
        );
        let (sizes, taps) = (conv.window.iter().map(|dim| dim.size), pick(&kernel.dims, &conv.kernel_spatial));
        require!(sizes.eq(taps.iter().copied()), "the window's size must be the kernel's, {taps:?}");

        let (feature_groups, batch_groups) = (conv.feature_group_count, conv.batch_group_count);
        require!(feature_groups.min(batch_groups) == 1, "one group count must be 1, and the other 1 or more");
        let (batch, features) = (input.dims[conv.input_batch], input.dims[conv.input_feature]);
        let (per_group, outputs) = (kernel.dims[conv.kernel_input_feature], kernel.dims[conv.kernel_output_feature]);
        require!(
            per_group.checked_mul(feature_groups) == Some(features),
            "the input has {features} features, but the kernel takes {per_group} in each of {feature_groups} groups"
        );
        let groups = feature_groups.max(batch_groups);
        require!(outputs % groups == 0, "{outputs} output features do not divide into {groups} groups");
        require!(batch % batch_groups == 0, "a batch of {batch} does not divide into {batch_groups} groups");

        let mut dims = vec![0; input.rank()];
        (dims[conv.output_batch], dims[conv.output_feature]) = (batch / batch_groups, outputs);
        let positions = window_positions(&conv.window, &pick(&input.dims, &conv.input_spatial))?;
        for (&axis, count) in conv.output_spatial.iter().zip(positions) {
            dims[axis] = count;
        }
        self.gives_array(self.product_type(input, kernel)?, dims)
    }

    /// The result's element type, which the text is free to choose within the operands' kind.
    fn product_type(self, lhs: &Shape, rhs: &Shape) -> Checked<ElementType> {
        let (lhs, rhs, result) = (lhs.element, rhs.element, self.stated()?.element);
        let kind = |element: ElementType| (element.is_float(), element.is_inexact());
        require!(
            kind(lhs) == kind(result) && kind(rhs) == kind(result),
            "{lhs} times {rhs} giving {result} is not supported; convert the operands to {result} first"
        );
        Ok(result)
    }
}

/// The dimensions of a dot's result, which leaves out the dimension `rhs_group`.
fn dot_dimensions(dot: &Dot, lhs: &Shape, rhs: &Shape, rhs_group: Option<usize>) -> Checked<Vec<usize>> {
    let lhs_named = [&dot.lhs_batch[..], &dot.lhs_contracting].concat();
    let rhs_named = [&dot.rhs_batch[..], &dot.rhs_contracting, rhs_group.as_slice()].concat();
    distinct_axes("lhs", &lhs_named, lhs.rank())?;
    distinct_axes("rhs", &rhs_named, rhs.rank())?;
    let batch = pick(&lhs.dims, &dot.lhs_batch);
    require!(batch == pick(&rhs.dims, &dot.rhs_batch), "the batch dimensions of {lhs} and {rhs} differ");
    require!(
        pick(&lhs.dims, &dot.lhs_contracting) == pick(&rhs.dims, &dot.rhs_contracting),
        "the contracting dimensions of {lhs} and {rhs} differ"
    );
    let rows = pick(&lhs.dims, &other_axes(lhs.rank(), &lhs_named));
    let columns = pick(&rhs.dims, &other_axes(rhs.rank(), &rhs_named));
    Ok([batch, rows, columns].concat())
}
