//! The calling convention: how main passes each parameter of a kernel.
//!
//! A parameter that is the same in every call is not passed at all, so a kernel with one call has constant addresses.
//! The others go in words of SMEM, numbered from the start of the argument area.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use crate::abi::smem;
use crate::kernel::{Address, Call, KernelId, Program, RefId, Space, Usage};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Passing {
    #[default]
    Unused,
    /// Its address, in words of its space.
    Fixed(usize),
    /// The SMEM word that holds a flag's number or a row of VMEM, or the first of two that hold an address in HBM or
    /// CMEM.
    Address(u32),
    /// The SMEM word that stands in for a scalar. Main copies the scalar in before the call, and out after it.
    Value(u32),
}

#[derive(Clone, Default)]
pub struct Convention {
    pub passing: SecondaryMap<RefId, Passing>,
    pub usage: SecondaryMap<RefId, Usage>,
    /// For a kernel that pauses: the word with the step at which it is to return. Main also sets the step at which it
    /// begins.
    pub end_of_chunk: Option<u32>,
    /// The first word of the argument area that is left for the kernel's own use.
    pub end: u32,
}

pub type Conventions = SecondaryMap<KernelId, Convention>;

pub fn conventions(program: &Program) -> Conventions {
    let mut calls: SecondaryMap<KernelId, Vec<&Call>> = SecondaryMap::new();
    for call in program.calls() {
        calls[call.kernel].push(call);
    }
    let fixed = |it: &Address| Some(program.addresses[it.reference]? + it.offset.constant()? as usize);
    let mut conventions = Conventions::new();
    for (id, kernel) in &program.kernels {
        let mut convention = Convention { usage: kernel.usage(), end: smem::ARGUMENTS, ..Convention::default() };
        for (parameter, reference) in &kernel.parameters {
            if convention.usage[parameter] == Usage::Unused {
                continue;
            }
            let address = calls[id].iter().map(|call| fixed(&call.arguments[parameter])).all_equal_value();
            let (passing, words) = match (address, reference.space) {
                (Ok(Some(address)), _) => (Passing::Fixed(address), 0),
                (_, Space::Hbm | Space::Cmem) => (Passing::Address(convention.end), 2),
                (_, Space::Vmem | Space::Flags) => (Passing::Address(convention.end), 1),
                (_, Space::Smem) => (Passing::Value(convention.end), 1),
            };
            convention.passing[parameter] = passing;
            convention.end += words;
        }
        if calls[id].iter().any(|call| !call.chunk.is_whole()) {
            convention.end_of_chunk = Some(convention.end);
            convention.end += 1;
        }
        conventions[id] = convention;
    }
    conventions
}
