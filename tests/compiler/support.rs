//! Compiles, times and checks HLO text in a line or two. Every program that is compiled here is also verified.

use std::path::Path;

use tpuc::{CheckOptions, ErrorKind, Module, Optimisation, Options, ParseOptions, Program, Report, RunOptions};
use tpuc::{Target, Tensor, random_inputs};

/// The reducer `sum`, of bf16.
pub const SUM: &str = "sum {\n a = bf16[] parameter(0)\n b = bf16[] parameter(1)\n ROOT c = bf16[] add(a, b)\n}";

/// HLO text, with what it is to be compiled for.
#[derive(Clone)]
pub struct Job {
    pub name: String,
    pub text: String,
    pub target: Target,
    pub options: Options,
}

impl Job {
    pub fn of(text: &str) -> Job {
        let target = Target::load("v3").unwrap();
        Job { name: "test".to_owned(), text: text.to_owned(), target, options: Options::default() }
    }

    /// `path` starts at the project's root.
    pub fn read(path: impl AsRef<Path>) -> Job {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        Job { name, ..Job::of(&std::fs::read_to_string(path).unwrap()) }
    }

    pub fn all_in(folder: &str) -> Vec<Job> {
        let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "hlo"));
        paths.sort();
        assert!(!paths.is_empty(), "no programs in {folder}");
        paths.into_iter().map(Job::read).collect()
    }

    pub fn on(&self, target: &str) -> Job {
        Job { target: Target::load(target).unwrap(), ..self.clone() }
    }

    /// `shape` is such as `2x4`.
    pub fn on_slice(&self, target: &str, shape: &str) -> Job {
        let mut job = self.on(target);
        job.options.slice = Some(shape.parse().unwrap());
        job
    }

    pub fn with_figure(&self, figure: &str, value: f64) -> Job {
        Job { target: self.target.variant("changed", [(figure, value)]).unwrap(), ..self.clone() }
    }

    pub fn without(&self, optimisation: Optimisation) -> Job {
        let mut job = self.clone();
        job.options.disabled.push(optimisation);
        job
    }

    pub fn replacing(&self, old: &str, new: &str) -> Job {
        assert!(self.text.contains(old), "no {old:?} in {}", self.name);
        Job { text: self.text.replace(old, new), ..self.clone() }
    }

    pub fn module(&self) -> Module {
        Module::parse(&self.text, &self.name, &ParseOptions::default()).unwrap()
    }

    pub fn emit(&self, stage: &str) -> String {
        self.module().emit(stage, &self.target, &self.options).unwrap()
    }

    pub fn compile(&self) -> Program {
        let program = self.module().compile(&self.target, &self.options).unwrap();
        program.verify().unwrap();
        program
    }

    /// Computes values only where the timing depends on them.
    pub fn time(&self) -> Report {
        let program = self.compile();
        match program.time(&RunOptions::default(), &mut ()) {
            Err(error) if error.kind() == ErrorKind::NeedsInputs => {
                run(&program, &random_inputs(&program.parameters(), 0).unwrap()).1
            }
            timed => timed.unwrap(),
        }
    }

    pub fn cycles(&self) -> u64 {
        self.time().total.cycles
    }

    /// Runs on random inputs, and compares whole results with the evaluator's.
    pub fn check(&self) -> Report {
        self.check_with(|_| {})
    }

    /// As [`Self::check`], after a change to the inputs.
    pub fn check_with(&self, change: impl FnOnce(&mut [Tensor])) -> Report {
        let program = self.compile();
        let mut inputs = random_inputs(&program.parameters(), 1).unwrap();
        change(&mut inputs);
        let (results, report) = run(&program, &inputs);
        let mut options = CheckOptions::default();
        options.compile = self.options.clone();
        self.module().check(&program, &inputs, &results, &options).unwrap();
        report
    }
}

pub fn run(program: &Program, inputs: &[Tensor]) -> (Vec<Tensor>, Report) {
    let mut device = program.load().unwrap();
    device.write_all(inputs).unwrap();
    let report = device.run(&RunOptions::default(), &mut ()).unwrap();
    (device.results().unwrap(), report)
}

pub fn launches(report: &Report) -> usize {
    report.steps.iter().filter(|step| step.kernel.is_some()).count()
}

/// HBM traffic over the least that the program could have.
pub fn traffic(report: &Report) -> f64 {
    (report.total.hbm_read_bytes + report.total.hbm_write_bytes) as f64 / report.least_hbm_bytes as f64
}

pub fn bundles(program: &Program) -> usize {
    program.listing().lines().filter(|line| line.trim_start().starts_with("0x") && line.contains('{')).count()
}

pub fn matmul(ty: &str, [rows, depth, columns]: [usize; 3]) -> Job {
    Job::of(&format!(
        "ENTRY main {{
            x = {ty}[{rows},{depth}] parameter(0)
            w = {ty}[{depth},{columns}] parameter(1)
            ROOT y = {ty}[{rows},{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
        }}"
    ))
}
