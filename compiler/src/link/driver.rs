//! The driver: the scalar program that does the control flow, fetches kernels, sets their arguments and calls them.

use cranelift_entity::{EntityRef, PrimaryMap};
use itertools::Itertools;
use tpuc_isa::Opcode;
use tpuc_isa::descriptor::{self, Space};

use super::memory::{Memory, Prefetched};
use super::overlay::Cache;
use crate::abi::{flags, smem};
use crate::fuse::{Kernel, KernelId, Launch, Step, TiledProgram};
use crate::nest::{BufferId, Statement};
use crate::vector::code::Code;
use crate::vector::ir::{Arg, Routine, Symbol};
use crate::vector::ops::test;
use crate::vector::{prefetch, scalar};

/// No target allows fewer DMAs in flight than twice this.
const FETCHES_AT_ONCE: usize = 16;

/// A part of the driver that stays on one page.
pub struct Item<'a> {
    pub routine: Routine,
    /// The step that it is, unless it only does control flow.
    pub step: Option<&'a Step>,
}

struct Driver<'a> {
    memory: &'a Memory,
    kernels: &'a PrimaryMap<KernelId, Kernel>,
    lengths: &'a [usize],
    /// Absent where the whole program lies in IMEM from the start.
    cache: Option<Cache<'a>>,
    prefetches: bool,
    /// Set inside a loop whose kernels are all in IMEM.
    is_pinned: bool,
    fetches_in_flight: usize,
    prefetches_in_flight: usize,
    launches_so_far: usize,
    /// The prefetched copies that are still to be read.
    copies: Vec<Prefetched>,
    code: Code,
    items: Vec<Item<'a>>,
}

pub fn generate<'a>(
    program: &'a TiledProgram,
    memory: &'a Memory,
    lengths: &'a [usize],
    cache: Option<Cache<'a>>,
    prefetches: bool,
) -> Vec<Item<'a>> {
    let mut driver = Driver {
        memory,
        kernels: &program.kernels,
        lengths,
        cache,
        prefetches,
        is_pinned: false,
        fetches_in_flight: 0,
        prefetches_in_flight: 0,
        launches_so_far: 0,
        copies: Vec::new(),
        code: Code::default(),
        items: Vec::new(),
    };
    driver.statements(&program.statements);
    driver.code.leave(Opcode::Halt, &[]);
    driver.end_item(None);
    driver.items
}

impl<'a> Driver<'a> {
    fn end_item(&mut self, step: Option<&'a Step>) {
        let routine = self.code.take();
        self.items.extend((!routine.pieces.is_empty() || step.is_some()).then_some(Item { routine, step }));
    }

    fn address(&self, buffer: BufferId) -> (Space, usize) {
        self.memory.addresses[buffer].expect("every buffer in use has an address")
    }

    fn scalar(&self, buffer: BufferId) -> Arg {
        self.code.load_word(self.address(buffer).1 as u32)
    }

    fn statements(&mut self, statements: &'a [Statement<Step>]) {
        for (index, statement) in statements.iter().enumerate() {
            self.end_item(None);
            match statement {
                Statement::Step(step @ Step::Scalar(nest)) => {
                    let value =
                        scalar::evaluate(&self.code, &nest.formula, |input| self.scalar(nest.loads[input].array));
                    self.code.store_word(
                        self.address(nest.stores[0].array).1 as u32,
                        value.expect("a scalar nest suits the scalar unit"),
                    );
                    self.end_item(Some(step));
                }
                Statement::Step(step @ Step::Launch(launch)) => {
                    let next =
                        statements[index + 1..].iter().find(|next| !matches!(next, Statement::Step(Step::Scalar(_))));
                    self.launch(
                        launch,
                        if let Some(Statement::Step(Step::Launch(next))) = next { Some(next.kernel) } else { None },
                    );
                    self.end_item(Some(step));
                }
                Statement::While { head, condition, body } => {
                    let was_pinned = self.pin(statement);
                    let [start, end] = [(); 2].map(|()| self.code.new_label());
                    self.code.place(start);
                    self.statements(head);
                    self.code.jump_if(test(Opcode::SEq, self.scalar(*condition), 0), end);
                    self.statements(body);
                    self.code.jump(start);
                    self.code.place(end);
                    self.join();
                    self.is_pinned = was_pinned;
                }
                Statement::Conditional { selector, branches } => {
                    let end = self.code.new_label();
                    for (number, branch) in branches.iter().enumerate() {
                        let next = self.code.new_label();
                        if number + 1 < branches.len() {
                            self.code.jump_if(test(Opcode::SNe, self.scalar(*selector), number), next);
                        }
                        self.statements(branch);
                        self.code.jump(end);
                        self.code.place(next);
                        self.join();
                        self.end_item(None);
                    }
                    self.code.place(end);
                }
            }
        }
    }

    fn join(&mut self) {
        self.cache.iter_mut().filter(|_| !self.is_pinned).for_each(Cache::forget);
    }

    /// Fetches all of a loop's kernels ahead of it, if they fit. Says whether they were pinned already.
    fn pin(&mut self, statement: &Statement<Step>) -> bool {
        self.join();
        let mut kernels = Vec::new();
        statement.for_each_step(&mut |step| {
            kernels.extend(if let Step::Launch(launch) = step { Some(launch.kernel) } else { None })
        });
        let kernels = kernels.into_iter().unique().collect_vec();
        if self.is_pinned || !self.cache.as_ref().is_some_and(|cache| cache.holds_all(&kernels)) {
            return self.is_pinned;
        }
        for batch in kernels.chunks(FETCHES_AT_ONCE) {
            batch.iter().for_each(|&kernel| self.fetch(kernel, None));
            self.await_fetches("the loop's kernels".to_owned());
            self.end_item(None);
        }
        std::mem::replace(&mut self.is_pinned, true)
    }

    /// Does nothing if the kernel is there, or cannot come without evicting `spared`.
    fn fetch(&mut self, kernel: KernelId, spared: Option<KernelId>) {
        if let Some(address) = self
            .cache
            .as_mut()
            .filter(|cache| cache.address(kernel).is_none())
            .and_then(|cache| cache.admit(kernel, spared))
        {
            self.code.effect(
                Opcode::Fetch,
                0,
                None,
                &[
                    flags::KERNEL_CODE.into(),
                    address.into(),
                    Arg::Symbol(Symbol::Kernel(kernel)),
                    self.lengths[kernel.index()].into(),
                ],
            );
            self.fetches_in_flight += 1;
        }
    }

    fn await_fetches(&mut self, what: String) {
        if self.fetches_in_flight > 0 {
            self.code.effect(
                Opcode::WaitDma,
                0,
                None,
                &[flags::KERNEL_CODE.into(), std::mem::take(&mut self.fetches_in_flight).into()],
            );
            self.code.note(format!("the code of {what}"));
        }
    }

    fn order_prefetches(&mut self, slots: usize) {
        let copies = &self.memory.prefetched[self.launches_so_far];
        for slot in 0..slots {
            let (source, destination, words) =
                copies.get(slot).map_or((0, 0, 0), |copy| (self.address(copy.buffer).1, copy.address, copy.words));
            prefetch::fill_slot(&self.code, slot, source, destination, words);
        }
        self.copies.retain(|copy| copy.reader > self.launches_so_far);
        self.copies.extend(copies);
        self.prefetches_in_flight = slots;
    }

    fn await_prefetches(&mut self) {
        if let count @ 1.. = std::mem::take(&mut self.prefetches_in_flight) {
            prefetch::wait_for_shares(&self.code, count.into());
        }
    }

    fn launch(&mut self, Launch { kernel, bindings, .. }: &Launch, next: Option<KernelId>) {
        self.fetch(*kernel, None);
        for (operand, binding) in bindings.iter() {
            let argument = smem::argument(operand);
            let copy = self.copies.iter().find(|copy| copy.buffer == binding.buffer && !binding.is_index);
            match copy.map_or(self.address(binding.buffer), |copy| (Space::Vmem, copy.address)) {
                (Space::Smem, _) if binding.is_read => self.code.store_word(argument, self.scalar(binding.buffer)),
                (Space::Smem, _) => {}
                (space, word) => {
                    let halves = descriptor::encode_address(space, word as u64).into_iter().zip(argument..);
                    halves.for_each(|(half, address)| self.code.store_word(address, half.into()));
                }
            }
        }
        self.await_prefetches();
        self.order_prefetches(self.kernels[*kernel].prefetch_slots);
        self.await_fetches("this kernel".to_owned());
        next.filter(|_| self.prefetches).into_iter().for_each(|next| self.fetch(next, Some(*kernel)));
        let address = self.cache.as_ref().and_then(|cache| cache.address(*kernel));
        self.code.leave(Opcode::Call, &[address.map_or(Arg::Symbol(Symbol::Kernel(*kernel)), Arg::from)]);
        self.launches_so_far += 1;
        // Only a launch that follows in the same straight line can be left to wait.
        if next.is_none() {
            self.await_prefetches();
        }
        for (operand, binding) in bindings.iter().filter(|(_, binding)| binding.is_written) {
            if let (Space::Smem, word) = self.address(binding.buffer) {
                self.code.store_word(word as u32, self.code.load_word(smem::argument(operand)));
            }
        }
    }
}
