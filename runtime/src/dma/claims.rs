//! The words that DMAs in flight read and write, which nothing else may touch.

use std::collections::VecDeque;
use std::fmt;

use tpuc_isa::descriptor::Space;

use super::{Footprint, Party, space_name};
use crate::FaultKind;
use crate::error::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Access::Read { "reads" } else { "writes" })
    }
}

struct Claim {
    words: Footprint,
    party: Party,
    /// The last word of this claim and of all before it in the list.
    reach: u64,
}

/// In order of first word, so that a search skips all but the claims whose bounds overlap.
#[derive(Default)]
struct List(VecDeque<Claim>);

impl List {
    #[inline]
    fn near(&self, first: u64, last: u64) -> impl Iterator<Item = &Claim> {
        let end = self.0.partition_point(|claim| claim.words.first <= last);
        self.0.range(..end).rev().take_while(move |claim| claim.reach >= first)
    }

    fn insert(&mut self, words: Footprint, party: Party) {
        let index = self.0.partition_point(|claim| claim.words.first <= words.first);
        let reach = self.0.range(..index).next_back().map_or(words.last, |before| before.reach.max(words.last));
        self.0.range_mut(index..).take_while(|later| later.reach < reach).for_each(|later| later.reach = reach);
        self.0.insert(index, Claim { words, party, reach });
    }

    fn release(&mut self, flag: u8) {
        let mut reach = 0;
        self.0.retain_mut(|claim| {
            let stays = claim.party.flag != flag;
            if stays {
                reach = claim.words.last.max(reach);
                claim.reach = reach;
            }
            stays
        });
    }
}

/// Indexed by space, then by access.
#[derive(Default)]
pub struct Claims([[List; 2]; Space::ALL.len()]);

impl Claims {
    pub fn add(&mut self, space: Space, access: Access, words: Footprint, party: Party) {
        self.0[space as usize][access as usize].insert(words, party);
    }

    pub fn release(&mut self, flag: u8) {
        self.0.iter_mut().flatten().for_each(|list| list.release(flag));
    }

    /// A quick test on bounds alone. Where it fails, [`Claims::check`] decides.
    #[inline]
    pub fn is_clear(&self, space: Space, access: Access, first: u64, last: u64) -> bool {
        let is_clear_of = |theirs: Access| self.0[space as usize][theirs as usize].near(first, last).next().is_none();
        is_clear_of(Access::Write) && (access == Access::Read || is_clear_of(Access::Read))
    }

    /// Faults if `who` may not touch `words`.
    pub fn check(&self, space: Space, access: Access, words: &Footprint, who: impl fmt::Display) -> Outcome {
        let conflicting: &[Access] =
            if access == Access::Read { &[Access::Write] } else { &[Access::Write, Access::Read] };
        for &theirs in conflicting {
            let mut near = self.0[space as usize][theirs as usize].near(words.first, words.last);
            if let Some(Claim { words: claimed, party, .. }) = near.find(|claim| claim.words.meets(words)) {
                let space = space_name(space);
                let message = format_args!("{who} {access} {space} {words}, while {party} {theirs} {claimed}");
                return Err(FaultKind::Memory.against(party.origin, message));
            }
        }
        Ok(())
    }
}
