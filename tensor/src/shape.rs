//! An array's element type and dimensions.

use std::fmt;

use crate::ElementType;

/// An array's element type and dimensions, outermost first. Prints as HLO does: `f32[2,3]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shape {
    pub element: ElementType,
    pub dims: Vec<usize>,
}

impl Shape {
    pub fn new(element: ElementType, dims: impl Into<Vec<usize>>) -> Self {
        Self { element, dims: dims.into() }
    }

    pub fn scalar(element: ElementType) -> Self {
        Self { element, dims: Vec::new() }
    }

    /// The same dimensions with another element type.
    pub fn with_element(&self, element: ElementType) -> Self {
        Self { element, dims: self.dims.clone() }
    }

    /// That of `count` such arrays along a new first axis.
    pub fn stacked(&self, count: usize) -> Self {
        Self::new(self.element, [&[count], &self.dims[..]].concat())
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// Saturates, so that a shape from a file can be measured before it is trusted.
    pub fn element_count(&self) -> usize {
        self.dims.iter().fold(1, |count, &dim| dim.saturating_mul(count))
    }

    /// The size in row-major order without padding. Saturates.
    pub fn bytes(&self) -> usize {
        self.element_count().saturating_mul(self.element.bytes())
    }

    /// The row-major distance, in elements, between neighbours along each dimension.
    pub fn strides(&self) -> Vec<usize> {
        let mut strides = vec![1usize; self.rank()];
        for axis in (1..self.rank()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(self.dims[axis]);
        }
        strides
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<String> = self.dims.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.element, dims.join(","))
    }
}
