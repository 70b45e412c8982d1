//! A map from nests, without hashing. Nearly every class has one nest at the most.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::body::NestId;
use super::regions::Region;
use crate::rewrite::classes::{ClassId, Classes};

/// For each class, its entries in the order of their regions.
pub struct NestMap<T>(Vec<SmallVec<[(Region, T); 1]>>);

impl<T> NestMap<T> {
    pub fn new(classes: &Classes) -> Self {
        NestMap(classes.all.keys().map(|_| SmallVec::new()).collect())
    }

    pub fn get(&self, nest: NestId) -> Option<&T> {
        let entry = self.0[nest.class.index()].iter().find(|entry| entry.0 == nest.region)?;
        Some(&entry.1)
    }

    pub fn contains(&self, nest: NestId) -> bool {
        self.get(nest).is_some()
    }

    pub fn nests_of(&self, class: ClassId) -> impl Iterator<Item = NestId> + '_ {
        self.0[class.index()].iter().map(move |&(region, _)| NestId { class, region })
    }

    /// Sets an entry, or with `None` removes it. Gives what was there.
    pub fn replace(&mut self, nest: NestId, new: Option<T>) -> Option<T> {
        let entries = &mut self.0[nest.class.index()];
        match (entries.binary_search_by_key(&nest.region, |entry| entry.0), new) {
            (Ok(at), Some(new)) => Some(std::mem::replace(&mut entries[at].1, new)),
            (Ok(at), None) => Some(entries.remove(at).1),
            (Err(at), Some(new)) => {
                entries.insert(at, (nest.region, new));
                None
            }
            (Err(_), None) => None,
        }
    }

    #[cfg(test)]
    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().map(|entry| &entry.1)
    }
}
