//! Arrays on the host. Element types go by their HLO names, so that a new one changes no signature.

use std::fmt;

use tpuc_tensor::{ElementType, RandomInput};

use crate::Error;
use crate::error::Result;

/// An array's element type and dimensions. Displays as in HLO: `f32[2,3]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) tpuc_tensor::Shape);

impl Shape {
    /// `element` is spelled as in HLO: `"bf16"`, `"s32"`, `"pred"`.
    pub fn new(element: &str, dims: impl Into<Vec<usize>>) -> Result<Self> {
        let element = ElementType::from_name(element).ok_or_else(|| {
            let names = ElementType::ALL.map(ElementType::name).join(", ");
            Error::input(format!("{element:?} is not an element type; they are {names}"))
        })?;
        Ok(Self(tpuc_tensor::Shape::new(element, dims)))
    }

    pub fn element(&self) -> &'static str {
        self.0.element.name()
    }

    /// Outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.0.dims
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A shape and its elements in row-major order. Clones share the elements until one of them writes.
///
/// Two tensors are equal when their shapes and bits are: a NaN equals itself, and -0 differs from 0.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor(pub(crate) tpuc_tensor::Tensor);

impl Tensor {
    pub fn zeros(Shape(shape): Shape) -> Result<Self> {
        tpuc_tensor::ensure_memory(shape.bytes()).map_err(|error| Error::input(format!("{shape} is {error}")))?;
        Ok(Self(tpuc_tensor::Tensor::zeros(shape)))
    }

    /// Rounds each value to a float element type, or truncates and saturates it to an integer one. A `c64` takes two,
    /// the real part first.
    pub fn from_values(Shape(shape): Shape, values: &[f64]) -> Result<Self> {
        let is_complex = shape.element == ElementType::C64;
        let parts = if is_complex { 2 } else { 1 };
        let (needed, given) = (shape.element_count().saturating_mul(parts), values.len());
        if given != needed {
            let what = if is_complex { "parts" } else { "elements" };
            return Err(Error::input(format!("{shape} has {needed} {what}, but {given} were given")));
        }
        if is_complex {
            let part = |at: usize| ElementType::F32.nearest_bits(values[at]);
            let both_parts = |index: usize| part(2 * index) | part(2 * index + 1) << 32;
            return Ok(Self(tpuc_tensor::Tensor::from_bits(shape, both_parts)));
        }
        Ok(Self(tpuc_tensor::Tensor::from_f64(shape, |index| values[index])))
    }

    pub fn shape(&self) -> Shape {
        Shape(self.0.shape().clone())
    }

    /// Exact, but for integers beyond 2^53. A `c64` gives two, the real part first.
    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        let parts = self.0.in_parts();
        (0..parts.shape().element_count()).map(move |index| parts.f64_at(index))
    }

    /// Little-endian. A `pred` is one byte, 0 or 1, and a 4-bit integer lies in the low half of one.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// As [`Tensor::bytes`].
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.0.bytes_mut()
    }
}

/// Made-up inputs that keep a typical model finite. A seed gives the same ones on every host and in every release.
///
/// Integers are 0 to 7. [`Program::random_inputs`](crate::Program::random_inputs) knows which of them are indices.
pub fn random_inputs(parameters: &[(String, Shape)], seed: u64) -> Result<Vec<Tensor>> {
    let plain = parameters.iter().map(|(_, shape)| Some(RandomInput { shape: shape.0.clone(), index_limit: None }));
    Ok(some_random_inputs(plain, seed)?.into_iter().flatten().collect())
}

pub(crate) fn some_random_inputs(
    parameters: impl Iterator<Item = Option<RandomInput>>,
    seed: u64,
) -> Result<Vec<Option<Tensor>>> {
    let inputs = tpuc_tensor::some_random_inputs(&parameters.collect::<Vec<_>>(), seed);
    let inputs = inputs.map_err(|error| Error::input(format!("the inputs are {error}")))?;
    Ok(inputs.into_iter().map(|input| input.map(Tensor)).collect())
}

pub(crate) fn wrapped(tensors: Vec<tpuc_tensor::Tensor>) -> Vec<Tensor> {
    tensors.into_iter().map(Tensor).collect()
}

pub(crate) fn inner(tensors: &[Tensor]) -> Vec<tpuc_tensor::Tensor> {
    tensors.iter().map(|tensor| tensor.0.clone()).collect()
}

pub(crate) fn inner_parameters(parameters: &[(String, Shape)]) -> Vec<(String, tpuc_tensor::Shape)> {
    parameters.iter().map(|(name, shape)| (name.clone(), shape.0.clone())).collect()
}
