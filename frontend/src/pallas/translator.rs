//! The state of a translation, and the way from an operation's name to its rule.

use std::collections::{HashMap, HashSet};

use cranelift_entity::SecondaryMap;
use tpuc_tensor::{ElementType, Shape};

use super::configuration::Configuration;
use super::nodes::{NodeId, Pending};
use super::references::Reference;
use super::words::Words;
use super::{Call, Done};
use crate::ir::kernel::{Effect, Facts, Kernel, MemoryId, Origin, OriginId, ScalarId, Scalars, Statement, VariableId};
use crate::limits;
use crate::mlir::{self, Block, Operation, Type, ValueId};

/// A longer term is kept in a variable, and not worked out again by each statement that uses it.
const MOST_REPEATED_OPERATIONS: u32 = 12;

#[derive(Clone)]
pub enum Value {
    /// An integer, sign-extended to 32 bits, or a pred as 0 or 1.
    Scalar(ScalarId, ElementType),
    /// Also a float scalar, and an integer that vector work has made.
    Vector(NodeId),
    Reference(Reference),
}

/// A scalar variable: what statements assign to, and the term that reads it.
#[derive(Clone, Copy)]
pub struct Variable {
    pub id: VariableId,
    pub term: ScalarId,
}

/// What has been done on every path to here, and need not be done again.
#[derive(Clone, Default)]
pub struct Available {
    /// The long terms that a variable holds, each with the term that reads that variable.
    pub kept: HashMap<ScalarId, ScalarId>,
    /// Pairs of a value and a bound.
    pub checked: HashSet<(ScalarId, ScalarId)>,
}

pub struct Translator<'a, 't> {
    pub mlir: &'a mlir::Module<'t>,
    pub call: &'a Call<'a>,
    pub settings: &'a Configuration,
    pub kernel: Kernel,
    values: SecondaryMap<ValueId, Option<Value>>,
    /// The list that is being written.
    pub statements: Vec<Statement>,
    pub pending: Pending,
    /// One for each list of statements that is open, outermost first.
    pub available: Vec<Available>,
    /// What the innermost scope has allocated so far.
    pub allocations: Vec<MemoryId>,
    /// The memories that hold the same for as long as any value that was loaded from them is in use.
    pub unchanging: HashSet<MemoryId>,
    /// For semaphores that the kernel reads, a copy of their counts in SMEM.
    pub tallies: HashMap<MemoryId, MemoryId>,
    pub reads_semaphores: bool,
    pub random_state: Option<Variable>,
    /// The bound of each dimension of the grid.
    pub grid: Vec<ScalarId>,
    pub words: Words,

    /// That of the operation that is being translated. A value whose last use comes before it is dead.
    pub position: usize,
    operation_name: &'t str,
    pub origin: OriginId,
    origins: HashMap<Origin, OriginId>,
    named_scopes: Vec<String>,
    operations: usize,
}

impl<'a, 't> Translator<'a, 't> {
    pub fn new(mlir: &'a mlir::Module<'t>, call: &'a Call, settings: &'a Configuration, words: Words) -> Self {
        let mut kernel = Kernel {
            aliases: call.aliases.clone(),
            has_side_effect: call.has_side_effect,
            vmem_limit_bytes: settings.vmem_limit_bytes,
            least_read: vec![0; call.operands.len()],
            least_written: vec![0; call.results.len()],
            ..Kernel::default()
        };
        let origin = kernel.origins.push(Origin { line: call.instruction.source.clone(), name: String::new() });
        Translator {
            mlir,
            call,
            settings,
            kernel,
            values: SecondaryMap::new(),
            statements: Vec::new(),
            pending: Pending::default(),
            available: vec![Available::default()],
            allocations: Vec::new(),
            unchanging: HashSet::new(),
            tallies: HashMap::new(),
            reads_semaphores: false,
            random_state: None,
            grid: Vec::new(),
            words,
            position: 0,
            operation_name: "",
            origin,
            origins: HashMap::new(),
            named_scopes: Vec::new(),
            operations: 0,
        }
    }

    /// An error, with the operation at which the translation has stopped.
    pub fn placed(&self, why: &str) -> String {
        let Origin { line, name } = &self.kernel.origins[self.origin];
        let place = line.as_ref().map(|line| format!(", at {}:{}", line.file, line.line)).unwrap_or_default();
        let operation = match (self.operation_name, name.rsplit('/').next().unwrap_or_default()) {
            ("", _) => String::new(),
            (operation, "") => format!("{operation}: "),
            (operation, primitive) => format!("`{primitive}` ({operation}): "),
        };
        format!("in the Pallas kernel `{}`{place}: {operation}{why}", self.kernel.name)
    }

    pub fn scalars(&mut self) -> &mut Scalars {
        &mut self.kernel.scalars
    }

    pub fn constant(&mut self, number: impl TryInto<i64>) -> ScalarId {
        self.scalars().constant(number)
    }

    pub fn emit(&mut self, effect: Effect) {
        self.statements.push(Statement::Effect(effect, self.origin));
    }

    /// A variable that holds what a term is now.
    pub fn snapshot(&mut self, term: ScalarId) -> ScalarId {
        let facts = self.kernel.scalars.facts(term);
        self.variable(term, facts).term
    }

    /// A variable that starts as `first`. If its facts leave it one value, its term is a constant and nothing is assigned.
    pub fn variable(&mut self, first: ScalarId, facts: Facts) -> Variable {
        let (id, term) = self.scalars().variable(facts);
        if facts.least != facts.most {
            self.emit(Effect::Assign(vec![(id, first)]));
        }
        Variable { id, term }
    }

    /// The same value, as a term that is short enough to be worked out wherever it is used.
    pub fn shortened(&mut self, term: ScalarId) -> ScalarId {
        if self.kernel.scalars.operations(term) <= MOST_REPEATED_OPERATIONS {
            return term;
        }
        if let Some(&kept) = self.available.iter().find_map(|available| available.kept.get(&term)) {
            return kept;
        }
        let kept = self.snapshot(term);
        if let Some(innermost) = self.available.last_mut() {
            innermost.kept.insert(term, kept);
        }
        kept
    }

    /// What follows is the work of Pallas's pipeline, and has the line of the `pallas_call`.
    pub fn on_behalf_of_the_call(&mut self, name: String) {
        self.operation_name = "";
        self.enter(Origin { line: self.call.instruction.source.clone(), name });
    }

    fn enter(&mut self, origin: Origin) {
        self.origin = *self.origins.entry(origin).or_insert_with_key(|it| self.kernel.origins.push(it.clone()));
    }

    /// Counts towards the limit on a kernel's size.
    pub fn spend(&mut self, operations: usize) -> Done {
        self.operations += operations;
        if self.operations > limits::KERNEL_OPERATIONS {
            return Err(format!("it is too large: the limit is {} operations", limits::KERNEL_OPERATIONS));
        }
        Ok(())
    }

    pub fn bind(&mut self, ids: &[ValueId], values: Vec<Value>) -> Done {
        if ids.len() != values.len() {
            return Err(format!("{} values are given for {}", values.len(), ids.len()));
        }
        for (&id, value) in ids.iter().zip(values) {
            if let (Value::Vector(node), Some(last_use)) = (&value, self.mlir.values[id].last_use) {
                self.pending.named.push((*node, last_use));
            }
            self.values[id] = Some(value);
        }
        Ok(())
    }

    pub fn value(&self, id: ValueId) -> Done<Value> {
        self.values[id].clone().ok_or_else(|| "an operand comes from outside its function".to_owned())
    }

    /// Translates all but a block's last operation, and gives that one's operands.
    pub fn block(&mut self, block: &Block<'t>, arguments: Vec<Value>) -> Done<Vec<Value>> {
        self.bind(&block.arguments, arguments)?;
        let Some((last, operations)) = block.operations.split_last() else { return Ok(Vec::new()) };
        for operation in operations {
            self.spend(1)?;
            self.operation(operation)?;
        }
        (self.position, self.operation_name) = (last.position + 1, last.name);
        if !["func.return", "scf.yield", "scf.condition", "tpu.yield"].contains(&last.name) {
            return Err("it cannot end a block".to_owned());
        }
        last.operands.iter().map(|&operand| self.value(operand)).collect()
    }

    fn operation(&mut self, operation: &Operation<'t>) -> Done {
        let is_unused = operation.results.iter().all(|&result| self.mlir.values[result].last_use.is_none());
        // Pallas lowers a store as a swap, so most come with a load that nothing uses.
        if is_unused && ["vector.load", "tpu.strided_load", "memref.load"].contains(&operation.name) {
            return Ok(());
        }
        // JAX loses the lines of some functions of `jax.numpy`, and then the last line is the best guess.
        let location = self.mlir.location(&operation.location);
        let line = location.line.or_else(|| self.kernel.origins[self.origin].line.clone());
        let path: Vec<&str> = self.named_scopes.iter().chain(&location.name).map(String::as_str).collect();
        self.enter(Origin { line, name: path.join("/") });
        (self.position, self.operation_name) = (operation.position, operation.name);
        let results = self.results_of(operation)?;
        self.bind(&operation.results, results)
    }

    fn results_of(&mut self, operation: &Operation<'t>) -> Done<Vec<Value>> {
        let none = |done: Done| done.map(|()| Vec::new());
        let one = |value: Done<Value>| value.map(|value| vec![value]);
        match operation.name {
            "scf.if" => self.branch(operation),
            "scf.for" => self.counted_loop(operation),
            "scf.while" => self.while_loop(operation),
            "tpu.region" => self.scoped(operation),
            "tpu.trace_start" => {
                self.named_scopes.push(operation.attributes.text("message").unwrap_or_default().to_owned());
                Ok(Vec::new())
            }
            "tpu.trace_stop" => {
                self.named_scopes.pop();
                Ok(Vec::new())
            }
            // These show only on a chip whose log recorder or tracer is on.
            "tpu.log" | "tpu.log_buffer" | "tpu.trace_value" => Ok(Vec::new()),

            "memref.alloca" | "tpu.sem_alloc" => one(self.allocation(operation)),
            "tpu.memref_slice"
            | "tpu.memref_squeeze"
            | "tpu.memref_reshape"
            | "tpu.memref_bitcast"
            | "tpu.annotate"
            | "memref.memory_space_cast" => one(self.transformed(operation).map(Value::Reference)),
            "tpu.memref_memory_space_is" => one(self.is_in_memory_space(operation)),
            "vector.load" | "tpu.strided_load" => one(self.load(operation)),
            "vector.store" | "tpu.vector_store" | "tpu.strided_store" => none(self.store(operation)),
            "memref.load" => one(self.load_scalar(operation)),
            "memref.store" => none(self.store_scalar(operation)),
            "cf.assert" => none(self.assertion(operation)),

            "tpu.enqueue_dma" => none(self.start_dma(operation)),
            "tpu.wait_dma" | "tpu.wait_dma2" => none(self.wait_for_dma(operation)),
            "tpu.sem_signal" => none(self.signal(operation)),
            "tpu.sem_wait" => none(self.wait_for_signals(operation)),
            "tpu.sem_read" => one(self.read_semaphore(operation)),
            "tpu.sem_barrier" => one(self.barrier_semaphore()),
            "tpu.delay" => none(self.delay(operation)),

            "tpu.prng_set_seed_32" => none(self.seed(operation)),
            "arith.mulsi_extended" | "arith.mului_extended" => self.wide_product(operation),
            _ => one(self.computed(operation)),
        }
    }

    fn computed(&mut self, operation: &Operation<'t>) -> Done<Value> {
        if let Some(scalar) = self.on_the_scalar_unit(operation)? {
            return Ok(scalar);
        }
        if let Some(node) = self.elementwise(operation)? {
            return Ok(Value::Vector(node));
        }
        self.across_elements(operation).map(Value::Vector)
    }

    pub fn result_type(&self, operation: &Operation) -> Done<&'a Type<'t>> {
        let &result = operation.results.first().ok_or("this operation is not supported")?;
        Ok(&self.mlir.values[result].ty)
    }

    pub fn result_shape(&self, operation: &Operation) -> Done<Shape> {
        shape_of(self.result_type(operation)?)
    }
}

/// Exactly so many operands.
pub fn operands<const N: usize>(operation: &Operation) -> Done<[ValueId; N]> {
    operation.operands[..].try_into().map_err(|_| format!("it takes {N} operands"))
}

/// The operands in the groups that `operandSegmentSizes` makes of them. Versions differ in the groups at the end.
pub fn operand_groups<'o, const N: usize>(operation: &'o Operation) -> Done<[&'o [ValueId]; N]> {
    let sizes: Vec<usize> = needed(operation.attributes.integers("operandSegmentSizes"), "operandSegmentSizes")?;
    let (mut groups, mut rest) = ([&[][..]; N], &operation.operands[..]);
    for (group, size) in groups.iter_mut().zip(sizes) {
        (*group, rest) = rest.split_at_checked(size).ok_or("it has too few operands")?;
    }
    if rest.is_empty() { Ok(groups) } else { Err("it has an operand that is not supported".to_owned()) }
}

pub fn needed<T>(attribute: Option<T>, name: &str) -> Done<T> {
    attribute.ok_or_else(|| format!("its attribute `{name}` is missing or malformed"))
}

pub fn element_type(name: &str) -> Done<ElementType> {
    let known = match name {
        "i1" => Some(ElementType::Pred),
        "index" => Some(ElementType::S32),
        _ if let Some(bits) = name.strip_prefix('i') => ElementType::from_name(&format!("s{bits}")),
        _ => ElementType::from_name(&name.to_lowercase()).filter(|element| element.is_float()),
    };
    known.filter(|element| element.bits() <= 32).ok_or_else(|| format!("the type {name} is not supported"))
}

/// Of a scalar or a vector.
pub fn shape_of(ty: &Type) -> Done<Shape> {
    match ty {
        Type::Scalar(element) => Ok(Shape::scalar(element_type(element)?)),
        Type::Vector(dims, _) if dims.contains(&0) || dims.iter().product::<usize>() > limits::KERNEL_ELEMENTS => {
            Err(format!("a vector must have from 1 to {} elements", limits::KERNEL_ELEMENTS))
        }
        Type::Vector(dims, element) => Ok(Shape::new(element_type(element)?, dims.clone())),
        Type::Memref { .. } => Err("a reference is used as a value, which is not supported".to_owned()),
    }
}
