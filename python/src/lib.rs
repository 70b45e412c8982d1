//! `tpuc._native`: the library facade, as thin Python classes. The Python files beside it make them pleasant.

mod arrays;
mod callbacks;
mod errors;
mod interrupt;
mod plugin;

use pyo3::prelude::*;

/// As in the `tpuc` command.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::collections::BTreeMap;
    use std::ffi::OsString;
    use std::path::PathBuf;
    use std::sync::atomic::Ordering;
    use std::sync::{Mutex, MutexGuard};

    use pyo3::prelude::*;

    use crate::arrays::{Given, Returned, Signature, returned, signature, tensor, tensors};
    #[pymodule_export]
    use crate::errors::{Error, InternalError, MachineFault, Mismatch, NeedsInputs};
    use crate::errors::{OrRaise, choose};
    use crate::interrupt::{in_background, observed};
    #[pymodule_export]
    use crate::{callbacks::Callbacks, plugin::pjrt_api};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pyfunction]
    fn command_line(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        tpuc::internal::convert_with(|mlir| {
            let convert = |py: Python<'_>| py.import("tpuc._stablehlo")?.call_method1("to_hlo", (mlir,))?.extract();
            Python::attach(|py| convert(py).map_err(|error: PyErr| error.value(py).to_string()))
        });
        py.detach(|| tpuc::internal::command_line(arguments))
    }

    #[pyfunction]
    fn mlir_in(file: &[u8]) -> Option<Vec<u8>> {
        tpuc::internal::mlir_in(file).map(|mlir| mlir.into_owned())
    }

    #[pyfunction]
    fn write_file(path: PathBuf, contents: &[u8]) -> PyResult<()> {
        tpuc::internal::write_file(path, contents).or_raise()
    }

    #[pyfunction]
    fn target_names() -> Vec<String> {
        tpuc::Target::builtins().iter().map(|target| target.name().to_owned()).collect()
    }

    #[pyclass(frozen)]
    struct Target(tpuc::Target);

    #[pymethods]
    impl Target {
        #[new]
        fn new(base: PathBuf, name: Option<String>, figures: BTreeMap<String, f64>) -> PyResult<Self> {
            let base = tpuc::Target::load(base).or_raise()?;
            let suffix = if figures.is_empty() { "" } else { "-custom" };
            let name = name.unwrap_or_else(|| format!("{}{suffix}", base.name()));
            base.variant(&name, figures.iter().map(|(figure, &value)| (&**figure, value))).map(Self).or_raise()
        }

        fn to_toml(&self) -> String {
            self.0.to_toml()
        }
    }

    #[pyclass(frozen)]
    struct Slice(tpuc::Slice);

    #[pymethods]
    impl Slice {
        #[new]
        fn new(shape: &str, twisted: bool, broken_links: Vec<String>, count: u32) -> PyResult<Self> {
            let refused = |error: tpuc::SliceError| Error::new_err(error.to_string());
            let mut slice: tpuc::Slice = shape.parse().map_err(refused)?;
            slice.broken_links =
                broken_links.iter().map(|link| link.parse().map_err(refused)).collect::<PyResult<_>>()?;
            (slice.is_twisted, slice.count) = (twisted, count);
            Ok(Self(slice))
        }

        fn __str__(&self) -> String {
            self.0.to_string()
        }
    }

    #[pyclass(frozen)]
    struct Options(tpuc::Options);

    #[pymethods]
    impl Options {
        #[new]
        fn new(level: &str, matmul_precision: &str, disable: Vec<String>, slice: Option<&Slice>) -> PyResult<Self> {
            use tpuc::{Level, Optimisation, Precision};
            let mut options = tpuc::Options::default();
            options.level = choose("opt_level", level, [("0", Level::O0), ("1", Level::O1), ("2", Level::O2)])?;
            let precisions = Precision::ALL.iter().map(|&each| (each.name(), each));
            options.matmul_precision = choose("matmul_precision", matmul_precision, precisions)?;
            for name in disable {
                let optimisations = Optimisation::ALL.iter().map(|&each| (each.name(), each));
                options.disabled.push(choose("each of disable", &name, optimisations)?);
            }
            options.slice = slice.map(|slice| slice.0.clone());
            Ok(Self(options))
        }

        fn layout(&self, target: &Target, devices: u32) -> PyResult<([u32; 4], u32)> {
            tpuc::internal::layout(&target.0, &self.0, devices).or_raise()
        }
    }

    #[pyclass(frozen)]
    pub struct Module(pub tpuc::Module);

    #[pymethods]
    impl Module {
        #[new]
        fn new(py: Python<'_>, text: &[u8], file: &str, placeholder_constants: bool) -> PyResult<Self> {
            let mut options = tpuc::ParseOptions::default();
            options.placeholder_constants = placeholder_constants;
            options.refuse_sharding = true;
            py.detach(|| tpuc::Module::parse(text, file, &options)).map(Self).or_raise()
        }

        fn parameters(&self) -> Vec<Signature> {
            signature(self.0.parameters())
        }

        fn placed(&self, places: Vec<u32>) -> PyResult<Self> {
            let (mut module, mut sorted) = (self.0.clone(), places.clone());
            sorted.sort_unstable();
            if !sorted.into_iter().eq(0..module.devices() as u32) {
                return Err(InternalError::new_err("the devices' places are not a permutation"));
            }
            tpuc::internal::place(&mut module, &places);
            Ok(Self(module))
        }

        fn donating(&self, parameters: Vec<usize>) -> Self {
            let mut module = self.0.clone();
            tpuc::internal::donate(&mut module, &parameters);
            Self(module)
        }

        fn callback_numbers(&self) -> Vec<u32> {
            tpuc::internal::Callbacks::of(&self.0).numbers()
        }

        fn compile(this: Py<Self>, py: Python<'_>, target: Py<Target>, options: Py<Options>) -> PyResult<Program> {
            in_background(py, move || this.get().0.compile(&target.get().0, &options.get().0)).map(Program)
        }

        fn emit(
            this: Py<Self>,
            py: Python<'_>,
            stage: String,
            target: Py<Target>,
            options: Py<Options>,
        ) -> PyResult<String> {
            in_background(py, move || this.get().0.emit(&stage, &target.get().0, &options.get().0))
        }

        fn evaluate<'py>(this: Py<Self>, py: Python<'py>, inputs: Vec<Given>) -> PyResult<Vec<Returned<'py>>> {
            let inputs = tensors(py, &inputs)?;
            let mut options = tpuc::EvalOptions::default();
            let cancel = options.cancel.insert(Default::default()).clone();
            let results = in_background(py, move || this.get().0.evaluate(&inputs, &options));
            // After Ctrl-C, an endless loop would otherwise keep its thread busy.
            cancel.store(true, Ordering::Relaxed);
            Ok(returned(py, &results?))
        }

        /// Gives the verdict, and where a NaN arises.
        fn check(
            this: Py<Self>,
            py: Python<'_>,
            program: Py<Program>,
            options: &Options,
            inputs: Vec<Given>,
            results: Vec<Given>,
            tolerance: Option<f64>,
        ) -> PyResult<(String, Option<String>)> {
            let (inputs, results) = (tensors(py, &inputs)?, tensors(py, &results)?);
            let mut how = tpuc::CheckOptions::default();
            (how.compile, how.tolerance) = (options.0.clone(), tolerance);
            let check = in_background(py, move || this.get().0.check(&program.get().0, &inputs, &results, &how))?;
            Ok((check.to_string(), check.nan))
        }
    }

    #[pyclass(frozen)]
    pub struct Program(pub tpuc::Program);

    #[pymethods]
    impl Program {
        #[new]
        fn new(binary: &[u8], file: &str) -> PyResult<Self> {
            tpuc::Program::from_bytes(binary, file).map(Self).or_raise()
        }

        fn to_bytes(&self) -> Vec<u8> {
            self.0.to_bytes()
        }

        fn listing(&self, kernel: Option<&str>) -> PyResult<String> {
            kernel.map_or_else(|| Ok(self.0.listing()), |kernel| self.0.kernel_listing(kernel)).or_raise()
        }

        fn parameters(&self) -> Vec<Signature> {
            signature(self.0.parameters())
        }

        fn overwrites(&self, parameter: usize) -> bool {
            self.0.overwrites(parameter)
        }

        fn timing_may_use_inputs(&self) -> bool {
            tpuc::internal::timing_may_use_inputs(&self.0)
        }

        fn time(&self, py: Python<'_>, inputs: Vec<Option<Given>>, max_cycles: Option<u64>) -> PyResult<Report> {
            let given = |input: &Option<Given>| input.as_ref().map(|array| tensor(py, array)).transpose();
            let inputs = inputs.iter().map(given).collect::<PyResult<Vec<_>>>()?;
            let report = observed(py, None, |observer| self.0.time_with(&inputs, &run_options(max_cycles), observer))?;
            Ok(Report { report, program: self.0.clone() })
        }

        fn load(&self) -> PyResult<Device> {
            Ok(Device { device: Mutex::new(self.0.load().or_raise()?), program: self.0.clone() })
        }
    }

    fn run_options(max_cycles: Option<u64>) -> tpuc::RunOptions {
        let mut options = tpuc::RunOptions::default();
        options.max_cycles = max_cycles;
        options
    }

    #[pyclass(frozen)]
    struct Device {
        device: Mutex<tpuc::Device>,
        program: tpuc::Program,
    }

    impl Device {
        /// Never waits, since the holder may itself be waiting for the interpreter.
        fn lock(&self) -> PyResult<MutexGuard<'_, tpuc::Device>> {
            self.device.try_lock().map_err(|_| Error::new_err("the device is in use"))
        }
    }

    #[pymethods]
    impl Device {
        fn write(&self, py: Python<'_>, parameter: usize, array: Given) -> PyResult<()> {
            self.lock()?.write(parameter, &tensor(py, &array)?).or_raise()
        }

        fn run<'py>(
            &self,
            py: Python<'py>,
            max_cycles: Option<u64>,
            callbacks: Option<&Callbacks>,
        ) -> PyResult<(Report, Vec<Returned<'py>>)> {
            let device = &mut *self.lock()?;
            let report = observed(py, callbacks, |observer| device.run(&run_options(max_cycles), observer))?;
            Ok((Report { report, program: self.program.clone() }, returned(py, &device.results().or_raise()?)))
        }
    }

    #[pyclass(frozen)]
    pub struct Report {
        pub report: tpuc::Report,
        pub program: tpuc::Program,
    }

    #[pymethods]
    impl Report {
        fn json(&self) -> PyResult<String> {
            Ok(serde_json::to_string(&self.report).map_err(std::io::Error::from)?)
        }

        /// Whether two runs of one program went alike.
        fn is_like(&self, other: &Report) -> bool {
            self.report.total == other.report.total
        }

        fn summary(&self) -> String {
            tpuc::summary(&self.report)
        }

        fn profile(&self, by: Option<&str>) -> PyResult<String> {
            let Some(by) = by else { return Ok(tpuc::profile_table(&self.report)) };
            let grouping = choose("by", by, tpuc::Grouping::ALL.iter().map(|&each| (each.name(), each)))?;
            Ok(tpuc::profile_table_by(&self.report, grouping))
        }

        fn trace(&self) -> PyResult<Vec<u8>> {
            let mut trace = Vec::new();
            self.report.write_trace(&mut trace)?;
            Ok(trace)
        }

        fn html(&self) -> String {
            self.program.html(&self.report)
        }
    }
}
