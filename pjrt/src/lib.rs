//! A PJRT plugin: the simulated chips as the devices of JAX.
//!
//! PJRT is the C interface between a framework and its hardware. This crate keeps the devices and their arrays, and runs
//! programs on them. What it is given to compile is MLIR bytecode, which no Rust crate reads, so it leaves that to a [`Host`].
//!
//! All work is done by the time that a call returns. So every event is ready, and every error is the call's own.
//!
//! | Module | Job |
//! |---|---|
//! | `machine` | The devices, and how much of each one's HBM is taken |
//! | `buffer` | An array in a device's HBM |
//! | `executable` | A program for some devices, and its runs |
//! | `loaded` | The simulators that have run lately, kept for their next runs |
//! | `abi` | The C functions. It has all the `unsafe` code |

#[allow(unsafe_code, reason = "PJRT passes raw pointers")]
mod abi;
mod buffer;
mod error;
mod executable;
mod loaded;
mod machine;

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use error::{Code, Error};
pub use executable::{Compiled, Watcher};
pub use machine::{Attribute, DeviceSpec, MachineSpec};

/// The framework's side, as far as PJRT does not provide it.
pub trait Host: Send + Sync {
    fn machine(&self) -> Result<MachineSpec, Error>;

    /// `options` is a serialized `CompileOptionsProto`.
    fn compile(&self, module: &[u8], options: &[u8]) -> Result<Compiled, Error>;

    /// The newest StableHLO that [`Host::compile`] reads.
    fn stablehlo_version(&self) -> [i64; 3];
}

static HOST: OnceLock<Box<dyn Host>> = OnceLock::new();

/// The plugin's table of functions, a `PJRT_Api`. A process has one host, which is the first that it was given.
pub fn api(host: Box<dyn Host>) -> *const c_void {
    HOST.get_or_init(|| host);
    abi::table()
}

fn host() -> &'static dyn Host {
    &**HOST.get().expect("nothing can call the plugin before it has a host")
}

/// Nothing that this crate locks is ever left half changed, so a panic elsewhere does no harm.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
