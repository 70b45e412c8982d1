//! Loads and stores: their addresses, and the checks that come before any word moves.

use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{LANES, Opcode, SUBLANES};

use super::{Processor, Tensors};
use crate::FaultKind;
use crate::decode::Op;
use crate::digest::RowRange;
use crate::dma::{Access, Footprint};
use crate::error::Outcome;
use crate::values::Rows;

const ROW: u64 = LANES as u64;

impl Processor<'_> {
    pub(super) fn load_scalar(&mut self, op: &Op) -> Outcome {
        let address = self.smem_address(op, 0, 1, Access::Read)?;
        self.scalars.set_result(op, self.smem.get(address));
        Ok(())
    }

    pub(super) fn store_scalar(&mut self, op: &Op) -> Outcome {
        let address = self.smem_address(op, 0, 1, Access::Write)?;
        self.smem.set(address, self.scalars.operand(op, 1));
        Ok(())
    }

    /// The address in an operand, once it is clear that `length` words there may be touched.
    #[inline]
    pub(super) fn smem_address(&self, op: &Op, operand: usize, length: u64, access: Access) -> Outcome<usize> {
        let first = u64::from(self.scalars.operand(op, operand).require("an SMEM address")?);
        let size = self.smem_words;
        if first + length > size {
            let name = op.opcode.mnemonic();
            let words = Footprint::contiguous(first, length);
            return Err(FaultKind::Range.alone(format_args!("`{name}` {access} {words} of SMEM, which has {size:#x}")));
        }
        if !self.dma.claims.is_clear(Space::Smem, access, first, first + length - 1) {
            self.dma.claims.check(
                Space::Smem,
                access,
                &Footprint::contiguous(first, length),
                format_args!("`{}`", op.opcode.mnemonic()),
            )?;
        }
        Ok(first as usize)
    }

    #[inline(always)]
    pub(super) fn load_vector(&mut self, op: &Op) -> Outcome {
        // Unknown sublanes cannot change the timing; they only go unchecked.
        let enabled = self.scalars.operand(op, 3).value();
        let rows = self.vmem_rows(op, 0, enabled.unwrap_or(0) as u8, Access::Read)?;
        self.watch_rows(op, rows, Access::Read)?;
        match &mut self.tensors {
            Tensors::All(values) => values.load(op, rows),
            Tensors::Partial(partial) => partial.load(op, enabled.map(|_| rows)),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn store_vector(&mut self, op: &Op) -> Outcome {
        let rows = self.vmem_rows(op, 1, u8::MAX, Access::Write)?;
        self.watch_rows(op, rows, Access::Write)?;
        match &mut self.tensors {
            Tensors::All(values) => values.store(op, rows),
            Tensors::Partial(partial) => partial.store(op, rows),
        }
        Ok(())
    }

    /// The rows of a range, if its base is known and they all lie in VMEM.
    #[inline(always)]
    pub(super) fn rows_of(&self, range: &RowRange) -> Option<Range<u64>> {
        let base = i64::from(self.scalars.get(range.base).value()?);
        let (low, high) = (u64::try_from(base + range.low).ok()?, (base + range.high) as u64);
        (high < self.vmem_rows).then_some(low..high + 1)
    }

    /// Whether loads or stores within some rows would change nothing in a timing-only run that follows no vregs.
    #[inline(always)]
    pub(super) fn can_pass_over(&self, access: Access, rows: Range<u64>) -> bool {
        let Tensors::Partial(partial) = &self.tensors else { return false };
        let words = rows.start * ROW..rows.end * ROW;
        self.dma.claims.is_clear(Space::Vmem, access, words.start, words.end - 1)
            && (access == Access::Read || !partial.knows_any_of_vmem(words))
    }

    #[inline(always)]
    fn watch_rows(&mut self, op: &Op, rows: Rows, access: Access) -> Outcome {
        self.race_detector_mut()
            .map_or(Ok(()), |detector| detector.touch_rows(rows, access, op.opcode.mnemonic(), op.address))
    }

    /// The rows named by the base, offset and stride from operand `base` on, once it is clear that they may be touched.
    #[inline(always)]
    fn vmem_rows(&self, op: &Op, base: usize, enabled: u8, access: Access) -> Outcome<Rows> {
        let first = self.scalars.operand(op, base).require("a VMEM address")?.wrapping_add(op.literals[base + 1]);
        let rows = Rows { first: first as i32, stride: op.literals[base + 2] as i32, enabled };
        let (first, last) = (rows.row(0), rows.row(SUBLANES - 1));
        let (low, high) = (first.min(last), first.max(last));
        let is_plainly_safe = low >= 0
            && high < self.vmem_rows as i64
            && self.dma.claims.is_clear(Space::Vmem, access, low as u64 * ROW, high as u64 * ROW + ROW - 1);
        if !is_plainly_safe {
            self.check_each_word(op, rows, access)?;
        }
        Ok(rows)
    }

    #[inline(never)]
    fn check_each_word(&self, op: &Op, rows: Rows, access: Access) -> Outcome {
        let (name, size) = (op.opcode.mnemonic(), self.program.target.vmem_rows());
        for sublane in (0..SUBLANES).filter(|&sublane| rows.is_enabled(sublane)) {
            let row = rows.row(sublane);
            let check = |lane: usize, length: u64| {
                if !(0..size.into()).contains(&row) {
                    return Err(
                        FaultKind::Range.alone(format_args!("`{name}` {access} row {row} of VMEM, which has {size}"))
                    );
                }
                let words = Footprint::contiguous(row as u64 * ROW + lane as u64, length);
                self.dma.claims.check(Space::Vmem, access, &words, format_args!("`{name}`, at row {row},"))
            };
            match (check(0, ROW), op.opcode, &self.tensors) {
                (Err(_), Opcode::VStoreMasked, Tensors::All(values)) => {
                    let mask = &values.operand(op, 4)[sublane];
                    (0..LANES).filter(|&lane| mask[lane] != 0).try_for_each(|lane| check(lane, 1))?;
                }
                // Without its mask, a store cannot be blamed.
                (_, Opcode::VStoreMasked, _) => {}
                (whole_row, ..) => whole_row?,
            }
        }
        Ok(())
    }
}
