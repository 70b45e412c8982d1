//! The graph IR: an HLO module as it was written, with its attributes decoded.
//!
//! In a verified module, operands come before their users, callees come before their callers, and every type and
//! attribute is consistent with the operands' types.

mod attributes;
pub(crate) mod axes;
mod collective;
pub mod kernel;
mod op;
mod types;

use std::sync::Arc;

pub use attributes::*;
pub use collective::*;
use cranelift_entity::{PrimaryMap, entity_impl};
pub use op::*;
use tpuc_tensor::Shape;
pub use types::*;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ComputationId(u32);
entity_impl!(ComputationId, "computation");

/// Names an instruction within its own computation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstructionId(u32);
entity_impl!(InstructionId, "instruction");

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Module {
    pub name: String,
    /// What messages call the text that the module was read from.
    pub file: String,
    pub computations: PrimaryMap<ComputationId, Computation>,
    pub entry: ComputationId,
    pub aliases: Vec<Alias>,
    /// With several, the module is the program of each.
    pub devices: Devices,
    /// The number that the text has for each device, if the module has been [placed](Module::place).
    pub written_numbers: Option<Vec<u32>>,
    /// How many elided constants were given made-up values.
    pub placeholder_constants: usize,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Computation {
    pub name: String,
    pub instructions: PrimaryMap<InstructionId, Instruction>,
    /// In order of parameter number.
    pub parameters: Vec<InstructionId>,
    pub root: InstructionId,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instruction {
    pub name: String,
    pub op: Op,
    pub operands: Vec<InstructionId>,
    pub ty: Type,
    /// The line of the HLO text, counted from 1.
    pub line: u32,
    /// The line of Python that made the instruction, if the text says: the innermost that is not a library's.
    pub source: Option<SourceLine>,
    /// The framework's name for it, after the scopes that it lies in: `jit(step)/jvp(Model)/Dense_0/dot_general`.
    pub op_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    pub file: Arc<str>,
    pub line: u32,
}

impl SourceLine {
    /// Whether the file belongs to an installed package or to Python itself, and so was not written by the user.
    pub fn is_in_library(&self) -> bool {
        let folders: Vec<&str> = self.file.split(['/', '\\']).collect();
        let is_installed = folders.iter().any(|&folder| folder == "site-packages" || folder == "dist-packages");
        let is_standard = folders.windows(2).any(|pair| pair[0] == "lib" && pair[1].starts_with("python3"));
        is_installed || is_standard || self.file.starts_with("<frozen ")
    }
}

/// One entry of `input_output_alias`: a result array that may take the memory of a parameter array of the same size.
/// Paths are tuple indices, outermost first; [`Module::aliased_arrays`] gives them flattened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Alias {
    pub output_path: Vec<usize>,
    pub parameter: usize,
    pub parameter_path: Vec<usize>,
}

impl Module {
    pub fn entry(&self) -> &Computation {
        &self.computations[self.entry]
    }

    /// The name and shape of each array that the program takes. Tuples are flattened depth first, and their
    /// arrays are named `NAME.0`, `NAME.1` and so on.
    pub fn inputs(&self) -> Vec<(String, Shape)> {
        let entry = self.entry();
        let mut inputs = Vec::new();
        for &parameter in &entry.parameters {
            let Instruction { name, ty, .. } = &entry[parameter];
            for (index, array) in ty.arrays().into_iter().enumerate() {
                let name = if ty.as_array().is_some() { name.clone() } else { format!("{name}.{index}") };
                inputs.push((name, array.shape.clone()));
            }
        }
        inputs
    }

    /// The same as the host gives them. With several devices, the first axis of each runs over those.
    pub fn host_inputs(&self) -> Vec<(String, Shape)> {
        let devices = self.devices.count();
        let for_all = |(name, shape): (String, Shape)| (name, if devices > 1 { shape.stacked(devices) } else { shape });
        self.inputs().into_iter().map(for_all).collect()
    }

    /// The shape of each array that the program gives, with tuples flattened depth first.
    pub fn outputs(&self) -> Vec<Shape> {
        self.entry().result_type().arrays().into_iter().map(|array| array.shape.clone()).collect()
    }

    /// Lets a result of the same shape take the memory of a parameter, which is an array, unless one does already.
    pub fn donate(&mut self, parameter: usize) {
        let entry = self.entry();
        let results: Vec<(Vec<usize>, &Type)> = match entry.result_type() {
            Type::Tuple(elements) => elements.iter().enumerate().map(|(index, ty)| (vec![index], ty)).collect(),
            array @ Type::Array(_) => vec![(Vec::new(), array)],
        };
        let Some(given) = entry.parameter_types().nth(parameter).and_then(Type::shape) else { return };
        let is_free =
            |path: &Vec<usize>| self.aliases.iter().all(|it| it.output_path != *path && it.parameter != parameter);
        if let Some((output_path, _)) =
            results.into_iter().find(|(path, ty)| ty.shape() == Some(given) && is_free(path))
        {
            self.aliases.push(Alias { output_path, parameter, parameter_path: Vec::new() });
        }
    }

    /// Each alias as a pair of positions, in [`Self::outputs`] and in [`Self::inputs`].
    pub fn aliased_arrays(&self) -> Vec<(usize, usize)> {
        let entry = self.entry();
        let parameters = Type::Tuple(entry.parameter_types().cloned().collect());
        let positions = |alias: &Alias| {
            let input_path = [&[alias.parameter], &alias.parameter_path[..]].concat();
            Some((entry.result_type().array_position(&alias.output_path)?, parameters.array_position(&input_path)?))
        };
        self.aliases.iter().filter_map(positions).collect()
    }
}

impl Computation {
    pub fn parameter_types(&self) -> impl ExactSizeIterator<Item = &Type> {
        self.parameters.iter().map(|&parameter| &self[parameter].ty)
    }

    pub fn result_type(&self) -> &Type {
        &self[self.root].ty
    }
}

impl std::ops::Index<ComputationId> for Module {
    type Output = Computation;

    fn index(&self, id: ComputationId) -> &Computation {
        &self.computations[id]
    }
}

impl std::ops::Index<InstructionId> for Computation {
    type Output = Instruction;

    fn index(&self, id: InstructionId) -> &Instruction {
        &self.instructions[id]
    }
}
