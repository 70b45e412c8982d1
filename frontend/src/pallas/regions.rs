//! Ends a region: writes the vector work that has gathered as an HLO module, and verifies that.

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;
use tpuc_tensor::Shape;

use super::Done;
use super::cells::Cell;
use super::nodes::{Node, NodeId, Store, Work, without_ones};
use super::translator::{Translator, Value};
use crate::ir::kernel::{Facts, Input, OriginId, Output, Region, ScalarId, Statement};
use crate::ir::{BinaryOp, Computation, ComputationId, Devices, Instruction, InstructionId, Module, Op, Type};
use crate::verify;

impl Translator<'_, '_> {
    /// Runs all the vector work so far.
    pub fn flush(&mut self) -> Done {
        self.flush_giving(&[]).map(drop)
    }

    /// Scalars as the scalar unit holds them. Those that vector work makes end the region.
    pub fn as_words(&mut self, values: &[Value]) -> Done<Vec<ScalarId>> {
        let ready = |value: &Value| if let Value::Scalar(term, _) = value { Some(*term) } else { None };
        values.iter().map(ready).collect::<Option<_>>().map_or_else(|| self.flush_giving(values), Ok)
    }

    /// As [`Self::flush`], and gives each of `scalars` as a term of the scalar unit.
    pub fn flush_giving(&mut self, scalars: &[Value]) -> Done<Vec<ScalarId>> {
        let (mut outputs, mut words) = (Vec::new(), Vec::new());
        for value in scalars {
            words.push(match *value {
                Value::Scalar(term, _) => term,
                Value::Vector(_) | Value::Reference(_) => {
                    let node = self.as_vector(value)?;
                    self.word_of(node, &mut outputs)
                }
            });
        }
        let kept = self.keep_what_is_still_needed(&mut outputs)?;
        for Store { view, node, origin } in self.pending.stores.drain(..) {
            outputs.push((Output::Store(view, origin), node));
        }
        if !outputs.is_empty() {
            let region = self.region(outputs)?;
            self.statements.push(Statement::Vector(self.kernel.regions.push(region)));
        }
        // From here on, each spilled node stands for a load of its cell.
        for (node, cell) in kept {
            let reread = self.read_cell(&cell)?;
            let reread = self.as_vector(&reread)?;
            self.pending.nodes[node] = self.pending.nodes[reread].clone();
        }
        Ok(words)
    }

    /// The bits of a constant need no region.
    fn word_of(&mut self, node: NodeId, outputs: &mut Vec<(Output, NodeId)>) -> ScalarId {
        if let Some((_, bits)) = self.as_splat(node).filter(|_| self.shape(node).element.bits() == 32) {
            return self.constant(bits);
        }
        let (variable, term) = self.scalars().variable(Facts::NONE);
        outputs.push((Output::Variable(variable), self.word_for(node)));
        term
    }

    /// Spills to a cell each value that is live after the region and is too dear to recompute.
    fn keep_what_is_still_needed(&mut self, outputs: &mut Vec<(Output, NodeId)>) -> Done<Vec<(NodeId, Cell)>> {
        let named = std::mem::take(&mut self.pending.named);
        let live = named.iter().filter(|&&(_, last_use)| last_use >= self.position);
        let mut needed: Vec<NodeId> = live.map(|&(node, _)| node).collect();
        needed.retain(|&node| self.pending.nodes[node].recomputation.is_none());
        needed.sort_unstable();
        needed.dedup();
        let (origin, mut kept) = (self.origin, Vec::new());
        for node in needed {
            self.origin = self.pending.nodes[node].origin;
            let cell = self.cell(self.shape(node))?;
            outputs.push(match &cell {
                Cell::Word { variable, .. } => (Output::Variable(*variable), self.word_for(node)),
                Cell::Memory(view, shape) => {
                    (Output::Store(view.clone(), self.origin), self.reshape(node, &without_ones(&shape.dims)))
                }
            });
            kept.push((node, cell));
        }
        self.origin = origin;
        Ok(kept)
    }

    fn region(&mut self, outputs: Vec<(Output, NodeId)>) -> Done<Region> {
        let mut writer = Writer { translator: self, module: PrimaryMap::new(), entry: Entry::default() };
        let (outputs, nodes): (Vec<Output>, Vec<NodeId>) = outputs.into_iter().unzip();
        let results: Vec<InstructionId> = nodes.iter().map(|&node| writer.write(node)).collect();
        let ty = Type::Tuple(results.iter().map(|&result| writer.entry.instructions[result].ty.clone()).collect());
        let root = writer.push(Op::Tuple, results, ty, OriginId::default());
        let Writer { module: mut computations, entry: Entry { instructions, parameters, inputs, origins, .. }, .. } =
            writer;
        self.spend(instructions.len())?;
        let module = Module {
            name: self.kernel.name.clone(),
            file: String::new(),
            entry: computations.push(Computation { name: "region".to_owned(), instructions, parameters, root }),
            computations,
            aliases: Vec::new(),
            devices: Devices::ONE,
            written_numbers: None,
            placeholder_constants: 0,
        };
        if let Some((at, why)) = verify::first_fault(&module) {
            self.on_behalf_of_the_call(String::new());
            self.origin = origins.get(at).copied().unwrap_or_default();
            return Err(why);
        }
        Ok(Region { module, inputs, outputs })
    }
}

#[derive(Default)]
struct Entry {
    instructions: PrimaryMap<InstructionId, Instruction>,
    origins: PrimaryMap<InstructionId, OriginId>,
    parameters: Vec<InstructionId>,
    inputs: Vec<Input>,
    of_nodes: HashMap<NodeId, InstructionId>,
    of_inputs: HashMap<Input, InstructionId>,
}

struct Writer<'w, 'a, 't> {
    translator: &'w Translator<'a, 't>,
    module: PrimaryMap<ComputationId, Computation>,
    entry: Entry,
}

impl Writer<'_, '_, '_> {
    fn instruction(&self, op: Op, operands: Vec<InstructionId>, ty: Type, origin: OriginId) -> Instruction {
        let (call, origin) = (self.translator.call.instruction, &self.translator.kernel.origins[origin]);
        let op_name = origin.op_name(call.op_name.as_deref());
        Instruction { name: call.name.clone(), op, operands, ty, line: call.line, source: origin.line.clone(), op_name }
    }

    fn push(&mut self, op: Op, operands: Vec<InstructionId>, ty: Type, origin: OriginId) -> InstructionId {
        self.entry.origins.push(origin);
        self.entry.instructions.push(self.instruction(op, operands, ty, origin))
    }

    /// Writes a node after all that it needs. Chains can be long, so this does not recurse.
    fn write(&mut self, wanted: NodeId) -> InstructionId {
        let mut stack = vec![wanted];
        while let Some(&id) = stack.last() {
            let node = &self.translator.pending.nodes[id];
            let missing = node.operands.iter().filter(|operand| !self.entry.of_nodes.contains_key(operand));
            let waiting = stack.len();
            stack.extend(missing.rev());
            if stack.len() == waiting {
                stack.pop();
                if !self.entry.of_nodes.contains_key(&id) {
                    let written = self.write_one(node);
                    self.entry.of_nodes.insert(id, written);
                }
            }
        }
        self.entry.of_nodes[&wanted]
    }

    fn write_one(&mut self, Node { work, operands, shape, origin, .. }: &Node) -> InstructionId {
        let operands = operands.iter().map(|operand| self.entry.of_nodes[operand]).collect();
        let op = match work {
            Work::Apply(op) => op.clone(),
            Work::Reduce(op, dimensions) => {
                Op::Reduce { dimensions: dimensions.clone(), reducer: self.reducer(*op, shape, *origin) }
            }
            Work::Input(input) if let Some(&parameter) = self.entry.of_inputs.get(input) => return parameter,
            Work::Input(input) => {
                self.entry.of_inputs.insert(input.clone(), self.entry.instructions.next_key());
                self.entry.parameters.push(self.entry.instructions.next_key());
                self.entry.inputs.push(input.clone());
                Op::Parameter(self.entry.inputs.len() - 1)
            }
        };
        self.push(op, operands, shape.clone().into(), *origin)
    }

    fn reducer(&mut self, op: BinaryOp, result: &Shape, origin: OriginId) -> ComputationId {
        let (mut instructions, ty) = (PrimaryMap::new(), Type::from(Shape::scalar(result.element)));
        let parameter =
            |number| instructions.push(self.instruction(Op::Parameter(number), Vec::new(), ty.clone(), origin));
        let parameters: Vec<InstructionId> = (0..2).map(parameter).collect();
        let root = instructions.push(self.instruction(Op::Binary(op), parameters.clone(), ty, origin));
        self.module.push(Computation { name: op.name().to_owned(), instructions, parameters, root })
    }
}
