//! Bufferization: turns the rewritten graph into loop nests over buffers, in the order in which they run.
//!
//! What is stored and in which order of dimensions has been decided, and is obeyed here. What is left to decide is
//! which buffer holds which value, so that updates, loops and results work in place and seldom copy.
//!
//! 1. `build` makes a nest of each stored value, with all that is inlined into it as its formula.
//! 2. `tasks` gathers the nests, loops and conditionals of each scope.
//! 3. `sequence` goes through them in the order that `agenda` gives, while the `allocator` hands out buffers. It has
//!    each collective written out as it comes to it.
//! 4. `layout` gives each buffer its strides and its packing, with `stand_ins` where the host's layout will not do.

mod agenda;
mod allocator;
mod build;
mod layout;
mod sequence;
mod stand_ins;
mod tasks;

use tpuc_isa::Target;

use crate::collectives::Expander;
use crate::graph::Interface;
use crate::graph::scopes::Scopes;
use crate::nest::NestProgram;
use crate::rewrite::Rewritten;
use crate::{Options, cost};

pub fn bufferize(rewritten: &Rewritten, interface: &Interface, target: &Target, options: &Options) -> NestProgram {
    let mut program = without_layouts(rewritten, interface, target, options);
    layout::assign(&mut program, interface, cost::resident_words(target, options));
    program
}

/// For a program that has neither parameters nor results, and whose temporaries all stay in VMEM.
pub fn lay_out_in_vmem(program: &mut NestProgram) {
    layout::assign(program, &Interface::default(), usize::MAX);
}

pub fn without_layouts(
    rewritten: &Rewritten,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> NestProgram {
    let scopes = Scopes::of(&rewritten.graph);
    let tasks = tasks::Tasks::of_program(rewritten, &scopes, interface);
    let expander = Expander::new(&rewritten.graph, interface, target, options);
    sequence::sequence(&rewritten.graph, &scopes, tasks, interface, expander)
}
