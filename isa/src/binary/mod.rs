//! The `.tpu` file, as `spec/binary.md` defines it: a header, the program and a checksum.

mod stored;

use stored::{Reader, Stored, Writer};

use crate::{BundleError, Format, InvalidProgram, Program};

/// The bytes around the name show up a transfer that changed line ends or dropped the high bit.
const MAGIC: [u8; 8] = *b"\x89TPUC\r\n\x1a";
/// The magic, the format and the file's length.
const HEADER_BYTES: usize = 20;
const CHECKSUM_BYTES: usize = 4;

/// Why bytes are not a program. The messages read on from a file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BinaryError {
    #[error("not a tpuc binary")]
    NotABinary,
    #[error(
        "the binary has format {0}, and this tpuc reads formats 1 to {newest}; use a newer tpuc, or compile it again",
        newest = Format::NEWEST as u32
    )]
    UnknownFormat(u32),
    #[error("the binary is cut short: it has {actual} of at least {expected} bytes")]
    Cut { actual: u64, expected: u64 },
    #[error("the binary is corrupt: {0}")]
    Corrupt(String),
    #[error("the binary's bundle {address:#06x} is invalid: {error}")]
    Bundle { address: usize, error: BundleError },
    #[error("the binary is invalid: {0}")]
    Invalid(InvalidProgram),
}

impl Program {
    /// Whether the bytes start as a binary does, or are all that is left of such a start.
    pub fn is_binary(bytes: &[u8]) -> bool {
        !bytes.is_empty() && bytes.iter().zip(&MAGIC[..5]).all(|(byte, magic)| byte == magic)
    }

    /// The contents of a `.tpu` file, for a program that is [valid](Program::validate).
    pub fn to_bytes(&self) -> Vec<u8> {
        let constants: usize = self.constants.iter().map(|constant| constant.bytes.len()).sum();
        let shape = self.target.shape();
        let mut bytes = Vec::with_capacity(4096 + constants + self.code.len() * shape.bytes());
        bytes.extend(MAGIC);
        let mut out = Writer { bytes, format: self.format, shape };
        (self.format as u32).write(&mut out);
        0u64.write(&mut out);
        self.write(&mut out);
        let length = (out.bytes.len() + CHECKSUM_BYTES) as u64;
        out.bytes[HEADER_BYTES - 8..HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
        crc32fast::hash(&out.bytes).write(&mut out);
        out.bytes
    }

    /// Reads a `.tpu` file, and [validates](Program::validate) the program in it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Program, BinaryError> {
        let mut reader = checked_body(bytes)?;
        let program = Program { format: reader.format, ..Program::read(&mut reader)? };
        if !reader.bytes.is_empty() {
            return Err(BinaryError::Corrupt("there are bytes between the program and the checksum".to_owned()));
        }
        program.validate().map_err(BinaryError::Invalid)?;
        Ok(program)
    }
}

/// What lies between the header and the checksum, if both are right.
fn checked_body(bytes: &[u8]) -> Result<Reader<'_>, BinaryError> {
    let corrupt = |problem: &str| Err(BinaryError::Corrupt(problem.to_owned()));
    let actual = bytes.len() as u64;
    if !Program::is_binary(bytes) {
        return Err(BinaryError::NotABinary);
    }
    if bytes.len() < HEADER_BYTES + CHECKSUM_BYTES {
        return Err(BinaryError::Cut { actual, expected: (HEADER_BYTES + CHECKSUM_BYTES) as u64 });
    }
    let Some(mut header) = bytes.strip_prefix(&MAGIC).map(|bytes| Reader::new(bytes, Format::NEWEST)) else {
        return corrupt("its first bytes have changed, as they do when it is copied as text");
    };
    let (format, expected) = (u32::read(&mut header)?, u64::read(&mut header)?);
    let (covered, checksum) = bytes.split_at(bytes.len() - CHECKSUM_BYTES);
    let format = Format::numbered(format.into()).ok_or(BinaryError::UnknownFormat(format))?;
    if actual < expected {
        Err(BinaryError::Cut { actual, expected })
    } else if actual > expected {
        corrupt("it is longer than its header says")
    } else if crc32fast::hash(covered).to_le_bytes() != checksum {
        corrupt("its checksum is wrong")
    } else {
        Ok(Reader::new(&covered[HEADER_BYTES..], format))
    }
}
