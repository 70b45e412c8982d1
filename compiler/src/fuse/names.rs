//! Names kernels and steps.
//!
//! A step's name is what it does and the number of its kernel: `matmul+tanh.3`. Steps that would have one name are
//! counted off, as `matmul+tanh.3#2`. A kernel has the name of the first step that calls it. No two kernels have one
//! name, nor two steps, and none has that of an HLO instruction, as `--kernel` takes all three.

use cranelift_entity::EntityRef;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::activity::activity;
use super::{Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{Effect, Nest, Remote};

pub struct Names {
    pub kernels: Vec<String>,
    /// In program order.
    pub steps: Vec<String>,
}

impl Names {
    pub fn of(program: &TiledProgram, interface: &Interface) -> Names {
        let instructions: FxHashSet<&str> = interface.sources.values().map(|source| &*source.hlo_name).collect();
        let numbered = |activity: &str, kernel: usize| {
            let name = format!("{activity}.{kernel}");
            if instructions.contains(&*name) { format!("{activity}.k{kernel}") } else { name }
        };
        let mut kernels = vec![None; program.kernels.len()];
        let mut stems = Vec::new();
        for step in program.steps() {
            let launch = match step {
                Step::Launch(launch) => launch,
                Step::Scalar(nest) => {
                    stems.push(scalar_work(nest, interface));
                    continue;
                }
            };
            let stem = numbered(&activity(launch, &program.kernels[launch.kernel], interface), launch.kernel.index());
            kernels[launch.kernel.index()].get_or_insert_with(|| stem.clone());
            stems.push(if step.resumes() { format!("{stem}:resume") } else { stem });
        }
        let or_unused = |(index, name): (usize, Option<String>)| name.unwrap_or_else(|| numbered("unused", index));
        Names { kernels: kernels.into_iter().enumerate().map(or_unused).collect(), steps: counted_off(&stems) }
    }
}

/// A stage of an exchange is named after its collective: `all-gather:send`.
fn scalar_work(nest: &Nest, interface: &Interface) -> String {
    match nest.as_remote() {
        Some(Remote::Exchange(_, stage)) => format!("{}:{}", interface.opcodes[nest.sources[0]], stage.name()),
        Some(Remote::Sibling(sibling)) => format!("cores:{}", sibling.name()),
        Some(Remote::Callback(_)) => "callback".to_owned(),
        Some(Remote::Script(effects)) => format!("pallas:{}", effects.last().map_or("scope", Effect::activity)),
        Some(Remote::Set(_) | Remote::Pallas(_)) | None => "scalar".to_owned(),
    }
}

fn counted_off(stems: &[String]) -> Vec<String> {
    let uses = stems.iter().counts();
    let mut seen: FxHashMap<&String, usize> = FxHashMap::default();
    let name = |stem| {
        let number = seen.entry(stem).or_default();
        *number += 1;
        if uses[stem] == 1 { stem.clone() } else { format!("{stem}#{number}") }
    };
    stems.iter().map(name).collect()
}
