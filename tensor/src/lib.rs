//! Element types, shapes, host tensors and their files. This crate knows nothing of HLO or of the machine.

#[cfg(target_endian = "big")]
compile_error!("tensors are viewed in place as little-endian numbers");

mod element;
pub mod files;
mod float8;
mod layout;
mod memory;
pub mod message;
mod random;
mod shape;
mod tensor;
pub mod text;
mod view;

pub use element::{ElementType, Native};
pub use float8::Float8;
pub use half::{bf16, f16};
pub use layout::{DeviceLayout, Form};
pub use memory::{OutOfMemory, ensure_memory};
pub use random::{RandomInput, SplitMix, random_inputs, some_random_inputs};
pub use shape::Shape;
pub use tensor::{SizeMismatch, Tensor};
pub use view::View;
