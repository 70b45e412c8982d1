//! What must hold of any kernel, however it was made.

use tpuc::{Error, ErrorKind, Module, Options, ParseOptions, RunOptions, Target, Tensor};

const MOST_CYCLES: u64 = 200_000;
const MOST_ELEMENTS: usize = 1 << 20;

pub fn run(hlo: &str) -> Result<Vec<Tensor>, Error> {
    let module = Module::parse(hlo, "kernel.hlo", &ParseOptions::default())?;
    let program = module.compile(&Target::load("v3")?, &Options::default())?;
    let mut options = RunOptions::default();
    options.max_cycles = Some(MOST_CYCLES);
    if module.parameters().iter().any(|(_, shape)| shape.dims().iter().product::<usize>() > MOST_ELEMENTS) {
        return program.time(&options, &mut ()).map(|_| Vec::new());
    }
    let mut device = program.load()?;
    device.write_all(&module.random_inputs(0)?)?;
    device.run(&options, &mut ())?;
    device.results()
}

/// Panics at a fault that is the compiler's, and not the author's. Tells whether it ran to its end.
pub fn check(hlo: &str) -> bool {
    let Err(error) = run(hlo) else { return true };
    let is_the_compilers = |tag: &&str| error.to_string().contains(&format!("kernel.hlo: {tag}"));
    let tag = ["hazard[latency]", "hazard[overlay]", "fault[illegal]"].into_iter().find(is_the_compilers);
    assert!(error.kind() != ErrorKind::Internal && tag.is_none(), "{error}\n{hlo}");
    false
}
