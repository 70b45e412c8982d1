//! What a core of a slice does first: it finds out which it is.

use super::{Builder, space_of};
use crate::abi::smem;
use crate::kernel::{Action, Dimension, Dma, Expr, RefId, Reference, Space, Statement};

impl Builder<'_> {
    /// All of main, given a way to write the program's own statements.
    pub(super) fn with_prologue(&mut self, body: impl FnOnce(&mut Self) -> Vec<Statement>) -> Vec<Statement> {
        if self.memory.device_table.is_none() && self.cores_per_device == 1 {
            return body(self);
        }
        // No kernel has begun, so the words of a kernel's counters are free.
        let [core, place] =
            [smem::STEP, smem::BATCH].map(|word| self.declare(Reference::single(Space::Smem, 1), Some(word as usize)));
        let mut main = vec![Statement::Remote { actions: vec![Action::Locate { result: core }], step: None }];
        let mut work = self.fetch_own_row(core);
        work.extend(body(self));
        if self.cores_per_device == 1 {
            main.extend(work);
            return main;
        }
        main.push(Statement::Set { result: place, value: Expr::load(core.at(0)) % self.cores_per_device, step: None });
        main.push(Statement::Switch { selector: place, branches: vec![work, Vec::new()] });
        main
    }

    fn fetch_own_row(&mut self, core: RefId) -> Vec<Statement> {
        let Some(table) = &self.memory.device_table else { return Vec::new() };
        let [all, own] = [table.in_hbm, table.own_row]
            .map(|it| self.declare(Reference::single(space_of(it), it.words), Some(it.address)));
        self.exchanges.own_row = Some(own);
        let (width, semaphore) = (table.own_row.words, self.declare(Reference::single(Space::Flags, 1), None).at(0));
        let dma = Dma {
            source: all.at(Expr::load(core.at(0)) / self.cores_per_device * width),
            destination: own.at(0),
            dimensions: vec![Dimension::contiguous(width)],
            semaphore: semaphore.clone(),
        };
        vec![
            Statement::Start(dma),
            Statement::Wait { semaphore, count: 1.into(), what: "the device's peers".to_owned() },
        ]
    }
}
