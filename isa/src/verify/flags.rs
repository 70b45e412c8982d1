//! Sync flags, and the DMAs in flight on them.

use super::imem::Overlay;

/// A flag that is not at rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Flag {
    number: u32,
    /// What the flag will hold once all its DMAs are done.
    pub eventual: i64,
    /// DMAs that no WAIT has proved done.
    pub in_flight: u32,
    /// The code that some of them fetch.
    pub fetching: Vec<Overlay>,
}

/// The flags that are not at rest, in order of number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Flags(Vec<Flag>);

impl Flags {
    pub fn update<T>(&mut self, number: u32, change: impl FnOnce(&mut Flag) -> T) -> T {
        let index = self.0.binary_search_by_key(&number, |flag| flag.number).unwrap_or_else(|index| {
            self.0.insert(index, Flag { number, ..Flag::default() });
            index
        });
        let outcome = change(&mut self.0[index]);
        if self.0[index].eventual == 0 && self.0[index].in_flight == 0 {
            self.0.remove(index);
        }
        outcome
    }

    pub fn is_at_rest(&self, number: u32) -> bool {
        self.0.iter().all(|flag| flag.number != number)
    }

    pub fn size(&self) -> usize {
        self.0.iter().map(|flag| 1 + flag.fetching.len()).sum()
    }

    pub fn in_flight(&self) -> u32 {
        self.0.iter().map(|flag| flag.in_flight).sum()
    }

    /// A flag with a DMA in flight.
    pub fn busy(&self) -> Option<u32> {
        self.0.iter().find(|flag| flag.in_flight > 0).map(|flag| flag.number)
    }

    /// The flag of a fetch in flight that writes between these IMEM addresses.
    pub fn fetching(&self, start: u32, end: u32) -> Option<u32> {
        self.0
            .iter()
            .find(|flag| flag.fetching.iter().any(|overlay| overlay.overlaps(start, end)))
            .map(|flag| flag.number)
    }
}
