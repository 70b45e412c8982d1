//! The text of a tiled program, for `--emit` and for the kernels' headers in listings.

use std::fmt;

use itertools::Itertools;

use super::{Kernel, Launch, Step, TiledProgram};
use crate::plan::{Direction, Job, KernelLoop, Pass, axis_or_none};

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
        let grid = tiling.grid.iter().map(|(axis, blocks)| format!("{blocks} along {axis}")).join(" x ");
        vec![
            format!(
                "axes {:?} in blocks of {:?}; {}",
                plan.sizes,
                tiling.extents,
                if grid.is_empty() { "one step" } else { &grid }
            ),
            format!("loops: {}", tiling.loops.iter().map(|kernel_loop| self.purpose(kernel_loop)).join(", ")),
            format!("{} KiB of VMEM; about {:.0} cycles by the cost model", tiling.vmem_rows / 2, estimate.cycles),
        ]
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Kernel { plan, tiling, estimate, .. } = self;
        self.description().iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        for (id, block) in &plan.blocks {
            let window = plan.windows.iter().find(|window| window.block == id);
            let moved = window.map(|window| {
                format!(", {} {}", if window.direction == Direction::In { "from" } else { "to" }, window.operand)
            });
            writeln!(f, "  {id}: {block}{}", moved.unwrap_or_default())?;
        }
        for (kernel_loop, cycles) in tiling.loops.iter().zip(&estimate.loop_cycles) {
            let when = if kernel_loop.period == 1 {
                "each step".to_owned()
            } else {
                format!("{} of each {} steps", if kernel_loop.is_late { "last" } else { "first" }, kernel_loop.period)
            };
            writeln!(f, "  {when}, about {cycles:.0} cycles:")?;
            for pass in &plan.passes[kernel_loop.passes()] {
                write!(
                    f,
                    "    for {:?}, lanes {}, rows {}:",
                    pass.axes,
                    axis_or_none(pass.lane),
                    axis_or_none(pass.row)
                )?;
                match (&pass.job, &kernel_loop.mxu) {
                    (Job::Transpose { from, to }, _) => write!(f, " {to} = transpose {from}")?,
                    (Job::Contract(it), Some(mxu)) => {
                        write!(
                            f,
                            " {} = {} @ {}, {:?} at a time, {} MXUs to a sum",
                            it.sums, it.rows, it.weights, mxu.unroll, mxu.members
                        )?;
                    }
                    _ => pass.works().iter().try_for_each(|work| write!(f, "\n      {work}"))?,
                }
                writeln!(f)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Step::Launch(Launch { kernel, bindings, prefetches, .. }) => {
                write!(f, "{kernel}({})", bindings.values().map(|binding| binding.buffer).format(", "))?;
                if prefetches.is_empty() {
                    Ok(())
                } else {
                    write!(f, ", prefetching {}", prefetches.iter().map(|it| it.buffer).format(", "))
                }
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
