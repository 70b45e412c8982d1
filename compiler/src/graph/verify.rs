//! The invariants of a core graph:
//!
//! - inputs come before their users, and no dimension is 0 or 1;
//! - the operands of an elementwise operation have its shape, and those of a reduction have one shape;
//! - every map has an index for each dimension of its array, and stays within the array.

use super::map::Map;
use super::{Graph, Node, Op, Placement, Value};

impl Graph {
    /// The first node that breaks an invariant.
    pub fn verify(&self) -> Result<(), String> {
        let broken = self.nodes.iter().find(|&(value, node)| !self.is_sound(value, node));
        broken.map_or(Ok(()), |(value, node)| Err(format!("{value} = {} is malformed", node.head)))
    }

    fn is_sound(&self, value: Value, node: &Node) -> bool {
        if node.inputs.iter().any(|&input| input >= value) || node.dims.iter().any(|&size| size < 2) {
            return false;
        }
        let dims = |operand: usize| &self[node.inputs[operand]].dims;
        let within = |map: &Map, operand: usize, sizes: &[usize]| {
            self.contains(node.inputs[operand], &Placement::fixed(map.clone()), sizes)
        };
        match &node.op {
            Op::Elementwise(_) | Op::Indices { .. } => {
                (0..node.inputs.len()).all(|operand| *dims(operand) == node.dims)
            }
            Op::Reduce { axes, .. } => {
                let kept = (0..dims(0).len()).filter(|axis| !axes.contains(axis)).map(|axis| dims(0)[axis]);
                kept.eq(node.dims.iter().copied()) && (0..node.inputs.len()).all(|operand| dims(operand) == dims(0))
            }
            Op::View(map) => within(map, 0, &node.dims),
            Op::Gather(placement) => {
                let mut starts = placement.starts.iter().zip(1..);
                self.contains(node.inputs[0], placement, &node.dims)
                    && starts.all(|(start, operand)| within(&start.map, operand, &node.dims))
            }
            Op::Update(placement) => *dims(0) == node.dims && self.contains(node.inputs[0], placement, dims(1)),
            Op::Contract { maps, depth } => {
                let sizes = [&node.dims[..], depth].concat();
                let last = node.dims.len().wrapping_sub(1);
                within(&maps[0], 0, &sizes) && within(&maps[1], 1, &sizes) && maps[0].uses(last) != maps[1].uses(last)
            }
            _ => true,
        }
    }

    fn contains(&self, array: Value, placement: &Placement, sizes: &[usize]) -> bool {
        let array = &self[array];
        let fits = |(dimension, &size): (usize, &usize)| {
            let (least, most) = placement.map[dimension].bounds(sizes);
            let start = placement.starts.iter().find(|start| start.dimension == dimension);
            least >= 0 && most as usize + start.map_or(0, |start| start.limit) < size
        };
        placement.map.len() == array.dims.len()
            && placement.map.axes().all(|axis| axis.index() < sizes.len())
            && array.dims.iter().enumerate().all(fits)
    }
}
