//! Operations that move elements to places known at compile time.

use tpuc_tensor::{ElementType, Shape};

use super::{Checked, Site, distinct_axes, one_per_dimension, padded_length, same_shape};
use crate::ir::axes::pick;
use crate::ir::{ArrayType, PadDim, SliceDim};

impl Site<'_> {
    pub(super) fn broadcast(self, dimensions: &[usize]) -> Checked<()> {
        let ([operand], result) = (self.arrays()?, self.stated()?);
        one_per_dimension("`dimensions`", dimensions.len(), operand)?;
        distinct_axes("dimensions", dimensions, result.rank())?;
        same_shape("the operand", operand, &Shape::new(result.element, pick(&result.dims, dimensions)))
    }

    pub(super) fn reshape(self) -> Checked<()> {
        let ([operand], result) = (self.arrays()?, self.stated()?);
        require!(operand.element_count() == result.element_count(), "{operand} and {result} differ in size");
        self.gives_array(operand.element, &*result.dims)
    }

    pub(super) fn bitcast(self) -> Checked<()> {
        let (Some(from), Some(to)) = (self.only_operand()?.as_array(), self.instruction.ty.as_array()) else {
            return Err("it is not defined on tuples".into());
        };
        let kind = |shape: &Shape| (shape.element_count(), shape.element.bits(), shape.element == ElementType::Pred);
        require!(kind(&from.shape) == kind(&to.shape), "{} cannot be read as {}", from.shape, to.shape);
        // Tiles reorder the two innermost dimensions, and so cancel out only if both sides have the same two.
        let innermost = |array: &ArrayType| pick(&array.shape.dims, &array.minor_to_major).into_iter().take(2);
        require!(
            !(from.tiled || to.tiled) || (from.tiled == to.tiled && innermost(from).eq(innermost(to))),
            "a bitcast that regroups tiled dimensions is not supported; use the module from before XLA's optimisations"
        );
        Ok(())
    }

    pub(super) fn transpose(self, permutation: &[usize]) -> Checked<()> {
        let [operand] = self.arrays()?;
        one_per_dimension("`dimensions`", permutation.len(), operand)?;
        distinct_axes("dimensions", permutation, operand.rank())?;
        self.gives_array(operand.element, pick(&operand.dims, permutation))
    }

    pub(super) fn reverse(self, dimensions: &[usize]) -> Checked<()> {
        let [operand] = self.arrays()?;
        distinct_axes("dimensions", dimensions, operand.rank())?;
        self.gives_array(operand.element, &*operand.dims)
    }

    pub(super) fn slice(self, ranges: &[SliceDim]) -> Checked<()> {
        let [operand] = self.arrays()?;
        one_per_dimension("`slice`", ranges.len(), operand)?;
        let mut dims = Vec::new();
        for (&SliceDim { start, limit, stride }, &size) in ranges.iter().zip(&operand.dims) {
            require!(start <= limit && limit <= size, "[{start}:{limit}] is not a range within a dimension of {size}");
            require!(stride >= 1, "a stride must be at least 1");
            dims.push((limit - start).div_ceil(stride));
        }
        self.gives_array(operand.element, dims)
    }

    pub(super) fn concatenate(self, dimension: usize) -> Checked<()> {
        let operands = self.all_arrays()?;
        let first = *operands.first().ok_or("expected at least one array")?;
        distinct_axes("dimensions", &[dimension], first.rank())?;
        let (mut joined, mut total) = (first.clone(), 0usize);
        for operand in operands {
            joined.dims[dimension] = operand.dims.get(dimension).copied().unwrap_or_default();
            require!(*operand == joined, "{first} and {operand} may differ only in dimension {dimension}");
            total = total.saturating_add(joined.dims[dimension]);
        }
        joined.dims[dimension] = total;
        self.gives(&joined.into())
    }

    pub(super) fn pad(self, padding: &[PadDim]) -> Checked<()> {
        let [operand, value] = self.arrays()?;
        same_shape("the padding value", value, &Shape::scalar(operand.element))?;
        one_per_dimension("`padding`", padding.len(), operand)?;
        let mut dims = Vec::new();
        for (pad, &size) in padding.iter().zip(&operand.dims) {
            let length = padded_length(size, pad.interior + 1, pad.low, pad.high)?;
            require!(length >= 0, "the padding {}_{} cuts off more than there is", pad.low, pad.high);
            dims.push(length as usize);
        }
        self.gives_array(operand.element, dims)
    }

    pub(super) fn get_dimension_size(self, dimension: usize) -> Checked<()> {
        let [operand] = self.arrays()?;
        distinct_axes("dimensions", &[dimension], operand.rank())?;
        require!(i32::try_from(operand.dims[dimension]).is_ok(), "the size is too large for s32");
        self.gives_array(ElementType::S32, [])
    }
}
