//! An array in a device's HBM. It keeps the tiled layout in which programs read and write it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tpuc::internal::Tiled;
use tpuc::{Shape, Tensor};

use crate::error::{Code, Result};
use crate::lock;
use crate::machine::{Allocation, Hbm};

/// What a buffer holds. It never changes, and a run that reads it keeps it alive.
pub struct Array {
    /// No two arrays have the same.
    pub serial: u64,
    pub tiled: Tiled,
    _allocation: Allocation,
}

pub struct Buffer {
    pub shape: Shape,
    pub hbm: &'static Hbm,
    array: Mutex<Option<Arc<Array>>>,
}

impl Buffer {
    pub fn new(tiled: Tiled, allocation: Allocation) -> Buffer {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (shape, hbm) = (tiled.shape(), allocation.hbm);
        let array = Array { serial: SERIALS.fetch_add(1, Ordering::Relaxed), tiled, _allocation: allocation };
        Buffer { shape, hbm, array: Mutex::new(Some(Arc::new(array))) }
    }

    pub fn deleted(shape: Shape, hbm: &'static Hbm) -> Buffer {
        Buffer { shape, hbm, array: Mutex::new(None) }
    }

    /// `fill` writes the elements in row-major order. It is called only if there is room.
    pub fn filled(shape: Shape, hbm: &'static Hbm, fill: impl FnOnce(&mut [u8])) -> Result<Buffer> {
        let allocation = hbm.allocate(Tiled::bytes_of(&shape), || shape.to_string())?;
        let mut tensor = Tensor::zeros(shape).map_err(|error| Code::ResourceExhausted.because(error))?;
        fill(tensor.bytes_mut());
        // A view in NumPy can make a bool of any byte.
        if tensor.shape().element() == "pred" {
            tensor.bytes_mut().iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Buffer::new(Tiled::of(&tensor).map_err(|error| Code::ResourceExhausted.because(error))?, allocation))
    }

    pub fn array(&self) -> Result<Arc<Array>> {
        lock(&self.array).clone().ok_or_else(|| Code::InvalidArgument.because("Buffer has been deleted or donated."))
    }

    pub fn delete(&self) {
        *lock(&self.array) = None;
    }

    pub fn copied_to(&self, hbm: &'static Hbm) -> Result<Buffer> {
        let array = self.array()?;
        let allocation = hbm.allocate(Tiled::bytes_of(&self.shape), || self.shape.to_string())?;
        Ok(Buffer::new(array.tiled.clone(), allocation))
    }
}
