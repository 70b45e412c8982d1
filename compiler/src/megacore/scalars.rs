//! Finds the scalars that the second core needs: those of its launches, and those that steer it to them.

use cranelift_entity::EntitySet;

use crate::fuse::Step;
use crate::nest::{BufferId, Buffers, Home, Statement};

pub struct Needs<'a> {
    pub scalars: EntitySet<BufferId>,
    buffers: &'a Buffers,
    has_grown: bool,
}

impl<'a> Needs<'a> {
    pub fn of(statements: &[Statement<Step>], buffers: &'a Buffers) -> Self {
        let mut needs = Needs { scalars: EntitySet::new(), buffers, has_grown: true };
        // The walk goes backwards, and what one trip of a loop needs the trip before may make, so it runs to a fixed point.
        while std::mem::take(&mut needs.has_grown) {
            needs.visit(statements);
        }
        needs
    }

    fn add(&mut self, buffer: BufferId) {
        self.has_grown |= self.buffers[buffer].home == Home::Scalar && self.scalars.insert(buffer);
    }

    /// Says whether the second core has anything to do in the statements.
    fn visit(&mut self, statements: &[Statement<Step>]) -> bool {
        let mut takes_part = false;
        for statement in statements.iter().rev() {
            let (has_a_part, read): (bool, Vec<BufferId>) = match statement {
                Statement::Step(Step::Launch(launch)) => {
                    let (bound, is_shared) = (launch.bindings.values(), launch.second_half.is_some());
                    let makes_any = bound.clone().any(|it| it.is_written && self.scalars.contains(it.buffer));
                    (makes_any || is_shared, bound.filter(|_| is_shared).map(|it| it.buffer).collect())
                }
                Statement::Step(Step::Scalar(nest)) => {
                    (nest.writes().any(|buffer| self.scalars.contains(buffer)), nest.reads().collect())
                }
                Statement::While { head, condition, body } => (self.visit(body) | self.visit(head), vec![*condition]),
                Statement::Conditional { selector, branches } => {
                    (branches.iter().filter(|branch| self.visit(branch)).count() > 0, vec![*selector])
                }
                // Its scalars are its own.
                Statement::Pallas { call, .. } => (call.is_shared, Vec::new()),
            };
            if has_a_part {
                read.into_iter().for_each(|buffer| self.add(buffer));
            }
            takes_part |= has_a_part;
        }
        takes_part
    }
}
