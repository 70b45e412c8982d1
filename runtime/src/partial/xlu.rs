//! An XLU on vregs that are known in part. The marks of unknown bits take the same way through it as the words.

use std::collections::VecDeque;

use tpuc_isa::{LANES, Opcode, TRANSPOSE_VREGS};

use super::vreg::{PartialVreg, spread, tabulated};
use crate::values::{Host, Pool, Vreg, Xlu};

pub struct PartialXlu {
    real: Xlu,
    pool: Pool,
    /// The vregs so far of a tile to transpose.
    tile: Vec<PartialVreg>,
    knows_pattern: bool,
    results: VecDeque<PartialVreg>,
}

impl PartialXlu {
    pub fn new(host: Host) -> Self {
        let (pool, tile, results) = Default::default();
        PartialXlu { real: Xlu::new(host), pool, tile, knows_pattern: false, results }
    }

    pub fn forget(&mut self) {
        self.tile.clear();
        self.knows_pattern = false;
        self.results.clear();
    }

    pub fn pop(&mut self) -> PartialVreg {
        self.results.pop_front().unwrap_or_default()
    }

    /// `lane` is the second operand of a rotate or a broadcast, if it is known.
    pub fn push(&mut self, opcode: Opcode, source: &PartialVreg, lane: Option<u32>) {
        match opcode {
            Opcode::XluSetPattern => {
                self.knows_pattern = source.is_known();
                self.real.push(opcode, source.words(), 0, &mut self.pool);
            }
            Opcode::XluTranspose => {
                self.tile.push(source.clone());
                if self.tile.len() == TRANSPOSE_VREGS as usize {
                    let tile = std::mem::take(&mut self.tile);
                    self.work_on(opcode, &tile, 0);
                }
            }
            Opcode::XluPermute if !self.knows_pattern => self.results.push_back(PartialVreg::Unknown),
            _ => match lane {
                Some(lane) => self.work_on(opcode, std::slice::from_ref(source), lane),
                None => self.results.push_back(PartialVreg::Unknown),
            },
        }
    }

    /// Gives as many results as there are `vregs`.
    fn work_on(&mut self, opcode: Opcode, vregs: &[PartialVreg], lane: u32) {
        if vregs.iter().all(PartialVreg::is_unknown) {
            return self.results.extend(vregs.iter().cloned());
        }
        let mut through_unit = |part: fn(&PartialVreg) -> &Vreg| -> Vec<Box<Vreg>> {
            vregs.iter().for_each(|vreg| self.real.push(opcode, part(vreg), lane, &mut self.pool));
            std::iter::from_fn(|| self.real.pop()).collect()
        };
        let words = through_unit(PartialVreg::words);
        let unknown = match opcode {
            Opcode::XluSumF | Opcode::XluMaxF | Opcode::XluMinF => {
                let of_rows = vregs[0].unknown_bits().map(|row| spread(row.iter().fold(0, |any, bits| any | bits)));
                vec![tabulated(|index| of_rows[index / LANES])]
            }
            _ => through_unit(PartialVreg::unknown_bits),
        };
        self.results.extend(words.into_iter().zip(unknown).map(|(words, unknown)| PartialVreg::new(words, unknown)));
    }
}
