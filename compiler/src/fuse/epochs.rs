//! Where work lies among the collectives. Its *epoch* is the last one that it waits for, and the first that waits for
//! it.
//!
//! A kernel waits for all that any of its nests does. So to merge unrelated nests from different epochs would make one
//! wait for a collective that it could have run beside, or hold up a collective that could have begun.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::nest::{BufferId, ExchangeId, Nest};

/// A series of exchanges is named by its first.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Epoch {
    /// The last series that the work waits for, and the first that waits for it.
    after: Option<ExchangeId>,
    before: Option<ExchangeId>,
    /// Whether it is the arithmetic of that one series.
    pub is_of_a_collective: bool,
}

fn earlier(a: Option<ExchangeId>, b: Option<ExchangeId>) -> Option<ExchangeId> {
    a.into_iter().chain(b).min()
}

/// By each nest's address. The default has all work in one epoch.
#[derive(Default)]
pub struct Epochs(FxHashMap<usize, Epoch>);

fn series_of(nest: &Nest) -> Option<ExchangeId> {
    nest.as_stage().map(|(exchange, _)| *exchange.series.start())
}

impl Epochs {
    /// Of all the nests of a program, in order.
    pub fn of(nests: &[&Nest]) -> Epochs {
        // `open` is the series, if any, that has begun and not yet closed.
        let (mut epochs, mut open) = (Vec::new(), None);
        let [mut comes_from, mut goes_to] = [(); 2].map(|()| SecondaryMap::<BufferId, Option<ExchangeId>>::new());
        for nest in nests {
            let after = nest.reads().map(|buffer| comes_from[buffer]).fold(series_of(nest), Option::max);
            nest.writes().for_each(|buffer| comes_from[buffer] = comes_from[buffer].max(after));
            if let Some((exchange, stage)) = nest.as_stage() {
                open = series_of(nest).filter(|_| !exchange.closes_its_series(stage));
            }
            epochs.push(Epoch { after: open.or(after), before: open, is_of_a_collective: open.is_some() });
        }
        for (nest, epoch) in nests.iter().zip(&mut epochs).rev() {
            let before = nest.writes().map(|buffer| goes_to[buffer]).fold(series_of(nest), earlier);
            nest.reads().for_each(|buffer| goes_to[buffer] = earlier(goes_to[buffer], before));
            epoch.before = epoch.before.or(before);
        }
        Epochs(nests.iter().map(|&nest| std::ptr::from_ref(nest).addr()).zip(epochs).collect())
    }

    pub fn of_group<'a>(&self, nests: impl Iterator<Item = &'a Nest>) -> Epoch {
        let epochs = nests.filter_map(|nest| self.0.get(&std::ptr::from_ref(nest).addr()));
        epochs.fold(Epoch::default(), |all, one| Epoch {
            after: all.after.max(one.after),
            before: earlier(all.before, one.before),
            is_of_a_collective: all.is_of_a_collective || one.is_of_a_collective,
        })
    }
}
