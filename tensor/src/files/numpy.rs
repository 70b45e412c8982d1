//! NumPy's .npy format, and .npz, which is a zip archive of them.

use std::io::{Cursor, Read};
use std::sync::Arc;

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use super::{Contents, Kind, Stored};
use crate::{ElementType, Shape, Tensor, ensure_memory};

/// NumPy's own reader stops at the same size.
const HEADER_BYTES: usize = 10_000;
const DAMAGED: &str = "this .npy file is cut short or damaged";

pub(super) fn read_npy(contents: Contents) -> Result<Vec<Stored>, String> {
    let bytes = (*contents).as_ref();
    let data_start = check_header(bytes)?;
    let header = NpyHeader::from_reader(&with_raw_e5m2(&bytes[..data_start])[..])
        .map_err(|error| format!("{DAMAGED}: {error}"))?;
    let DType::Plain(dtype) = header.dtype() else { return Err("structured arrays are not supported".into()) };
    let (element, kind) = element_type(&dtype).ok_or_else(|| format!("the dtype {dtype} is not supported"))?;

    let mut dims: Vec<usize> = header.shape().iter().map(|&dim| dim as usize).collect();
    if header.order() == Order::Fortran {
        dims.reverse();
    }
    let copies = usize::from(dtype.endianness() == Endianness::Big) + usize::from(header.order() == Order::Fortran);
    ensure_memory(copies * bytes.len()).map_err(|error| format!("reordering its bytes is {error}"))?;
    let mut tensor = Tensor::from_shared(Shape::new(element, dims), contents.clone(), data_start..bytes.len())
        .map_err(|error| format!("{DAMAGED}: {error}"))?;
    if dtype.endianness() == Endianness::Big {
        let parts = if element == ElementType::C64 { 2 } else { 1 };
        tensor.bytes_mut().chunks_exact_mut(element.bytes() / parts).for_each(<[u8]>::reverse);
    }
    if header.order() == Order::Fortran {
        tensor = tensor.transpose(&(0..tensor.shape().rank()).rev().collect::<Vec<_>>());
    }
    Ok(vec![Stored { name: None, kind, tensor }])
}

/// Returns where the data starts. npyz trusts a header: it allocates the stated length, recurses on brackets and
/// multiplies sizes unchecked. Only one that is safe in all three ways gets that far.
fn check_header(bytes: &[u8]) -> Result<usize, String> {
    let (start, length) = match *bytes.get(6..).unwrap_or_default() {
        [1, _, low, high, ..] => (10, usize::from(u16::from_le_bytes([low, high]))),
        [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err(DAMAGED.into()),
    };
    let header = bytes[start..].get(..length).filter(|_| length <= HEADER_BYTES).ok_or(DAMAGED)?;
    let header = String::from_utf8_lossy(header);
    if header.matches(['{', '(', '[']).count() > 2 {
        return Err("structured arrays are not supported".into());
    }
    let mut numbers = header.split(|char: char| !char.is_ascii_alphanumeric() && !"+_".contains(char));
    let product = numbers.try_fold(1i64, |product, word| match word.starts_with(|char: char| !char.is_alphabetic()) {
        true => product.checked_mul(word.parse::<i64>().ok()?.max(1)),
        false => Some(product),
    });
    product.map(|_| start + length).ok_or_else(|| "the shape in this .npy file is too large or damaged".into())
}

/// NumPy describes JAX's e5m2 as a float of one byte, which npyz refuses, and every other fp8 as a raw byte.
fn with_raw_e5m2(header: &[u8]) -> Vec<u8> {
    let mut header = header.to_vec();
    if let Some(at) = header.windows(5).position(|descr| descr == b"'<f1'") {
        header[at + 1..][..2].copy_from_slice(b"|V");
    }
    header
}

fn element_type(dtype: &TypeStr) -> Option<(ElementType, Kind)> {
    let element = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Float, 8) => return Some((ElementType::U64, Kind::Float64)),
        (TypeChar::Int, 8) => return Some((ElementType::S64, Kind::NumpyInt64)),
        (TypeChar::RawData, 1) => return Some((ElementType::U8, Kind::RawBytes)),
        (TypeChar::Bool, 1) => ElementType::Pred,
        (TypeChar::Int, bytes @ ..8) => ElementType::from_name(&format!("s{}", 8 * bytes))?,
        (TypeChar::Uint, bytes @ ..=8) => ElementType::from_name(&format!("u{}", 8 * bytes))?,
        (TypeChar::Float, 2) => ElementType::F16,
        (TypeChar::Float, 4) => ElementType::F32,
        (TypeChar::Complex, 8) => ElementType::C64,
        // NumPy has no name for bfloat16, and saves JAX's as two raw bytes.
        (TypeChar::RawData, 2) => ElementType::Bf16,
        _ => return None,
    };
    Some((element, Kind::Exact))
}

pub(super) fn read_npz(contents: Contents) -> Result<Vec<Stored>, String> {
    let damaged = |error: &dyn std::error::Error| format!("this .npz file is cut short or damaged: {error}");
    let mut archive = zip::ZipArchive::new(Cursor::new((*contents).as_ref())).map_err(|error| damaged(&error))?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index(index).map_err(|error| damaged(&error))?;
        let (member_name, size) = (String::from_utf8_lossy(member.name_raw()).into_owned(), member.size());
        let Some(name) = member_name.strip_suffix(".npy") else {
            return Err(format!("this archive is not an .npz file: it holds {member_name:?}"));
        };
        ensure_memory(size as usize).map_err(|error| format!("{member_name:?} is {error}"))?;
        let mut bytes = Vec::with_capacity(size as usize);
        // Reading past the stated size makes the archive verify its checksum.
        member.take(size + 1).read_to_end(&mut bytes).map_err(|error| damaged(&error))?;
        let stored = read_npy(Arc::new(bytes)).map_err(|reason| format!("in {member_name:?}: {reason}"))?;
        arrays.extend(stored.into_iter().map(|array| Stored { name: Some(name.into()), ..array }));
    }
    Ok(arrays)
}
