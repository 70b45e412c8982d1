//! Gives each semaphore its sync flags, by a linear scan.
//!
//! A semaphore lives from the first statement of main that names it to the last, and its flags are 0 before and after.
//! One that is in use across a loop's back edge is named both ahead of the loop and after it. One that other cores may
//! signal at any time comes with a flag of its own.

use cranelift_entity::SecondaryMap;
use tpuc_isa::SYNC_FLAGS;

use crate::abi::flags::FIRST_SEMAPHORE;
use crate::kernel::{Program, RefId, Space, flattened};

pub fn number_flags(program: &mut Program) -> Result<(), String> {
    let mut mentions: Vec<(usize, RefId)> = Vec::new();
    let mut last_mentions: SecondaryMap<RefId, usize> = SecondaryMap::new();
    for (time, statement) in flattened(&program.main).into_iter().enumerate() {
        for semaphore in statement.references().into_iter().filter(|&it| program.references[it].space == Space::Flags) {
            mentions.push((time, semaphore));
            last_mentions[semaphore] = time;
        }
    }
    // For each flag, the time from which it is free.
    let mut free_from = [0; SYNC_FLAGS];
    for (semaphore, first) in mentions.iter().filter_map(|&(_, it)| Some((it, program.addresses[it]?))) {
        free_from[first..first + program.references[semaphore].all_words()].fill(usize::MAX);
    }
    for (time, semaphore) in mentions {
        if program.addresses[semaphore].is_some() {
            continue;
        }
        let count = program.references[semaphore].all_words();
        let is_free = |first: &usize| free_from[*first..first + count].iter().all(|&from| from <= time);
        let first = (FIRST_SEMAPHORE..=free_from.len() - count).find(is_free);
        let first = first.ok_or_else(|| format!("it needs more than {SYNC_FLAGS} sync flags at once"))?;
        free_from[first..first + count].fill(last_mentions[semaphore] + 1);
        program.addresses[semaphore] = Some(first);
    }
    Ok(())
}
