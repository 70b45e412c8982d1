//! A core among others. It runs until it must hear from them, and leaves what they could notice to the pod.
//!
//! All that reaches a memory's queue, HBM or another core becomes a [`Request`], which the pod carries out when its own
//! time has caught up. The core meanwhile runs ahead, as far as a WAIT that could stall or the end of a step.

use std::collections::VecDeque;
use std::ops::Range;

use tpuc_isa::descriptor::Space;
use tpuc_isa::{Opcode, SYNC_FLAGS};

use super::transfers::LocalDma;
use super::{Decoded, Processor, Tensors};
use crate::decode::Op;
use crate::dma::{Cost, Delivery, Party, Reach, Transfer};
use crate::error::{Author, Outcome};
use crate::races::{Clock, RaceDetector, Touch};
use crate::timeline::Track;
use crate::{Error, FaultKind, RunOptions};

/// The longest that jitter holds a core after a WAIT, in latencies of one hop.
const MOST_HOPS_LATE: u64 = 4;
/// It does so after one WAIT in this many, on average.
const WAITS_PER_DELAY: u32 = 4;

/// What a processor has only as one core of a slice.
pub struct PodInterface {
    core: u32,
    cores: u32,
    requests: VecDeque<Request>,
    /// The pod's time when it last let the core go on. All that was due by then has been delivered.
    released_at: u64,
    /// With the most cycles for which it holds the core.
    jitter: Option<(fastrand::Rng, u64)>,
    /// Only a full run looks for races.
    pub(super) detector: Option<RaceDetector>,
}

pub struct Request {
    pub party: Party,
    /// The core's vector clock, if the request must be checked for races.
    pub clock: Option<Clock>,
    pub kind: RequestKind,
}

pub enum RequestKind {
    Start(LocalDma),
    /// With no transfer, it moves nothing and still signals.
    Send {
        transfer: Option<Transfer>,
        to: RemoteFlag,
    },
    Signal {
        to: RemoteFlag,
        amount: u32,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct RemoteFlag {
    pub core: u32,
    pub flag: u8,
}

/// Why a core has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It has used up its budget of work, and can simply go on.
    Preempted,
    /// Before a step, so that all the traffic of the last one is charged to that.
    Entering(Option<usize>),
    Waiting {
        flag: u8,
        amount: u32,
    },
    Halted,
}

impl PodInterface {
    pub(super) fn end_of_wait(&mut self, cycle: u64) -> u64 {
        let draw = |(random, most): &mut (fastrand::Rng, u64)| {
            if random.u32(..WAITS_PER_DELAY) == 0 { random.u64(..=*most) } else { 0 }
        };
        let lateness = self.jitter.as_mut().map_or(0, draw);
        cycle.max(self.released_at) + lateness
    }
}

impl<'a> Processor<'a> {
    /// Makes it core number `core` of the `cores` that run the program.
    pub fn in_a_pod(mut self, core: u32, cores: u32, options: &RunOptions) -> Self {
        let target = &self.program.target;
        let most_lateness = MOST_HOPS_LATE * target.cycles_of_ns(target.ici_hop_ns);
        let jitter = options.dma_jitter.map(|seed| (fastrand::Rng::with_seed(!seed), most_lateness));
        let detector = matches!(self.tensors, Tensors::All(_)).then(|| RaceDetector::new(self.program, core, cores));
        self.interface =
            Some(Box::new(PodInterface { core, cores, requests: VecDeque::new(), released_at: 0, jitter, detector }));
        self
    }

    fn interface(&mut self) -> &mut PodInterface {
        self.interface.as_mut().expect("only a program for a slice is valid with this instruction")
    }

    pub(super) fn core(&self) -> Option<u32> {
        self.interface.as_ref().map(|interface| interface.core)
    }

    pub fn race_detector(&self) -> Option<&RaceDetector> {
        self.interface.as_ref()?.detector.as_ref()
    }

    #[inline(always)]
    pub fn race_detector_mut(&mut self) -> Option<&mut RaceDetector> {
        self.interface.as_mut()?.detector.as_mut()
    }

    pub fn step(&self) -> Option<usize> {
        self.profiler.step()
    }

    /// When it has run each step so far.
    pub fn track_of_steps(&self, name: String) -> Track {
        self.profiler.track_of_steps(name, self.cycle)
    }

    pub fn cycle(&self) -> u64 {
        self.cycle
    }

    /// The code address at which it has paused.
    pub fn next_address(&self) -> u32 {
        self.run.start
    }

    /// Goes on for at most about so much work, and gives the work done too. `now` is the pod's time.
    pub fn resume(&mut self, decoded: &Decoded, now: u64, most_work: u64) -> Result<(Pause, u64), Error> {
        (self.interface().released_at, self.work) = (now, 0);
        let pause = loop {
            if self.halted {
                break Pause::Halted;
            }
            let step = self.fetch_run(&decoded.code)?;
            if step != self.profiler.step() {
                break Pause::Entering(step);
            }
            if let Some(pause) = self.must_wait(decoded, now) {
                break pause;
            }
            self.advance(decoded)?;
            if self.work >= most_work {
                break Pause::Preempted;
            }
        };
        Ok((pause, self.work + 1))
    }

    /// A WAIT with a bad operand is let through, to fault as it would on one core.
    fn must_wait(&self, decoded: &Decoded, now: u64) -> Option<Pause> {
        let first = decoded.code.ops(self.run.start..self.run.start + 1).first();
        let op = first.filter(|op| op.opcode == Opcode::WaitDma)?;
        let (flag, amount) = (self.flag(op).ok()?, self.flag_amount(op).ok()?);
        let is_over = self.dma.reaches_at(flag, amount).is_some_and(|cycle| cycle <= self.cycle.max(now));
        (!is_over).then_some(Pause::Waiting { flag, amount })
    }

    pub fn enter_step(&mut self, step: Option<usize>) -> Result<(), Error> {
        self.enter(step, &mut ())
    }

    pub(super) fn request_dma(&mut self, party: Party, dma: LocalDma) -> Outcome {
        let shares_hbm = self.program.cores_per_device() > 1;
        let interface = self.interface();
        let mut clock = None;
        if let (Some(detector), Some(transfer)) = (&mut interface.detector, &dma.transfer) {
            detector.start(party.flag, Touch::of_source(transfer, interface.core))?;
            detector.start(party.flag, Touch::of_destination(transfer, interface.core, None))?;
            let reaches_hbm = [transfer.source.space, transfer.destination.space].contains(&Space::Hbm);
            clock = (shares_hbm && reaches_hbm).then(|| detector.knowledge());
        }
        interface.requests.push_back(Request { party, clock, kind: RequestKind::Start(dma) });
        Ok(())
    }

    pub(super) fn send_dma(&mut self, op: &Op) -> Outcome {
        let ((party, transfer), to) = (self.described(op, Reach::Remote)?, self.remote_flag(op, 4)?);
        if let Some(transfer) = &transfer {
            self.dma.claim_source(transfer, party)?;
            let touch = Touch::of_source(transfer, self.interface().core);
            self.race_detector_mut().map_or(Ok(()), |detector| detector.start(party.flag, touch))?;
        }
        self.dma.admit(party)?;
        self.request_remote(party, RequestKind::Send { transfer, to });
        Ok(())
    }

    pub(super) fn send_signal(&mut self, op: &Op) -> Outcome {
        let (to, amount) = (self.remote_flag(op, 0)?, self.flag_amount(op)?);
        if amount.cast_signed() < 0 {
            return Err(FaultKind::Range.alone(format_args!("a signal cannot add {}", amount.cast_signed())));
        }
        let party = Party { flag: to.flag, origin: op.address, cycle: self.cycle };
        self.request_remote(party, RequestKind::Signal { to, amount });
        Ok(())
    }

    fn request_remote(&mut self, party: Party, kind: RequestKind) {
        let clock = self.race_detector_mut().map(RaceDetector::publish);
        self.interface().requests.push_back(Request { party, clock, kind });
    }

    fn remote_flag(&mut self, op: &Op, operand: usize) -> Outcome<RemoteFlag> {
        let number = self.scalars.operand(op, operand).require("the choice of a core")?;
        let (core, flag) = (number / SYNC_FLAGS as u32, (number % SYNC_FLAGS as u32) as u8);
        let cores = self.interface().cores;
        if core >= cores {
            return Err(
                FaultKind::Range.alone(format_args!("there is no core {core}, of {cores} that run the program"))
            );
        }
        Ok(RemoteFlag { core, flag })
    }

    pub fn next_request_at(&self) -> Option<u64> {
        self.interface.as_ref()?.requests.front().map(|request| request.party.cycle)
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.interface().requests.pop_front()
    }

    /// When a WAIT could end, as far as is known.
    pub fn reaches_at(&self, flag: u8, amount: u32) -> Option<u64> {
        self.dma.reaches_at(flag, amount)
    }

    pub fn eventual(&self, flag: u8) -> i64 {
        self.dma.eventual(flag)
    }

    pub fn expect(&mut self, flag: u8, amount: u32, from: Author) {
        self.dma.expect(flag, amount, from);
    }

    pub fn deliver(&mut self, flag: u8, amount: u32, delivery: Delivery) {
        self.dma.deliver(flag, amount, delivery);
    }

    pub fn unawaited_delivery(&self) -> Option<(usize, Delivery)> {
        self.dma.unawaited_delivery()
    }

    pub fn count_remote_dma(&mut self) {
        self.profiler.count_start();
    }

    /// Takes a piece of a remote DMA through this core's memories, from the cycle `ready` on.
    pub fn serve_segment(&mut self, cost: Cost, ready: u64) -> Range<u64> {
        let served = self.dma.queues.serve_from(&cost, ready);
        self.profiler.count_traffic(cost, served.clone());
        served
    }

    /// Exchanges HBM, contents and queue, with another core of the same device. Only one of them holds it at a time.
    pub fn swap_hbm(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.dma.queues.hbm_free_at, &mut other.dma.queues.hbm_free_at);
        match (&mut self.tensors, &mut other.tensors) {
            (Tensors::All(own), Tensors::All(its)) => std::mem::swap(&mut own.memories.hbm, &mut its.memories.hbm),
            (Tensors::Partial(own), Tensors::Partial(its)) => own.swap_hbm(its),
            _ => unreachable!("all cores are simulated in the same way"),
        }
    }
}
