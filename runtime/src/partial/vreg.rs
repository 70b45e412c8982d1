//! A vreg of which some bits are known.

use std::sync::Arc;
use std::sync::LazyLock;

use crate::values::Vreg;

pub static ZEROS: LazyLock<Box<Vreg>> = LazyLock::new(|| Vreg::filled(0));
pub static ONES: LazyLock<Box<Vreg>> = LazyLock::new(|| Vreg::filled(u32::MAX));

#[derive(Clone, Default)]
pub enum PartialVreg {
    /// Nearly every vreg is unknown, so this case must cost nothing.
    #[default]
    Unknown,
    #[expect(clippy::redundant_allocation, reason = "results come in boxes, and to unbox one would copy 4 KiB")]
    Known(Arc<Box<Vreg>>),
    /// The words, and a mask of their unknown bits. Those bits of the words may hold anything.
    Mixed(Arc<[Box<Vreg>; 2]>),
}

impl PartialVreg {
    pub fn known(words: Box<Vreg>) -> PartialVreg {
        PartialVreg::Known(Arc::new(words))
    }

    pub fn new(words: Box<Vreg>, unknown: Box<Vreg>) -> PartialVreg {
        let masks = unknown.as_flattened();
        if masks.iter().fold(0, |any, mask| any | mask) == 0 {
            PartialVreg::known(words)
        } else if masks.iter().fold(u32::MAX, |all, mask| all & mask) == u32::MAX {
            PartialVreg::Unknown
        } else {
            PartialVreg::Mixed(Arc::new([words, unknown]))
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, PartialVreg::Unknown)
    }

    pub fn is_known(&self) -> bool {
        matches!(self, PartialVreg::Known(_))
    }

    pub fn words(&self) -> &Vreg {
        match self {
            PartialVreg::Unknown => &ZEROS,
            PartialVreg::Known(words) => words,
            PartialVreg::Mixed(both) => &both[0],
        }
    }

    pub fn unknown_bits(&self) -> &Vreg {
        match self {
            PartialVreg::Unknown => &ONES,
            PartialVreg::Known(_) => &ZEROS,
            PartialVreg::Mixed(both) => &both[1],
        }
    }

    pub fn first_word(&self) -> Option<u32> {
        (self.unknown_bits()[0][0] == 0).then(|| self.words()[0][0])
    }
}

/// The vreg whose words, counted row by row, `word` gives.
pub fn tabulated(word: impl Fn(usize) -> u32) -> Box<Vreg> {
    let mut vreg = Vreg::filled(0);
    vreg.as_flattened_mut().iter_mut().enumerate().for_each(|(index, place)| *place = word(index));
    vreg
}

/// All ones if any bit is set.
pub fn spread(bits: u32) -> u32 {
    if bits == 0 { 0 } else { u32::MAX }
}
