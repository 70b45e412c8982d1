//! Branches, loops, and the scopes of `run_scoped`.

use tpuc_tensor::ElementType::S32;

use super::Done;
use super::translator::{Available, Translator, Value, Variable, operands};
use crate::ir::kernel::{Effect, Facts, Scalar, ScalarId, Statement};
use crate::ir::{BinaryOp, CompareDirection};
use crate::mlir::{Block, Operation};

fn blocks<'o, 't, const N: usize>(operation: &'o Operation<'t>) -> Done<&'o [Block<'t>; N]> {
    operation.regions[..].try_into().map_err(|_| format!("it takes {N} regions"))
}

impl<'t> Translator<'_, 't> {
    /// The statements that `write` emits, as a list of their own. Vector work must have been flushed before.
    pub fn nested(&mut self, write: impl FnOnce(&mut Self) -> Done) -> Done<Vec<Statement>> {
        let outer = std::mem::take(&mut self.statements);
        self.available.push(Available::default());
        write(self)?;
        self.flush()?;
        self.available.pop();
        Ok(std::mem::replace(&mut self.statements, outer))
    }

    /// `condition` is 0 or 1.
    pub fn when(&mut self, condition: ScalarId, write: impl FnOnce(&mut Self) -> Done) -> Done {
        let origin = self.origin;
        match self.kernel.scalars.as_constant(condition) {
            Some(0) => {}
            Some(_) => write(self)?,
            None => {
                let branches = [Vec::new(), self.nested(write)?];
                self.statements.push(Statement::If { condition, branches, origin });
            }
        }
        Ok(())
    }

    /// Runs `write`'s statements for each index from `first` up to `end`.
    pub fn count_up(
        &mut self,
        [first, end, step]: [ScalarId; 3],
        write: impl FnOnce(&mut Self, ScalarId) -> Done,
    ) -> Done {
        let (origin, [from, to, stride]) = (self.origin, [first, end, step].map(|it| self.kernel.scalars.facts(it)));
        if stride.least <= 0 {
            return Err("a loop's step must be known to be positive".to_owned());
        }
        let Variable { id: variable, term: counter } = self.variable(first, Facts::NONE);
        let facts =
            Facts { zeros: from.zeros.min(stride.zeros), ..Facts::within(from.least.into(), i64::from(to.most) - 1) };
        let index = self.scalars().term(Scalar::Known(counter, facts));
        let body = self.nested(|this| {
            write(this, index)?;
            let next = this.scalars().signed(BinaryOp::Add, counter, step);
            this.origin = origin;
            this.emit(Effect::Assign(vec![(variable, next)]));
            Ok(())
        })?;
        let condition = self.scalars().compare(CompareDirection::Lt, counter, end);
        self.statements.push(Statement::While { head: Vec::new(), condition, body, origin });
        Ok(())
    }

    /// Lets the values whose last use is as an operand of the present operation die, so that no flush spills them.
    fn release_operands(&mut self) {
        self.position += 1;
    }

    pub fn branch(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let (origin, [then, otherwise], [condition]) = (self.origin, blocks(operation)?, operands(operation)?);
        let condition = self.scalar(condition)?;
        if let Some(holds) = self.kernel.scalars.as_constant(condition) {
            return self.block(if holds == 0 { otherwise } else { then }, Vec::new());
        }
        self.release_operands();
        self.flush()?;
        let cells = self.cells_for(&operation.results)?;
        let mut branch = |block: &Block<'t>| {
            self.nested(|this| {
                let results = this.block(block, Vec::new())?;
                this.write_cells(&cells, &results)
            })
        };
        let (then, otherwise) = (branch(then)?, branch(otherwise)?);
        self.statements.push(Statement::If { condition, branches: [otherwise, then], origin });
        self.read_cells(&cells)
    }

    pub fn counted_loop(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let ([body], (bounds, initial)) =
            (blocks(operation)?, operation.operands.split_at_checked(3).ok_or("it has too few operands")?);
        let bounds = self.scalars_of(bounds)?;
        let cells = self.cells_for(&operation.results)?;
        let initial = initial.iter().map(|&value| self.value(value)).collect::<Done<Vec<_>>>()?;
        self.release_operands();
        self.write_cells(&cells, &initial)?;
        self.count_up([bounds[0], bounds[1], bounds[2]], |this, index| {
            let arguments = [vec![Value::Scalar(index, S32)], this.read_cells(&cells)?].concat();
            let next = this.block(body, arguments)?;
            this.write_cells(&cells, &next)
        })?;
        self.read_cells(&cells)
    }

    pub fn while_loop(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let (origin, [before, after]) = (self.origin, blocks(operation)?);
        let cells = self.cells_for(&before.arguments)?;
        let initial = operation.operands.iter().map(|&value| self.value(value)).collect::<Done<Vec<_>>>()?;
        self.release_operands();
        self.write_cells(&cells, &initial)?;
        let (mut condition, mut passed) = (self.constant(0), Vec::new());
        let head = self.nested(|this| {
            let arguments = this.read_cells(&cells)?;
            passed = this.block(before, arguments)?;
            // The body reads the operands of `scf.condition`, so step back to keep those alive.
            this.position = this.position.saturating_sub(1);
            condition = this.flush_giving(passed.get(..1).ok_or("the loop has no condition")?)?[0];
            passed.remove(0);
            Ok(())
        })?;
        let body = self.nested(|this| {
            let next = this.block(after, passed.clone())?;
            this.write_cells(&cells, &next)
        })?;
        self.statements.push(Statement::While { head, condition, body, origin });
        Ok(passed)
    }

    pub fn scoped(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let [block] = blocks(operation)?;
        let cells = self.cells_for(&operation.results)?;
        self.flush()?;
        self.scope(|this| {
            let results = this.block(block, Vec::new())?;
            this.write_cells(&cells, &results)
        })?;
        self.read_cells(&cells)
    }

    /// What `write` allocates lasts until its statements have run.
    pub fn scope(&mut self, write: impl FnOnce(&mut Self) -> Done) -> Done {
        let (origin, outer) = (self.origin, std::mem::take(&mut self.allocations));
        let body = self.nested(write)?;
        let memories = std::mem::replace(&mut self.allocations, outer);
        self.statements.push(Statement::Scope { memories, body, origin });
        Ok(())
    }
}
