//! Collectives. The parser has seen to it that their groups name devices that exist, and none twice.

use tpuc_tensor::Shape;

use super::{Checked, Site, distinct_axes, same_shape};
use crate::ir::{Collective, CollectiveKind, Groups};
use crate::limits;

impl Site<'_> {
    pub(super) fn collective(self, Collective { kind, groups }: &Collective) -> Checked<()> {
        if !matches!(kind, CollectiveKind::Permute | CollectiveKind::Broadcast) {
            let (members, devices) = (groups.devices.iter().map(Vec::len).sum::<usize>(), self.module.devices.count());
            require!(members == devices, "the groups hold {members} of the {devices} devices, and must hold all");
        }
        if *kind == CollectiveKind::RaggedAllToAll {
            return self.ragged_all_to_all(common_size(groups)?);
        }
        let [operand] = self.arrays()?;
        if let Some(reducer) = kind.reducer() {
            self.scalar_signature(reducer, &[operand.element; 2], &[operand.element])?;
        }
        let mut dims = operand.dims.clone();
        if let Some(dimension) = kind.dimension() {
            distinct_axes("dimensions", &[dimension], operand.rank())?;
            let (size, members) = (dims[dimension], common_size(groups)?);
            if let CollectiveKind::AllGather { .. } = kind {
                dims[dimension] = size.saturating_mul(members).min(limits::ELEMENTS + 1);
            } else {
                require!(
                    size.is_multiple_of(members),
                    "dimension {dimension} of {operand} has no {members} equal parts"
                );
            }
            if let CollectiveKind::ReduceScatter { .. } = kind {
                dims[dimension] = size / members;
            }
        }
        self.gives_array(operand.element, dims)
    }

    fn ragged_all_to_all(self, members: usize) -> Checked<()> {
        let [input, output, vectors @ ..] = self.arrays::<6>()?;
        let row_of = |shape: &Shape| Some((shape.element, shape.dims.get(1..)?.to_vec()));
        require!(
            row_of(input).is_some() && row_of(input) == row_of(output),
            "{input} and {output} must have rows of one shape"
        );
        let first = vectors[0];
        require!(
            first.element.is_integer() && matches!(first.dims[..], [count] if count.is_multiple_of(members)),
            "the offsets must be a vector with equally many integers for each of {members} members, but are {first}"
        );
        vectors.iter().try_for_each(|vector| same_shape("each vector of offsets or sizes", vector, first))?;
        self.gives(&output.clone().into())
    }
}

fn common_size(groups: &Groups) -> Checked<usize> {
    groups.size().ok_or_else(|| "the groups must all be of one size".to_owned())
}
