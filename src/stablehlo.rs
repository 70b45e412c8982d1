//! StableHLO, which only jaxlib can read. The Python package lends its converter to the command line.

use std::borrow::Cow;
use std::sync::OnceLock;

use tpuc_tensor::text;

use crate::Error;
use crate::error::Result;
use crate::files::Source;

/// From what [`mlir_in`] has found to HLO text, or to a message.
pub type Converter = fn(&[u8]) -> std::result::Result<String, String>;

static CONVERTER: OnceLock<Converter> = OnceLock::new();

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";

/// Only the first call has an effect.
pub fn convert_with(converter: Converter) {
    CONVERTER.get_or_init(|| converter);
}

/// What to give the converter, if a file needs one.
///
/// That is all its bytes if it holds MLIR bytecode, as a file from `jax.export` does. It is its text, as plain UTF-8, if
/// that is MLIR, or is HLO with a Pallas kernel in bytecode, which is how JAX writes one.
pub fn mlir_in(bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    if tpuc_isa::Program::is_binary(bytes) {
        return None;
    }
    if !bytes.starts_with(b"HloModule") && holds_bytecode(bytes) {
        return Some(bytes.into());
    }
    let text = text::decode(bytes).ok()?;
    let has_mlir = tpuc_frontend::has_kernel_bytecode(&text) || tpuc_frontend::first_line_of_mlir(&text).is_some();
    has_mlir.then(|| text.as_bytes().to_vec().into())
}

fn holds_bytecode(bytes: &[u8]) -> bool {
    bytes.windows(BYTECODE_MAGIC.len()).any(|window| window == BYTECODE_MAGIC)
}

/// Without a converter, text is left for the parser to refuse, as that can show the line.
pub(crate) fn converted(source: Source) -> Result<Source> {
    let Some(mlir) = mlir_in(&source.bytes) else { return Ok(source) };
    let hlo = match CONVERTER.get() {
        Some(convert) => convert(&mlir),
        None if holds_bytecode(&mlir) => {
            Err(format!("this is StableHLO or other MLIR bytecode, not HLO\nhelp: {}", tpuc_frontend::HOW_TO_READ_MLIR))
        }
        None => return Ok(source),
    };
    let bytes = hlo.map_err(|message| Error::input(message).in_file(&source.name))?.into_bytes();
    Ok(Source { name: format!("{}, as HLO", source.name), bytes })
}
