//! The plugin and its client, which lives until the process ends.

use std::sync::OnceLock;

use super::devices::{Device, Memory};
use super::values::{Given, Handle, List, NamedValue, Uncounted};
use crate::error::{Code, Result};
use crate::{Attribute, MachineSpec, host};

pub struct Client {
    pub spec: MachineSpec,
    devices: OnceLock<Vec<&'static Device>>,
    memories: OnceLock<Vec<&'static Memory>>,
}

impl Client {
    fn new(spec: MachineSpec) -> &'static Client {
        let client = &*Box::leak(Box::new(Client { spec, devices: OnceLock::new(), memories: OnceLock::new() }));
        let devices =
            client.devices.get_or_init(|| (0..client.spec.devices.len()).map(|id| Device::new(client, id)).collect());
        client.memories.get_or_init(|| devices.iter().map(|device| device.memory()).collect());
        client
    }

    pub fn devices(&self) -> &[&'static Device] {
        self.devices.get().map_or(&[], Vec::as_slice)
    }

    pub fn device(&self, id: usize) -> Result<&'static Device> {
        let count = self.devices().len();
        self.devices()
            .get(id)
            .copied()
            .ok_or_else(|| Code::InvalidArgument.because(format!("there is no device {id}, of {count}")))
    }
}

entry! {
    fn plugin_attributes() -> List<NamedValue> {
        static VERSION: OnceLock<Attribute> = OnceLock::new();
        static ATTRIBUTES: OnceLock<[NamedValue; 1]> = OnceLock::new();
        let version = VERSION.get_or_init(|| Attribute::Integers(host().stablehlo_version().to_vec()));
        Ok(List::of(ATTRIBUTES.get_or_init(|| [NamedValue::of("stablehlo_current_version", version)])))
    }

    fn create(_options: Given<NamedValue>, _key_value_store: [usize; 4]) -> &'static Client {
        Ok(Client::new(host().machine()?))
    }

    fn platform_name(_client: Handle<Client>) -> List<u8> {
        Ok(List::text("tpuc"))
    }

    fn platform_version(client: Handle<Client>) -> List<u8> {
        Ok(List::text(&client.spec.version))
    }

    fn devices(client: Handle<Client>) -> List<&'static Device> {
        Ok(List::of(client.devices()))
    }

    fn look_up_device(client: Handle<Client>, id: u32) -> &'static Device {
        client.device(id as usize)
    }

    fn memories(client: Handle<Client>) -> List<&'static Memory> {
        Ok(List::of(client.memories.get().map_or(&[], Vec::as_slice)))
    }

    fn default_assignment(client: Handle<Client>, replicas: u32, partitions: u32, room: usize, ids: Uncounted<i32>) -> () {
        let count = replicas as usize * partitions as usize;
        client.device(count.saturating_sub(1))?;
        // SAFETY: it has so much room.
        unsafe { ids.fill((0..).take(count.min(room))) };
        Ok(())
    }
}
