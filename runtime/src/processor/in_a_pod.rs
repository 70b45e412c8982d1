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
use crate::races::{Clock, Ledger, Touch};
use crate::timeline::Track;
use crate::{Error, FaultKind, RunOptions};

/// Jitter holds a core for up to so many hops' latency after one WAIT in so many.
const MOST_HOPS_LATE: u64 = 4;
const WAITS_PER_DELAY: u32 = 4;

pub struct Port {
    core: u32,
    cores: u32,
    requests: VecDeque<Request>,
    /// The pod's time when it last let the core go on. All that was due by then has been delivered.
    released_at: u64,
    jitter: Option<(fastrand::Rng, u64)>,
    /// Only a full run looks for races.
    ledger: Option<Ledger>,
}

pub struct Request {
    pub party: Party,
    /// What is known to have come before it, where a race with another core is looked for.
    pub clock: Option<Clock>,
    pub order: Order,
}

pub enum Order {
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
    /// It has done the work that it was allowed, and can simply go on.
    Tired,
    /// Before a step, so that all the traffic of the last one is charged to that.
    Entering(Option<usize>),
    Waiting {
        flag: u8,
        amount: u32,
    },
    Halted,
}

impl Port {
    pub(super) fn end_of_wait(&mut self, cycle: u64) -> u64 {
        let draw = |(random, most): &mut (fastrand::Rng, u64)| {
            if random.u32(..WAITS_PER_DELAY) == 0 { random.u64(..=*most) } else { 0 }
        };
        let lateness = self.jitter.as_mut().map_or(0, draw);
        cycle.max(self.released_at) + lateness
    }

    pub(super) fn note_wait(&mut self, flag: u8, left: i64, proves_own_dmas: bool, origin: u32) {
        let Some(ledger) = &mut self.ledger else { return };
        ledger.wait(flag, left, origin);
        if proves_own_dmas {
            ledger.prove_own(flag, origin);
        }
    }
}

impl<'a> Processor<'a> {
    /// Makes it one of so many cores.
    pub fn in_a_pod(mut self, core: u32, cores: u32, options: &RunOptions) -> Self {
        let target = &self.program.target;
        let most_lateness = MOST_HOPS_LATE * target.cycles_of_ns(target.ici_hop_ns);
        let jitter = options.dma_jitter.map(|seed| (fastrand::Rng::with_seed(!seed), most_lateness));
        let ledger = matches!(self.tensors, Tensors::All(_)).then(|| Ledger::new(self.program, core, cores));
        self.port = Some(Box::new(Port { core, cores, requests: VecDeque::new(), released_at: 0, jitter, ledger }));
        self
    }

    fn port(&mut self) -> &mut Port {
        self.port.as_mut().expect("only a program for a slice is valid with this instruction")
    }

    pub(super) fn core(&self) -> Option<u32> {
        self.port.as_ref().map(|port| port.core)
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.port.as_ref()?.ledger.as_ref()
    }

    #[inline(always)]
    pub fn ledger_mut(&mut self) -> Option<&mut Ledger> {
        self.port.as_mut()?.ledger.as_mut()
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
        (self.port().released_at, self.work) = (now, 0);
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
                break Pause::Tired;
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
        let port = self.port();
        let mut clock = None;
        if let (Some(ledger), Some(transfer)) = (&mut port.ledger, &dma.transfer) {
            ledger.start(party.flag, Touch::of_source(transfer, port.core))?;
            ledger.start(party.flag, Touch::of_destination(transfer, port.core, None))?;
            let reaches_hbm = [transfer.source.space, transfer.destination.space].contains(&Space::Hbm);
            clock = (shares_hbm && reaches_hbm).then(|| ledger.knowledge());
        }
        port.requests.push_back(Request { party, clock, order: Order::Start(dma) });
        Ok(())
    }

    pub(super) fn send_dma(&mut self, op: &Op) -> Outcome {
        let ((party, transfer), to) = (self.described(op, Reach::Remote)?, self.remote_flag(op, 4)?);
        if let Some(transfer) = &transfer {
            self.dma.claim_source(transfer, party)?;
            let touch = Touch::of_source(transfer, self.port().core);
            self.ledger_mut().map_or(Ok(()), |ledger| ledger.start(party.flag, touch))?;
        }
        self.dma.admit(party)?;
        self.request_remote(party, Order::Send { transfer, to });
        Ok(())
    }

    pub(super) fn send_signal(&mut self, op: &Op) -> Outcome {
        let (to, amount) = (self.remote_flag(op, 0)?, self.flag_amount(op)?);
        if amount.cast_signed() < 0 {
            return Err(FaultKind::Range.alone(format_args!("a signal cannot add {}", amount.cast_signed())));
        }
        let party = Party { flag: to.flag, origin: op.address, cycle: self.cycle };
        self.request_remote(party, Order::Signal { to, amount });
        Ok(())
    }

    fn request_remote(&mut self, party: Party, order: Order) {
        let clock = self.ledger_mut().map(Ledger::publish);
        self.port().requests.push_back(Request { party, clock, order });
    }

    fn remote_flag(&mut self, op: &Op, operand: usize) -> Outcome<RemoteFlag> {
        let number = self.scalars.operand(op, operand).require("the choice of a core")?;
        let (core, flag, cores) = (number / SYNC_FLAGS as u32, (number % SYNC_FLAGS as u32) as u8, self.port().cores);
        if core >= cores {
            return Err(
                FaultKind::Range.alone(format_args!("there is no core {core}, of {cores} that run the program"))
            );
        }
        Ok(RemoteFlag { core, flag })
    }

    pub fn next_request_at(&self) -> Option<u64> {
        self.port.as_ref()?.requests.front().map(|request| request.party.cycle)
    }

    pub fn take_request(&mut self) -> Option<Request> {
        self.port().requests.pop_front()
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

    /// Changes places with another core of the same device as the holder of their HBM.
    pub fn swap_hbm(&mut self, other: &mut Self) {
        std::mem::swap(&mut self.dma.queues.hbm_free_at, &mut other.dma.queues.hbm_free_at);
        match (&mut self.tensors, &mut other.tensors) {
            (Tensors::All(own), Tensors::All(its)) => std::mem::swap(&mut own.memories.hbm, &mut its.memories.hbm),
            (Tensors::Partial(own), Tensors::Partial(its)) => own.swap_hbm(its),
            _ => unreachable!("all cores are simulated in the same way"),
        }
    }
}
