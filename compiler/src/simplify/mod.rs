//! Lowers a verified HLO module to the core graph. It is the last stage that knows HLO's opcodes.
//!
//! `call` walks a computation in order, and gives each instruction its arrays: calls are inlined, and tuples flattened.
//! `instruction` and `single_array` have one arm for each opcode, which spells it in the few core operations by way of
//! the modules here. The builder shares equal nodes and folds constants as they come, and what no result needs is
//! dropped at the end. So a lowering may build freely, and be written as plain array code.
//!
//! Invariants:
//! - An `Array` has HLO's type and dimensions. Its planes are core values of at most 32 bits, without the dimensions of
//!   size 1. A 64-bit integer or a complex number has two planes.
//! - An instruction whose result is empty is never lowered, and nothing reads the planes of an empty array.
//! - Of the target it asks only whether its MXUs take fp8, its vregs, VMEM and DMAs in flight, and its links.

mod accuracy;
mod all_reduce;
mod argmax;
mod array;
mod bands;
mod batch_norm;
mod batch_scatter;
mod bitonic;
mod callback;
mod collective;
mod comparator;
mod complex;
mod contraction;
mod control;
mod conversion;
mod convolution;
mod deepening;
mod elementwise;
mod fourier;
mod grouped;
mod indexing;
mod lane_groups;
mod long_axes;
mod movement;
mod network;
mod pallas;
mod per_device;
mod prefix;
mod ragged;
mod ragged_exchange;
mod random;
mod reduction;
mod row_scatter;
mod scatter;
mod select_and_scatter;
mod sort;
mod sources;
mod triangular;
mod unrolling;
mod wide;
mod window;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use array::Array;
pub use array::plane_type;
use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
use rustc_hash::FxHashMap;
use sources::Sources;
use tpuc_frontend::Module;
use tpuc_frontend::ir::{self, Computation, ComputationId, Instruction, InstructionId, Type};
use tpuc_isa::{Pod, Source, Target, Topology};
use tpuc_tensor::{DeviceLayout, ElementType, Shape};

use crate::communicator::Communicator;
use crate::graph::map::{Map, picked};
use crate::graph::{Graph, GraphBuilder, Interface, LoopId, Op, Port};
use crate::{Error, Options};

/// The later stages take about 3 KiB of the host's memory for each node.
const MOST_NODES: usize = 1_000_000;

pub fn simplify(module: &Module, target: &Target, options: &Options) -> Result<(Graph, Interface), Error> {
    let (parameters, results, mut aliases) = (module.inputs(), module.outputs(), module.aliased_arrays());
    aliases.retain(|&(result, parameter)| results[result] == parameters[parameter].1);
    let interface = Interface {
        name: module.name.clone(),
        file: module.file.clone(),
        pod: pod(module, target, options)?,
        parameters,
        results,
        aliases,
        census: tpuc_frontend::census::Census::of(module),
        ..Interface::default()
    };
    let lowering = Lowering::new(module, target, options, interface);
    let entry = module.entry();
    let mut ports = 0..;
    let mut arguments = Vec::new();
    for &parameter in &entry.parameters {
        lowering.enter(module.entry, parameter);
        let arrays = entry[parameter].ty.arrays().into_iter().zip(&mut ports);
        arguments.push(arrays.map(|(array, index)| lowering.parameter(index, &array.shape)).collect());
    }
    let mut outputs = lowering.call(module.entry, arguments)?;
    lowering.enter(module.entry, entry.root);
    if let Some(token) = lowering.token.take() {
        let mut interface = lowering.interface.borrow_mut();
        interface.results.push(Shape::scalar(token.ty));
        interface.ends_with_a_token = true;
        outputs.push(token);
    }
    let mut results = Vec::new();
    for (index, output) in outputs.iter().enumerate().filter(|(_, output)| !output.is_empty()) {
        let order = DeviceLayout::of(&Shape::new(output.ty, &output.dims[..])).order;
        let planes = lowering.arranged(output, &order).planes;
        results.extend(planes.into_iter().enumerate().map(|(plane, value)| (Port { index, plane }, value)));
    }
    let mut graph = lowering.builder.finish(results);
    accuracy::choose(&mut graph);
    let interface = lowering.interface.into_inner();
    long_axes::check_own_positions(&graph, &interface)?;
    Ok((graph, interface))
}

fn pod(module: &Module, target: &Target, options: &Options) -> Result<Option<(Pod, Topology)>, Error> {
    let devices = module.devices.count() as u32;
    if devices == 1 && options.slice.is_none() {
        return Ok(None);
    }
    let pod = Pod::new(target, options.slice.as_ref(), devices).and_then(|pod| Ok((pod.topology(target)?, pod)));
    let (topology, pod) = pod.map_err(|error| Error::Program(error.to_string()))?;
    Ok(Some((pod, topology)))
}

/// The arrays of an HLO value, tuples flattened depth first.
type Arrays = Vec<Array>;

struct Lowering<'a> {
    module: &'a Module,
    options: &'a Options,
    target: &'a Target,
    builder: GraphBuilder,
    interface: RefCell<Interface>,
    sources: RefCell<Sources>,
    /// A constant is stored once, however often its computation is called.
    literals: RefCell<FxHashMap<(ComputationId, InstructionId), Array>>,
    /// How many loops have been numbered.
    loops: Cell<usize>,
    enclosing_loop: Cell<Option<LoopId>>,
    /// Set while a reducer or comparator is lowered, which must come out as elementwise work alone.
    in_formula: Cell<bool>,
    /// How many branches have been numbered. They count from 1, and 0 is the whole program.
    branches: Cell<usize>,
    enclosing_branch: Cell<usize>,
    communicators: RefCell<FxHashMap<Vec<Vec<u32>>, Arc<Communicator>>>,
    /// The computations that call back into the host, and the token of the latest callback.
    callers: EntitySet<ComputationId>,
    token: RefCell<Option<Array>>,
    /// Set for a region of a Pallas kernel, whose parameters lie in VMEM.
    is_a_region: bool,
}

impl std::ops::Deref for Lowering<'_> {
    type Target = GraphBuilder;

    fn deref(&self) -> &GraphBuilder {
        &self.builder
    }
}

impl<'a> Lowering<'a> {
    fn new(module: &'a Module, target: &'a Target, options: &'a Options, interface: Interface) -> Self {
        Lowering {
            module,
            options,
            target,
            builder: GraphBuilder::default(),
            interface: RefCell::new(interface),
            sources: RefCell::default(),
            literals: RefCell::default(),
            loops: Cell::new(0),
            enclosing_loop: Cell::new(None),
            in_formula: Cell::new(false),
            branches: Cell::new(0),
            enclosing_branch: Cell::new(0),
            communicators: RefCell::default(),
            callers: callback::callers(module),
            token: RefCell::default(),
            is_a_region: false,
        }
    }

    fn unsupported(&self, what: &str) -> Error {
        let Source { hlo_name, hlo_line, .. } = self.interface.borrow().sources[self.source.get()].clone();
        Error::Unsupported {
            file: self.interface.borrow().file.clone(),
            line: hlo_line,
            instruction: hlo_name,
            what: what.to_owned(),
        }
    }

    fn parameter(&self, index: usize, shape: &Shape) -> Array {
        let order = DeviceLayout::of(shape).order;
        let stored = self.array(shape.element, &picked(&shape.dims, order.iter().copied()), |plane, ty, dims| {
            self.node_of(Op::Parameter(Port { index, plane }), ty, dims, &[])
        });
        if stored.is_empty() {
            return self.filled(shape.element, 0, &shape.dims);
        }
        self.viewed(&stored, &Map::of_axes(order), &shape.dims)
    }

    fn call(&self, id: ComputationId, mut arguments: Vec<Arrays>) -> Result<Arrays, Error> {
        let (computation, caller) = (&self.module[id], self.source.get());
        let needed = self.needed_instructions(computation);
        let mut values: SecondaryMap<InstructionId, Arrays> = SecondaryMap::new();
        for (at, instruction) in computation.instructions.iter().filter(|(at, _)| needed[at.index()]) {
            if !self.in_formula.get() {
                self.enter(id, at);
            }
            let operands: Vec<&[Array]> = instruction.operands.iter().map(|&operand| &values[operand][..]).collect();
            let operand_type = |operand: usize| &computation[instruction.operands[operand]].ty;
            self.check_lengths(&instruction.op, &operands, &instruction.ty)?;
            let arrays = match (&instruction.op, instruction.ty.shape()) {
                (ir::Op::Parameter(number), _) => std::mem::take(&mut arguments[*number]),
                (ir::Op::GetTupleElement { index }, _) => operands[0][element_range(operand_type(0), *index)].to_vec(),
                (_, Some(shape)) if shape.dims.contains(&0) && !callback::calls_back(instruction, &self.callers) => {
                    vec![self.filled(shape.element, 0, &shape.dims)]
                }
                (ir::Op::Constant(tensor), _) => {
                    vec![self.literals.borrow_mut().entry((id, at)).or_insert_with(|| self.literal(tensor)).clone()]
                }
                (&ir::Op::Sort { dimension, comparator, .. }, _) => {
                    let demand = sort::Demand::of(computation, at, dimension, &needed);
                    self.sort(&operands.concat(), dimension, &self.scalar_function(comparator)?, &demand)?
                }
                (ir::Op::DynamicSlice, _) if let Some(piece) = self.piece_of_all_reduce(id, at, &values)? => {
                    vec![piece]
                }
                (ir::Op::Bitcast, _) => vec![self.bitcast(&operands[0][0], operand_type(0), &instruction.ty)],
                (ir::Op::Conditional { branches }, _) => {
                    self.as_caller(instruction, || self.conditional(branches, &operands))?
                }
                (ir::Op::Call { callee } | ir::Op::Fusion { callee }, _) => {
                    let arguments = operands.iter().map(|arrays| arrays.to_vec()).collect();
                    self.as_caller(instruction, || self.call(*callee, arguments))?
                }
                (ir::Op::While { .. } | ir::Op::Scan { .. }, _) => {
                    self.as_caller(instruction, || self.instruction(instruction, operands.concat()))?
                }
                _ => self.instruction(instruction, operands.concat())?,
            };
            values[at] = arrays;
            if self.len() > MOST_NODES {
                let why = format!("it comes to more than {MOST_NODES} operations on 32-bit values");
                return Err(Error::Program(format!("the program is too large: {why}. Use loops in place of copies")));
            }
        }
        self.source.set(caller);
        Ok(std::mem::take(&mut values[computation.root]))
    }

    /// For each instruction, whether the root or a side effect depends on it.
    fn needed_instructions(&self, computation: &Computation) -> Vec<bool> {
        let mut needed = vec![false; computation.instructions.len()];
        needed[computation.root.index()] = true;
        for (id, instruction) in computation.instructions.iter().rev() {
            needed[id.index()] |= callback::calls_back(instruction, &self.callers);
            if needed[id.index()] {
                instruction.operands.iter().for_each(|operand| needed[operand.index()] = true);
            }
        }
        needed
    }

    /// Calls a computation that takes each array as a parameter of its own.
    fn call_with(&self, id: ComputationId, arrays: &[Array]) -> Result<Arrays, Error> {
        self.call(id, arrays.iter().map(|array| vec![array.clone()]).collect())
    }

    #[expect(
        clippy::wildcard_enum_match_arm,
        reason = "`single_array` has the rest, and an opcode that neither has is an error"
    )]
    fn instruction(&self, instruction: &Instruction, operands: Arrays) -> Result<Arrays, Error> {
        use ir::Op::*;
        let (x, half) = (&operands[..], operands.len() / 2);
        match &instruction.op {
            Tuple | Copy | OptimizationBarrier => Ok(operands),
            While { condition, body } => self.while_loop(*condition, *body, operands),
            Callback { number } => self.callback(*number, x, &instruction.ty),
            Kernel(kernel) => self.pallas(kernel, x, &instruction.ty),
            Scan { body, .. } if self.callers.contains(*body) => {
                Err(self.unsupported("a callback within the opcode scan"))
            }
            Scan { dimension, num_carries, is_reverse, body } => {
                self.scan(*body, x.split_at(x.len() - num_carries), *dimension, *is_reverse, &instruction.ty)
            }
            Map { computation } => Ok(self.mapped(&self.scalar_function(*computation)?, x)),
            Reduce { dimensions, reducer } => self.reduce(&x[..half], &x[half..], dimensions, *reducer),
            ReduceWindow { window, reducer } => {
                self.reduce_window(&x[..half], &x[half..], window, *reducer, &instruction.ty.arrays()[0].shape.dims)
            }
            SelectAndScatter { window, select, scatter } => {
                Ok(vec![self.select_and_scatter(x, window, *select, *scatter)?])
            }
            Scatter(scatter) => self.scatter(scatter, &x[..half], &x[half], &x[half + 1..]),
            RaggedDot(ragged) => {
                let product = |a, b, shape: &Shape| self.ragged_dot(ragged, &[a, b, x[2].clone()], shape);
                Ok(vec![self.try_product(&x[0], &x[1], &instruction.ty.arrays()[0].shape, product)?])
            }
            Cholesky { is_lower } => Ok(vec![self.cholesky(&x[0], *is_lower)?]),
            TriangularSolve(solve) => Ok(vec![self.triangular_solve(solve, &x[0], &x[1])?]),

            Collective(collective) => Ok(vec![self.collective(collective, x)?]),
            PartitionId => Ok(vec![self.own_number(|device| self.module.ids_of(device).1)]),
            ReplicaId => Ok(vec![self.own_number(|device| self.module.ids_of(device).0)]),

            TopK { k, largest } => self.top_k(&x[0], *k, *largest),
            BatchNormTraining { epsilon, feature_index } => Ok(self.batch_norm_training(x, *epsilon, *feature_index)),
            BatchNormGrad { epsilon, feature_index } => Ok(self.batch_norm_grad(x, *epsilon, *feature_index)),
            RngBitGenerator(algorithm) => Ok(self.random_bits(*algorithm, &x[0], &instruction.ty.arrays()[1].shape)),
            op => match instruction.ty.shape().and_then(|shape| self.single_array(op, x, shape)) {
                Some(array) => Ok(vec![array]),
                None => Err(self.unsupported(&format!("the opcode {}", op.name()))),
            },
        }
    }

    /// The operations that give one array, which is not empty, and call nothing.
    #[expect(
        clippy::wildcard_enum_match_arm,
        reason = "`instruction` has the rest, and an opcode that neither has is an error"
    )]
    fn single_array(&self, op: &ir::Op, x: &[Array], shape: &Shape) -> Option<Array> {
        use ir::{BinaryOp, Op::*};
        let (ty, dims) = (shape.element, &shape.dims[..]);
        let spread = |operand: usize| self.spread(&x[operand], dims);
        Some(match op {
            Iota { dimension } => self.positions(*dimension, ty, dims),
            GetDimensionSize { dimension } => self.filled(ElementType::S32, x[0].dims[*dimension] as u64, &[]),
            Unary(op) => self.unary_op(*op, &x[0]),
            Binary(op) => self.binary_op(*op, &x[0], &x[1]),
            Compare { direction, total_order: false } => self.compared(*direction, &x[0], &x[1]),
            Compare { direction, .. } => self.compared(*direction, &self.order_key(&x[0]), &self.order_key(&x[1])),
            Select => self.selected(spread(0).value(), &x[1], &x[2]),
            Clamp => {
                self.binary_op(BinaryOp::Minimum, &self.binary_op(BinaryOp::Maximum, &x[1], &spread(0)), &spread(2))
            }
            Fma => self.multiply_added(x),
            // Even from bf16, it rounds away any excess precision.
            Convert if [x[0].ty, ty] == [ElementType::Bf16; 2] => x[0].with(ty, [self.convert(x[0].value(), ty)]),
            Convert => self.converted(&x[0], ty),
            Complex => x[0].with(ty, [x[0].value(), x[1].value()]),
            Real => self.real_part(&x[0]),
            Imag => self.imaginary_part(&x[0]),
            BitcastConvert => self.bitcast_converted(&x[0], ty),
            ReducePrecision { exponent_bits, mantissa_bits } => {
                self.less_precise(&x[0], *exponent_bits, *mantissa_bits)
            }
            Broadcast { dimensions } => self.broadcast(&x[0], dimensions, dims),
            Reshape => self.reshaped(&x[0], dims),
            Transpose { permutation } => self.arranged(&x[0], permutation),
            Reverse { dimensions } => self.reversed(&x[0], dimensions),
            Slice(slice) => self.strided(&x[0], slice.iter().map(|dim| (dim.start, dim.stride)), dims),
            Concatenate { dimension } => self.concatenated(x, *dimension),
            Pad(padding) => self.padded(&x[0], &x[1], padding),
            DynamicSlice => self.dynamic_slice(&x[0], &x[1..], dims),
            DynamicUpdateSlice => self.dynamic_update(&x[0], &x[1], &x[2..]),
            Gather(gather) => self.gather(gather, &x[0], &x[1], dims),
            Dot(dot) => self.product(&x[0], &x[1], shape, |a, b, shape| self.dot(dot, &a, &b, shape)),
            Convolution(convolution) => {
                self.product(&x[0], &x[1], shape, |a, b, shape| self.convolution(convolution, &a, &b, shape))
            }
            Fft { kind, lengths } => self.fft(&x[0], *kind, lengths),
            BatchNormInference { epsilon, feature_index } => self.batch_norm_inference(x, *epsilon, *feature_index),
            _ => return None,
        })
    }
}

/// Where one element of a tuple lies among the tuple's arrays.
fn element_range(tuple: &Type, index: usize) -> std::ops::Range<usize> {
    let Type::Tuple(elements) = tuple else { return 0..0 };
    let start = elements[..index].iter().map(Type::array_count).sum();
    start..start + elements[index].array_count()
}
