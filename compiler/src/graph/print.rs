//! The text of a core graph, for `--emit`.

use std::fmt;

use itertools::Itertools;

use super::formula::show_constant;
use super::{Graph, Head, Op, Placement, Port};

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.index, if self.plane == 0 { "" } else { ".high" })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.map)?;
        self.starts.iter().try_for_each(|start| write!(f, " + start{} on {}", start.map, start.dimension))
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !matches!(self.op, Op::While { .. } | Op::Conditional { .. }) {
            write!(f, "{}[{}] ", self.ty, self.dims.iter().format(","))?;
        }
        match &self.op {
            Op::Parameter(port) => write!(f, "parameter {port}"),
            Op::Words(port) => write!(f, "words of parameter {port}"),
            Op::Table(table) => write!(f, "{table}"),
            Op::Splat(bits) => write!(f, "splat {}", show_constant(self.ty, *bits)),
            Op::Iota(position) => write!(f, "iota {position}"),
            Op::Undefined => f.write_str("undefined"),
            Op::Elementwise(prim) => write!(f, "{prim}"),
            Op::View(map) => write!(f, "view {map}"),
            Op::Gather(placement) => write!(f, "gather {placement}"),
            Op::Update(placement) => write!(f, "update {placement}"),
            Op::Indices { limit } => write!(f, "indices up to {limit}"),
            Op::Reduce { reducer, axes, result } => write!(f, "reduce.{result} {axes:?} {}", reducer.combine),
            Op::Scatter(formula) => write!(f, "scatter {formula}"),
            Op::Network { network, result } => {
                write!(f, "network.{result} along {} to {} {}", network.axis, network.map, network.formula)
            }
            Op::Contract { maps: [lhs, rhs], depth } => write!(f, "contract {lhs} {rhs} over {depth:?}"),
            Op::PerDevice(column) => write!(f, "{column}"),
            Op::Collective(collective) => write!(f, "{}", collective.pattern),
            Op::Carried(id, index) => write!(f, "carried {index} of {id}"),
            Op::While { id, .. } => write!(f, "while {id}"),
            Op::Conditional { branches } => write!(f, "conditional of {branches}"),
            Op::Pick(index) => write!(f, "pick {index}"),
        }
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (value, node) in &self.nodes {
            let inputs =
                if node.inputs.is_empty() { String::new() } else { format!(" ({})", node.inputs.iter().join(", ")) };
            writeln!(f, "{value} = {}{inputs}", node.head)?;
        }
        self.results.iter().try_for_each(|(port, value)| writeln!(f, "result {port} = {value}"))
    }
}
