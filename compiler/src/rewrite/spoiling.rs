//! Follows the values that skipping spoils in rows that a mask hides whole.
//!
//! In such a row the hidden elements weigh as much as any. A gradient sums them with factors that differ from column to
//! column, so no correction can stand for those that are skipped. That does no harm where the same mask then puts zeros in
//! the whole row, as it does in the gradient of the scores.

use crate::graph::formula::Prim;
use crate::graph::map::Map;
use crate::graph::{Graph, Node, Op, Value};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Spoilt {
    #[default]
    Nowhere,
    /// Only in the rows that the condition `hider` hides whole. The value has its shape, with or without the columns.
    InHiddenRows {
        hider: Value,
        column: usize,
    },
    Anywhere,
}

impl Spoilt {
    pub fn or(self, other: Spoilt) -> Spoilt {
        match (self, other) {
            (Spoilt::Nowhere, either) | (either, Spoilt::Nowhere) => either,
            _ if self == other => self,
            _ => Spoilt::Anywhere,
        }
    }

    /// Where a node is spoilt, given where its operands are.
    pub fn through(self, graph: &Graph, node: &Node) -> Spoilt {
        let Spoilt::InHiddenRows { hider, column } = self else { return self };
        let dims = &graph[hider].dims;
        if node.op == Op::Elementwise(Prim::Select)
            && node.inputs[0] == hider
            && graph[node.inputs[2]].op == Op::Splat(0)
        {
            return Spoilt::Nowhere;
        }
        let spreading = || Map::of_axes((0..dims.len()).filter(|&axis| axis != column));
        let keeps_rows = matches!(node.op, Op::Elementwise(_))
            || matches!(&node.op, Op::View(map) if node.dims == *dims && *map == spreading())
            || matches!(&node.op, Op::Reduce { axes, .. } if axes[..] == [column] && graph[node.inputs[0]].dims == *dims);
        if keeps_rows { self } else { Spoilt::Anywhere }
    }
}
