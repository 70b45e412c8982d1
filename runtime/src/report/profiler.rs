//! Charges cycles and traffic to steps while a program runs, and builds the report.

use std::ops::Range;

use tpuc_isa::{Class, MxuInput, Program, Step};

use super::Report;
use super::account::{Account, by_line, profile, step_report};
use super::roofline::{self, Roofs};
use super::stages::Stages;
use super::stalls::{Payload, Stalls};
use super::stretch::Stretch;
use super::timeline::{Timeline, Track, TrackKind};
use super::traffic::Services;
use crate::dma::{Cost, Party, Queue, Wakeup};
use crate::timing::Tally;

struct Tracks {
    steps: Track,
    mxus: Vec<Track>,
    vector: Track,
    xlu: Track,
    /// For each queue.
    dma: [Track; Queue::ALL.len()],
}

pub struct Profiler<'a> {
    program: &'a Program,
    /// One for each step, and a last one for control code.
    accounts: Vec<Account>,
    current: usize,
    entered_at: u64,
    /// Whether the code that is running [helps](Step::helps) the current step, and so is no run of its own.
    is_in_a_helper: bool,
    services: Services,
    tracks: Tracks,
    stalls: Stalls,
    stages: Stages,
}

impl<'a> Profiler<'a> {
    pub fn new(program: &'a Program) -> Self {
        let tracks = Tracks {
            steps: Track::new("Kernels", TrackKind::Steps),
            mxus: (0..program.target.mxus).map(|number| Track::new(format!("MXU {number}"), TrackKind::Mxu)).collect(),
            vector: Track::new("Vector ALU", TrackKind::Vector),
            xlu: Track::new("XLU", TrackKind::Xlu),
            dma: ["DMA", "CMEM reads", "CMEM writes"].map(|name| Track::new(name, TrackKind::Dma)),
        };
        let control = program.steps.len();
        let mut accounts = vec![Account::default(); control + 1];
        for (account, step) in accounts.iter_mut().zip(&program.steps).filter(|(_, step)| step.is_pallas) {
            account.parts = vec![Tally::default(); step.stage_sources.len() + 1];
        }
        accounts[control].launch_seconds = program.target.launch_seconds();
        let (services, stalls, stages) = (Services::default(), Stalls::new(), Stages::new(program));
        Self {
            program,
            accounts,
            current: control,
            entered_at: 0,
            is_in_a_helper: false,
            services,
            tracks,
            stalls,
            stages,
        }
    }

    /// About what one core's accounts and tracks take.
    pub fn least_bytes(program: &Program) -> usize {
        const BYTES_OF_TRACKS: usize = 1 << 20;
        program.steps.len() * size_of::<Account>() + BYTES_OF_TRACKS
    }

    /// Shortens runs of bundles, so that each lies in one stage, and a stall starts when its run does.
    pub fn cut_runs(&self, run_lengths: &mut [u32]) {
        for (address, bundle) in self.program.code.iter().enumerate().skip(1).rev() {
            let waits = bundle.instructions().iter().any(|each| matches!(each.opcode.class(), Class::Wait(_)));
            let longest = if waits || self.stages.changes_at(address) { 1 } else { 1 + run_lengths[address] };
            run_lengths[address - 1] = run_lengths[address - 1].min(longest);
        }
    }

    /// The index of a bundle's inner loop among those of its kernel.
    pub fn stage_at(&self, address: usize) -> Option<u32> {
        self.stages.at(address)
    }

    /// The step being charged, or `None` for control code.
    #[inline]
    pub fn step(&self) -> Option<usize> {
        (self.current < self.program.steps.len()).then_some(self.current)
    }

    pub fn track_of_steps(&self, name: String, now: u64) -> Track {
        let mut track = Track { name, ..self.tracks.steps.clone() };
        track.add(self.entered_at..now, now - self.entered_at, self.current);
        track
    }

    /// Starts charging a step. `address` lies in its own code, or in that of a step which [helps](Step::helps) it.
    pub fn enter(&mut self, step: Option<usize>, address: u32, now: u64) {
        self.leave(now);
        // Each core has its own runs of a Pallas kernel's steps.
        let whole = step.map(|step| &self.program.steps[step]).filter(|step| !step.is_pallas);
        let own_code = whole.map(|step| step.start..step.start + step.length);
        self.is_in_a_helper = own_code.is_some_and(|code| !code.contains(&address));
        self.current = step.unwrap_or(self.program.steps.len());
    }

    fn leave(&mut self, now: u64) {
        self.serve_until(now);
        let cycles = now - self.entered_at;
        if cycles > 0 && !self.is_in_a_helper {
            let account = &mut self.accounts[self.current];
            account.runs += 1;
            account.first_run.get_or_insert(self.entered_at..now);
        }
        self.tracks.steps.add(self.entered_at..now, cycles, self.current);
        self.entered_at = now;
    }

    /// Counts a run of bundles that begins at `now` and at a code address, and gives its cycles.
    #[inline]
    pub fn count(&mut self, now: u64, address: u32, tally: &Tally) -> u64 {
        self.count_work(now, address, tally);
        if tally.wait_mxu + tally.wait_xlu + tally.wait_eup > 0 {
            self.stalls.count_unit_waits(now, self.current, address, tally);
        }
        tally.cycles()
    }

    pub fn count_stretch(&mut self, start: u64, stretch: &Stretch) {
        self.count_work(start, stretch.address, &stretch.tally);
        self.stalls.count_stretch(start, self.current, stretch);
    }

    #[inline]
    fn count_work(&mut self, now: u64, address: u32, tally: &Tally) {
        let account = &mut self.accounts[self.current];
        account.tally.add(tally);
        if let Some(part) = account.part(self.stages.at(address as usize)) {
            part.add(tally);
        }
        let cycles = tally.cycles();
        let mark = |track: &mut Track, busy| track.add(now..now + cycles, busy, self.current);
        self.tracks.mxus.iter_mut().zip(tally.mxu_rows).for_each(|(track, busy)| mark(track, busy));
        mark(&mut self.tracks.vector, tally.vector_ops.div_ceil(self.program.target.alu_slots.into()));
        if tally.xlu > 0 {
            mark(&mut self.tracks.xlu, tally.xlu.div_ceil(self.program.target.xlus.into()));
        }
        self.stages.visit(self.current, address, now);
    }

    pub fn count_dma_wait(&mut self, began: u64, address: u32, flag: u8, wakeup: &Wakeup) {
        let account = &mut self.accounts[self.current];
        account.tally.wait_dma += wakeup.cycle - began;
        if let Some(part) = account.part(self.stages.at(address as usize)) {
            part.wait_dma += wakeup.cycle - began;
        }
        self.stages.visit(self.current, address, began);
        self.stalls.count_dma_wait(began, self.current, address, flag, wakeup);
    }

    pub fn count_dma(&mut self, party: Party, payload: Payload, cost: Cost, served: Range<u64>) {
        self.serve_until(party.cycle);
        self.stalls.count_dma(party, self.current, payload, served.clone());
        self.count_start();
        self.count_traffic(cost, served);
    }

    pub fn count_start(&mut self) {
        self.accounts[self.current].dmas += 1;
    }

    pub fn count_traffic(&mut self, cost: Cost, served: Range<u64>) {
        let account = &mut self.accounts[self.current];
        account.hbm_read_bytes = account.hbm_read_bytes.saturating_add(cost.hbm_read_bytes);
        account.hbm_write_bytes = account.hbm_write_bytes.saturating_add(cost.hbm_write_bytes);
        account.cmem_read_bytes = account.cmem_read_bytes.saturating_add(cost.cmem_read_bytes);
        account.cmem_write_bytes = account.cmem_write_bytes.saturating_add(cost.cmem_write_bytes);
        self.tracks.dma[Queue::of(&cost) as usize].add(served.clone(), served.end - served.start, self.current);
        self.services.add(&cost, served);
    }

    fn serve_until(&mut self, now: u64) {
        self.services.serve_until(now, &mut self.accounts[self.current].served);
    }

    /// The work of a step is all the first core's, unless the step is a Pallas kernel's.
    pub fn finish(mut self, now: u64, is_first_core: bool) -> Report {
        self.leave(now);
        let (program, target) = (self.program, &self.program.target);
        let control = Step { name: "control".to_owned(), ..Step::default() };
        let (mut steps, mut sum, mut whole) = (Vec::new(), Account::default(), Step::default());
        let mut lines = Vec::new();
        let runs: Vec<u64> = self.accounts.iter().map(|account| account.runs).collect();
        let counts = |(step, &runs): (&Step, &u64)| if is_first_core || step.is_pallas { runs } else { 0 };
        let runs_of_work: Vec<u64> = program.steps.iter().zip(&runs).map(counts).collect();
        for (index, (step, account)) in program.steps.iter().chain([&control]).zip(&self.accounts).enumerate() {
            let work = roofline::work_of_step(program, index, &runs_of_work);
            let report = step_report(program, step, account, work);
            lines.push(by_line(program, step, account, work));
            sum.add(account);
            whole.hbm_live_bytes = whole.hbm_live_bytes.max(step.hbm_live_bytes);
            whole.vmem_live_bytes = whole.vmem_live_bytes.max(step.vmem_live_bytes);
            steps.push(report);
        }
        let work = roofline::total_work(program, &runs_of_work);
        let total = profile(program, &sum, &whole, work);
        let moved = total.hbm_read_bytes.saturating_add(total.hbm_write_bytes);
        let least_hbm_bytes = roofline::least_hbm_bytes(program, &runs, moved);
        let roofs = Roofs::of(work, least_hbm_bytes, target);
        let roofline_cycles = roofs.highest();
        let Tracks { steps: kernels, mxus, vector, xlu, dma } = self.tracks;
        let dma = dma.into_iter().take(if target.cmem_mib > 0 { Queue::ALL.len() } else { 1 });
        let tracks = [kernels].into_iter().chain(mxus).chain([vector, xlu]).chain(dma).collect();
        let first_runs = self.accounts.into_iter().map(|account| account.first_run).collect();
        let (waits, wait_sites) = self.stalls.finish(program);
        Report {
            program: program.name.clone(),
            target: target.name.clone(),
            seconds: total.duration,
            chip_watts: total.watts * f64::from(target.cores_per_chip),
            energy_is_estimate: !target.has_published_watts(),
            total,
            launch_seconds: target.launch_seconds(),
            roofline_cycles,
            roofs,
            roofline_share: roofline_cycles / now as f64,
            least_hbm_bytes,
            peak_flops_per_cycle: target.peak_flops_per_cycle(MxuInput::Bf16),
            peak_vector_operations_per_cycle: roofline::peak_vector_operations_per_cycle(target),
            hbm_bytes_per_cycle: target.hbm_bytes_per_cycle(),
            made_up_indices: Vec::new(),
            slice: None,
            steps,
            timeline: Timeline {
                tracks,
                waits,
                wait_sites,
                stages: self.stages.finish(now),
                first_runs,
                lines,
                ..Timeline::default()
            },
        }
    }
}
