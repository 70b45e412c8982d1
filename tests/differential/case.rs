//! A test case is one .hlo file. Besides its entry computation it may hold:
//!
//! - a computation `inputs`, which gives the inputs; without it they follow from the parameters' names;
//! - a computation `expected`, which gives the results that the evaluator must reach;
//! - comments `// results: AGREEMENT` and `// result N: AGREEMENT`; the default is `signs`;
//! - comments `// target: LINE`, which together are a target file;
//! - a comment `// slice: SHAPE`, with any of `twisted`, `slices=N` and `broken=X,Y,Z:AXIS` after it.

use std::path::{Path, PathBuf};

use tpuc_frontend::ir::Op;
use tpuc_frontend::{EvalOptions, Module, ParseOptions, evaluate, parse};
use tpuc_isa::{Slice, Target};
use tpuc_tensor::Tensor;

use crate::agreement::Agreement;
use crate::inputs::input;

pub struct Case {
    pub module: Module,
    pub inputs: Vec<Tensor>,
    pub target: Option<Target>,
    pub slice: Option<Slice>,
    agreements: Vec<Agreement>,
}

impl Case {
    pub fn parse(text: &str, file: &str) -> Result<Self, String> {
        let module = parse(text, file, &ParseOptions::default()).map_err(|error| error.to_string())?;
        let comments = |key: &str| {
            let prefix = format!("// {key}: ");
            text.lines().filter_map(|line| line.strip_prefix(&prefix)).collect::<Vec<_>>()
        };
        let agreement = |key: &str| comments(key).pop().map(Agreement::parse);
        let default = agreement("results").unwrap_or(Agreement::Signs);
        let agreements = (0..module.outputs().len()).map(|n| agreement(&format!("result {n}")).unwrap_or(default));
        let target = comments("target").join("\n");
        Ok(Self {
            inputs: stated(&module, "inputs")
                .unwrap_or_else(|| module.host_inputs().iter().map(|(name, shape)| input(name, shape)).collect()),
            target: (!target.is_empty()).then(|| Target::from_toml(&target).expect("a valid target")),
            slice: comments("slice").pop().map(slice),
            agreements: agreements.collect(),
            module,
        })
    }

    /// Every case in a folder of `tests/`, in order of name.
    pub fn all_in(folder: &str) -> Vec<Self> {
        let files = std::fs::read_dir(tests_folder().join(folder)).unwrap();
        let mut paths: Vec<PathBuf> = files.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        assert!(!paths.is_empty(), "no cases in tests/{folder}");
        let load = |path: &PathBuf| {
            let name = format!("tests/{folder}/{}", path.file_name().unwrap().display());
            Self::parse(&std::fs::read_to_string(path).unwrap(), &name).unwrap_or_else(|error| panic!("{error}"))
        };
        paths.iter().map(load).collect()
    }

    pub fn expected(&self) -> Option<Vec<Tensor>> {
        stated(&self.module, "expected")
    }

    pub fn evaluate(&self) -> Result<Vec<Tensor>, String> {
        evaluate(&self.module, &self.inputs, &EvalOptions::default()).map_err(|error| error.to_string())
    }

    pub fn compare(&self, got: &[Tensor], want: &[Tensor]) -> Result<(), String> {
        if got.len() != want.len() {
            return Err(format!("got {} results, expected {}", got.len(), want.len()));
        }
        self.agreements.iter().enumerate().try_for_each(|(number, agreement)| {
            agreement.check(&got[number], &want[number]).map_err(|reason| format!("result {number}: {reason}"))
        })
    }

    /// The same program with its stated inputs written in as constants, which sends it down other paths of the compiler.
    pub fn with_constant_inputs(&self) -> Option<Self> {
        let mut module = self.module.clone();
        let entry = &mut module.computations[module.entry];
        if entry.parameter_types().any(|ty| ty.shape().is_none()) {
            return None;
        }
        for (parameter, value) in std::mem::take(&mut entry.parameters).into_iter().zip(stated(&self.module, "inputs")?)
        {
            entry.instructions[parameter].op = Op::Constant(value);
        }
        module.aliases.clear();
        module.file += " with constant inputs";
        let (target, slice, agreements) = (self.target.clone(), self.slice.clone(), self.agreements.clone());
        Some(Self { module, inputs: Vec::new(), target, slice, agreements })
    }
}

fn slice(text: &str) -> Slice {
    let mut words = text.split(' ');
    let mut slice: Slice = words.next().unwrap_or_default().parse().expect("a shape");
    for word in words {
        match word.split_once('=') {
            Some(("slices", count)) => slice.count = count.parse().expect("a number"),
            Some(("broken", link)) => slice.broken_links.push(link.parse().expect("a link")),
            None if word == "twisted" => slice.is_twisted = true,
            _ => panic!("a slice cannot be `{word}`"),
        }
    }
    slice
}

pub fn tests_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// The results of the computation with this name, which has no parameters.
fn stated(module: &Module, name: &str) -> Option<Vec<Tensor>> {
    let mut module = module.clone();
    module.entry = module.computations.iter().find(|(_, computation)| computation.name == name)?.0;
    Some(evaluate(&module, &[], &EvalOptions::default()).unwrap())
}
