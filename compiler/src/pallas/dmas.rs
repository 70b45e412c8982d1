//! Starts the author's DMAs, on this core or towards another.

use tpuc_frontend::ir::BinaryOp::Subtract;
use tpuc_frontend::ir::kernel::{self, Dma, Element, Peer, Space};
use tpuc_tensor::ElementType::S32;

use super::Expander;
use super::transfers::Piece;
use crate::Error;
use crate::nest::{Amount, Base, Descriptor, Effect, Home, Location};

impl Expander<'_> {
    /// The number of a peer's core. Without a slice there is only this one.
    pub(super) fn core_of(&mut self, peer: Peer) -> Option<Amount> {
        self.interface.pod.as_ref()?;
        let mut device = self.amount(peer.device);
        if let Some(table) = self.devices_by_number {
            let scalar = self.new_scalar();
            self.emit(Effect::Load {
                scalar: Location::of(scalar),
                from: Location { base: Base::Buffer(table), offset: device },
            });
            device = Amount::Scalar(scalar);
        }
        Some(device * self.interface.cores_per_device() + self.amount(peer.core))
    }

    pub(super) fn start(&mut self, dma: &Dma) -> Result<(), Error> {
        let (pieces, core) = (self.pieces(dma, self.origin)?, dma.remote.and_then(|(peer, _)| self.core_of(peer)));
        let spaces = [&dma.source, &dma.destination].map(|view| self.kernel.memories[view.memory].space);
        if spaces.contains(&Space::Smem) && spaces.iter().all(|space| matches!(space, Space::Smem | Space::Vmem)) {
            self.copy_through_hbm(dma, pieces, usize::from(spaces[1] == Space::Smem))?;
            return self.add_the_rest(dma.semaphore, dma.amount, 0, None);
        }
        self.add_the_rest(dma.semaphore, dma.amount, pieces.len(), core.clone())?;
        let mut semaphore = self.flag(dma.semaphore);
        let receiver = core.map(|core| (core, semaphore.clone()));
        if let Some((_, sent)) = dma.remote {
            self.add_the_rest(sent, dma.amount, if receiver.is_some() { pieces.len() } else { 0 }, None)?;
            semaphore = if receiver.is_some() { self.flag(sent) } else { semaphore };
        }
        pieces.into_iter().try_for_each(|piece| self.start_piece(piece, semaphore.clone(), receiver.clone()))
    }

    fn start_piece(
        &mut self,
        piece: Piece,
        semaphore: Location,
        receiver: Option<(Amount, Location)>,
    ) -> Result<(), Error> {
        let [source, destination] = piece.ends;
        let dimensions = piece.dimensions.into_iter().map(|(count, strides)| (self.amount(count), strides)).collect();
        self.emit_if_it_fits(Effect::Start(Descriptor { source, destination, dimensions, semaphore, receiver }))
    }

    /// Starts the pieces and waits for them, on a semaphore of the compiler's own.
    pub(super) fn copy_at_once(&mut self, pieces: Vec<Piece>, what: &str) -> Result<(), Error> {
        let base = Base::Semaphores { number: self.kernel.memories.len(), count: 1 };
        let (semaphore, count) = (Location { base, offset: 0.into() }, pieces.len().into());
        pieces.into_iter().try_for_each(|piece| self.start_piece(piece, semaphore.clone(), None))?;
        self.emit(Effect::Wait { semaphore, count, what: what.to_owned() });
        Ok(())
    }

    /// The machine's DMAs join SMEM only to HBM. Each core has a buffer there that is laid out as the one in SMEM. `side` is
    /// the end that lies in SMEM: 0 for the source, and 1 for the destination.
    fn copy_through_hbm(&mut self, dma: &Dma, pieces: Vec<Piece>, side: usize) -> Result<(), Error> {
        let memory = &self.kernel.memories[[&dma.source, &dma.destination][side].memory];
        let words = memory.rows * memory.columns;
        let buffer = self.new_buffer(S32, &[self.cores * words], Home::Temporary, 1, self.source(self.origin));
        let first = self.own_core.map_or(Amount::Constant(0), Amount::Scalar) * words;
        for end_in_hbm in [1, 0] {
            let mut leg = pieces.clone();
            for Piece { ends, dimensions } in &mut leg {
                ends[end_in_hbm] =
                    Location { base: Base::Buffer(buffer), offset: first.clone() + ends[side].offset.clone() };
                dimensions.iter_mut().for_each(|(_, strides)| strides[end_in_hbm] = strides[side]);
            }
            self.copy_at_once(leg, &format!("{} to pass through HBM", memory.name))?;
        }
        Ok(())
    }

    /// Adds to a semaphore what an amount counts for, less what so many DMAs will add.
    fn add_the_rest(
        &mut self,
        semaphore: Element,
        amount: kernel::Amount,
        dmas: usize,
        core: Option<Amount>,
    ) -> Result<(), Error> {
        let count = self.count(semaphore, amount)?;
        let rest = self.scalars.by(Subtract, count, dmas);
        if self.scalars.as_constant(rest) != Some(0) {
            let (semaphore, count) = (self.flag(semaphore), self.amount(rest));
            self.emit(Effect::Signal { semaphore, count, core });
        }
        Ok(())
    }
}
