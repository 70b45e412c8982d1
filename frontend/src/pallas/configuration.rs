//! The `backend_config` of a `tpu_custom_call`.

use serde_json::Value;

use crate::error::{Parsed, Problem};

/// How MLIR's bytecode begins, in base64.
const BYTECODE: &str = "\"TUzvU";
const HOW_TO_READ_BYTECODE: &str = "the `tpuc` command of the Python package reads it, with the help of JAX. There, \
    `tpuc.jit(f).compile(...).hlo` gives HLO whose kernels are text, which any tpuc reads";

pub struct Configuration {
    pub mlir: String,
    pub collective_id: Option<u32>,
    pub has_communication: bool,
    pub skips_barrier: bool,
    pub vmem_limit_bytes: Option<u64>,
}

/// Whether HLO text holds a Pallas kernel as JAX writes it, which only jaxlib can read.
pub fn has_kernel_bytecode(hlo: &str) -> bool {
    hlo.contains("custom_call_target=\"tpu_custom_call\"") && hlo.contains(BYTECODE)
}

impl Configuration {
    pub fn read<'t>(json: &str, at: &'t str) -> Parsed<'t, Configuration> {
        let whole: Value = serde_json::from_str(json)
            .map_err(|error| Problem::new(at, format!("the configuration of a Pallas kernel is not JSON: {error}")))?;
        let own = &whole["custom_call_config"];
        let mlir = match own["mlir"].as_str() {
            Some(text) => text.to_owned(),
            None if json.contains(BYTECODE) => {
                return Err(Problem::new(at, "this Pallas kernel is MLIR bytecode").help(HOW_TO_READ_BYTECODE));
            }
            None => return Err(Problem::new(at, "the configuration of a Pallas kernel has no \"mlir\"")),
        };
        // XLA writes a 64-bit number as a string.
        let number = |value: &Value| value.as_u64().or_else(|| value.as_str()?.parse().ok());
        Ok(Configuration {
            mlir,
            collective_id: number(&own["collective_id"]).and_then(|id| id.try_into().ok()),
            has_communication: own["has_communication"] == true,
            skips_barrier: own["skip_device_barrier"] == true,
            vmem_limit_bytes: number(&whole["scoped_memory_configs"][0]["size"]),
        })
    }
}
