//! From a kernel's scalar terms to formulas for the scalar unit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tpuc_frontend::ir::kernel::{Operator, Scalar, ScalarId, VariableId};
use tpuc_tensor::ElementType::{Pred, S32, U32};

use super::Expander;
use crate::graph::formula::{Formula, Prim, Term};
use crate::nest::{Amount, BufferId, Home};

impl Expander<'_> {
    pub(super) fn new_scalar(&mut self) -> BufferId {
        self.new_buffer(S32, &[], Home::Scalar, 1, self.source(self.origin))
    }

    pub(super) fn variable(&mut self, variable: VariableId) -> BufferId {
        let buffer = self.variables[variable].unwrap_or_else(|| self.new_scalar());
        *self.variables[variable].insert(buffer)
    }

    pub(super) fn amount(&mut self, wanted: ScalarId) -> Amount {
        let (mut needed, mut pending) = (BTreeSet::new(), vec![wanted]);
        while let Some(id) = pending.pop() {
            if needed.insert(id) {
                pending.extend(self.scalars[id].operands());
            }
        }
        // A term's operands were made before it.
        let (mut formula, mut inputs, mut terms) = (Formula::default(), Vec::new(), BTreeMap::new());
        for id in needed {
            let operands: Vec<usize> = self.scalars[id].operands().iter().map(|operand| terms[operand]).collect();
            let term = match self.leaf(self.scalars[id]) {
                Some(Amount::Constant(number)) => formula.push(S32, Term::Constant(number as u32)),
                Some(input) => {
                    inputs.push(input);
                    formula.push(S32, Term::Input(inputs.len() - 1))
                }
                None => operation(&mut formula, self.scalars[id], operands),
            };
            terms.insert(id, term);
        }
        match formula.terms[terms[&wanted]].1 {
            Term::Constant(bits) => Amount::Constant(bits.cast_signed().into()),
            Term::Input(input) => inputs.swap_remove(input),
            Term::Iota(_) | Term::Apply(..) => {
                Amount::Formula(Arc::new(Formula { outputs: vec![terms[&wanted]], ..formula }), inputs.into())
            }
        }
    }

    fn leaf(&mut self, term: Scalar) -> Option<Amount> {
        Some(match term {
            Scalar::Constant(number) => Amount::Constant(number.into()),
            Scalar::Variable(variable) => Amount::Scalar(self.variable(variable)),
            Scalar::Device => self.pallas.written_numbers.clone().into(),
            Scalar::Core => self.own_core.map_or(Amount::Constant(0), Amount::Scalar),
            Scalar::Cores => self.cores.into(),
            Scalar::Binary(..) | Scalar::Select(_) | Scalar::Known(..) => return None,
        })
    }
}

/// A formula takes the sign of an operation from the type of its operands.
fn operation(formula: &mut Formula, term: Scalar, mut operands: Vec<usize>) -> usize {
    let mut apply = |ty, prim, operands: &[usize]| formula.push(ty, Term::Apply(prim, operands.into()));
    let Scalar::Binary(operator, _) = term else {
        return if let Scalar::Select(_) = term { apply(S32, Prim::Select, &operands) } else { operands[0] };
    };
    if let Operator::Unsigned(_) | Operator::CompareUnsigned(_) = operator {
        operands = operands.iter().map(|&operand| apply(U32, Prim::Reinterpret, &[operand])).collect();
    }
    let (ty, prim) = match operator {
        Operator::Signed(op) => return apply(S32, Prim::Binary(op), &operands),
        Operator::Unsigned(op) => (U32, Prim::Binary(op)),
        Operator::CompareSigned(direction) | Operator::CompareUnsigned(direction) => (Pred, Prim::Compare(direction)),
    };
    let result = apply(ty, prim, &operands);
    apply(S32, Prim::Convert, &[result])
}
