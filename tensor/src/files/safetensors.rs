//! The safetensors format.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};

use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use super::{Contents, Kind, Stored, carrier};
use crate::{ElementType, Float8, Shape, Tensor};

/// The header's length comes first, as a u64.
const LENGTH_BYTES: usize = 8;

pub(super) fn dtype(element: ElementType) -> Option<Dtype> {
    Some(match element {
        ElementType::Pred => Dtype::BOOL,
        ElementType::S8 => Dtype::I8,
        ElementType::S16 => Dtype::I16,
        ElementType::S32 => Dtype::I32,
        ElementType::S64 => Dtype::I64,
        ElementType::U8 => Dtype::U8,
        ElementType::U16 => Dtype::U16,
        ElementType::U32 => Dtype::U32,
        ElementType::U64 => Dtype::U64,
        ElementType::F16 => Dtype::F16,
        ElementType::Bf16 => Dtype::BF16,
        ElementType::F32 => Dtype::F32,
        ElementType::C64 => Dtype::C64,
        ElementType::F8(Float8::E4M3Fn) => Dtype::F8_E4M3,
        ElementType::F8(Float8::E5M2) => Dtype::F8_E5M2,
        ElementType::F8(Float8::E4M3Fnuz) => Dtype::F8_E4M3FNUZ,
        ElementType::F8(Float8::E5M2Fnuz) => Dtype::F8_E5M2FNUZ,
        ElementType::F8(Float8::E8M0Fnu) => Dtype::F8_E8M0,
        ElementType::F8(Float8::E4M3 | Float8::E3M4 | Float8::E4M3B11Fnuz) | ElementType::S4 | ElementType::U4 => {
            return None;
        }
    })
}

pub(super) fn read(contents: Contents) -> Result<Vec<Stored>, String> {
    let (header_bytes, metadata) = SafeTensors::read_metadata((*contents).as_ref())
        .map_err(|error| format!("this safetensors file is cut short or damaged: {error}"))?;
    let mut entries: Vec<(String, &TensorInfo)> = metadata.tensors().into_iter().collect();
    entries.sort_by(|(a, _), (b, _)| a.cmp(b));
    let stored = |(name, info): (String, &TensorInfo)| {
        let (element, kind) = match ElementType::ALL.into_iter().find(|&element| dtype(element) == Some(info.dtype)) {
            Some(element) => (element, Kind::Exact),
            None if info.dtype == Dtype::F64 => (ElementType::U64, Kind::Float64),
            None => return Err(format!("the tensor {name:?} has the type {}, which is not supported", info.dtype)),
        };
        let ((start, end), data) = (info.data_offsets, LENGTH_BYTES + header_bytes);
        let tensor = Tensor::from_shared(Shape::new(element, &*info.shape), contents.clone(), data + start..data + end);
        Ok(Stored { tensor: tensor.map_err(|error| error.to_string())?, name: Some(name), kind })
    };
    entries.into_iter().map(stored).collect()
}

/// Writes tensors under the names `"0"`, `"1"` and so on, without copying them. A type that the format has no name
/// for is written as its [`carrier`].
pub fn write_safetensors(mut writer: impl Write, tensors: &[Tensor]) -> io::Result<()> {
    // With the widest elements first, every tensor is aligned and a reader can borrow it.
    let mut numbered: Vec<(usize, &Tensor)> = tensors.iter().enumerate().collect();
    numbered.sort_by_key(|(_, tensor)| Reverse(tensor.shape().element.bytes()));
    let mut end = 0;
    let entries = numbered.iter().map(|(number, tensor)| {
        let (shape, start) = (tensor.shape(), end);
        end += shape.bytes();
        let dtype = dtype(carrier(shape.element)).expect("a carrier has a name");
        let info = TensorInfo { dtype, shape: shape.dims.clone(), data_offsets: (start, end) };
        (number.to_string(), info)
    });
    let mut header = serde_json::to_vec(&Metadata::new(None, entries.collect()).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    writer.write_all(&(header.len() as u64).to_le_bytes())?;
    writer.write_all(&header)?;
    numbered.iter().try_for_each(|(_, tensor)| writer.write_all(&carried_bytes(tensor)))?;
    writer.flush()
}

fn carried_bytes(tensor: &Tensor) -> Cow<'_, [u8]> {
    let element = tensor.shape().element;
    if element.bits() < 8 {
        return tensor.bytes().iter().map(|&bits| element.to_integer(bits.into()) as u8).collect();
    }
    tensor.bytes().into()
}
