//! Rules that give extraction one more value to lay out.

use crate::graph::map::Map;
use crate::graph::{Op, Placement, SHORT_RUN};
use crate::rewrite::egraph::{EGraph, ENode};

/// A view of `x` is the same view of a copy of `x`.
///
/// A DMA pays for a whole row for each contiguous run, so `x[..., ::2]` moves one element to a row. The copy can have
/// another dimension on its lanes, even where `x` is a parameter or has other users.
pub fn read_from_copy(egraph: &mut EGraph, node: &ENode) -> Option<ENode> {
    let (Op::View(map) | Op::Gather(Placement { map, .. })) = &node.head.op else { return None };
    let array = egraph.head(node.children[0]);
    let lanes = map.last()?;
    let run = lanes.run(&node.head.dims);
    let takes_whole_rows = lanes.terms.len() == 1 && Some(&run) == array.dims.last();
    if array.dims.len() < 2 || run > SHORT_RUN || takes_whole_rows {
        return None;
    }
    let identity = Op::View(Map::identity(array.dims.len()));
    let mut children = node.children.clone();
    children[0] = egraph.add(ENode::new(identity, array.ty, &array.dims, &[children[0]]));
    Some(ENode { head: node.head.clone(), children })
}
