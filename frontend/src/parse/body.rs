//! A computation under construction.

use std::collections::{HashMap, HashSet};

use cranelift_entity::PrimaryMap;

use super::syntax::{Operand, bare};
use crate::error::{Parsed, Problem};
use crate::ir::{Instruction, InstructionId, Op, Type};

#[derive(Default)]
pub struct Body<'t> {
    pub instructions: PrimaryMap<InstructionId, Instruction>,
    pub defined: HashMap<&'t str, InstructionId>,
    /// Every name in the computation's text, defined yet or not.
    pub written: HashSet<&'t str>,
    /// Each parameter's number, as a value and as written.
    pub parameters: Vec<(usize, &'t str, InstructionId)>,
}

impl<'t> Body<'t> {
    pub fn resolve(&self, &Operand { name, ref ty }: &Operand<'t>) -> Parsed<'t, InstructionId> {
        let Some(&id) = self.defined.get(bare(name)) else {
            let when = if self.written.contains(bare(name)) { "before its use" } else { "in this computation" };
            return Err(Problem::new(name, format!("`{name}` is not defined {when}")));
        };
        let actual = &self.instructions[id].ty;
        match ty {
            Some(stated) if !stated.matches(actual) => {
                Err(Problem::new(name, format!("`{name}` is {actual}, not {stated}")))
            }
            _ => Ok(id),
        }
    }

    /// Adds an instruction that the text does not have, as a part of `whole`.
    pub fn add_part(&mut self, whole: &Instruction, op: Op, operands: Vec<InstructionId>, ty: Type) -> InstructionId {
        let mut name = format!("{}.{}", op.name(), self.instructions.len());
        while self.written.contains(name.as_str()) {
            name.push('_');
        }
        let (line, source, op_name) = (whole.line, whole.source.clone(), whole.op_name.clone());
        self.instructions.push(Instruction { name, op, operands, ty, line, source, op_name })
    }

    pub fn parameters_in_order(&mut self) -> Parsed<'t, Vec<InstructionId>> {
        self.parameters.sort_by_key(|&(number, ..)| number);
        let checked = self.parameters.iter().enumerate().map(|(position, &(number, text, id))| match number {
            _ if number < position => Err(Problem::new(text, format!("there are two parameters numbered {number}"))),
            _ if number > position => Err(Problem::new(text, format!("there is no parameter {position} before this"))),
            _ => Ok(id),
        });
        checked.collect()
    }
}
