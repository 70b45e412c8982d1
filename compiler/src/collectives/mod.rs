//! Writes each collective out as exchanges, and as the nests that do its arithmetic.
//!
//! | Pattern | Becomes | In |
//! |---|---|---|
//! | A small all-gather, an all-to-all, a ragged one, a permute | One exchange, with a transfer straight to each member | `direct.rs` |
//! | A large all-gather | Rounds in which neighbours pass on what they have just been sent | `gather.rs` |
//! | A reduce-scatter | The same rounds backwards, with a nest that adds each device's own part | `scatter.rs` |
//!
//! `rounds.rs` says who sends what in a round. An all-reduce has been split into one or two of these beforehand.

mod direct;
mod gather;
mod pieces;
mod rounds;
mod scatter;
mod writer;

use tpuc_isa::{Target, Topology};
use writer::Writer;

use crate::communicator::Column;
use crate::graph::{Graph, Interface, Pattern, SourceId};
use crate::nest::{Amount, BufferId, Buffers, ExchangeId, Nest, Remote, Statement};
use crate::{Optimisation, Options, cost};

/// What the collectives of one program have in common.
pub struct Expander<'a> {
    next_exchange: ExchangeId,
    target: &'a Target,
    /// Only a program on a slice has one.
    topology: Option<&'a Topology>,
    /// Whether other work is to run between a collective's rounds, so that those are better written out than looped
    /// over.
    is_interleaved: bool,
    /// The VMEM that a collective's temporaries can expect to have.
    resident_words: usize,
}

impl<'a> Expander<'a> {
    pub fn new(graph: &Graph, interface: &'a Interface, target: &'a Target, options: &Options) -> Self {
        Expander {
            next_exchange: ExchangeId::from_u32(0),
            target,
            topology: interface.pod.as_ref().map(|(_, topology)| topology),
            is_interleaved: graph.has_matrix_work() && options.enables(Optimisation::Interleaving),
            resident_words: cost::resident_words(target, options),
        }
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
        let (mut writer, operand) = (Writer::new(self, buffers, source), operands[0]);
        match pattern {
            Pattern::Gather { communicator, dimension, is_direct: true } => {
                writer.gather_directly(communicator, *dimension, operand, result)
            }
            Pattern::Gather { communicator, dimension, is_direct: false } => {
                writer.gather(communicator, *dimension, operand, result)
            }
            Pattern::ReduceScatter { communicator, dimension, combine } => {
                writer.reduce_scatter(communicator, *dimension, combine, [operand, result]);
            }
            Pattern::AllToAll { communicator, dimension } => {
                writer.all_to_all(communicator, *dimension, operand, result)
            }
            Pattern::Ragged { communicator } => writer.ragged_all_to_all(communicator, operands, result),
            Pattern::Permute { targets } => writer.permute(targets, operand, result),
            Pattern::Fence => writer.copy(operand, result),
            Pattern::Callback { number } => writer.remote(Remote::Callback(*number), &[operand], &[result]),
            Pattern::Pallas(_) | Pattern::Output(_) => unreachable!("a Pallas kernel is a task of another kind"),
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
        let mut writer = Writer::new(self, buffers, source);
        writer.set(vec![(result, Amount::from(column.clone()))]);
        writer.finish()
    }
}
