//! Lowers main to the *driver*: scalar code that does the control flow, starts and awaits DMAs, and calls the kernels.
//!
//! The driver is a list of items, each of which stays on one page. A call's item also has the starts just ahead of it
//! and the waits just behind it, so that a profile charges their time to that step.
//!
//! Where kernels are overlays, their code is fetched a few calls ahead. A loop whose kernels all fit in IMEM together
//! has them fetched once, ahead of it.

use std::collections::VecDeque;

use itertools::Itertools;
use tpuc_isa::Opcode;
use tpuc_isa::descriptor;

use super::Parts;
use super::overlay::Cache;
use crate::abi::{flags, smem};
use crate::kernel::{self, Call, KernelId, RefId, Statement, StepId, Usage, flattened};
use crate::vector::code::Code;
use crate::vector::convention::Passing;
use crate::vector::ir::{Arg, Routine, Symbol};
use crate::vector::ops::test;
use crate::vector::scope::{Scope, clear_descriptor};

/// No target allows fewer DMAs in flight than twice this.
const FETCHES_AT_ONCE: usize = 16;
/// So many starts and a call's arguments fit on the smallest page.
const STATEMENTS_PER_ITEM: usize = 16;

pub struct Item<'a> {
    pub routine: Routine,
    /// The step that it is, unless it only does control flow or moves data.
    pub step: Option<StepId>,
    pub statements: &'a [Statement],
}

/// Code on its way into IMEM.
struct Fetch {
    kernel: KernelId,
    flag: usize,
}

struct Driver<'a> {
    parts: &'a Parts<'a>,
    scope: Scope<'a>,
    /// Absent where the whole program lies in IMEM from the start.
    cache: Option<Cache<'a>>,
    fetches_ahead: bool,
    /// Set inside a loop whose kernels are all in IMEM.
    is_pinned: bool,
    fetches: VecDeque<Fetch>,
    code: Code,
    items: Vec<Item<'a>>,
}

pub fn generate<'a>(parts: &'a Parts, cache: Option<Cache<'a>>, fetches_ahead: bool) -> Vec<Item<'a>> {
    let (scope, (fetches, code, items)) = (Scope::of_main(parts.program), Default::default());
    let mut driver = Driver { parts, scope, cache, fetches_ahead, is_pinned: false, fetches, code, items };
    clear_descriptor(&driver.code);
    driver.statements(&parts.program.main);
    driver.code.leave(Opcode::Halt, &[]);
    driver.end_item(None, &[]);
    driver.items
}

/// Whether it is neither a step nor control flow.
fn is_incidental(statement: &Statement) -> bool {
    use Statement::{Set, Signal, Start, Wait};
    matches!(statement, Start(_) | Wait { .. } | Signal { .. } | Set { step: None, .. })
}

impl<'a> Driver<'a> {
    fn end_item(&mut self, step: Option<StepId>, statements: &'a [Statement]) {
        let routine = self.code.take();
        if !routine.pieces.is_empty() || step.is_some() {
            self.items.push(Item { routine, step, statements });
        }
    }

    fn scalar(&self, word: RefId) -> Arg {
        self.code.load_word(self.scope.word(word))
    }

    /// Takes one item's statements off the front at a time.
    fn statements(&mut self, mut rest: &'a [Statement]) {
        while !rest.is_empty() {
            self.end_item(None, &[]);
            let leading = rest.iter().take_while(|statement| is_incidental(statement)).count();
            let length = match rest.get(leading) {
                Some(Statement::Call(call)) if leading <= STATEMENTS_PER_ITEM => self.launch(call, rest, leading),
                Some(statement) if leading == 0 => {
                    self.scalar_work_or_control_flow(statement);
                    1
                }
                Some(_) | None => {
                    let length = leading.min(STATEMENTS_PER_ITEM);
                    rest[..length].iter().for_each(|statement| self.incidental(statement));
                    self.end_item(None, &rest[..length]);
                    length
                }
            };
            rest = &rest[length..];
        }
    }

    fn incidental(&self, statement: &Statement) {
        use Statement::*;
        let (code, scope) = (&self.code, &self.scope);
        match statement {
            Set { result, value, .. } => code.store_word(scope.word(*result), scope.value(code, value)),
            Start(dma) => scope.start(code, dma),
            Wait { semaphore, count, what } => scope.wait(code, semaphore, count, what),
            Signal { semaphore, count } => scope.signal(code, semaphore, *count),
            Call(_) | Remote { .. } | While { .. } | Switch { .. } => unreachable!("it is a step or control flow"),
            Compute(_) | Extract { .. } | For { .. } | Every { .. } | If { .. } => {
                unreachable!("the verifier keeps this to kernels")
            }
        }
    }

    fn scalar_work_or_control_flow(&mut self, statement: &'a Statement) {
        use Statement::*;
        match statement {
            Set { step, .. } => {
                self.incidental(statement);
                self.end_item(*step, std::slice::from_ref(statement));
            }
            Remote { actions, step } => {
                actions.iter().for_each(|action| self.scope.act(&self.code, action));
                self.end_item(*step, std::slice::from_ref(statement));
            }
            While { head, condition, body } => self.while_loop(statement, head, *condition, body),
            Switch { selector, branches } => self.switch(*selector, branches),
            Start(_) | Wait { .. } | Signal { .. } | Call(_) => unreachable!("it belongs to a run of statements"),
            Compute(_) | Extract { .. } | For { .. } | Every { .. } | If { .. } => {
                unreachable!("the verifier keeps this to kernels")
            }
        }
    }

    fn while_loop(&mut self, whole: &Statement, head: &'a [Statement], condition: RefId, body: &'a [Statement]) {
        let was_pinned = self.pin(whole);
        let [start, end] = [(); 2].map(|()| self.code.new_label());
        self.code.place(start);
        self.statements(head);
        self.code.jump_if(test(Opcode::SEq, self.scalar(condition), 0), end);
        self.statements(body);
        self.code.jump(start);
        self.code.place(end);
        self.join();
        self.is_pinned = was_pinned;
    }

    fn switch(&mut self, selector: RefId, branches: &'a [Vec<Statement>]) {
        let end = self.code.new_label();
        for (number, branch) in branches.iter().enumerate() {
            let next = self.code.new_label();
            if number + 1 < branches.len() {
                self.code.jump_if(test(Opcode::SNe, self.scalar(selector), number), next);
            }
            self.statements(branch);
            self.code.jump(end);
            self.code.place(next);
            self.join();
            self.end_item(None, &[]);
        }
        self.code.place(end);
    }

    /// Lowers the call that follows `leading` statements, with those and the waits behind it. Says how many that was.
    ///
    /// DMAs are served in order, so the kernel's own code and loads go first, then later kernels' code, then their
    /// loads.
    fn launch(&mut self, call: &Call, statements: &'a [Statement], leading: usize) -> usize {
        let is_own = |statement: &Statement| {
            let is_passed = |semaphore: RefId| call.arguments.values().any(|argument| argument.reference == semaphore);
            statement.as_start().is_none_or(|dma| is_passed(dma.semaphore.reference))
        };
        let own = statements[..leading].iter().rposition(is_own).map_or(0, |last| last + 1);
        let later = &statements[leading + 1..];

        self.fetch(call.kernel, &[]);
        statements[..own].iter().for_each(|statement| self.incidental(statement));
        self.fetch_ahead(call.kernel, later);
        statements[own..leading].iter().for_each(|statement| self.incidental(statement));
        self.pass_arguments(call);
        self.await_code(call.kernel);
        let address = self.cache.as_ref().and_then(|cache| cache.address(call.kernel));
        self.code.leave(Opcode::Call, &[address.map_or(Arg::Symbol(Symbol::Kernel(call.kernel)), Arg::from)]);
        self.take_results(call);

        let waits = later.iter().take_while(|statement| matches!(statement, Statement::Wait { .. })).count();
        later[..waits].iter().for_each(|statement| self.incidental(statement));
        self.end_item(call.step, &statements[..leading + 1 + waits]);
        leading + 1 + waits
    }

    fn pass_arguments(&self, call: &Call) {
        let (code, scope) = (&self.code, &self.scope);
        if let Some(end_word) = self.parts.conventions[call.kernel].end_of_chunk {
            code.store_word(smem::STEP, call.chunk.steps.start.into());
            code.store_word(end_word, call.chunk.steps.end.into());
        }
        for (parameter, argument) in &call.arguments {
            let reference = argument.reference;
            match (self.parts.conventions[call.kernel].passing[parameter], scope.references[reference].space) {
                (Passing::Unused | Passing::Fixed(_), _) => {}
                (Passing::Value(word), _) => code.store_word(word, self.scalar(reference)),
                (Passing::Address(word), space @ (kernel::Space::Hbm | kernel::Space::Cmem)) => {
                    let first = self.parts.program.addresses[reference].unwrap_or(0);
                    let offset = argument.offset.constant().expect("no pass makes such an address vary");
                    let memory = space.memory().expect("both are memories");
                    let [low, high] = descriptor::encode_address(memory, first as u64 + offset as u64);
                    code.store_word(word, low.into());
                    code.store_word(word + 1, high.into());
                }
                (Passing::Address(word), kernel::Space::Vmem) => {
                    let rows = scope.value(code, &(argument.offset.clone() / tpuc_isa::LANES));
                    code.store_word(word, code.sadd(rows, scope.first(code, reference)));
                }
                (Passing::Address(word), kernel::Space::Flags | kernel::Space::Smem) => {
                    code.store_word(word, scope.flag(code, argument));
                }
            }
        }
    }

    fn take_results(&self, call: &Call) {
        let convention = &self.parts.conventions[call.kernel];
        for (parameter, argument) in &call.arguments {
            if let (Passing::Value(word), Usage::Written) = (convention.passing[parameter], convention.usage[parameter])
            {
                self.code.store_word(self.scope.word(argument.reference), self.code.load_word(word));
            }
        }
    }

    /// Where control flow joins, nothing is known to be in IMEM.
    fn join(&mut self) {
        self.cache.iter_mut().filter(|_| !self.is_pinned).for_each(Cache::forget);
    }

    /// Fetches all of a loop's kernels ahead of it, if they fit. Says whether they were pinned already.
    fn pin(&mut self, statement: &Statement) -> bool {
        self.join();
        let calls = flattened(std::slice::from_ref(statement)).into_iter().filter_map(Statement::as_call);
        let kernels = calls.map(|call| call.kernel).unique().collect_vec();
        if self.is_pinned || !self.cache.as_ref().is_some_and(|cache| cache.holds_all(&kernels)) {
            return self.is_pinned;
        }
        let flag = flags::KERNEL_CODE.start;
        for batch in kernels.chunks(FETCHES_AT_ONCE) {
            for &kernel in batch {
                self.start_fetch(kernel, &[], flag);
            }
            self.wait_for_code(flag, batch.len(), "the loop's kernels");
            self.end_item(None, &[]);
        }
        std::mem::replace(&mut self.is_pinned, true)
    }

    /// Fetches the kernels of the next calls, for as long as they fit beside those that are needed sooner.
    fn fetch_ahead(&mut self, running: KernelId, later: &[Statement]) {
        let straight = later.iter().take_while(|statement| statement.bodies().is_empty());
        let upcoming = straight.filter_map(Statement::as_call).take(flags::KERNEL_CODE.len() - 1);
        let mut needed = vec![running];
        for call in upcoming.filter(|_| self.fetches_ahead).collect_vec() {
            if !self.fetch(call.kernel, &needed) {
                break;
            }
            needed.push(call.kernel);
        }
    }

    /// Says whether the kernel is now in IMEM or on its way, which it is unless it would evict one that is spared.
    fn fetch(&mut self, kernel: KernelId, spared: &[KernelId]) -> bool {
        if self.cache.as_ref().is_none_or(|cache| cache.address(kernel).is_some()) {
            return true;
        }
        let is_free = |flag: &usize| self.fetches.iter().all(|fetch| fetch.flag != *flag);
        let Some(flag) = flags::KERNEL_CODE.into_iter().find(is_free) else { return false };
        let has_started = self.start_fetch(kernel, spared, flag);
        self.fetches.extend(has_started.then_some(Fetch { kernel, flag }));
        has_started
    }

    /// Says whether the kernel has found a place.
    fn start_fetch(&mut self, kernel: KernelId, spared: &[KernelId], flag: usize) -> bool {
        let Some(place) = self.cache.as_mut().and_then(|cache| cache.admit(kernel, spared)) else { return false };
        let operands = [flag.into(), place.start.into(), Arg::Symbol(Symbol::Kernel(kernel)), place.len().into()];
        self.code.effect(Opcode::Fetch, 0, None, &operands);
        true
    }

    fn await_code(&mut self, kernel: KernelId) {
        if let Some(Fetch { flag, .. }) = self.fetches.pop_front_if(|fetch| fetch.kernel == kernel) {
            self.wait_for_code(flag, 1, "this kernel");
        }
    }

    fn wait_for_code(&self, flag: usize, fetches: usize, what: &str) {
        self.code.effect(Opcode::WaitDma, 0, None, &[flag.into(), fetches.into()]);
        self.code.note(format!("the code of {what}"));
    }
}
