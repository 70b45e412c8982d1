//! What a core of a slice does first: it fetches its device's row of the device table.

use super::{Builder, space_of};
use crate::abi::smem;
use crate::kernel::{Action, Dimension, Dma, Expr, Reference, Space, Statement};
use crate::memory::Place;

impl Builder<'_> {
    pub(super) fn prologue(&mut self) -> Vec<Statement> {
        let Some(table) = &self.memory.device_table else { return Vec::new() };
        let declare = |place: Place| self.declare(Reference::single(space_of(place), place.words), Some(place.address));
        let ([all, own], width) = ([table.in_hbm, table.own_row].map(declare), table.own_row.words);
        self.exchanges.own_row = Some(own);
        // No kernel has begun, so the word of a kernel's step is free.
        let core = self.declare(Reference::single(Space::Smem, 1), Some(smem::STEP as usize));
        let semaphore = self.semaphore().at(0);
        let dma = Dma {
            source: all.at(Expr::load(core.at(0)) / self.cores_per_device * width),
            destination: own.at(0),
            dimensions: vec![Dimension::contiguous(width)],
            semaphore: semaphore.clone(),
        };
        vec![
            Statement::Remote { actions: vec![Action::Locate { result: core }], step: None },
            Statement::Start(dma),
            Statement::Wait { semaphore, count: 1.into(), what: "the device's peers".to_owned() },
        ]
    }
}
