//! Checks the program of launches:
//!
//! - Every kernel's plan and tiling are valid, and every launch names a kernel that exists.
//! - A launch binds each of its kernel's operands to a buffer, and no buffer twice.
//! - A window's operand is an array and a scalar result's is a scalar, bound as read or as written to match.
//! - Fusion loses no value: what a launch's nests write is bound as written if it is a result, or if any step reads it.
//! - The chunks of a launch take its steps in order, and any launch between two of them runs whole.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use super::{Launch, Step, TiledProgram};
use crate::nest::{BufferId, Home, Statement};
use crate::plan::{Direction, ensure};

impl TiledProgram {
    pub fn verify(&self) -> Result<(), String> {
        for (id, kernel) in &self.kernels {
            let verified = kernel.plan.verify().and_then(|()| kernel.tiling.verify(&kernel.plan));
            verified.map_err(|why| format!("in {id}, {why}"))?;
        }
        let mut is_read = SecondaryMap::new();
        mark_reads(&self.statements, &mut is_read);
        for launch in self.launches() {
            ensure!(self.kernels.is_valid(launch.kernel), "{} is launched, but does not exist", launch.kernel);
            let verified = self.verify_bindings(launch).and_then(|()| self.verify_exports(launch, &is_read));
            verified.map_err(|why| format!("a launch of {} {why}", launch.kernel))?;
        }
        self.verify_chunks()
    }

    fn verify_chunks(&self) -> Result<(), String> {
        let mut paused: Option<&Launch> = None;
        for launch @ Launch { kernel, chunk, .. } in self.launches() {
            ensure!(chunk.total == self.kernels[*kernel].tiling.steps(), "a launch miscounts the steps of {kernel}");
            if chunk.is_whole() {
                continue;
            }
            let expected = paused.map_or((*kernel, 0), |paused| (paused.kernel, paused.chunk.steps.end));
            ensure!((*kernel, chunk.steps.start) == expected, "{kernel}{chunk} is out of turn");
            paused = (!chunk.is_last()).then_some(launch);
        }
        paused.map_or(Ok(()), |launch| Err(format!("{} pauses, and never goes on", launch.kernel)))
    }

    fn verify_bindings(&self, launch: &Launch) -> Result<(), String> {
        ensure!(launch.bindings.values().map(|binding| binding.buffer).all_unique(), "binds a buffer twice");
        let plan = &self.kernels[launch.kernel].plan;
        let arrays = plan.windows.iter().map(|window| (window.operand, window.direction, false));
        let scalars = plan.scalar_results.iter().map(|&(_, operand)| (operand, Direction::Out, true));
        for (operand, direction, is_scalar) in arrays.chain(scalars) {
            let binding = launch.bindings.get(operand).ok_or_else(|| format!("does not bind {operand}"))?;
            let is_in_smem = self.buffers[binding.buffer].home == Home::Scalar;
            ensure!(is_in_smem == is_scalar, "takes a scalar for an array, or the reverse, in {operand}");
            let is_declared = match direction {
                Direction::In => binding.is_read,
                Direction::Out => binding.is_written,
            };
            ensure!(is_declared, "moves {operand} in a direction that its binding does not allow");
        }
        Ok(())
    }

    fn verify_exports(&self, launch: &Launch, is_read: &SecondaryMap<BufferId, bool>) -> Result<(), String> {
        for buffer in launch.nests.iter().flat_map(|nest| nest.writes()) {
            let is_needed =
                is_read[buffer] || !matches!(self.buffers[buffer].home, Home::Temporary | Home::Scalar | Home::Scratch);
            let is_written = launch.bindings.values().any(|binding| binding.buffer == buffer && binding.is_written);
            ensure!(is_written || !is_needed, "keeps {buffer} to itself, though it is needed outside");
        }
        Ok(())
    }
}

/// Marks what is read from memory, as opposed to what passes between the nests of one kernel.
fn mark_reads(statements: &[Statement<Step>], is_read: &mut SecondaryMap<BufferId, bool>) {
    for statement in statements {
        match statement {
            Statement::Step(Step::Scalar(nest)) => nest.reads().for_each(|buffer| is_read[buffer] = true),
            Statement::Step(Step::Launch(launch)) => {
                launch.bindings.values().for_each(|binding| is_read[binding.buffer] |= binding.is_read);
            }
            Statement::While { head, condition, body } => {
                is_read[*condition] = true;
                mark_reads(head, is_read);
                mark_reads(body, is_read);
            }
            Statement::Conditional { selector, branches } => {
                is_read[*selector] = true;
                branches.iter().for_each(|branch| mark_reads(branch, is_read));
            }
            Statement::Pallas { body, .. } => mark_reads(body, is_read),
        }
    }
}

#[cfg(test)]
mod tests;
