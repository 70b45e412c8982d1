//! Tensor files: safetensors, .npy and .npz in, and safetensors out. A file's first bytes tell its format.

mod bind;
mod numpy;
mod safetensors;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

pub use self::safetensors::write_safetensors;
use crate::{ElementType, OutOfMemory, Shape, Tensor, ensure_memory};
pub use bind::{InputError, Inputs, read_inputs, read_some_inputs};

/// The contents of a file, which the tensors read from it may borrow.
type Contents = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// Enough of a file to tell its format.
const MAGIC_BYTES: usize = 9;

/// An array as a file holds it.
struct Stored {
    /// An .npy file's array has none.
    name: Option<String>,
    kind: Kind,
    /// For [`Kind::Float64`], the bits as u64.
    tensor: Tensor,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The type was chosen on purpose.
    Exact,
    Float64,
    /// NumPy's default integer, which may stand for a narrower one.
    NumpyInt64,
    /// Bytes of no stated type, as NumPy saves JAX's fp8 and 4-bit integers.
    RawBytes,
}

impl Stored {
    fn describe(&self) -> String {
        let shape = self.tensor.shape().to_string();
        match self.kind {
            Kind::Float64 => shape.replacen("u64", "f64", 1),
            Kind::RawBytes => shape.replacen("u8", "raw bytes", 1),
            Kind::Exact | Kind::NumpyInt64 => shape,
        }
    }

    /// Whether it has this shape, or one that may be converted to it.
    fn may_stand_for(&self, wanted: &Shape) -> bool {
        let types_agree = match self.kind {
            Kind::Exact => [wanted.element, carrier(wanted.element)].contains(&self.tensor.shape().element),
            Kind::RawBytes => matches!(wanted.element, ElementType::S4 | ElementType::U4 | ElementType::F8(_)),
            Kind::Float64 => wanted.element.is_float(),
            Kind::NumpyInt64 => wanted.element.is_integer(),
        };
        types_agree && self.tensor.shape().dims == wanted.dims
    }

    /// The array in the shape that a parameter needs, if only its element type differs and may be converted.
    fn convert(&self, wanted: &Shape) -> Result<Option<Tensor>, OutOfMemory> {
        if !self.may_stand_for(wanted) {
            return Ok(None);
        }
        ensure_memory(wanted.bytes())?;
        let (given, element) = (&self.tensor, wanted.element);
        if self.kind == Kind::Float64 {
            let values = given.as_slice::<f64>();
            return Ok(Some(Tensor::from_f64(wanted.clone(), |index| values[index])));
        }
        let is_bits = self.kind == Kind::RawBytes || element.is_float();
        let fits = |bits: u64| is_bits || element.to_integer(bits) == given.shape().element.to_integer(bits);
        let all_fit = (0..wanted.element_count()).all(|index| fits(given.bits_at(index)));
        Ok(all_fit.then(|| Tensor::from_bits(wanted.clone(), |index| given.bits_at(index))))
    }
}

/// The type under which safetensors holds one that it has no name for: a 4-bit integer's value, or a float's bits.
fn carrier(element: ElementType) -> ElementType {
    match element {
        _ if safetensors::dtype(element).is_some() => element,
        ElementType::S4 => ElementType::S8,
        _ => ElementType::U8,
    }
}

fn read_file(path: &Path) -> Result<Vec<Stored>, String> {
    let mut file = File::open(path).map_err(|error| error.to_string())?;
    let mut magic = Vec::new();
    file.by_ref().take(MAGIC_BYTES as u64).read_to_end(&mut magic).map_err(|error| error.to_string())?;
    let read = match magic[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => numpy::read_npy,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => numpy::read_npz,
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' '] => safetensors::read,
        _ => return Err("this is not a safetensors, .npy or .npz file".into()),
    };
    read(contents(file, magic).map_err(|error| error.to_string())?)
}

/// Maps the file, or else reads what follows `start`, as from a pipe.
#[allow(unsafe_code)]
fn contents(mut file: File, mut start: Vec<u8>) -> io::Result<Contents> {
    if file.metadata()?.is_file() {
        // SAFETY: the mapping is only read, and tpuc replaces its outputs by renaming, so it never changes a mapped
        // file. Another process that does so breaks this promise; the price of not making it is a copy of all weights.
        if let Ok(map) = unsafe { memmap2::Mmap::map(&file) } {
            return Ok(Arc::new(map));
        }
    }
    file.read_to_end(&mut start)?;
    Ok(Arc::new(start))
}
