//! The devices, and the accounts of their HBM.

use std::sync::Mutex;

use crate::error::{Code, Result};
use crate::lock;

/// The value of a property, by its name.
pub enum Attribute {
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
}

pub struct DeviceSpec {
    /// How JAX prints it.
    pub description: String,
    pub attributes: Vec<(String, Attribute)>,
}

pub struct MachineSpec {
    pub version: String,
    /// As a real chip's, such as "TPU v5 lite".
    pub device_kind: String,
    /// Of each device.
    pub hbm_bytes: u64,
    pub devices: Vec<DeviceSpec>,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    pub peak_bytes: u64,
    pub allocations: u64,
    pub largest_bytes: u64,
}

pub struct Hbm {
    pub device: usize,
    pub capacity: u64,
    usage: Mutex<Usage>,
}

/// Some of a device's HBM, which is free again when this is dropped.
pub struct Allocation {
    pub hbm: &'static Hbm,
    bytes: u64,
}

impl Hbm {
    pub fn new(device: usize, capacity: u64) -> Hbm {
        Hbm { device, capacity, usage: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        *lock(&self.usage)
    }

    pub fn allocate(&'static self, bytes: u64, purpose: impl FnOnce() -> String) -> Result<Allocation> {
        let mut usage = lock(&self.usage);
        let free = self.capacity - usage.bytes;
        if bytes > free {
            let [wanted, free, capacity] = [bytes, free, self.capacity].map(|bytes| bytes as f64 / f64::from(1 << 20));
            return Err(Code::ResourceExhausted.because(format!(
                "Out of memory: {} needs {wanted:.1} MiB of HBM on device {}, padding included, and {free:.1} of its \
                 {capacity:.1} MiB are free",
                purpose(),
                self.device
            )));
        }
        usage.bytes += bytes;
        usage.allocations += 1;
        (usage.peak_bytes, usage.largest_bytes) = (usage.peak_bytes.max(usage.bytes), usage.largest_bytes.max(bytes));
        Ok(Allocation { hbm: self, bytes })
    }
}

impl Allocation {
    /// So many of its bytes, as an allocation of their own.
    pub fn split_off(&mut self, bytes: u64) -> Allocation {
        self.bytes -= bytes;
        Allocation { hbm: self.hbm, bytes }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.hbm.usage).bytes -= self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_free_again_once_all_its_parts_are_dropped() {
        let hbm = &*Box::leak(Box::new(Hbm::new(0, 100)));
        let mut whole = hbm.allocate(80, String::new).unwrap();
        let part = whole.split_off(30);
        assert_eq!(hbm.allocate(21, String::new).err().map(|error| error.code), Some(Code::ResourceExhausted));
        drop(whole);
        assert_eq!(hbm.usage().bytes, 30);
        drop(part);
        assert_eq!((hbm.usage().bytes, hbm.usage().peak_bytes), (0, 80));
    }
}
