//! Writes out a short loop of elementwise work, so that its rounds can fuse. JAX draws random bits in such a loop.

use tpuc_frontend::ir::{ComputationId, Op::*};

use super::array::Array;
use super::{Arrays, Lowering};
use crate::Error;

const MOST_ROUNDS: usize = 6;
/// Of the condition and the body together, with their calls written out.
const MOST_INSTRUCTIONS: usize = 300;

impl Lowering<'_> {
    /// The loop's results, if its condition is known in each of a few rounds. A failed try leaves only unused nodes.
    pub fn unrolled(
        &self,
        condition: ComputationId,
        body: ComputationId,
        initial: &[Array],
    ) -> Result<Option<Arrays>, Error> {
        if !self.is_light(vec![condition, body]) {
            return Ok(None);
        }
        let mut state = initial.to_vec();
        for _ in 0..=MOST_ROUNDS {
            match self.constant(self.call(condition, vec![state.clone()])?[0].value()) {
                Some(0) => return Ok(Some(state)),
                Some(_) => state = self.call(body, vec![state])?,
                None => break,
            }
        }
        Ok(None)
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "a loop with any other opcode simply stays a loop")]
    fn is_light(&self, mut computations: Vec<ComputationId>) -> bool {
        let mut count = 0;
        while let Some(id) = computations.pop() {
            for instruction in self.module[id].instructions.values() {
                count += 1;
                match instruction.op {
                    _ if count > MOST_INSTRUCTIONS => return false,
                    Call { callee } | Fusion { callee } => computations.push(callee),
                    Parameter(_) | Constant(_) | Tuple | GetTupleElement { .. } | Copy => {}
                    Unary(_) | Binary(_) | Compare { .. } | Select | Convert => {}
                    Broadcast { .. } | Reshape | Slice(_) | DynamicSlice => {}
                    _ => return false,
                }
            }
        }
        true
    }
}
