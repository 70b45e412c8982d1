//! The host's side of a module's callbacks: from the words that a program sends to arrays, and back.

use std::collections::BTreeMap;

use tpuc_frontend::ir::{Op, Type};
use tpuc_tensor::{Shape, message};

use crate::{Module, Tensor};

/// For each callback's number, the shapes of its operands and of its results.
#[derive(Clone, Debug, Default)]
pub struct Callbacks(BTreeMap<u32, [Vec<Shape>; 2]>);

impl Callbacks {
    pub fn of(module: &Module) -> Callbacks {
        let shapes = |ty: &Type| ty.arrays().into_iter().map(|array| array.shape.clone()).collect::<Vec<_>>();
        let mut signatures = BTreeMap::new();
        for computation in module.ir.computations.values() {
            for instruction in computation.instructions.values() {
                let Op::Callback { number } = instruction.op else { continue };
                let operands = instruction.operands.iter().flat_map(|&operand| shapes(&computation[operand].ty));
                signatures.insert(number, [operands.collect(), shapes(&instruction.ty)]);
            }
        }
        Callbacks(signatures)
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }

    pub fn answer(
        &self,
        number: u32,
        words: &mut [u32],
        function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Result<(), String> {
        let fits = |shapes: &Vec<Shape>| message::starts(shapes)[shapes.len()] <= words.len();
        let signature = self.0.get(&number).filter(|signature| signature.iter().all(fits));
        let [operands, wanted] = signature.ok_or(tpuc_runtime::NO_CALLBACKS)?;
        let operands: Vec<Tensor> = message::read(operands, words).into_iter().map(Tensor).collect();
        let results: Vec<_> = function(&operands)?.into_iter().map(|result| result.0).collect();
        if !results.iter().map(|result| result.shape()).eq(wanted) {
            let wanted: Vec<String> = wanted.iter().map(Shape::to_string).collect();
            return Err(format!("callback {number} must return ({})", wanted.join(", ")));
        }
        message::write(&results, words);
        Ok(())
    }
}
