//! Callbacks into the host, and their order.
//!
//! A callback's operands are packed into one vector of words, which goes through the host and comes back with the results in
//! it. The vector begins with a *token*, a scalar that the next callback takes from the reply. Loops carry the token and branches
//! pass it on, so plain data flow keeps the callbacks in order. The last token is a hidden result, which keeps them alive.

use cranelift_entity::EntitySet;
use tpuc_frontend::Module;
use tpuc_frontend::ir::{self, ComputationId, Instruction, Type};
use tpuc_tensor::ElementType::U32;
use tpuc_tensor::{Shape, message};

use super::array::{Array, plane_count};
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::Pattern;

/// The computations that hold a callback or a Pallas kernel with side effects, or call one that does.
pub fn callers(module: &Module) -> EntitySet<ComputationId> {
    let mut callers = EntitySet::new();
    for (id, computation) in &module.computations {
        if computation.instructions.values().any(|instruction| calls_back(instruction, &callers)) {
            callers.insert(id);
        }
    }
    callers
}

pub fn calls_back(instruction: &Instruction, callers: &EntitySet<ComputationId>) -> bool {
    let is_within =
        || !callers.is_empty() && instruction.op.callees().into_iter().any(|callee| callers.contains(callee));
    let has_side_effect = matches!(&instruction.op, ir::Op::Kernel(kernel) if kernel.has_side_effect);
    matches!(instruction.op, ir::Op::Callback { .. }) || has_side_effect || is_within()
}

impl Lowering<'_> {
    pub fn token(&self) -> Array {
        self.token.borrow().clone().unwrap_or_else(|| self.filled(U32, 0, &[]))
    }

    pub fn set_token(&self, token: Array) {
        self.token.replace(Some(token));
    }

    pub fn callback(&self, number: u32, operands: &[Array], result: &Type) -> Result<Arrays, Error> {
        let given: Vec<Shape> = operands.iter().map(|x| Shape::new(x.ty, &x.dims[..])).collect();
        let wanted: Vec<Shape> = result.arrays().into_iter().map(|array| array.shape.clone()).collect();
        let [given_starts, wanted_starts] = [&given, &wanted].map(|shapes| message::starts(shapes));
        let length = given_starts[given.len()].max(wanted_starts[wanted.len()]);
        if i32::try_from(length).is_err() {
            return Err(self.unsupported("a callback whose arrays have over 2^31 elements"));
        }

        let zero = self.filled(U32, 0, &[]);
        let mut runs = vec![self.spread(&self.token(), &[message::ROW_WORDS])];
        for (x, shape) in operands.iter().zip(&given).filter(|(x, _)| !x.is_empty()) {
            let flat = self.reshaped(x, &[shape.element_count()]);
            let run = |words| self.lengthened(&flat.with(U32, [words]), 0, message::run_words(shape), Some(&zero));
            runs.extend(self.bits(&flat).into_iter().map(run));
        }
        let sent = self.lengthened(&self.concatenated(&runs, 0), 0, length, Some(&zero));
        let reply = sent.with(U32, [self.collective_node(Pattern::Callback { number }, &[sent.value()], &sent.dims)]);

        self.set_token(self.element(&reply, 0, 0));
        Ok(wanted.iter().zip(wanted_starts).map(|(shape, start)| self.unpacked(&reply, start, shape)).collect())
    }

    fn unpacked(&self, reply: &Array, start: usize, shape: &Shape) -> Array {
        let count = shape.element_count();
        if count == 0 {
            return self.filled(shape.element, 0, &shape.dims);
        }
        let run = |number: usize| self.range(reply, 0, start + number * message::run_words(shape), count);
        let words: Vec<_> = (0..plane_count(shape.element)).map(|number| run(number).value()).collect();
        self.reshaped(&run(0).with(shape.element, self.of_bits(&words, shape.element)), &shape.dims)
    }
}
