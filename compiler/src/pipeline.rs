//! The stages, in order. Each is verified, and can be shown.
//!
//! The tiler only estimates how long a kernel's code will be. Where a kernel turns out not to fit the machine, the
//! stages are run again with a [`Retreat`]. What is shown is always the attempt that was compiled, and both it and the
//! listing say that there was a retreat, and why.

mod codegen;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use cranelift_entity::PrimaryMap;
use itertools::Itertools;
use rayon::prelude::*;
use tpuc_frontend::Module;
use tpuc_isa::{Note, Program, Target};

use self::codegen::Misfit;
use crate::fuse::{self, KernelId, TiledProgram};
use crate::graph::{Graph, Interface};
use crate::link::{self, Parts};
use crate::schedule::Fragment;
use crate::vector::convention::{Conventions, conventions};
use crate::vector::ir::Routine;
use crate::{
    Error, Optimisation, Options, Stage, bufferize, interleave, kernel, megacore, memory, overlap, pallas, rewrite,
    simplify,
};

type ByKernel<T> = PrimaryMap<KernelId, T>;

/// How an attempt holds back, so that its kernels come out smaller.
#[derive(Clone, Copy)]
struct Retreat {
    /// The share of IMEM that the tiler plans for.
    imem_percent: u32,
    disabled: &'static [Optimisation],
}

const WITHOUT_MERGING: &[Optimisation] = &[Optimisation::Merging, Optimisation::Overlap, Optimisation::Prefetch];
const WITHOUT_FUSION: &[Optimisation] =
    &[Optimisation::Merging, Optimisation::Overlap, Optimisation::Prefetch, Optimisation::Fusion];
const WITHOUT_LAYOUT: &[Optimisation] =
    &[Optimisation::Merging, Optimisation::Overlap, Optimisation::Prefetch, Optimisation::Fusion, Optimisation::Layout];
/// In the order in which they are tried. The first holds nothing back.
const RETREATS: [Retreat; 7] = [
    Retreat { imem_percent: 100, disabled: &[] },
    Retreat { imem_percent: 75, disabled: &[] },
    Retreat { imem_percent: 50, disabled: &[] },
    Retreat { imem_percent: 25, disabled: &[] },
    Retreat { imem_percent: 25, disabled: WITHOUT_MERGING },
    Retreat { imem_percent: 25, disabled: WITHOUT_FUSION },
    Retreat { imem_percent: 25, disabled: WITHOUT_LAYOUT },
];

/// On a slice, one in so many of the DMAs that may be in flight is kept for exchanges between devices.
const DMAS_PER_KEPT_DMA: u32 = 4;

/// Why an attempt failed.
enum Failure {
    /// A nest's smallest blocks do not fit. With one element to a word, they can be up to four times as short.
    Blocks(Error),
    /// A kernel's code, spills or arguments do not fit.
    Code(Error),
    /// HBM or the sync flags run out, which they may not if each collective runs on its own.
    Room(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

/// What came of compiling: the program, and the text of the wanted stage if that was reached.
pub struct Outcome {
    pub program: Result<Program, Error>,
    pub text: Option<String>,
}

struct Attempt<'a> {
    graph: &'a Graph,
    interface: &'a Interface,
    target: &'a Target,
    options: Options,
    retreat: Retreat,
    /// Buffers hold one element to a word, however narrow their type.
    is_unpacked: bool,
    /// Collectives do not run under other work.
    is_serial: bool,
    wanted: Option<Stage>,
    text: Option<String>,
}

/// A broken invariant is the compiler's fault, and never the input's.
fn verified(stage: Stage, verdict: Result<(), String>) -> Result<(), Error> {
    verdict.map_err(|why| internal(stage, &why))
}

fn internal(stage: Stage, why: &str) -> Error {
    Error::Internal(format!("after the stage \"{}\": {why}", stage.name()))
}

pub fn simplified(module: &Module, target: &Target, options: &Options) -> Result<(Graph, Interface), Error> {
    let (graph, interface) = simplify::simplify(module, target, options)?;
    verified(Stage::Simplified, graph.verify())?;
    Ok((graph, interface))
}

/// Runs all the stages after `simplify`, as often as it takes. Where no attempt fits, gives the first.
pub fn run(graph: &Graph, interface: &Interface, target: &Target, options: &Options, wanted: Option<Stage>) -> Outcome {
    let (mut level, mut is_unpacked, mut is_serial) = (0, false, false);
    let mut first_failure: Option<(Error, Option<String>)> = None;
    loop {
        let (retreat, mut options) = (RETREATS[level], options.clone());
        options.disabled.extend(retreat.disabled);
        options.disabled.extend(is_serial.then_some(Optimisation::Interleaving));
        let is_interleaved = interface.has_several_devices() && options.enables(Optimisation::Interleaving);
        let mut attempt =
            Attempt { graph, interface, target, options, retreat, is_unpacked, is_serial, wanted, text: None };
        let (error, can_go_on) = match attempt.stages() {
            Ok(program) => return attempt.succeed(program, first_failure.map(|(error, _)| error)),
            Err(Failure::Room(error)) if is_interleaved => {
                is_serial = true;
                (error, true)
            }
            Err(Failure::Room(error) | Failure::Other(error)) => {
                return Outcome { program: Err(error), text: attempt.text };
            }
            Err(Failure::Blocks(error)) if !is_unpacked => {
                is_unpacked = true;
                (error, true)
            }
            // Less IMEM would not help. Each operand that a nest has to transpose takes whole tiles of VMEM, so the
            // next attempt is the last, which leaves layouts alone.
            Err(Failure::Blocks(error)) if level == 0 => {
                level = RETREATS.len() - 1;
                (error, true)
            }
            Err(Failure::Blocks(error) | Failure::Code(error)) => {
                level += 1;
                (error, level < RETREATS.len())
            }
        };
        let (error, text) = first_failure.take().unwrap_or((error, attempt.text));
        if !can_go_on {
            return Outcome { program: Err(error), text };
        }
        first_failure = Some((error, text));
    }
}

impl Attempt<'_> {
    fn stages(&mut self) -> Result<Program, Failure> {
        let (interface, target, options) = (self.interface, self.target, &self.options.clone());

        let (graph, splits) = rewrite::restructure(self.graph, interface, target, options);
        let rewritten = rewrite::rewrite(&graph, target, options);
        self.checkpoint(Stage::Rewritten, &rewritten, rewritten.verify())?;

        let nests = bufferize::bufferize(&rewritten, interface, target, options);
        let nests = if self.is_unpacked { nests.unpacked() } else { nests };
        let nests = pallas::expand(nests, interface, target, options)?;
        self.checkpoint(Stage::Fused, &nests, nests.verify())?;

        let (for_kernels, sends_in_flight) = self.share_dmas();
        let planned = &self.planned(&for_kernels);
        let mut tiled = fuse::fuse(nests, interface, planned, options).map_err(Failure::Blocks)?;
        self.spread_over_the_device(&mut tiled, planned);
        self.checkpoint(Stage::Tiled, &tiled, tiled.verify())?;
        self.show(Stage::Dot, || tiled.to_dot(interface));

        let memory = memory::plan(&tiled, interface, target, options).map_err(Failure::Room)?;
        self.checkpoint(Stage::Memory, &memory, memory.verify(&tiled, target))?;

        let (mut program, contents) =
            kernel::build(&tiled, &memory, &for_kernels, interface.cores_per_device(), sends_in_flight)
                .map_err(Failure::Room)?;
        self.show(Stage::Kernel, || program.to_string());
        verified(Stage::Kernel, program.verify())?;

        overlap::overlap(&mut program, &for_kernels, options).map_err(Failure::Room)?;
        self.checkpoint(Stage::Overlapped, &program, program.verify())?;

        let conventions = conventions(&program);
        let (routines, code) = self.generate(&program, &conventions, &tiled)?;
        let (tiled, memory, program, contents) = (&tiled, &memory, &program, &contents);
        let parts = Parts {
            tiled,
            memory,
            program,
            contents,
            conventions: &conventions,
            routines: &routines,
            splits: &splits,
            interface,
            target,
        };
        Ok(link::link(&parts, code, options)?)
    }

    /// Keeps the links, and a second core if there is one, as busy as the first core.
    fn spread_over_the_device(&self, tiled: &mut TiledProgram, target: &Target) {
        let has_two_cores = self.interface.cores_per_device() > 1;
        if has_two_cores {
            megacore::halve_launches(tiled, target, &self.options);
        }
        if self.options.enables(Optimisation::Interleaving) {
            interleave::interleave(tiled, self.interface, target, &self.options);
        }
        if has_two_cores {
            megacore::divide(tiled, self.interface);
        }
    }

    fn show(&mut self, stage: Stage, text: impl FnOnce() -> String) {
        if self.wanted == Some(stage) {
            self.text = Some(text());
        }
    }

    /// A stage that fails its verifier can still be shown.
    fn checkpoint(&mut self, stage: Stage, form: &dyn Display, verdict: Result<(), String>) -> Result<(), Error> {
        self.show(stage, || form.to_string());
        verified(stage, verdict)
    }

    /// The target with only those DMAs in flight that are left for kernels, and how many are kept for exchanges.
    fn share_dmas(&self) -> (Target, usize) {
        let mut target = self.target.clone();
        let kept = if self.interface.has_several_devices() { target.dmas_in_flight / DMAS_PER_KEPT_DMA } else { 0 };
        target.dmas_in_flight -= kept;
        (target, kept as usize)
    }

    /// The target as the tiler is to see it, with the retreat's share of IMEM.
    fn planned(&self, target: &Target) -> Target {
        let mut target = target.clone();
        target.imem_bundles = target.imem_bundles * self.retreat.imem_percent / 100;
        target
    }

    /// Lowers and schedules each kernel.
    fn generate(
        &mut self,
        program: &kernel::Program,
        conventions: &Conventions,
        tiled: &TiledProgram,
    ) -> Result<(ByKernel<Routine>, ByKernel<Vec<Fragment>>), Failure> {
        let generate = |(id, kernel)| codegen::generate(kernel, &conventions[id], self.target, &self.options);
        let generated: Vec<_> = program.kernels.iter().collect_vec().into_par_iter().map(generate).collect();
        let (routines, code): (Vec<_>, Vec<_>) = generated.into_iter().unzip();
        let routines = PrimaryMap::from(routines);
        self.show(Stage::Vector, || routines.iter().map(|(id, routine)| format!("{id}\n{routine}")).join("\n"));
        let checked = |(id, code)| match code {
            Ok(fragments) => Ok(fragments),
            Err(Misfit::Outgrown(why)) => Err(self.outgrown(id, program, tiled, why)),
            Err(Misfit::Malformed(why)) => Err(internal(Stage::Vector, &why).into()),
        };
        Ok((routines, program.kernels.keys().zip(code).map(checked).try_collect()?))
    }

    /// Blames the instructions behind a kernel's first launch.
    fn outgrown(&self, kernel: KernelId, program: &kernel::Program, tiled: &TiledProgram, why: &str) -> Failure {
        let mut launches = program.calls().into_iter().zip(tiled.launches());
        let launch = launches.find(|(call, _)| call.kernel == kernel).map(|(_, launch)| launch);
        Failure::Code(self.interface.too_large(launch.map_or(&[], |launch| &launch.sources), why))
    }

    /// After a retreat, notes in the listing and in the stage's text what was given up, and why.
    fn succeed(self, mut program: Program, first_failure: Option<Error>) -> Outcome {
        let Some(cause) = first_failure else { return Outcome { program: Ok(program), text: self.text } };
        let Retreat { imem_percent, disabled } = self.retreat;
        let mut changes = Vec::new();
        changes.extend(self.is_unpacked.then(|| "with one element to a word".to_owned()));
        changes.extend((imem_percent < 100).then(|| format!("for {imem_percent}% of IMEM")));
        let disabled = disabled.iter().chain(self.is_serial.then_some(&Optimisation::Interleaving));
        changes.extend(disabled.map(|optimisation| format!("without {}", optimisation.name())));
        let cause = cause.to_string().lines().next().unwrap_or_default().replace(char::is_control, " ");
        let remark = format!("compiled again, {}, because at first {cause}", changes.join(", "));
        let text = self.text.map(|text| format!("// {remark}\n{text}"));
        program.notes.insert(0, Note { address: 0, text: remark });
        Outcome { program: Ok(program), text }
    }
}
