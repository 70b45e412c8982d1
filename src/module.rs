//! Parsed HLO, and what can be made of it.

use std::sync::Arc;

use tpuc_compiler::Stage;
use tpuc_frontend::census::Census;
use tpuc_tensor::RandomInput;

use crate::error::Result;
use crate::tensor::{inner, some_random_inputs, wrapped};
use crate::{Error, ErrorKind, EvalOptions, Options, ParseOptions, Program, Shape, Target, Tensor};

/// A parsed and verified HLO module.
#[derive(Clone, Debug)]
pub struct Module {
    pub(crate) ir: tpuc_frontend::Module,
    /// The file as it was given, so that the HTML page can quote its lines.
    text: Arc<[u8]>,
}

impl Module {
    /// Parses HLO text in UTF-8 or UTF-16. `file` is what messages call it.
    pub fn parse(text: impl AsRef<[u8]>, file: &str, options: &ParseOptions) -> Result<Self> {
        if tpuc_isa::Program::is_binary(text.as_ref()) {
            return Err(Error::not_hlo(file));
        }
        let ir = tpuc_frontend::read(text.as_ref(), file, options).map_err(Error::input)?;
        Ok(Self { ir, text: text.as_ref().into() })
    }

    /// The name and shape of each array that the module takes, with tuples flattened depth first.
    ///
    /// With several devices, the first axis of each runs over those, and so does that of each result.
    pub fn parameters(&self) -> Vec<(String, Shape)> {
        self.ir.host_inputs().into_iter().map(|(name, shape)| (name, Shape(shape))).collect()
    }

    /// Its replicas times its partitions. With several, the module is the program of each.
    pub fn devices(&self) -> usize {
        self.ir.devices.count()
    }

    /// The same as [`Program::random_inputs`] gives for it.
    pub fn random_inputs(&self, seed: u64) -> Result<Vec<Tensor>> {
        let parameters = self.ir.host_inputs().into_iter().zip(Census::of(&self.ir).index_limits);
        let parameters = parameters.map(|((_, shape), index_limit)| Some(RandomInput { shape, index_limit }));
        Ok(some_random_inputs(parameters, seed)?.into_iter().flatten().collect())
    }

    /// Runs the reference evaluator, which knows nothing of the machine. Its dots are full f32.
    pub fn evaluate(&self, inputs: &[Tensor], options: &EvalOptions) -> Result<Vec<Tensor>> {
        let results = tpuc_frontend::evaluate(&self.ir, &inner(inputs), options);
        results.map(wrapped).map_err(|error| Error::input(error).in_file(&self.ir.file))
    }

    /// Gives the same program every time, on every host.
    pub fn compile(&self, target: &Target, options: &Options) -> Result<Program> {
        let code = tpuc_compiler::compile(&self.ir, &target.0, options).map_err(|error| self.not_compiled(error))?;
        Ok(Program::new(code, &self.ir.file, Some(self.text.clone())))
    }

    /// The names that [`Module::emit`] takes.
    pub fn stages() -> Vec<&'static str> {
        ["hlo"].into_iter().chain(Stage::ALL.iter().map(|stage| stage.name())).chain(["bundles"]).collect()
    }

    /// Compiles as far as a stage, and prints it.
    pub fn emit(&self, stage: &str, target: &Target, options: &Options) -> Result<String> {
        match (stage, Stage::from_name(stage)) {
            ("hlo", _) => Ok(self.ir.to_string()),
            ("bundles", _) => Ok(self.compile(target, options)?.listing()),
            (_, Some(stage)) => {
                tpuc_compiler::emit(&self.ir, &target.0, options, stage).map_err(|error| self.not_compiled(error))
            }
            _ => {
                let message = format!("{stage:?} is not a stage; they are {}", Self::stages().join(", "));
                Err(Error::new(ErrorKind::Usage, message))
            }
        }
    }

    /// The same file with other instructions.
    pub(crate) fn with_ir(&self, ir: tpuc_frontend::Module) -> Self {
        Self { ir, text: self.text.clone() }
    }

    fn not_compiled(&self, error: tpuc_compiler::Error) -> Error {
        let is_internal = matches!(error, tpuc_compiler::Error::Internal(_));
        Error::new(if is_internal { ErrorKind::Internal } else { ErrorKind::Input }, error).in_file(&self.ir.file)
    }
}
