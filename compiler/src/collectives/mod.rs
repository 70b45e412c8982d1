//! Writes each collective out as exchanges, and as the nests that do its arithmetic.
//!
//! | Pattern | Becomes | In |
//! |---|---|---|
//! | A small all-gather, an all-to-all, a ragged one, a permute | One exchange, with a transfer straight to each member | `direct.rs` |
//! | A large all-gather | Rounds in which neighbours pass on what they have just been sent | `gather.rs` |
//! | A reduce-scatter | The same rounds backwards, with a nest that adds each device's own part | `scatter.rs` |
//!
//! `rounds.rs` says who sends what in a round. An all-reduce has become one or two of these by now.

mod direct;
mod gather;
mod pieces;
mod rounds;
mod scatter;
mod writer;

use writer::Writer;

use crate::graph::{Pattern, SourceId};
use crate::nest::{Amount, BufferId, Buffers, ExchangeId, Nest, Statement};
use crate::teams::Column;

/// Numbers the exchanges of one program.
pub struct Expander {
    next_exchange: ExchangeId,
    /// The VMEM that a collective's temporaries can expect to have.
    resident_words: usize,
}

impl Expander {
    pub fn new(resident_words: usize) -> Expander {
        Expander { next_exchange: ExchangeId::from_u32(0), resident_words }
    }

    /// The statements that fill `result`, which is none of the operands.
    pub fn expand(
        &mut self,
        pattern: &Pattern,
        operands: &[BufferId],
        result: BufferId,
        buffers: &mut Buffers,
        source: SourceId,
    ) -> Vec<Statement<Nest>> {
        let (mut writer, operand) = (Writer::new(buffers, &mut self.next_exchange, source), operands[0]);
        match pattern {
            Pattern::Gather { team, dimension, is_direct: true } => {
                writer.gather_directly(team, *dimension, operand, result)
            }
            Pattern::Gather { team, dimension, is_direct: false } => writer.gather(team, *dimension, operand, result),
            Pattern::ReduceScatter { team, dimension, combine } => {
                writer.reduce_scatter(team, *dimension, combine, [operand, result], self.resident_words);
            }
            Pattern::AllToAll { team, dimension } => writer.all_to_all(team, *dimension, operand, result),
            Pattern::Ragged { team } => writer.ragged_all_to_all(team, operands, result),
            Pattern::Permute { targets } => writer.permute(targets, operand, result),
            Pattern::Fence => writer.copy(operand, result),
        }
        writer.finish()
    }

    /// The statements that give a scalar its device's entry of a column.
    pub fn look_up(
        &mut self,
        column: &Column,
        result: BufferId,
        buffers: &mut Buffers,
        source: SourceId,
    ) -> Vec<Statement<Nest>> {
        let mut writer = Writer::new(buffers, &mut self.next_exchange, source);
        writer.set(vec![(result, Amount::from(column.clone()))]);
        writer.finish()
    }
}
