//! What may be done along a dimension of 2^31 or more.
//!
//! Moving, mapping, reducing and multiplying need no position, and work at any length. A position is an s32, so whatever
//! would have to count further is refused.

use tpuc_frontend::ir::{Op as Hlo, Type};
use tpuc_tensor::ElementType::{self, U32};

use super::Lowering;
use super::array::Array;
use crate::Error;
use crate::graph::map::Affine;
use crate::graph::{Graph, Interface, Op};

const POSITIONS: usize = 1 << 31;
const REFUSAL: &str = "it counts along a dimension of 2^31 or more, and positions have 32 bits, so split that in two";

impl Lowering<'_> {
    #[expect(clippy::wildcard_enum_match_arm, reason = "an opcode is refused until it is known to need no position")]
    pub fn check_lengths(&self, op: &Hlo, operands: &[&[Array]], result: &Type) -> Result<(), Error> {
        use Hlo::*;
        let is_long = |dims: &[usize]| dims.iter().any(|&size| size >= POSITIONS);
        let has_long_result = || result.arrays().iter().any(|array| is_long(&array.shape.dims));
        let operands = || operands.iter().copied().flatten();
        if !operands().any(|operand| is_long(&operand.dims)) && !has_long_result() {
            return Ok(());
        }
        let is_signed_word = |index: &Array| index.ty.bits() < 32 || index.ty == ElementType::S32;
        let is_possible = match op {
            Parameter(_) | Constant(_) | Tuple | GetTupleElement { .. } | Copy | OptimizationBarrier => true,
            Call { .. } | Fusion { .. } | While { .. } | Conditional { .. } | Map { .. } | Reduce { .. } | Dot(_) => {
                true
            }
            Unary(_) | Binary(_) | Compare { .. } | Select | Clamp | Fma | Convert | ReducePrecision { .. } => true,
            Broadcast { .. } | Reshape | Bitcast | BitcastConvert | Transpose { .. } | Reverse { .. } => true,
            Slice(_) | Concatenate { .. } | Pad(_) => true,
            DynamicSlice | Gather(_) => !has_long_result() && operands().skip(1).all(is_signed_word),
            DynamicUpdateSlice => operands().skip(2).all(is_signed_word),
            Iota { dimension } => result.shape().is_some_and(|shape| {
                let wraps = shape.element.is_integer() && shape.element.bits() <= 32;
                wraps || shape.dims[*dimension] <= 2 * POSITIONS
            }),
            _ => false,
        };
        if is_possible { Ok(()) } else { Err(self.interface.borrow().too_large(&[self.source.get()], REFUSAL)) }
    }

    /// HLO's iota. Positions from 2^31 on wrap around, so they are read as unsigned.
    pub fn positions(&self, dimension: usize, ty: ElementType, dims: &[usize]) -> Array {
        let positions = self.iota(Affine::axis(dimension), dims);
        if dims[dimension] <= POSITIONS {
            return self.converted(&positions, ty);
        }
        self.converted(&positions.with(U32, [self.reinterpret(positions.value(), U32)]), ty)
    }
}

/// A lowering may itself count along an axis, as a pad does to tell where it is. That must not wrap around.
pub fn check_own_positions(graph: &Graph, interface: &Interface) -> Result<(), Error> {
    for node in graph.nodes.values() {
        if let Op::Iota(position) = &node.op
            && position.terms.iter().any(|&(axis, _)| node.dims[axis] > POSITIONS)
            && ["pad", "concatenate", "dynamic-update-slice", "reduce", "dot"].contains(&interface.opcodes[node.source])
        {
            return Err(interface.too_large(&[node.source], REFUSAL));
        }
    }
    Ok(())
}
