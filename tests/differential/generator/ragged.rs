//! Ragged dots in each mode, of small whole numbers, whose sums are exact.

use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts};
use super::operands::Need;

impl Builder {
    pub fn ragged_dot(&mut self) {
        let (batch, groups) = (self.one_of(&[1, 2, 3]), self.one_of(&[1, 2, 5]));
        let [mut rows, mut depth, columns] = [(); 3].map(|()| self.size(self.budget.isqrt().min(200)));
        // Several tiles along either dimension that may be ragged.
        match self.below(8) {
            6 => rows = self.one_of(&[300, 1100]),
            7 => depth = self.one_of(&[300, 1100]),
            _ => {}
        }
        // The lhs is [batch, rows, depth]. Each mode gives the ragged dimension, rhs's groups and the result.
        let (ragged, rhs_groups, dims) = self.one_of(&[
            (0, None, vec![batch, rows, columns]),
            (1, Some(groups), vec![batch, rows, columns]),
            (2, None, vec![groups, batch, rows, columns]),
        ]);
        let element = self.one_of(&[ElementType::Bf16, ElementType::F32, ElementType::S8]);
        let lhs = self.operand(&Shape::new(element, [batch, rows, depth]), Need::Whole(100));
        let rhs_dims: Vec<usize> = [batch, depth, columns].into_iter().chain(rhs_groups).collect();
        let rhs = self.operand(&Shape::new(element, rhs_dims), Need::Whole(100));
        let size_dims = if ragged > 0 && self.one_in(2) { vec![batch, groups] } else { vec![groups] };
        let sizes = self.indices(&Shape::new(ElementType::S32, size_dims), 2 * lhs.shape.dims[ragged] / groups);

        let attributes = format!(
            "lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}, \
             lhs_ragged_dims={{{ragged}}}, rhs_group_dims={{{}}}",
            if rhs_groups.is_some() { "3" } else { "" }
        );
        let result = Shape::new(if element.is_float() { ElementType::F32 } else { ElementType::S32 }, dims);
        let facts = Facts::computed(depth as u64 * lhs.bound() * rhs.bound());
        self.emit(result, facts, "ragged-dot", &[&lhs, &rhs, &sizes], &attributes);
    }
}
