//! What goes with a core graph through every stage: the program's parameters and results, its constant tables, and the
//! HLO instructions that its nodes come from, for errors and profiles.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use itertools::Itertools;
use tpuc_frontend::census::{self, Census, VisitId};
use tpuc_isa::{Pod, Target, Topology};
use tpuc_tensor::Shape;

use super::{Pallas, PallasId, SourceId, TableId};
use crate::Error;

/// What stays the same while the graph is rewritten.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    pub file: String,
    /// For a program on a slice.
    pub pod: Option<(Pod, Topology)>,
    pub parameters: Vec<(String, Shape)>,
    pub results: Vec<Shape>,
    /// Whether the last result is only there to keep the program's callbacks alive. The host never sees it.
    pub ends_with_a_token: bool,
    /// Pairs of a result and the parameter, of the same shape, whose memory it takes.
    pub aliases: Vec<(usize, usize)>,
    /// Constant arrays, one word to an element, in row-major order.
    pub tables: PrimaryMap<TableId, Vec<u32>>,
    /// An instruction of a called computation has one for each call that inlines it.
    pub sources: PrimaryMap<SourceId, tpuc_isa::Source>,
    /// The call, loop or conditional through which each source was reached.
    pub calls: SecondaryMap<SourceId, Option<SourceId>>,
    /// Each source's HLO opcode, by which kernels are named.
    pub opcodes: SecondaryMap<SourceId, &'static str>,
    /// The work and the traffic that the HLO asks for, and the census's entry for each source.
    pub census: Census,
    pub visits: SecondaryMap<SourceId, Option<VisitId>>,
    pub pallas: PrimaryMap<PallasId, Pallas>,
    /// What each source within a Pallas kernel asks for, each time that it runs.
    pub kernel_work: SecondaryMap<SourceId, Option<census::Work>>,
}

impl Interface {
    pub fn has_several_devices(&self) -> bool {
        self.pod.as_ref().is_some_and(|(pod, _)| pod.devices > 1)
    }

    /// The cores that share each device's HBM.
    pub fn cores_per_device(&self) -> usize {
        self.pod.as_ref().map_or(1, |(_, topology)| topology.cores_per_device as usize)
    }

    /// Of one device.
    pub fn hbm_bytes(&self, target: &Target) -> u64 {
        target.hbm_bytes() * self.cores_per_device() as u64
    }

    /// The sources, each after the calls that led to it, which tell apart the uses of one computation.
    pub fn with_calls(&self, sources: &[SourceId]) -> Vec<&tpuc_isa::Source> {
        let mut reached = Vec::new();
        for &source in sources {
            reached.extend(std::iter::successors(Some(source), |&callee| self.calls[callee]));
        }
        reached.sort();
        let in_order = reached.into_iter().map(|source| &self.sources[source]);
        in_order.unique_by(|&source| (source.hlo_line, &source.hlo_name, &source.python, &source.op_name)).collect()
    }

    /// Blames the last of some sources for not fitting the target.
    pub fn too_large(&self, sources: &[SourceId], why: &str) -> Error {
        let source = sources.last().map(|&source| self.sources[source].clone()).unwrap_or_default();
        let (file, line, instruction) = (self.file.clone(), source.hlo_line, source.hlo_name);
        Error::TooLarge { file, line, instruction, why: why.to_owned() }
    }

    /// How a message names a place in a Pallas kernel.
    pub fn place_in_a_kernel(&self, kernel: &str, source: SourceId) -> String {
        let line = self.sources[source].python.as_ref().map(|line| format!(", at {},", line.escape_debug()));
        format!("the Pallas kernel `{}`{}", kernel.escape_debug(), line.unwrap_or_default())
    }

    pub fn too_large_in_a_kernel(&self, kernel: &str, source: SourceId, why: String) -> Error {
        let (file, line) = (self.file.clone(), self.sources[source].hlo_line);
        Error::TooLarge { file, line, instruction: self.place_in_a_kernel(kernel, source), why }
    }

    /// The parameter whose memory a result takes.
    pub fn donor(&self, result: usize) -> Option<usize> {
        let &(_, parameter) = self.aliases.iter().find(|&&(aliased, _)| aliased == result)?;
        Some(parameter)
    }
}

/// The control flow that the compiler has made of some instructions, which the roofline must not take for the program's.
#[derive(Default)]
pub struct Splits {
    /// For each loop, the source of its condition and its trips. Each trip does an equal part of the work.
    pub loops: Vec<(SourceId, usize)>,
    /// The source of each selector that picks among *cases*, of which each does more of the work than the last.
    pub selectors: Vec<SourceId>,
}
