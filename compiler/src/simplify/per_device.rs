//! Scalars that follow from a device's number alone. They are worked out here for every device.

use tpuc_tensor::ElementType::{self, U32};

use super::Lowering;
use super::array::Array;
use crate::communicator::Column;
use crate::graph::fold::on_constants;
use crate::graph::{Op, Value};

/// How many nodes are visited for one scalar before it is given up.
const MOST_NODES: usize = 64;

impl Lowering<'_> {
    pub fn own_number(&self, number_of: impl Fn(usize) -> usize) -> Array {
        let column = (0..self.module.devices.count()).map(|device| number_of(device) as i32).collect();
        self.per_device(U32, column)
    }

    pub fn per_device(&self, ty: ElementType, column: Column) -> Array {
        let op = column.constant().map_or(Op::PerDevice(column), |number| Op::Splat(number as u32));
        self.array(ty, &[], |_, ty, dims| self.node_of(op.clone(), ty, dims, &[]))
    }

    /// An integer scalar as one look-up, if it can be.
    pub fn tabulated(&self, value: Value) -> Value {
        self.column_of(value).map_or(value, |column| self.per_device(self.ty(value), column).value())
    }

    /// A scalar's value on each device, if it follows from the device's number alone.
    pub fn column_of(&self, value: Value) -> Option<Column> {
        if self.module.devices.count() == 1 || !self.dims(value).is_empty() {
            return None;
        }
        let mut budget = MOST_NODES;
        let words = self.on_each_device(value, &mut budget)?;
        Some(words.into_iter().map(u32::cast_signed).collect())
    }

    fn on_each_device(&self, value: Value, budget: &mut usize) -> Option<Vec<u32>> {
        *budget = budget.checked_sub(1)?;
        let (node, devices) = (self.node(value), self.module.devices.count());
        if let Op::Splat(bits) = node.op {
            Some(vec![bits; devices])
        } else if let Op::PerDevice(column) = &node.op {
            Some(column.values().iter().map(|number| number.cast_unsigned()).collect())
        } else if let Op::Elementwise(prim) = node.op {
            let operands: Vec<_> =
                node.inputs.iter().map(|&input| self.on_each_device(input, budget)).collect::<Option<_>>()?;
            let from = self.ty(node.inputs[0]);
            let on_device = |device: usize| {
                on_constants(prim, from, node.ty, &operands.iter().map(|operand| operand[device]).collect::<Vec<_>>())
            };
            (0..devices).map(on_device).collect()
        } else if let Op::Gather(placement) = &node.op {
            let mut positions = vec![placement.map.iter().map(|index| index.offset).collect::<Vec<_>>(); devices];
            for (start, &input) in placement.starts.iter().zip(&node.inputs[1..]) {
                if !self.dims(input).is_empty() {
                    return None;
                }
                let moves = self.on_each_device(input, budget)?;
                positions.iter_mut().zip(moves).for_each(|(position, by)| position[start.dimension] += i64::from(by));
            }
            positions.iter().map(|position| self.constant_at(node.inputs[0], position)).collect()
        } else {
            None
        }
    }

    /// One element of a table or of an iota.
    fn constant_at(&self, array: Value, position: &[i64]) -> Option<u32> {
        let node = self.node(array);
        if let Op::Iota(index) = &node.op {
            return Some(index.terms.iter().fold(index.offset, |sum, &(axis, step)| sum + step * position[axis]) as u32);
        }
        let Op::Table(table) = node.op else { return None };
        let at = position.iter().zip(&node.dims).fold(0, |outer, (&at, &size)| outer * size + at as usize);
        self.interface.borrow().tables[table].get(at).copied()
    }
}
