//! HBM, CMEM or VMEM, of which little is known. It takes room only for that.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use tpuc_isa::{LANES, SUBLANES};

use super::vreg::PartialVreg;
use crate::values::{Rows, Vreg};

/// A word, and a mask of its unknown bits.
pub type PartialWord = (u32, u32);
const UNKNOWN: PartialWord = (0, u32::MAX);

type Row = [PartialWord; LANES];

/// Addresses count words. Nothing lies both in a row and in an image.
#[derive(Default)]
pub struct SparseMemory<'a> {
    /// The rows of which anything is known, by number.
    rows: BTreeMap<usize, Box<Row>>,
    /// *Images*: constants and inputs by address, which need no copy until they are written to.
    images: BTreeMap<usize, Cow<'a, [u8]>>,
}

/// Cuts a range of words at the ends of rows, and gives each piece's row and lanes.
fn by_row(words: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let rows = words.start / LANES..words.end.div_ceil(LANES);
    rows.map(move |row| (row, words.start.saturating_sub(row * LANES)..(words.end - row * LANES).min(LANES)))
}

impl<'a> SparseMemory<'a> {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.images.is_empty()
    }

    /// Makes these bytes known. A last word that they do not fill stays unknown.
    pub fn place(&mut self, address: usize, bytes: Cow<'a, [u8]>) {
        self.forget(address..address + bytes.len().div_ceil(4));
        if bytes.len() >= 4 {
            self.images.insert(address, bytes);
        }
    }

    /// It may also say yes for a known word that only shares a row with these.
    pub fn knows_any(&self, words: Range<usize>) -> bool {
        let mut rows = self.rows.range(words.start / LANES..words.end.div_ceil(LANES));
        rows.next().is_some() || self.images_within(words).next().is_some()
    }

    fn images_within(&self, words: Range<usize>) -> impl Iterator<Item = (usize, &[u8])> {
        let before_the_end = self.images.range(..words.end).rev().map(|(&address, bytes)| (address, &**bytes));
        before_the_end.take_while(move |(address, bytes)| !words.is_empty() && address + bytes.len() / 4 > words.start)
    }

    pub fn word(&self, address: usize) -> Option<u32> {
        if let Some((word, 0)) = self.rows.get(&(address / LANES)).map(|row| row[address % LANES]) {
            return Some(word);
        }
        let (first, bytes) = self.images_within(address..address + 1).next()?;
        Some(u32::from_le_bytes(bytes.as_chunks::<4>().0[address - first]))
    }

    pub fn set_word(&mut self, address: usize, word: Option<u32>) {
        self.write(address, &[word.map_or(UNKNOWN, |word| (word, 0))]);
    }

    pub fn read(&self, words: Range<usize>) -> Vec<PartialWord> {
        let mut read = Vec::with_capacity(words.len());
        for (row, lanes) in by_row(words.clone()) {
            read.extend_from_slice(&self.rows.get(&row).map_or(&[UNKNOWN; LANES], |row| row)[lanes]);
        }
        for (address, bytes) in self.images_within(words.clone()) {
            let (held, first) = (bytes.as_chunks::<4>().0, address.max(words.start));
            for (place, &word) in read[first - words.start..].iter_mut().zip(&held[first - address..]) {
                *place = (u32::from_le_bytes(word), 0);
            }
        }
        read
    }

    pub fn write(&mut self, address: usize, words: &[PartialWord]) {
        self.unpack_images(address..address + words.len());
        self.write_rows(address, words);
    }

    pub fn forget(&mut self, words: Range<usize>) {
        self.unpack_images(words.clone());
        let rows = self.rows.range(words.start / LANES..words.end.div_ceil(LANES));
        for row in rows.map(|(&row, _)| row).collect::<Vec<_>>() {
            let (first, end) = (words.start.max(row * LANES), words.end.min((row + 1) * LANES));
            self.write_rows(first, &[UNKNOWN; LANES][..end - first]);
        }
    }

    fn write_rows(&mut self, address: usize, mut words: &[PartialWord]) {
        let is_unknown = |words: &[PartialWord]| words.iter().all(|word| word.1 == u32::MAX);
        for (number, lanes) in by_row(address..address + words.len()) {
            let piece;
            (piece, words) = words.split_at(lanes.len());
            if !is_unknown(piece) {
                self.rows.entry(number).or_insert_with(|| Box::new([UNKNOWN; LANES]))[lanes].copy_from_slice(piece);
            } else if let Some(row) = self.rows.get_mut(&number) {
                row[lanes].fill(UNKNOWN);
                if is_unknown(&row[..]) {
                    self.rows.remove(&number);
                }
            }
        }
    }

    /// Turns the images that hold any of these words into rows.
    fn unpack_images(&mut self, words: Range<usize>) {
        let addresses: Vec<usize> = self.images_within(words).map(|(address, _)| address).collect();
        for address in addresses {
            let bytes = self.images.remove(&address).expect("it was just found");
            for (words, first) in bytes.as_chunks::<4>().0.chunks(LANES).zip((address..).step_by(LANES)) {
                let words: Vec<PartialWord> = words.iter().map(|&word| (u32::from_le_bytes(word), 0)).collect();
                self.write_rows(first, &words);
            }
        }
    }

    /// The rows of a vreg that lie in memory. A masked store may name others, which it does not touch.
    fn rows_of(rows: Rows) -> impl Iterator<Item = (usize, usize)> {
        let enabled = (0..SUBLANES).filter(move |&sublane| rows.is_enabled(sublane));
        enabled.filter_map(move |sublane| Some((sublane, usize::try_from(rows.row(sublane)).ok()?)))
    }

    fn knows_any_of(&self, rows: Rows) -> bool {
        let (first, last) = (rows.row(0).max(0) as usize, rows.row(SUBLANES - 1).max(0) as usize);
        self.rows.range(first.min(last)..=first.max(last)).next().is_some()
    }

    /// For VMEM, which has no images.
    pub fn load(&self, rows: Rows) -> PartialVreg {
        if rows.enabled == u8::MAX && !self.knows_any_of(rows) {
            return PartialVreg::Unknown;
        }
        let (mut words, mut unknown) = (Vreg::filled(0), Vreg::filled(0));
        for (sublane, row) in Self::rows_of(rows) {
            for (lane, &word) in self.rows.get(&row).map_or(&[UNKNOWN; LANES], |row| row).iter().enumerate() {
                (words[sublane][lane], unknown[sublane][lane]) = word;
            }
        }
        PartialVreg::new(words, unknown)
    }

    /// For VMEM, which has no images.
    pub fn store(&mut self, rows: Rows, vreg: &PartialVreg) {
        if vreg.is_unknown() && !self.knows_any_of(rows) {
            return;
        }
        let (words, unknown) = (vreg.words(), vreg.unknown_bits());
        for (sublane, row) in Self::rows_of(rows) {
            let partial: Row = std::array::from_fn(|lane| (words[sublane][lane], unknown[sublane][lane]));
            self.write_rows(row * LANES, &partial);
        }
    }
}
