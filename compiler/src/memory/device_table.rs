//! The numbers in which devices differ. They lie in HBM with a row for each device, which it copies to the top of SMEM.

use indexmap::IndexSet;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Constant, LANES, Target};

use super::{Memory, Place};
use crate::Error;
use crate::abi::smem;
use crate::communicator::Column;
use crate::fuse::TiledProgram;
use crate::nest::{Amount, Remote};

pub struct DeviceTable {
    pub columns: IndexSet<Column>,
    pub in_hbm: Place,
    pub own_row: Place,
}

impl Memory {
    pub(super) fn place_device_table(&mut self, program: &TiledProgram, target: &Target) -> Result<(), Error> {
        let amounts = program.remote_work().flat_map(Remote::amounts);
        let columns: IndexSet<Column> = amounts.flat_map(Amount::columns).cloned().collect();
        let Some(devices) = columns.first().map(|column| column.values().len()) else { return Ok(()) };
        let (width, free_words) = (columns.len(), (target.smem_words() - smem::SCALARS) as usize);
        // A quarter is left for the program's own scalars.
        let room = free_words / 4 * 3;
        if width > room {
            return Err(Error::Program(format!(
                "the collectives need {width} words of SMEM on each device for its peers, and {} has room for {room}. \
                 Groups that lie along the slice's axes need far fewer",
                target.name
            )));
        }
        let words = (devices * width).next_multiple_of(LANES);
        let in_hbm = Place { space: Space::Hbm, address: self.reserve(words), words };
        let rows = (0..devices).flat_map(|device| columns.iter().map(move |column| column.values()[device]));
        let bytes = rows.flat_map(i32::to_le_bytes).collect();
        self.constants.push(Constant { hbm_address: 4 * in_hbm.address as u64, bytes });
        let own_row = Place { space: Space::Smem, address: target.smem_words() as usize - width, words: width };
        self.device_table = Some(DeviceTable { columns, in_hbm, own_row });
        Ok(())
    }
}
