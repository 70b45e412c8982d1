//! Devices. Each is also its own description, and has one memory.

use std::sync::{Mutex, OnceLock};

use super::client::Client;
use super::values::{Both, CountFirst, Handle, List, NamedValue, NothingToFree};
use crate::lock;
use crate::machine::Hbm;

pub const MEMORY_KIND: &str = "device";

pub struct Device {
    pub client: &'static Client,
    pub hbm: Hbm,
    attributes: Vec<NamedValue>,
    memory: OnceLock<&'static Memory>,
}

/// `PJRT_Memory`. The caller attaches its own objects to it, through the methods that it begins with.
#[repr(C)]
pub struct Memory {
    methods: &'static Methods,
    pub device: &'static Device,
    /// The addresses of each key and of its value.
    attached: Mutex<Vec<(usize, usize)>>,
}

#[repr(C)]
struct Methods {
    size: usize,
    extensions: usize,
    size_of_a_memory: usize,
    attached: extern "C" fn(&Memory, usize) -> usize,
    attach: extern "C" fn(&Memory, usize, usize, usize),
}

static METHODS: Methods = {
    extern "C" fn attached(memory: &Memory, key: usize) -> usize {
        lock(&memory.attached).iter().rfind(|entry| entry.0 == key).map_or(0, |entry| entry.1)
    }
    // A memory is never destroyed, and so neither is what is attached to it.
    extern "C" fn attach(memory: &Memory, key: usize, value: usize, _destructor: usize) {
        lock(&memory.attached).push((key, value));
    }
    Methods { size: size_of::<Methods>(), extensions: 0, size_of_a_memory: size_of::<Memory>(), attached, attach }
};

impl Device {
    pub fn new(client: &'static Client, id: usize) -> &'static Device {
        let attributes = client.spec.devices[id].attributes.iter().map(|(name, value)| NamedValue::of(name, value));
        let hbm = Hbm::new(id, client.spec.hbm_bytes);
        Box::leak(Box::new(Device { client, hbm, attributes: attributes.collect(), memory: OnceLock::new() }))
    }

    pub fn memory(&'static self) -> &'static Memory {
        self.memories()[0]
    }

    fn memories(&'static self) -> &'static [&'static Memory] {
        let new = || &*Box::leak(Box::new(Memory { methods: &METHODS, device: self, attached: Mutex::default() }));
        std::slice::from_ref(self.memory.get_or_init(new))
    }

    fn description(&self) -> List<u8> {
        List::text(&self.client.spec.devices[self.hbm.device].description)
    }
}

#[repr(C)]
struct Statistic {
    value: u64,
    is_set: bool,
}

#[repr(C)]
struct Statistics {
    bytes_in_use: u64,
    /// The peak, the count of allocations, the largest of those, and the limit.
    others: [Statistic; 4],
    /// Of reservations and pools, which tpuc lacks. They must be marked as unset, as the caller does not clear them.
    unknown: [Statistic; 6],
}

entry! {
    fn id(device: &'static Device) -> i32 {
        Ok(device.hbm.device as i32)
    }

    /// The index of the one process, and the number of the one kind of memory.
    fn zero(_object: usize) -> i32 {
        Ok(0)
    }

    fn is_addressable(_device: &'static Device) -> bool {
        Ok(true)
    }

    fn as_description(device: &'static Device) -> &'static Device {
        Ok(device)
    }

    fn attributes_of_description(device: &'static Device) -> CountFirst<NamedValue> {
        Ok(CountFirst::of(&device.attributes))
    }

    fn attributes(device: &'static Device) -> Both<List<NamedValue>, NothingToFree> {
        Ok(Both(List::of(&device.attributes), NothingToFree::NEW))
    }

    fn kind(device: &'static Device) -> List<u8> {
        Ok(List::text(&device.client.spec.device_kind))
    }

    fn to_string(device: &'static Device) -> List<u8> {
        Ok(device.description())
    }

    fn memories(device: &'static Device) -> List<&'static Memory> {
        Ok(List::of(device.memories()))
    }

    fn default_memory(device: &'static Device) -> &'static Memory {
        Ok(device.memory())
    }

    fn statistics(device: &'static Device) -> Statistics {
        let usage = device.hbm.usage();
        let others = [usage.peak_bytes, usage.allocations, usage.largest_bytes, device.hbm.capacity];
        let others = others.map(|value| Statistic { value, is_set: true });
        Ok(Statistics { bytes_in_use: usage.bytes, others, unknown: [const { Statistic { value: 0, is_set: false } }; 6] })
    }

    fn memory_id(memory: Handle<Memory>) -> i32 {
        Ok(memory.device.hbm.device as i32)
    }

    fn memory_kind(_memory: Handle<Memory>) -> List<u8> {
        Ok(List::text(MEMORY_KIND))
    }

    fn memory_to_string(memory: Handle<Memory>) -> List<u8> {
        Ok(memory.device.description())
    }

    fn devices_of_memory(memory: &'static Memory) -> List<&'static Device> {
        Ok(List::of(std::slice::from_ref(&memory.device)))
    }
}
