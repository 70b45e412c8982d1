//! Charges time and traffic to *collectives*: the instructions that are the main sources of steps which send.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use tpuc_isa::{Opcode, Program, Source, Step};

use crate::{CollectiveReport, SourceReport, StepReport};

pub struct Collectives<'a> {
    sources: IndexSet<&'a Source>,
    of_step: Vec<Option<usize>>,
    /// The address at which each step ends, with its index, in order.
    ends: Vec<(u32, usize)>,
    cores: Vec<CoreAccounts>,
}

#[derive(Clone, Default)]
struct CoreAccounts {
    /// That of the step which the core is in.
    running: Option<usize>,
    /// For each collective that has any, the core's transfers that have not landed.
    in_flight: FxHashMap<usize, u32>,
    counted_until: u64,
    hidden_cycles: FxHashMap<usize, u64>,
    bytes: FxHashMap<usize, u64>,
}

fn main_source(step: &Step) -> Option<&Source> {
    step.sources.get(step.main_source?)
}

impl CoreAccounts {
    fn count_until(&mut self, now: u64) {
        let cycles = now - std::mem::replace(&mut self.counted_until, now);
        for &collective in self.in_flight.keys().filter(|&&collective| Some(collective) != self.running) {
            *self.hidden_cycles.entry(collective).or_default() += cycles;
        }
    }
}

impl<'a> Collectives<'a> {
    pub fn new(program: &'a Program, cores: usize) -> Self {
        let sends = |step: &&Step| {
            let bundles = &program.code[step.start as usize..][..step.length as usize];
            bundles.iter().flat_map(|bundle| bundle.instructions()).any(|it| it.opcode == Opcode::DmaSend)
        };
        let sources: IndexSet<&Source> = program.steps.iter().filter(sends).filter_map(main_source).collect();
        let of_step = program.steps.iter().map(|step| sources.get_index_of(main_source(step)?)).collect();
        let mut ends: Vec<_> = program.steps.iter().map(|step| step.start + step.length).zip(0..).collect();
        ends.sort_unstable();
        Collectives { sources, of_step, ends, cores: vec![CoreAccounts::default(); cores] }
    }

    /// A long run of sends begins in the control code ahead of its step.
    pub fn at(&self, address: u32) -> Option<usize> {
        let &(_, step) = self.ends.get(self.ends.partition_point(|&(end, _)| end <= address))?;
        self.of_step[step]
    }

    pub fn enter(&mut self, core: usize, step: Option<usize>, now: u64) {
        self.cores[core].count_until(now);
        self.cores[core].running = step.and_then(|step| self.of_step[step]);
    }

    pub fn send(&mut self, core: usize, collective: usize, bytes: u64, now: u64) {
        let core = &mut self.cores[core];
        core.count_until(now);
        *core.in_flight.entry(collective).or_default() += 1;
        *core.bytes.entry(collective).or_default() += bytes;
    }

    /// `origin` is the code address of the send.
    pub fn land(&mut self, sender: usize, origin: u32, now: u64) {
        let Some(collective) = self.at(origin) else { return };
        let core = &mut self.cores[sender];
        core.count_until(now);
        core.in_flight.entry(collective).and_modify(|count| *count -= 1);
        core.in_flight.retain(|_, count| *count > 0);
    }

    /// For one core, given the reports of its steps, and each collective's cycles on the link that it used most.
    pub fn report(
        &self,
        core: usize,
        steps: &[StepReport],
        link_cycles: impl Fn(usize) -> u64,
    ) -> Vec<CollectiveReport> {
        let mut exposed = vec![0; self.sources.len()];
        for (collective, step) in self.of_step.iter().zip(steps) {
            collective.iter().for_each(|&collective| exposed[collective] += step.profile.cycles);
        }
        let CoreAccounts { hidden_cycles, bytes, .. } = &self.cores[core];
        let report = |(collective, exposed_cycles): (usize, u64)| {
            let cycles = exposed_cycles + hidden_cycles.get(&collective).unwrap_or(&0);
            CollectiveReport {
                source: SourceReport::of(self.sources[collective]),
                cycles,
                exposed_cycles,
                sent_bytes: bytes.get(&collective).copied().unwrap_or(0),
                link_use: (link_cycles(collective) as f64 / cycles as f64).min(1.0),
            }
        };
        exposed.into_iter().enumerate().filter(|&(_, cycles)| cycles > 0).map(report).collect()
    }
}
