//! Arrays in host memory.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use crate::{ElementType, Native, Shape};

/// A shape and its elements, as row-major little-endian bytes. A clone shares the bytes until one side writes.
///
/// Two tensors are equal when their shapes and bits are: a NaN equals itself, and -0 differs from 0.
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    /// Holds exactly `shape.bytes()` bytes, aligned for the element type.
    storage: Arc<dyn Storage>,
}

/// The bytes given for a tensor are not as many as its shape needs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{shape} takes {} bytes, but {found} were given", shape.bytes())]
#[non_exhaustive]
pub struct SizeMismatch {
    pub shape: Shape,
    pub found: usize,
}

trait Storage: Send + Sync {
    fn bytes(&self) -> &[u8];
    /// `None` if the bytes belong to someone else.
    fn bytes_mut(&mut self) -> Option<&mut [u8]>;
}

impl<T: Native> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

struct Borrowed {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Storage for Borrowed {
    fn bytes(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }
}

/// Runs `$body` with `$word` naming the unsigned integer that is as wide as an [`ElementType`](crate::ElementType).
#[macro_export]
#[doc(hidden)]
macro_rules! with_word_type {
    ($element:expr, $word:ident => $body:expr) => {
        match $element.bytes() {
            1 => {
                type $word = u8;
                $body
            }
            2 => {
                type $word = u16;
                $body
            }
            4 => {
                type $word = u32;
                $body
            }
            _ => {
                type $word = u64;
                $body
            }
        }
    };
}

impl Tensor {
    pub fn zeros(shape: Shape) -> Self {
        let count = shape.element_count();
        with_word_type!(shape.element, Word => Self::from_vec(shape, vec![0 as Word; count]))
    }

    /// Takes the elements without copying them.
    ///
    /// # Panics
    /// If `T` is not as wide as the element type, or `values` is not as long as the shape needs.
    pub fn from_vec<T: Native>(shape: Shape, values: Vec<T>) -> Self {
        assert_eq!((size_of::<T>(), values.len()), (shape.element.bytes(), shape.element_count()), "for {shape}");
        Self { shape, storage: Arc::new(values) }
    }

    /// Builds each element from the low bits of `bits_at(row-major index)`.
    pub fn from_bits(shape: Shape, mut bits_at: impl FnMut(usize) -> u64) -> Self {
        let (indices, mask) = (0..shape.element_count(), shape.element.mask());
        with_word_type!(shape.element, Word => {
            Self::from_vec(shape, indices.map(|index| (bits_at(index) & mask) as Word).collect())
        })
    }

    /// Builds each element as the nearest to `value_at(row-major index)`.
    pub fn from_f64(shape: Shape, mut value_at: impl FnMut(usize) -> f64) -> Self {
        let element = shape.element;
        Self::from_bits(shape, |index| element.nearest_bits(value_at(index)))
    }

    /// Copies row-major little-endian bytes.
    pub fn from_bytes(shape: Shape, bytes: &[u8]) -> Result<Self, SizeMismatch> {
        if bytes.len() != shape.bytes() {
            return Err(SizeMismatch { shape, found: bytes.len() });
        }
        let mut tensor = Self::zeros(shape);
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// Joins one or more tensors of one shape along a new first axis.
    pub fn stack(parts: &[Self]) -> Self {
        let mut whole = Self::zeros(parts[0].shape.stacked(parts.len()));
        let length = parts[0].bytes().len();
        for (place, part) in whole.bytes_mut().chunks_mut(length.max(1)).zip(parts) {
            place.copy_from_slice(part.bytes());
        }
        whole
    }

    /// The part at one position of the first axis, without that axis.
    pub fn part(&self, position: usize) -> Self {
        let mut part = Self::zeros(Shape::new(self.shape.element, &self.shape.dims[1..]));
        let length = part.bytes().len();
        part.bytes_mut().copy_from_slice(&self.bytes()[position * length..][..length]);
        part
    }

    /// Borrows a range of `owner`, such as a mapped file. Copies only if the range is misaligned for the elements.
    pub fn from_shared(
        shape: Shape,
        owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
        range: Range<usize>,
    ) -> Result<Self, SizeMismatch> {
        let bytes = (*owner).as_ref().get(range.clone()).unwrap_or_default();
        let aligned = bytes.as_ptr().addr().is_multiple_of(shape.element.bytes());
        if aligned && !bytes.is_empty() && bytes.len() == shape.bytes() {
            return Ok(Self { shape, storage: Arc::new(Borrowed { owner, range }) });
        }
        Self::from_bytes(shape, bytes)
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// Copies the bytes first if they are shared or borrowed.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if Arc::get_mut(&mut self.storage).and_then(Storage::bytes_mut).is_none() {
            self.storage = with_word_type!(self.shape.element, Word => Arc::new(self.as_slice::<Word>().to_vec()));
        }
        Arc::get_mut(&mut self.storage).and_then(Storage::bytes_mut).expect("a fresh copy has one owner")
    }

    /// Views the elements as any type of their width.
    ///
    /// # Panics
    /// If `T` is not as wide as the element type.
    pub fn as_slice<T: Native>(&self) -> &[T] {
        assert_eq!(size_of::<T>(), self.shape.element.bytes(), "for {}", self.shape);
        bytemuck::cast_slice(self.bytes())
    }

    /// As [`Self::as_slice`], copying the elements first if they are shared or borrowed.
    pub fn as_mut_slice<T: Native>(&mut self) -> &mut [T] {
        assert_eq!(size_of::<T>(), self.shape.element.bytes(), "for {}", self.shape);
        bytemuck::cast_slice_mut(self.bytes_mut())
    }

    /// The bits of the element at a row-major index, extended with zeros.
    #[inline]
    pub fn bits_at(&self, index: usize) -> u64 {
        match self.shape.element.bytes() {
            1 => u64::from(self.bytes()[index]) & self.shape.element.mask(),
            2 => self.as_slice::<u16>()[index].into(),
            4 => self.as_slice::<u32>()[index].into(),
            _ => self.as_slice::<u64>()[index],
        }
    }

    /// Sets the element at a row-major index to the low bits of `bits`.
    pub fn set_bits(&mut self, index: usize, bits: u64) {
        let bits = bits & self.shape.element.mask();
        with_word_type!(self.shape.element, Word => self.as_mut_slice()[index] = bits as Word)
    }

    /// The element at a row-major index. Integers beyond 2^53 are rounded.
    pub fn f64_at(&self, index: usize) -> f64 {
        self.shape.element.to_f64(self.bits_at(index))
    }

    /// A complex tensor as f32, with a last dimension for the real and imaginary parts. Any other stays as it is.
    pub fn in_parts(&self) -> Self {
        match self.shape.element {
            ElementType::C64 => {
                let shape = Shape::new(ElementType::F32, [&self.shape.dims[..], &[2]].concat());
                Self { shape, storage: self.storage.clone() }
            }
            _ => self.clone(),
        }
    }

    /// The same bytes under another shape. Copies only if the new elements are wider.
    pub fn reinterpret(self, shape: Shape) -> Result<Self, SizeMismatch> {
        if shape.bytes() == self.shape.bytes() && shape.element.bytes() <= self.shape.element.bytes() {
            return Ok(Self { shape, storage: self.storage });
        }
        Self::from_bytes(shape, self.bytes())
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape && self.bytes() == other.bytes()
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.shape, self.bytes()).hash(state);
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let count = self.shape.element_count();
        write!(f, "{} ", self.shape)?;
        let mut list = f.debug_list();
        list.entries((0..count.min(SHOWN)).map(|index| self.f64_at(index)));
        if count > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
