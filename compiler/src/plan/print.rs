//! The text of a plan's parts, for `--emit`.

use std::fmt;

use itertools::Itertools;

use super::{Block, Job, Packing, Pass, Scatter, Source, Work};
use crate::graph::map::Axis;

pub fn axis_or_none(axis: Option<Axis>) -> String {
    axis.map_or("none".to_owned(), |axis| axis.to_string())
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}[{}] lanes {}",
            self.ty,
            self.dims.iter().map(|dim| &dim.index).format(", "),
            axis_or_none(self.lane)
        )?;
        match self.packing {
            Packing::Wide => Ok(()),
            Packing::Along(axis) => write!(f, ", packed along {axis}"),
            Packing::Lanes => write!(f, ", packed along the lanes"),
            Packing::Part(part) => write!(f, ", part {part}"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Block(block) => write!(f, "{block}"),
            Source::Scalar(operand) => write!(f, "{operand}"),
        }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} = ", self.writes().iter().format(", "))?;
        match self {
            Work::Map { formula, inputs, .. } => write!(f, "{formula} ({})", inputs.iter().format(", ")),
            Work::Accumulate { formula, inputs, reducer, axes, .. } => {
                write!(
                    f,
                    "accumulate over {axes:?} by {} of {formula} ({})",
                    reducer.combine,
                    inputs.iter().format(", ")
                )
            }
            Work::Network { formula, inputs, network, axis, .. } => {
                write!(f, "network along {axis} by {network} of {formula} ({})", inputs.iter().format(", "))
            }
            Work::Scatter(Scatter { formula, inputs, combine, rows, .. }) => {
                write!(f, "scatter to the rows in {rows} by {combine} of {formula} ({})", inputs.iter().format(", "))
            }
            Work::Finish { partials, .. } => write!(f, "finish ({})", partials.iter().format(", ")),
        }
    }
}

impl Pass {
    /// A word or two on what it does.
    pub fn purpose(&self) -> String {
        let name = |work: &Work| match work {
            Work::Map { inputs, .. } if inputs.is_empty() => "fill",
            Work::Map { formula, .. } if formula.terms.len() == 1 => "copy",
            Work::Map { .. } => "elementwise",
            Work::Accumulate { .. } | Work::Finish { .. } => "reduce",
            Work::Network { .. } => "network",
            Work::Scatter(_) => "scatter",
        };
        match &self.job {
            Job::Vector(works) => works.iter().map(name).unique().join(" + "),
            Job::Transpose { .. } => "transpose".to_owned(),
            Job::Contract(_) => "matmul".to_owned(),
        }
    }
}
