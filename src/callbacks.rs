//! The host's side of a module's callbacks: from the words that a program sends to arrays, and back.

use std::collections::BTreeMap;

use tpuc_frontend::ir::{Op, Type};
use tpuc_tensor::{Shape, message};

use crate::{Module, Tensor};

/// The signature of each callback, by its number.
#[derive(Clone, Debug, Default)]
pub struct Callbacks(BTreeMap<u32, Signature>);

#[derive(Clone, Debug)]
struct Signature {
    operands: Vec<Shape>,
    results: Vec<Shape>,
}

impl Signature {
    /// The operands and then the results take their turns in the same words.
    fn fits(&self, words: &[u32]) -> bool {
        let words_of = |shapes: &[Shape]| message::starts(shapes)[shapes.len()];
        words_of(&self.operands) <= words.len() && words_of(&self.results) <= words.len()
    }
}

impl Callbacks {
    pub fn of(module: &Module) -> Callbacks {
        let shapes = |ty: &Type| ty.arrays().into_iter().map(|array| array.shape.clone()).collect::<Vec<_>>();
        let mut signatures = BTreeMap::new();
        for computation in module.ir.computations.values() {
            for instruction in computation.instructions.values() {
                let Op::Callback { number } = instruction.op else { continue };
                let operands = instruction.operands.iter().flat_map(|&operand| shapes(&computation[operand].ty));
                signatures.insert(number, Signature { operands: operands.collect(), results: shapes(&instruction.ty) });
            }
        }
        Callbacks(signatures)
    }

    pub fn numbers(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }

    /// Calls `function` on the operands that `words` hold, and writes its results over them.
    pub fn answer(
        &self,
        number: u32,
        words: &mut [u32],
        function: impl FnOnce(&[Tensor]) -> Result<Vec<Tensor>, String>,
    ) -> Result<(), String> {
        let signature = self.0.get(&number).filter(|signature| signature.fits(words));
        let Signature { operands, results: wanted } = signature.ok_or(tpuc_runtime::NO_CALLBACKS)?;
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
