//! Shares the launches of a device between its two cores.
//!
//! The first core runs the whole program, but only half of each launch that is long enough to be worth sharing. The
//! second has a program of its own, with the other halves and just the control flow and the scalars that lead to them:
//!
//! ```text
//! first core     second core
//!   fork    -->    begin
//!   launch         launch
//!   join    <--    end
//! ```
//!
//! The cores have only HBM in common, so all that a shared launch reads or writes stays there. A scalar that a kernel
//! of the first core has made is passed through HBM too.

mod halves;
mod scalars;

use cranelift_entity::{EntityRef, EntitySet, PrimaryMap, SecondaryMap};
use itertools::Itertools;
use rayon::prelude::*;
use tpuc_isa::{LANES, Target};
use tpuc_tensor::ElementType;

use crate::fuse::{Kernel, KernelId, Launch, SecondCore, Step, TiledProgram};
use crate::graph::map::Dims;
use crate::graph::{Interface, SourceId};
use crate::nest::{Buffer, BufferId, Buffers, Home, Layout, Nest, PallasCall, Remote, Sibling, Statement};
use crate::plan::Chunk;
use crate::{Options, cost};

type Statements = Vec<Statement<Step>>;

/// The two kernels that share the work of one, and the cycles that this gains.
type Sharing = Option<([KernelId; 2], f64)>;

/// Deals the statements out to the two cores.
struct Divider<'a> {
    buffers: &'a mut Buffers,
    kernels: &'a PrimaryMap<KernelId, Kernel>,
    /// The scalars that the second core needs.
    needed_scalars: EntitySet<BufferId>,
    /// What no step changes, and either core may therefore read at any time.
    is_constant: &'a dyn Fn(&Buffer) -> bool,
    /// How many steps the first core has so far, counting the one that tells the cores apart.
    first_core_steps: usize,
    /// For each of the second core's steps so far, the first core's step whose work it shares.
    helped: Vec<Option<usize>>,
}

/// Cuts in two the launches that are worth sharing.
pub fn halve_launches(program: &mut TiledProgram, target: &Target, options: &Options) {
    let (sharings, resident_words) = (add_halves(program, target, options), cost::resident_words(target, options));
    let (buffers, kernels) = (&program.buffers, &program.kernels);
    let mut halve = |step: &mut Step| {
        let Step::Launch(launch) = step else { return };
        let Some(([first, second], gain)) = sharings[launch.kernel] else { return };
        let operands = launch.bindings.values().map(|binding| &buffers[binding.buffer]);
        // These could have stayed in VMEM, but a shared launch sends them through HBM, half from each core.
        let evicted = operands.filter(|it| it.home == Home::Temporary && it.layout.words <= resident_words);
        let rows: usize = evicted.map(|buffer| buffer.layout.words / LANES).sum();
        if gain > cost::hbm_cycles_of_rows(rows as f64, target) / 2.0 {
            (launch.kernel, launch.second_half) = (first, Some(second));
            launch.chunk = Chunk::whole(kernels[first].tiling.steps());
        }
    };
    for_each_step_outside_pallas(&mut program.statements, &mut halve);
}

/// Pallas kernels are left out, since their authors say how the cores share them.
fn for_each_step_outside_pallas(statements: &mut Statements, visit: &mut impl FnMut(&mut Step)) {
    for statement in statements {
        match statement {
            Statement::Step(step) => visit(step),
            Statement::Pallas { .. } => {}
            Statement::While { .. } | Statement::Conditional { .. } => {
                statement.bodies_mut().into_iter().for_each(|body| for_each_step_outside_pallas(body, visit));
            }
        }
    }
}

/// Gives each core its own statements.
pub fn divide(program: &mut TiledProgram, interface: &Interface) {
    let donors = (0..interface.results.len()).filter_map(|result| interface.donor(result)).collect_vec();
    let is_constant = |buffer: &Buffer| match buffer.home {
        Home::Parameter(port) => !donors.contains(&port.index),
        Home::Table(_) | Home::Scalar => true,
        Home::Result(_) | Home::Temporary | Home::Reference | Home::Scratch => false,
    };
    let needed_scalars = scalars::Needs::of(&program.statements, &program.buffers).scalars;
    let mut divider = Divider {
        buffers: &mut program.buffers,
        kernels: &program.kernels,
        needed_scalars,
        is_constant: &is_constant,
        first_core_steps: 1,
        helped: Vec::new(),
    };
    let (mut cores, source) = (divider.divide(std::mem::take(&mut program.statements)), SourceId::new(0));
    if !cores[1].is_empty() {
        // The device is done when its first core is.
        divider.add(&mut cores, 0, sibling(Sibling::Join, &[], &[], source));
        divider.add(&mut cores, 1, sibling(Sibling::End, &[], &[], source));
    }
    let selector = divider.word(Home::Scalar, ElementType::S32, source);
    program.second_core = Some(SecondCore { selector, first_step: divider.first_core_steps, helped: divider.helped });
    let which = Statement::Step(sibling(Sibling::Which, &[], &[selector], source));
    program.statements = vec![which, Statement::Conditional { selector, branches: cores.into() }];
}

/// Adds to the program the two halves of each kernel that gains by being cut.
fn add_halves(program: &mut TiledProgram, target: &Target, options: &Options) -> SecondaryMap<KernelId, Sharing> {
    let launches = program.launches().into_iter().unique_by(|launch| launch.kernel).collect_vec();
    let halve = |launch: &Launch| {
        let halves = halves::halves(&program.kernels[launch.kernel], launch.bindings.len(), target, options)?;
        (halves.cycles_gained > 0.0).then_some((launch.kernel, halves))
    };
    let all: Vec<_> = launches.into_par_iter().filter_map(halve).collect();
    let mut sharings = SecondaryMap::new();
    for (whole, halves) in all {
        sharings[whole] = Some((halves.kernels.map(|kernel| program.kernels.push(kernel)), halves.cycles_gained));
    }
    sharings
}

fn sibling(what: Sibling, loads: &[BufferId], stores: &[BufferId], source: SourceId) -> Step {
    Step::Scalar(Nest::remote(Remote::Sibling(what), loads, stores, source))
}

impl Divider<'_> {
    /// A new buffer of one element.
    fn word(&mut self, home: Home, ty: ElementType, source: SourceId) -> BufferId {
        let (dims, layout) = (Dims::new(), Layout::row_major(&[], 1));
        self.buffers.push(Buffer { ty, dims, home, layout, index_limit: None, starts_undefined: false, source })
    }

    fn add(&mut self, cores: &mut [Statements; 2], core: usize, step: Step) {
        match core {
            0 => self.first_core_steps += 1,
            _ => self.helped.push(matches!(step, Step::Launch(_)).then(|| self.first_core_steps - 1)),
        }
        cores[core].push(Statement::Step(step));
    }

    /// The statements of each core.
    fn divide(&mut self, statements: Statements) -> [Statements; 2] {
        let mut cores = [Vec::new(), Vec::new()];
        for statement in statements {
            match statement {
                Statement::Step(Step::Launch(launch)) => self.launch(&mut cores, launch),
                Statement::Step(Step::Scalar(nest)) => {
                    if nest.writes().any(|buffer| self.needed_scalars.contains(buffer)) {
                        self.add(&mut cores, 1, Step::Scalar(nest.clone()));
                    }
                    self.add(&mut cores, 0, Step::Scalar(nest));
                }
                Statement::While { head, condition, body } => {
                    let (heads, bodies) = (self.divide(head), self.divide(body));
                    for (core, (head, body)) in heads.into_iter().zip(bodies).enumerate() {
                        let is_needed = core == 0 || !head.is_empty() || !body.is_empty();
                        cores[core].extend(is_needed.then_some(Statement::While { head, condition, body }));
                    }
                }
                Statement::Conditional { selector, branches } => {
                    let (first, second): (Vec<_>, Vec<_>) =
                        branches.into_iter().map(|it| self.divide(it).into()).unzip();
                    cores[0].push(Statement::Conditional { selector, branches: first });
                    if second.iter().any(|branch| !branch.is_empty()) {
                        cores[1].push(Statement::Conditional { selector, branches: second });
                    }
                }
                Statement::Pallas { ref call, .. } => self.pallas(&mut cores, &call.clone(), statement),
            }
        }
        cores
    }

    /// Both cores run the same statements, each on its own VMEM and SMEM.
    fn pallas(&mut self, cores: &mut [Statements; 2], call: &PallasCall, kernel: Statement<Step>) {
        let mut steps = Vec::new();
        kernel.for_each_step(&mut |step| steps.push(step));
        let nests = || steps.iter().flat_map(|step| step.nests());
        let is_shared = |buffer: &BufferId| {
            let buffer = &self.buffers[*buffer];
            !(self.is_constant)(buffer) && !matches!(buffer.home, Home::Reference | Home::Scratch)
        };
        let stores = nests().flat_map(Nest::writes).filter(is_shared).unique().collect_vec();
        let loads =
            nests().flat_map(Nest::reads).filter(|it| is_shared(it) && !stores.contains(it)).unique().collect_vec();
        let (count, step) = (steps.len(), |what| sibling(what, &loads, &stores, call.source));
        if call.is_shared {
            self.add(cores, 0, step(Sibling::Fork));
            self.add(cores, 1, step(Sibling::Begin));
            self.helped.extend((self.first_core_steps..).take(count).map(Some));
            cores[1].push(kernel.clone());
            self.add(cores, 1, step(Sibling::End));
        }
        self.first_core_steps += count;
        cores[0].push(kernel);
        if call.is_shared {
            self.add(cores, 0, step(Sibling::Join));
        }
    }

    /// A shared launch runs on both cores. Any other runs on the first, which then passes on the scalars that the
    /// second needs.
    fn launch(&mut self, cores: &mut [Statements; 2], launch: Launch) {
        let bound = launch.bindings.values().map(|binding| (binding.buffer, binding.is_written));
        let source = launch.sources[0];
        if let Some(kernel) = launch.second_half {
            let changing = bound.filter(|&(buffer, _)| !(self.is_constant)(&self.buffers[buffer]));
            let (stores, loads): (Vec<_>, Vec<_>) = changing.partition(|&(_, is_written)| is_written);
            let [loads, stores] = [loads, stores].map(|some| some.into_iter().map(|it| it.0).collect_vec());
            let chunk = Chunk::whole(self.kernels[kernel].tiling.steps());
            let second = Step::Launch(Launch { kernel, chunk, ..launch.clone() });
            return self.together(cores, Some(launch), second, [&loads, &stores], source);
        }
        let needed = bound.filter(|&(buffer, is_written)| is_written && self.needed_scalars.contains(buffer));
        let needed = needed.map(|(scalar, _)| scalar).collect_vec();
        self.add(cores, 0, Step::Launch(launch));
        for scalar in needed {
            let word = self.word(Home::Temporary, self.buffers[scalar].ty, source);
            self.add(cores, 0, sibling(Sibling::Pass, &[scalar], &[word], source));
            self.together(cores, None, sibling(Sibling::Pass, &[word], &[scalar], source), [&[word], &[]], source);
        }
    }

    /// Runs `second` on the second core, and `first` on the first meanwhile, between a fork and a join.
    fn together(
        &mut self,
        cores: &mut [Statements; 2],
        first: Option<Launch>,
        second: Step,
        [loads, stores]: [&[BufferId]; 2],
        source: SourceId,
    ) {
        // The second core runs all of its half at one go, while the first may pause.
        let chunk = first.as_ref().map_or(Chunk::whole(1), |first| first.chunk.clone());
        if chunk.is_first() {
            self.add(cores, 0, sibling(Sibling::Fork, loads, stores, source));
            self.add(cores, 1, sibling(Sibling::Begin, loads, stores, source));
        }
        first.into_iter().for_each(|first| self.add(cores, 0, Step::Launch(first)));
        if chunk.is_first() {
            self.add(cores, 1, second);
            self.add(cores, 1, sibling(Sibling::End, loads, stores, source));
        }
        if chunk.is_last() {
            self.add(cores, 0, sibling(Sibling::Join, loads, stores, source));
        }
    }
}
