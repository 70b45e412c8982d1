//! The text of a tiled program, for `--emit` and for the kernels' headers in listings.

use std::fmt;

use itertools::Itertools;
use tpuc_isa::ROW_BYTES;

use super::{Kernel, Launch, Step, TiledProgram};
use crate::plan::{Contraction, Direction, Job, KernelLoop, Pass, axis_or_none};

impl Kernel {
    pub fn purpose(&self, kernel_loop: &KernelLoop) -> String {
        self.plan.passes[kernel_loop.passes()].iter().map(Pass::purpose).join(" + ")
    }

    /// The most telling thing that it does.
    pub fn kind(&self) -> &'static str {
        let purposes = self.plan.passes.iter().map(Pass::purpose).join(" ");
        let gathers = self.plan.gathers();
        let kinds = ["matmul", "gather", "reduce", "elementwise", "transpose", "copy"];
        kinds.into_iter().find(|&kind| purposes.contains(kind) || kind == "gather" && gathers).unwrap_or("fill")
    }

    pub fn description(&self) -> Vec<String> {
        let Kernel { plan, tiling, estimate, .. } = self;
        let cut_axes = tiling.grid.iter().map(|(axis, blocks)| format!("{blocks} along {axis}")).join(" x ");
        let grid = if cut_axes.is_empty() { "one step" } else { &cut_axes };
        let kib = tiling.vmem_rows * ROW_BYTES / 1024;
        vec![
            format!("axes {:?} in blocks of {:?}; {grid}", plan.sizes, tiling.extents),
            format!("loops: {}", tiling.loops.iter().map(|kernel_loop| self.purpose(kernel_loop)).join(", ")),
            format!("{kib} KiB of VMEM; about {:.0} cycles by the cost model", estimate.cycles),
        ]
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kernel { plan, tiling, estimate, .. } = self;
        self.description().iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        for (id, block) in &plan.blocks {
            write!(f, "  {id}: {block}")?;
            if let Some(window) = plan.windows.iter().find(|window| window.block == id) {
                let preposition = if window.direction == Direction::In { "from" } else { "to" };
                write!(f, ", {preposition} {}", window.operand)?;
            }
            writeln!(f)?;
        }
        for (kernel_loop, cycles) in tiling.loops.iter().zip(&estimate.loop_cycles) {
            let when = match (kernel_loop.period, kernel_loop.is_late) {
                (1, _) => "each step".to_owned(),
                (period, false) => format!("first of each {period} steps"),
                (period, true) => format!("last of each {period} steps"),
            };
            writeln!(f, "  {when}, about {cycles:.0} cycles:")?;
            plan.passes[kernel_loop.passes()].iter().try_for_each(|pass| write_pass(f, pass, kernel_loop))?;
        }
        Ok(())
    }
}

fn write_pass(f: &mut fmt::Formatter<'_>, pass: &Pass, kernel_loop: &KernelLoop) -> fmt::Result {
    write!(f, "    for {:?}, lanes {}, rows {}:", pass.axes, axis_or_none(pass.lane), axis_or_none(pass.row))?;
    match &pass.job {
        Job::Vector(works) => works.iter().try_for_each(|work| write!(f, "\n      {work}"))?,
        Job::Transpose { from, to } => write!(f, " {to} = transpose {from}")?,
        Job::Contract(Contraction { sums, rows, weights, .. }) => {
            write!(f, " {sums} = {rows} @ {weights}")?;
            if let Some(mxu) = &kernel_loop.mxu {
                write!(f, ", {:?} at a time, {} MXUs to a sum", mxu.unroll, mxu.members)?;
            }
        }
    }
    writeln!(f)
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Launch(Launch { kernel, bindings, chunk, .. }) => {
                write!(f, "{kernel}({}){chunk}", bindings.values().map(|binding| binding.buffer).format(", "))
            }
            Step::Scalar(nest) => write!(f, "{nest}"),
        }
    }
}

impl fmt::Display for TiledProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernels.iter().try_for_each(|(id, kernel)| writeln!(f, "{id}\n{kernel}"))?;
        write!(f, "{}", self.statements.iter().format(""))
    }
}
