//! Runs a slice: its cores and its network, over one queue of events.
//!
//! It alternates between two phases. In one, the cores that may go on all run, on as many threads as the host has, and
//! touch nothing but their own registers, VMEM and SMEM. In the other, one thread carries out their requests and the
//! network's events in order of time, up to where a core that can run could still get in first. So results and cycles are
//! the same at any number of threads: this is a conservative parallel discrete-event simulation.
//!
//! A core's *number* is the one that the program sees. Its *place* is its index among the cores that are simulated.

mod collectives;
mod ending;
mod events;
mod folding;
mod network;
mod requests;
mod routes;

use rayon::prelude::*;
use tpuc_isa::Program;

use crate::dma::Delivery;
use crate::processor::{Decoded, Pause, Processor, Tensors, WORK_BETWEEN_REPORTS};
use crate::{Error, Observer, Progress, Report, RunOptions};
use collectives::Collectives;
use events::{Event, Events};
pub use folding::Folding;
use network::Network;

/// A core mostly pauses again within this much work, which would not repay the waking of another thread.
const WORK_ON_THIS_THREAD: u64 = 256;

struct Core<'a> {
    number: u32,
    processor: Processor<'a>,
    pause: Pause,
    /// The pod's time when it was last let go on.
    released_at: u64,
    /// Set while it may go on.
    can_run: bool,
    /// The cycle of the `Wake` that counts. Any other `Wake` in the queue for this core is stale.
    wakes_at: Option<u64>,
    has_request_event: bool,
}

struct Pod<'a> {
    program: &'a Program,
    folding: Folding,
    cores: Vec<Core<'a>>,
    network: Network<'a>,
    collectives: Collectives<'a>,
    events: Events,
    now: u64,
    /// The places of the cores that can run, and the earliest cycle that any of them is at.
    running: Vec<usize>,
    horizon: u64,
    uses_threads: bool,
    /// Since the observer was last called.
    work: u64,
}

/// `tensors` has one for each simulated core.
pub fn run<'a>(
    program: &'a Program,
    options: &RunOptions,
    folding: Folding,
    tensors: Vec<Tensors<'a>>,
    observer: &mut dyn Observer,
) -> Result<Report, Error> {
    let mut pod = Pod::new(program, options, folding, tensors);
    let decoded = pod.cores[0].processor.decode();
    while !pod.running.is_empty() {
        pod.run_cores(&decoded)?;
        while let Some((cycle, event)) = pod.events.next_before(pod.horizon) {
            pod.now = cycle;
            pod.handle(event, observer)?;
            pod.work += 1;
            pod.report_progress(observer)?;
        }
        pod.report_progress(observer)?;
    }
    pod.finish()
}

/// The options of one of several cores. The pod itself has a use for all the host's threads.
pub fn options_of_core(options: &RunOptions, core: u32) -> RunOptions {
    let dma_jitter = options.dma_jitter.map(|seed| seed ^ u64::from(core) << 32);
    RunOptions { one_thread: true, dma_jitter, ..options.clone() }
}

impl Core<'_> {
    /// Gives the work done.
    fn resume(&mut self, decoded: &Decoded, most_work: u64) -> Result<u64, Error> {
        let (pause, work) = self.processor.resume(decoded, self.released_at, most_work)?;
        self.pause = pause;
        Ok(work)
    }
}

impl<'a> Pod<'a> {
    fn new(program: &'a Program, options: &RunOptions, folding: Folding, tensors: Vec<Tensors<'a>>) -> Self {
        let core = |(number, tensors)| {
            let options = options_of_core(options, number);
            let processor =
                Processor::new(program, &options, tensors).in_a_pod(number, folding.topology.cores(), &options);
            Core {
                number,
                processor,
                pause: Pause::Preempted,
                released_at: 0,
                can_run: true,
                wakes_at: None,
                has_request_event: false,
            }
        };
        let cores: Vec<Core> = folding.cores().into_iter().zip(tensors).map(core).collect();
        Pod {
            program,
            network: Network::new(program, &folding, options.dma_jitter),
            folding,
            collectives: Collectives::new(program, cores.len()),
            running: (0..cores.len()).collect(),
            cores,
            events: Events::default(),
            now: 0,
            horizon: 0,
            uses_threads: !options.one_thread,
            work: 0,
        }
    }

    fn report_progress(&mut self, observer: &mut dyn Observer) -> Result<(), Error> {
        if self.work < WORK_BETWEEN_REPORTS {
            return Ok(());
        }
        self.work = 0;
        let cycles = if self.running.is_empty() { self.now } else { self.horizon };
        if observer.progress(&Progress { cycles, step: None }).is_break() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Of the cores that fault in one phase, the first is blamed.
    fn run_cores(&mut self, decoded: &Decoded) -> Result<(), Error> {
        let mut running = std::mem::take(&mut self.running);
        running.sort_unstable();
        let mut busy = 0;
        for &place in &running {
            self.work += self.cores[place].resume(decoded, WORK_ON_THIS_THREAD)?;
            busy += usize::from(self.cores[place].pause == Pause::Preempted);
        }
        if busy > 0 {
            let preempted = self.cores.iter_mut().filter(|core| core.can_run && core.pause == Pause::Preempted);
            let resume = |core: &mut Core| core.resume(decoded, WORK_BETWEEN_REPORTS);
            let works: Vec<_> = match self.uses_threads && busy > 1 {
                true => preempted.collect::<Vec<_>>().into_par_iter().map(resume).collect(),
                false => preempted.map(resume).collect(),
            };
            self.work += works.into_iter().sum::<Result<u64, Error>>()?;
        }
        self.horizon = u64::MAX;
        for place in running {
            self.cores[place].can_run = false;
            self.schedule_request(place);
            self.reconsider(place);
        }
        Ok(())
    }

    fn schedule_request(&mut self, place: usize) {
        let core = &mut self.cores[place];
        if let Some(cycle) = core.processor.next_request_at().filter(|_| !core.has_request_event) {
            core.has_request_event = true;
            self.events.add(cycle, Event::Request(place));
        }
    }

    /// Sees whether a core that has paused may go on, now or at a time that is known.
    fn reconsider(&mut self, place: usize) {
        let core = &mut self.cores[place];
        if core.can_run {
            return;
        }
        let cycle = core.processor.cycle();
        let wakes_at = match core.pause {
            Pause::Preempted => return self.release(place),
            Pause::Entering(_) => cycle,
            Pause::Waiting { flag, amount } => match core.processor.reaches_at(flag, amount) {
                // It does not stall, so nothing that the pod has yet to do can change when it ends.
                Some(reached) if reached <= cycle && self.now < cycle => return self.release(place),
                Some(reached) => reached.max(cycle).max(self.now),
                None => return,
            },
            Pause::Halted => return,
        };
        if core.wakes_at.replace(wakes_at) != Some(wakes_at) {
            self.events.add(wakes_at, Event::Wake(place));
        }
    }

    fn release(&mut self, place: usize) {
        let core = &mut self.cores[place];
        (core.can_run, core.wakes_at, core.released_at) = (true, None, self.now);
        self.horizon = self.horizon.min(core.processor.cycle().max(self.now));
        self.running.push(place);
    }

    fn handle(&mut self, event: Event, observer: &mut dyn Observer) -> Result<(), Error> {
        let Pod { program, folding, cores, network, collectives, events, now, .. } = self;
        let mut serve = |core: u32, cost, ready| {
            with_hbm(program, cores, folding.place_of_core(core), |core| core.serve_segment(cost, ready).end)
        };
        match event {
            Event::Read(flow) => network.read(flow, *now, events, &mut serve),
            Event::Cross { hop, flow } => network.cross(flow, hop, *now, events),
            Event::Write(flow) => network.write(flow, *now, events, &mut serve),
            Event::Notice { number, .. } => {
                let notice = network.take_notice(number);
                if let Delivery::Landed { from, .. } = notice.delivery {
                    collectives.land(folding.place_of_core(from.core), from.origin, *now);
                }
                let place = folding.place_of_core(notice.to.core);
                cores[place].processor.deliver(notice.to.flag, notice.amount, notice.delivery);
                self.reconsider(place);
            }
            Event::Request(place) => {
                self.carry_out_request(place)?;
                if self.cores[place].processor.has_calls() {
                    with_hbm(self.program, &mut self.cores, place, |core| core.answer_calls(observer))?;
                }
                self.cores[place].has_request_event = false;
                self.schedule_request(place);
                self.reconsider(place);
            }
            Event::Wake(place) if cores[place].wakes_at == Some(*now) => {
                if let Pause::Entering(step) = cores[place].pause {
                    collectives.enter(place, step, *now);
                    with_hbm(program, cores, place, |core| core.enter_step(step))?;
                }
                self.release(place);
            }
            Event::Wake(_) => {}
        }
        Ok(())
    }
}

/// The place of the core that holds the HBM of a core's device.
fn hbm_holder(program: &Program, place: usize) -> usize {
    place - place % program.cores_per_device()
}

/// Lends a core its device's HBM for one piece of work.
fn with_hbm<'a, T>(
    program: &Program,
    cores: &mut [Core<'a>],
    place: usize,
    work: impl FnOnce(&mut Processor<'a>) -> T,
) -> T {
    let Ok([holder, core]) = cores.get_disjoint_mut([hbm_holder(program, place), place]) else {
        return work(&mut cores[place].processor);
    };
    core.processor.swap_hbm(&mut holder.processor);
    let outcome = work(&mut core.processor);
    core.processor.swap_hbm(&mut holder.processor);
    outcome
}
