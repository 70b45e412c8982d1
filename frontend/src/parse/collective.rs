//! Collectives. One that takes several arrays is written out as several that take one.

use tpuc_tensor::Shape;

use super::attributes::{Attributes, boolean, one_integer};
use super::decode::{Callees, resolve};
use super::expand::{Expanded, Expansion};
use super::groups::Listing;
use super::syntax::unsigned;
use crate::error::{Parsed, Problem};
use crate::ir::{Collective, CollectiveKind, Numbering, Op, SliceDim, Type};

const OPCODES: [&str; 7] = [
    "all-reduce",
    "all-gather",
    "reduce-scatter",
    "all-to-all",
    "ragged-all-to-all",
    "collective-permute",
    "collective-broadcast",
];

pub fn is_collective(opcode: &str) -> bool {
    OPCODES.contains(&opcode)
}

impl<'t> Expansion<'_, 't> {
    /// `result` is the type that it gives, which for a start is a part of the instruction's.
    pub fn collective(
        &mut self,
        opcode: &'t str,
        result: &Type,
        attributes: &mut Attributes<'t>,
        callees: &Callees<'t>,
    ) -> Parsed<'t, Expanded> {
        let (kind, is_split) = kind(opcode, attributes, callees)?;
        let has_channel = attributes.optional("channel_id", unsigned)?.is_some();
        attributes.take("constrain_layout")?;
        let can_be_global = kind.reducer().is_some() || matches!(kind, CollectiveKind::AllGather { .. });
        let is_global = can_be_global && attributes.or_default("use_global_device_ids", boolean)?;
        let numbering = match (has_channel, can_be_global) {
            _ if is_global => Numbering::Devices,
            (false, _) => Numbering::Replicas,
            (true, true) => Numbering::WholeReplicas,
            (true, false) => Numbering::Partitions,
        };
        let (text, listing) = match kind {
            CollectiveKind::Permute => (attributes.required("source_target_pairs", Ok)?, Listing::Pairs),
            _ => (attributes.optional("replica_groups", Ok)?.unwrap_or(&opcode[..0]), Listing::Groups),
        };
        let op = Op::Collective(Collective { kind, groups: self.groups.read(text, listing, numbering)? });
        match result {
            Type::Tuple(elements) if elements.len() != self.operands.len() || elements.is_empty() => {
                Err(Problem::new(opcode, format!("{opcode} must give one array for each operand")))
            }
            Type::Tuple(elements) if is_split => self.exchange_of_parts(op, elements),
            Type::Tuple(elements) => {
                let operands = self.operands.clone().into_iter().zip(elements);
                Ok((
                    Op::Tuple,
                    operands.map(|(operand, ty)| self.part(op.clone(), vec![operand], ty.clone())).collect(),
                ))
            }
            Type::Array(_) if is_split => Err(Problem::new(opcode, "all-to-all needs `dimensions`, or gives a tuple")),
            Type::Array(_) => Ok((op, self.operands.clone())),
        }
    }

    /// An all-to-all that takes an array for each member, as one on their stack.
    fn exchange_of_parts(&mut self, op: Op, results: &[Type]) -> Parsed<'t, Expanded> {
        let count = results.len();
        let is_for_each_member = matches!(&op, Op::Collective(it) if it.groups.size() == Some(count));
        let are_alike =
            |shape: &&Shape| self.operands.iter().all(|&operand| self.type_of(operand).shape() == Some(shape));
        let Some(shape) = results[0].shape().filter(are_alike).filter(|_| is_for_each_member) else {
            return Err(Problem::new(
                self.opcode,
                "this all-to-all takes an array of one shape for each member of a group",
            ));
        };
        let operands = self.operands.clone().into_iter();
        let layers = operands.map(|operand| self.part(Op::Reshape, vec![operand], shape.stacked(1))).collect();
        let stack = self.part(Op::Concatenate { dimension: 0 }, layers, shape.stacked(count));
        let exchanged = self.part(op, vec![stack], shape.stacked(count));
        let mut parts = Vec::new();
        for (rank, result) in results.iter().enumerate() {
            let whole = shape.dims.iter().copied().map(SliceDim::first);
            let ranges = [SliceDim { start: rank, limit: rank + 1, stride: 1 }].into_iter().chain(whole).collect();
            let layer = self.part(Op::Slice(ranges), vec![exchanged], shape.stacked(1));
            parts.push(self.part(Op::Reshape, vec![layer], result.clone()));
        }
        Ok((Op::Tuple, parts))
    }
}

/// Also says whether it is an all-to-all whose operands are the parts.
fn kind<'t>(
    opcode: &'t str,
    attributes: &mut Attributes<'t>,
    callees: &Callees<'t>,
) -> Parsed<'t, (CollectiveKind, bool)> {
    let callee = |name| resolve(name, callees);
    let kind = match opcode {
        "all-reduce" => CollectiveKind::AllReduce { reducer: attributes.required("to_apply", callee)? },
        "all-gather" => CollectiveKind::AllGather { dimension: attributes.required("dimensions", one_integer)? },
        "reduce-scatter" => CollectiveKind::ReduceScatter {
            dimension: attributes.required("dimensions", one_integer)?,
            reducer: attributes.required("to_apply", callee)?,
        },
        "all-to-all" => {
            let dimension = attributes.optional("dimensions", one_integer)?;
            return Ok((CollectiveKind::AllToAll { dimension: dimension.unwrap_or(0) }, dimension.is_none()));
        }
        "ragged-all-to-all" => CollectiveKind::RaggedAllToAll,
        "collective-permute" => CollectiveKind::Permute,
        "collective-broadcast" => CollectiveKind::Broadcast,
        _ => unreachable!("{opcode} is not one of OPCODES"),
    };
    Ok((kind, false))
}
