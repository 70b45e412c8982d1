//! Gives the kernel's function its arguments, and runs it over its grid.
//!
//! The call's operands are the grid's dynamic bounds, the prefetched scalars, and the inputs. The function takes the grid's
//! indices, the prefetched scalars, the inputs, the outputs, and the scratch memory. A *port* numbers the call's operands
//! and then its results.

use std::collections::{HashMap, HashSet};

use tpuc_tensor::{ElementType, Shape};

use super::Done;
use super::nodes::without_ones;
use super::references::{Reference, declared};
use super::translator::{Translator, Value, needed, operand_groups};
use super::windows::{Direction, Window};
use crate::ir::kernel::{Element, Facts, Space};
use crate::mlir::{Attribute, Attributes, Block, Operation, ValueId};

/// MLIR's mark for a size that only a run can tell.
const DYNAMIC: i64 = i64::MIN;

/// How the function gets each of its arguments after the grid's indices.
pub enum Argument {
    Fixed(Reference),
    /// The number of a window.
    Block(usize),
}

pub struct Signature<'a, 't> {
    pub function: &'a Operation<'t>,
    pub body: &'a Block<'t>,
    pub prefetched: Vec<Value>,
    pub arguments: Vec<Argument>,
    pub windows: Vec<Window<'a, 't>>,
}

impl<'a, 't> Translator<'a, 't> {
    pub fn whole_kernel(&mut self) -> Done {
        let is_the_kernel = |function: &&Operation| function.attributes.get("scalar_prefetch").is_some();
        let function = self.functions().find(is_the_kernel).ok_or("its module has no function that is a kernel")?;
        function.attributes.text("sym_name").unwrap_or_default().clone_into(&mut self.kernel.name);
        if function.attributes.text("tpu.core_type").is_some_and(|core| core != "tc") {
            return Err("only the TensorCore is simulated, and this kernel is for the SparseCore".to_owned());
        }
        let mut names = HashSet::new();
        function.for_each(&mut |operation| _ = names.insert(operation.name));
        self.reads_semaphores = names.contains("tpu.sem_read");
        self.scope(|this| {
            if names.contains("tpu.prng_random_bits") || names.contains("tpu.prng_set_seed_32") {
                this.start_random_state();
            }
            if this.settings.has_communication && !this.settings.skips_barrier && !names.contains("tpu.sem_barrier") {
                this.default_barrier()?;
            }
            let signature = this.signature(function)?;
            this.run_over_the_grid(signature)
        })?;
        self.kernel.body = std::mem::take(&mut self.statements);
        Ok(())
    }

    pub fn functions(&self) -> impl Iterator<Item = &'a Operation<'t>> + use<'a, 't> {
        let operations = self.mlir.root.regions.iter().flat_map(|block| &block.operations);
        operations.filter(|operation| operation.name == "func.func" && operation.regions.len() == 1)
    }

    fn signature(&mut self, function: &'a Operation<'t>) -> Done<Signature<'a, 't>> {
        let (attributes, body) = (&function.attributes, &function.regions[0]);
        let bounds: Vec<i64> = attributes.integers("iteration_bounds").unwrap_or_default();
        let count = |name| needed(attributes.integer::<u16>(name), name).map(usize::from);
        let (dynamic, prefetched) =
            (bounds.iter().filter(|&&bound| bound == DYNAMIC).count(), count("scalar_prefetch")?);
        let (operands, results) = (self.call.operands.len(), self.call.results.len());
        let passed = operands.checked_sub(dynamic + prefetched).map(|inputs| inputs + results);
        let wanted = passed.map(|passed| bounds.len() + prefetched + passed + count("scratch_operands").unwrap_or(0));
        if wanted != Some(body.arguments.len()) {
            return Err(format!("its arguments do not suit the call's {operands} operands and {results} results"));
        }
        let arguments = &body.arguments[bounds.len()..];
        let (arguments, scratch) = arguments.split_at(operands + results - dynamic);
        let arrays = self.arrays(dynamic, arguments)?;
        let scalars = self.prefetch(&arrays[..dynamic + prefetched])?;
        self.read_the_bounds(&bounds, &scalars)?;

        let prefetched: Vec<Reference> = scalars[dynamic..].to_vec();
        let mut signature = Signature {
            function,
            body,
            arguments: prefetched.iter().cloned().map(Argument::Fixed).collect(),
            prefetched: prefetched.into_iter().map(Value::Reference).collect(),
            windows: Vec::new(),
        };
        let (written, mut parameters) = (written_references(function), attributes.list("window_params").iter());
        for (port, &argument) in (dynamic..).zip(arguments).skip(signature.prefetched.len()) {
            let direction = if port < operands { Direction::In(port) } else { Direction::Out(port - operands) };
            let parameters =
                if let Some(Attribute::Dictionary(it)) = parameters.next() { it } else { Attributes::NONE };
            self.pass(&mut signature, argument, arrays[port].clone(), direction, parameters)?;
            let is_only_read = port < operands && !written.contains(&argument);
            if is_only_read && let Some(&Argument::Block(window)) = signature.arguments.last() {
                self.unchanging.insert(signature.windows[window].buffer.memory);
            }
        }
        for (number, &argument) in scratch.iter().enumerate() {
            let reference = self.scratch(self.name_of(argument, "scratch", number), &self.mlir.values[argument].ty)?;
            signature.arguments.push(Argument::Fixed(reference));
        }
        Ok(signature)
    }

    /// Older versions of JAX do not pass on the names of a kernel's arguments.
    fn name_of(&self, argument: ValueId, role: &str, number: usize) -> String {
        let name = self.mlir.location(&self.mlir.values[argument].location).name;
        name.unwrap_or_else(|| format!("{role} {number}"))
    }

    /// An aliased operand keeps a memory of its own for its name.
    fn name_of_port(&self, direction: Direction) -> String {
        let space = match direction {
            Direction::In(operand) => Space::Operand(operand),
            Direction::Out(result) => Space::Result(result),
        };
        self.kernel.memories.values().find(|it| it.space == space).map(|it| it.name.clone()).unwrap_or_default()
    }

    /// The operands and then the results, as they lie in HBM. All but the grid's `dynamic` bounds have an argument.
    fn arrays(&mut self, dynamic: usize, arguments: &[ValueId]) -> Done<Vec<Reference>> {
        let (operands, mut arrays) = (self.call.operands.len(), Vec::new());
        for (port, shape) in self.call.operands.iter().chain(&self.call.results).enumerate() {
            let (role, number) = match port.checked_sub(operands) {
                Some(result) => ("output", result),
                None => ("input", port.saturating_sub(dynamic)),
            };
            let (name, seen) = match port.checked_sub(dynamic).map(|number| arguments[number]) {
                Some(argument) => (self.name_of(argument, role, number), declared(&self.mlir.values[argument].ty)?.0),
                None => ("a bound of the grid".to_owned(), Shape::scalar(ElementType::S32)),
            };
            if seen.element.bits() != shape.element.bits() || shape.element == ElementType::Pred {
                return Err(format!("{name} is {} in the kernel, and {shape} outside it", seen.element));
            }
            // Pallas gives a scalar one dimension.
            let dims = if shape.rank() == 0 { vec![1; seen.rank()] } else { shape.dims.clone() };
            let space = if port < operands { Space::Operand(port) } else { Space::Result(port - operands) };
            arrays.push(self.new_memory(name, space, &Shape::new(seen.element, dims), 1)?);
        }
        for &(result, operand) in &self.call.aliases {
            let memory = arrays[operands + result].memory;
            if self.kernel.memories[memory].element != arrays[operand].element {
                return Err(format!("result {result} has another type than the operand that it aliases"));
            }
            arrays[operand].memory = memory;
        }
        Ok(arrays)
    }

    /// Copies whole arrays to SMEM.
    fn prefetch(&mut self, arrays: &[Reference]) -> Done<Vec<Reference>> {
        let mut windows = Vec::new();
        for (port, array) in arrays.iter().enumerate() {
            let shape = Shape::new(array.element, self.sizes_of(array));
            let window = self.window(array.clone(), (&shape, Space::Smem), Direction::In(port), Attributes::NONE)?;
            self.kernel.least_read[port] = shape.element_count() as u64;
            windows.push(window);
        }
        let (zero, one) = (self.constant(0), self.constant(1));
        windows.iter().try_for_each(|window| self.start_block(window, &[], zero))?;
        windows.iter().for_each(|window| self.wait_for_block(window, zero, one));
        Ok(windows.into_iter().map(|window| window.buffer).collect())
    }

    pub fn sizes_of(&self, whole: &Reference) -> Vec<usize> {
        let size = |size| self.kernel.scalars.as_constant(size).unwrap_or(1) as usize;
        whole.dimensions.iter().map(|dimension| size(dimension.size)).collect()
    }

    fn read_the_bounds(&mut self, bounds: &[i64], scalars: &[Reference]) -> Done {
        let mut dynamic = scalars.iter();
        for &bound in bounds {
            let bound = match (bound, self.constant(0)) {
                (DYNAMIC, index) if let Some(&Reference { memory, .. }) = dynamic.next() => {
                    self.load_word(Element { memory, index }, Facts::NONE)
                }
                _ if (0..i64::from(i32::MAX)).contains(&bound) => self.constant(bound),
                _ => return Err(format!("its grid has a bound of {bound}")),
            };
            self.grid.push(bound);
        }
        Ok(())
    }

    /// An array is passed as it lies in HBM, or else block by block.
    fn pass(
        &mut self,
        signature: &mut Signature<'a, 't>,
        argument: ValueId,
        array: Reference,
        direction: Direction,
        parameters: &Attributes,
    ) -> Done {
        let (shape, space) = declared(&self.mlir.values[argument].ty)?;
        let (name, sizes) = (self.name_of_port(direction), self.sizes_of(&array));
        let has_blocks = parameters.get("window_bounds").is_some() && space.is_some();
        if shape.rank() != sizes.len() || (!has_blocks && without_ones(&shape.dims) != without_ones(&sizes)) {
            return Err(format!("{name} is {shape} in the kernel, which does not suit its array of {sizes:?}"));
        }
        signature.arguments.push(match space {
            None => Argument::Fixed(array),
            Some(Space::Semaphores) => {
                return Err(format!("{name} is a semaphore, and only scratch ones are supported"));
            }
            Some(space) => {
                let window = self.window(array, (&shape, space), direction, parameters)?;
                self.kernel.memories[window.buffer.memory].name = name;
                signature.windows.push(window);
                Argument::Block(signature.windows.len() - 1)
            }
        });
        Ok(())
    }
}

/// The arguments and allocations that the function stores to, or has a DMA write.
fn written_references(function: &Operation) -> HashSet<ValueId> {
    let (mut roots, mut written) = (HashMap::new(), HashSet::new());
    function.for_each(&mut |operation| {
        let root = |value: &ValueId| *roots.get(value).unwrap_or(value);
        match operation.name {
            "tpu.enqueue_dma" => written.extend(operand_groups::<7>(operation).iter().flat_map(|it| it[2]).map(root)),
            name if name.ends_with("store") => written.extend(operation.operands.iter().map(root)),
            name if name.contains("memref") || name == "tpu.annotate" => {
                let derived = operation.results.first().copied().zip(operation.operands.first().map(root));
                roots.extend(derived);
            }
            _ => {}
        }
    });
    written
}
