//! Groups nests into kernels, and gives the program as launches of them. No other pass does: by now each nest has its
//! layout and its inlined work, and what is left to decide is which values pass between nests without leaving VMEM.
//!
//! Control flow and scalar steps cut the program into straight runs of nests. In each run:
//!
//! 1. Every nest starts as a [`Candidate`] of its own: a group, with the best tiling found for it and its estimate.
//! 2. The candidates are swept in order, once for each [`Affinity`]. Each looks back for partners that it has that
//!    affinity with and can be moved next to, and merges with the one that gains most cycles, unless all lose. What they
//!    become looks back in its turn.
//! 3. One merger can stand in the way of a better one, so two orders of sweeps are tried, on a thread each, and the quicker
//!    result is kept.
//!
//! `tile::Group` says whether nests *can* share a kernel, `affinity.rs` which pairs are worth trying, and the cost
//! model whether it pays. Nests that depend on each other keep their order. The look back is bounded, so time is linear
//! in the nests. `verify.rs` lists the invariants of the result.

mod activity;
mod affinity;
mod candidate;
mod dot;
mod epochs;
mod names;
mod print;
mod program;
mod sweep;
mod verify;

use itertools::Itertools;
use tpuc_isa::Target;

use self::affinity::Affinity;
use self::candidate::{Candidate, Candidates};
pub use self::names::Names;
pub use self::program::{Kernel, KernelId, Launch, SecondCore, Step, TiledProgram};
use self::sweep::sweep;
use crate::graph::Interface;
use crate::nest::{Buffers, Nest, NestProgram, Statement};
use crate::{Error, Options};

/// The two orders of sweeps.
const LARGEST_FIRST: [Affinity; 3] = [Affinity::FeedsMost, Affinity::Feeds, Affinity::Any];
const IN_ORDER: [Affinity; 2] = [Affinity::Feeds, Affinity::Any];

pub fn fuse(
    program: NestProgram,
    interface: &Interface,
    target: &Target,
    options: &Options,
) -> Result<TiledProgram, Error> {
    let candidates = Candidates::new(&program, target, options);
    let within_pallas = target_within_pallas(&program, target);
    let idle_candidates = within_pallas.as_ref().map(|target| Candidates::new(&program, target, options));
    let mut fuser = Fuser { buffers: &program.buffers, interface, candidates, idle_candidates };
    let statements = fuser.statements(&program.statements)?;
    let kernels = fuser.candidates.into_kernels();
    Ok(TiledProgram { buffers: program.buffers, kernels, statements, second_core: None })
}

/// A Pallas kernel's buffers leave its launches less VMEM. Those may plan for half of that, and its values get the
/// rest.
fn target_within_pallas(program: &NestProgram, target: &Target) -> Option<Target> {
    let words = Statement::pallas_calls(&program.statements).iter().map(|call| call.vmem_words).max()?;
    let (mut target, taken_mib) = (target.clone(), (words * size_of::<u32>()).div_ceil(1 << 20) as u32);
    target.vmem_mib = (target.vmem_mib.saturating_sub(taken_mib) / 2).max(1);
    Some(target)
}

struct Fuser<'a> {
    buffers: &'a Buffers,
    interface: &'a Interface,
    candidates: Candidates<'a>,
    /// Launches within a Pallas kernel are planned for less VMEM, so they have candidates of their own. These are the
    /// ones that are not in use: the two are swapped on the way into a Pallas kernel, and on the way out.
    idle_candidates: Option<Candidates<'a>>,
}

impl<'a> Fuser<'a> {
    fn statements(&mut self, statements: &'a [Statement<Nest>]) -> Result<Vec<Statement<Step>>, Error> {
        let (mut fused, mut run) = (Vec::new(), Vec::new());
        for statement in statements {
            if let Statement::Step(nest) = statement
                && !nest.is_scalar(self.buffers)
            {
                let why = "even its smallest blocks need more VMEM, SMEM or DMAs than the target has";
                let alone = self.candidates.alone(nest);
                run.push(alone.ok_or_else(|| self.interface.too_large(&nest.sources, why))?);
                continue;
            }
            fused.extend(self.launches(std::mem::take(&mut run)));
            fused.push(match statement {
                Statement::Step(nest) => Statement::Step(Step::Scalar(nest.clone())),
                Statement::While { head, condition, body } => Statement::While {
                    head: self.statements(head)?,
                    condition: *condition,
                    body: self.statements(body)?,
                },
                Statement::Conditional { selector, branches } => Statement::Conditional {
                    selector: *selector,
                    branches: branches.iter().map(|branch| self.statements(branch)).try_collect()?,
                },
                Statement::Pallas { call, body } => {
                    self.swap_candidates();
                    let body = self.statements(body)?;
                    self.swap_candidates();
                    Statement::Pallas { call: call.clone(), body }
                }
            });
        }
        fused.extend(self.launches(run));
        Ok(fused)
    }

    fn swap_candidates(&mut self) {
        if let Some(idle) = &mut self.idle_candidates {
            self.candidates.swap_all_but_kernels(idle);
        }
    }

    /// Groups a straight run of nests.
    fn launches(&mut self, run: Vec<Candidate<'a>>) -> Vec<Statement<Step>> {
        let swept = |affinities: &[Affinity]| sweep(run.clone(), affinities, &self.candidates, self.buffers);
        let cycles = |groups: &[Candidate]| groups.iter().map(Candidate::cycles).sum::<f64>();
        let best = if run.len() <= 2 {
            // Two groups can be merged in only one way.
            let (groups, found) = swept(&IN_ORDER);
            self.candidates.remember(found);
            groups
        } else {
            let ((first, first_found), (second, second_found)) =
                rayon::join(|| swept(&LARGEST_FIRST), || swept(&IN_ORDER));
            self.candidates.remember(second_found);
            self.candidates.remember(first_found);
            if cycles(&second) < cycles(&first) { second } else { first }
        };
        best.into_iter().map(|group| Statement::Step(Step::Launch(self.candidates.launch(group)))).collect()
    }
}
