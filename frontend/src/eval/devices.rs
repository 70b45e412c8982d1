//! Runs each device's copy of a module on a thread of its own. They meet at collectives, a group at a time.
//!
//! A meeting is a rendezvous: each member leaves its operands and blocks, and the last to come works out the results of all.
//! The running devices are counted, so a deadlock shows as that count reaching 0 while some are blocked.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, MutexGuard};
use std::thread;

use tpuc_tensor::Tensor;

use super::{EvalError, EvalOptions, Evaluated, Evaluator, Observer};
use crate::ir::Module;

/// As much as a process's first thread has, which the limit on the depth of calls allows for.
const STACK_BYTES: usize = 8 << 20;

/// An instruction's address, and the number of one of its groups.
pub type MeetingId = (usize, usize);

/// The operands of each member, in order of rank.
pub type Brought = Vec<Vec<Tensor>>;

pub struct Meetings {
    state: Mutex<State>,
    /// For each device, what wakes it.
    news: Vec<Condvar>,
}

struct State {
    /// What has been brought so far, by rank, and how many members are missing.
    open: HashMap<MeetingId, (Brought, usize)>,
    /// For each device: how many of its meetings have yet to end, whether it is blocked on those, and what it has got.
    awaited: Vec<usize>,
    is_blocked: Vec<bool>,
    results: Vec<Option<Tensor>>,
    /// The devices that have not ended and are not blocked.
    running: usize,
}

impl Meetings {
    fn new(devices: usize) -> Meetings {
        let state = State {
            open: HashMap::new(),
            awaited: vec![0; devices],
            is_blocked: vec![false; devices],
            results: vec![None; devices],
            running: devices,
        };
        Meetings { state: Mutex::new(state), news: (0..devices).map(|_| Condvar::new()).collect() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the lock")
    }

    /// The last to come gets what all have brought, and must then [`Self::end`] the meeting.
    pub fn join(&self, id: MeetingId, group: &[u32], rank: usize, operands: Vec<Tensor>) -> Option<Brought> {
        let mut state = self.state();
        state.awaited[group[rank] as usize] += 1;
        let (brought, missing) = state.open.entry(id).or_insert_with(|| (vec![Vec::new(); group.len()], group.len()));
        (brought[rank], *missing) = (operands, *missing - 1);
        (*missing == 0).then(|| state.open.remove(&id)).flatten().map(|(brought, _)| brought)
    }

    pub fn end(&self, group: &[u32], results: Vec<Option<Tensor>>) {
        let mut state = self.state();
        for (device, result) in group.iter().map(|&device| device as usize).zip(results) {
            state.results[device] = result.or(state.results[device].take());
            state.awaited[device] -= 1;
            if state.awaited[device] == 0 && std::mem::take(&mut state.is_blocked[device]) {
                state.running += 1;
                self.news[device].notify_one();
            }
        }
    }

    /// Waits for the end of all the meetings that a device has joined, and gives what it got. Fails if none can end.
    pub fn wait(&self, device: usize) -> Result<Option<Tensor>, ()> {
        let mut state = self.state();
        if state.awaited[device] > 0 {
            state.is_blocked[device] = true;
            self.stop_running(&mut state);
            let goes_on = |state: &mut State| state.is_blocked[device] && state.running > 0;
            state = self.news[device].wait_while(state, goes_on).expect("nothing panics while it holds the lock");
        }
        if state.is_blocked[device] { Err(()) } else { Ok(state.results[device].take()) }
    }

    fn stop_running(&self, state: &mut State) {
        state.running = state.running.saturating_sub(1);
        if state.running == 0 {
            self.news.iter().for_each(Condvar::notify_one);
        }
    }
}

/// Counts a device out when it ends, however that is, so that no other waits for it for ever.
struct Running<'m>(&'m Meetings);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.stop_running(&mut self.0.state());
    }
}

pub fn evaluate(
    module: &Module,
    inputs: &[Tensor],
    options: &EvalOptions,
    observer: Option<&mut Observer<'_>>,
) -> Evaluated<Vec<Tensor>> {
    check_inputs(module, inputs)?;
    let devices = module.devices.count();
    let meetings = &Meetings::new(devices);
    if devices == 1 {
        return Evaluator::new(module, options, 0, meetings).run_entry(inputs, observer);
    }
    let run = |device: usize, _running: Running, observer: Option<&mut Observer<'_>>| {
        let own: Vec<Tensor> = inputs.iter().map(|input| input.part(device)).collect();
        Evaluator::new(module, options, device, meetings).run_entry(&own, observer)
    };
    let outcomes: Vec<Evaluated<Vec<Tensor>>> = thread::scope(|scope| {
        let start = |device| {
            let (builder, running) = (thread::Builder::new().stack_size(STACK_BYTES), Running(meetings));
            builder.spawn_scoped(scope, move || run(device, running, None))
        };
        let others: Vec<_> = (1..devices).map(start).collect();
        let first = run(0, Running(meetings), observer);
        let outcome = |started: std::io::Result<thread::ScopedJoinHandle<_>>| match started {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(cause) => Err(EvalError::TooManyDevices { devices, cause: cause.to_string() }),
        };
        [first].into_iter().chain(others.into_iter().map(outcome)).collect()
    });
    // One device's failure leaves the others waiting.
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    if let Some(cause) = errors.min_by_key(|error| matches!(error, EvalError::Deadlock { .. })) {
        return Err(cause.clone());
    }
    let results: Vec<Vec<Tensor>> = outcomes.into_iter().flatten().collect();
    let of_all = |index: usize| Tensor::stack(&results.iter().map(|own| own[index].clone()).collect::<Vec<_>>());
    Ok((0..results[0].len()).map(of_all).collect())
}

fn check_inputs(module: &Module, inputs: &[Tensor]) -> Evaluated<()> {
    let parameters = module.host_inputs();
    if parameters.len() != inputs.len() {
        return Err(EvalError::InputCount { expected: parameters.len(), found: inputs.len() });
    }
    for ((name, expected), input) in parameters.into_iter().zip(inputs) {
        if expected != *input.shape() {
            return Err(EvalError::InputShape { name, expected, found: input.shape().clone() });
        }
    }
    Ok(())
}
