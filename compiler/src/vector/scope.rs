//! The statements that main and kernels have in common, on the scalar unit: expressions, starts, waits and signals.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use tpuc_isa::descriptor::{self, DIMENSIONS};
use tpuc_isa::{LANES, Opcode::*, SYNC_FLAGS};

use super::builder::Builder;
use super::convention::Passing;
use super::far_address::FarAddress;
use super::ir::Arg;
use super::scalar;
use crate::abi::smem;
use crate::kernel::{Action, Address, Dma, Expr, Operator, Program, RefId, Reference, Space, Variable};

/// The references of one function, and how it finds each.
pub struct Scope<'a> {
    pub references: &'a PrimaryMap<RefId, Reference>,
    pub passing: SecondaryMap<RefId, Passing>,
    pub is_main: bool,
}

fn describe_word(b: &Builder, word: usize, value: Arg) {
    b.store_word(smem::DESCRIPTOR + word as u32, value);
}

/// The strides of a dimension that has one step are never set again, so they must start as something.
pub fn clear_descriptor(b: &Builder) {
    for dimension in 0..DIMENSIONS {
        describe_word(b, descriptor::source_stride(dimension), Arg::ZERO);
        describe_word(b, descriptor::destination_stride(dimension), Arg::ZERO);
    }
}

impl<'a> Scope<'a> {
    pub fn of_main(program: &'a Program) -> Scope<'a> {
        let mut passing = SecondaryMap::new();
        for (reference, address) in program.addresses.iter() {
            passing[reference] = address.map_or(Passing::Unused, Passing::Fixed);
        }
        Scope { references: &program.references, passing, is_main: true }
    }

    pub fn value(&self, b: &Builder, expression: &Expr) -> Arg {
        match expression {
            Expr::Constant(number) => (*number).into(),
            Expr::Variable(Variable::Step) => b.load_word(smem::STEP),
            Expr::Variable(Variable::Batch) => b.load_word(smem::BATCH),
            Expr::Variable(Variable::Index) => b.iteration(),
            Expr::Load(address) => match self.plus(b, &address.offset, self.word(address.reference).into()) {
                Arg::Immediate(word) => b.load_word(word),
                word @ (Arg::Value(_) | Arg::Register(_) | Arg::Always | Arg::Iteration | Arg::Symbol(_)) => {
                    b.pure(SLoad, &[word])
                }
            },
            Expr::Binary(operator, operands) => {
                binary(b, *operator, self.value(b, &operands[0]), self.value(b, &operands[1]))
            }
            Expr::Formula(formula, inputs) => {
                let value = scalar::evaluate(b, formula, |input| self.value(b, &inputs[input]));
                value.expect("the verifier has seen that the scalar unit can compute it")
            }
        }
    }

    /// An expression's constant term joins the base first, so that the two cost one addition if both are constants.
    fn plus(&self, b: &Builder, expression: &Expr, base: Arg) -> Arg {
        if let Expr::Binary(Operator::Add, terms) = expression
            && let (Some(term), Some(_)) = (terms[1].constant(), base.constant())
        {
            return self.plus(b, &terms[0], b.sadd(base, term));
        }
        b.sadd(self.value(b, expression), base)
    }

    /// The first word of a reference in SMEM.
    pub fn word(&self, reference: RefId) -> u32 {
        match self.passing[reference] {
            Passing::Fixed(word) => word as u32,
            Passing::Value(word) => word,
            Passing::Unused | Passing::Address(_) => unreachable!("{reference} is not a scalar in use"),
        }
    }

    /// The first row of a reference in VMEM or SMEM, or the first flag of a semaphore.
    pub fn first(&self, b: &Builder, reference: RefId) -> Arg {
        match self.passing[reference] {
            Passing::Fixed(flag) if self.references[reference].space == Space::Flags => flag.into(),
            Passing::Fixed(word) => (word / LANES).into(),
            Passing::Address(word) => b.load_word(word),
            Passing::Unused | Passing::Value(_) => unreachable!("{reference} is a scalar, or not in use"),
        }
    }

    pub fn flag(&self, b: &Builder, semaphore: &Address) -> Arg {
        b.sadd(self.value(b, &semaphore.offset), self.first(b, semaphore.reference))
    }

    pub fn wait(&self, b: &Builder, semaphore: &Address, count: &Expr, what: &str) {
        b.effect(WaitDma, 0, None, &[self.flag(b, semaphore), self.value(b, count)]);
        b.note(what.to_owned());
    }

    pub fn signal(&self, b: &Builder, semaphore: &Address, count: usize) {
        b.effect(FlagAdd, 0, None, &[self.flag(b, semaphore), count.into()]);
    }

    /// A reference's address as the two words of a descriptor, and what an offset must add to those.
    ///
    /// In main, all that fits goes in the offset, so that neighbouring DMAs can leave the descriptor's words as they are.
    /// In a kernel that would cost a gather one more addition for each DMA.
    fn base(&self, b: &Builder, reference: RefId) -> ([Arg; 2], Arg) {
        let Reference { space, words, .. } = self.references[reference];
        let memory = space.memory().expect("the verifier has seen that no DMA moves flags");
        let encoded = |word: usize| descriptor::encode_address(memory, word as u64).map(Arg::from);
        match (space, self.passing[reference]) {
            (Space::Vmem, _) => (encoded(0), b.smul(self.first(b, reference), LANES)),
            (Space::Smem, _) => (encoded(0), self.word(reference).into()),
            (_, Passing::Fixed(word)) if self.is_main && word + words <= u32::MAX as usize => (encoded(0), word.into()),
            (_, Passing::Fixed(word)) => (encoded(word), Arg::ZERO),
            (_, Passing::Address(word)) => ([b.load_word(word), b.load_word(word + 1)], Arg::ZERO),
            (_, Passing::Unused | Passing::Value(_)) => unreachable!("no DMA reaches {reference}"),
        }
    }

    /// Writes a DMA's descriptor. The builder leaves out the words that this block has set to the same before.
    pub fn describe(&self, b: &Builder, dma: &Dma) {
        for (first, address) in [(descriptor::SOURCE, &dma.source), (descriptor::DESTINATION, &dma.destination)] {
            let ([low, high], _) = self.base(b, address.reference);
            describe_word(b, first, low);
            describe_word(b, first + 1, high);
        }
        for position in 0..DIMENSIONS {
            self.describe_count(b, dma, position);
            if let Some(dimension) = dma.dimensions.get(position) {
                describe_word(b, descriptor::source_stride(position), dimension.source_stride.into());
                describe_word(b, descriptor::destination_stride(position), dimension.destination_stride.into());
            }
        }
    }

    pub fn describe_count(&self, b: &Builder, dma: &Dma, position: usize) {
        let count = dma.dimensions.get(position).map_or(1.into(), |dimension| self.value(b, &dimension.count));
        describe_word(b, descriptor::count(position), count);
    }

    /// Starts a DMA whose descriptor has been written.
    pub fn issue(&self, b: &Builder, dma: &Dma) {
        b.effect(DmaStart, 0, None, &self.operands(b, dma));
    }

    fn operands(&self, b: &Builder, dma: &Dma) -> [Arg; 4] {
        let source = self.offset(b, &dma.source, descriptor::SOURCE);
        let destination = self.offset(b, &dma.destination, descriptor::DESTINATION);
        [self.flag(b, &dma.semaphore), smem::DESCRIPTOR.into(), source, destination]
    }

    /// What a register adds to the address in a descriptor's words from `first` on. A register holds too few bits for
    /// a very large array, so then most of the offset goes into those words.
    fn offset(&self, b: &Builder, address: &Address, first: usize) -> Arg {
        let (base, start) = self.base(b, address.reference);
        if u32::try_from(self.references[address.reference].words).is_ok() {
            return self.plus(b, &address.offset, start);
        }
        let mut far = FarAddress::at(b, base);
        far.add(b, &address.offset, 1, &|term| self.value(b, term));
        let ([low, high], rest) = far.split(b);
        describe_word(b, first, low);
        describe_word(b, first + 1, high);
        rest
    }

    pub fn start(&self, b: &Builder, dma: &Dma) {
        // Blocks are scheduled in order, so these loads and their arithmetic go first, and the descriptor fills their latencies.
        dma.expressions().for_each(|expression| _ = self.value(b, expression));
        self.describe(b, dma);
        self.issue(b, dma);
    }

    /// `arrival` names a core and one of its flags.
    pub fn send(&self, b: &Builder, dma: &Dma, arrival: Arg) {
        dma.expressions().for_each(|expression| _ = self.value(b, expression));
        self.describe(b, dma);
        b.effect(DmaSend, 0, None, &[&self.operands(b, dma)[..], &[arrival]].concat());
    }

    pub fn act(&self, b: &Builder, action: &Action) {
        let flag_of_core = |semaphore: &RefId, core: &Expr| {
            let core = b.sadd(b.pure(CoreNumber, &[]), self.value(b, core));
            b.sadd(b.smul(core, SYNC_FLAGS), self.first(b, *semaphore))
        };
        match action {
            Action::Locate { result } => b.store_word(self.word(*result), b.pure(CoreNumber, &[])),
            Action::Reserve { .. } | Action::Fence { .. } => {}
            Action::Notify { semaphore, core, count } => {
                b.effect(Signal, 0, None, &[flag_of_core(semaphore, core), self.value(b, count)]);
            }
            Action::Send { dma, core, arrival } => self.send(b, dma, flag_of_core(arrival, core)),
            Action::Pallas(effect) => self.perform(b, effect),
            Action::CallBack { dma, callback } => {
                self.describe(b, dma);
                b.effect(HostCall, 0, None, &[&self.operands(b, dma)[..], &[(*callback).into()]].concat());
            }
            Action::Await { semaphore, count, what } => self.wait(b, &semaphore.at(0), count, what),
        }
    }
}

fn binary(b: &Builder, operator: Operator, x: Arg, y: Arg) -> Arg {
    match (operator, y.constant()) {
        (Operator::Add, _) => b.sadd(x, y),
        (Operator::Subtract, _) => b.ssub(x, y),
        (Operator::Multiply, _) => b.smul(x, y),
        (Operator::Divide, Some(divisor)) => b.sdiv(x, divisor as usize),
        (Operator::Divide, None) => b.pure(SDivU, &[x, y]),
        (Operator::Remainder, Some(divisor)) => b.srem(x, divisor as usize),
        (Operator::Remainder, None) => b.pure(SRemU, &[x, y]),
        (Operator::Minimum, _) => b.smin(x, y),
        (Operator::Less, _) => b.smin(b.smax(b.ssub(y, x), 0), 1),
    }
}
