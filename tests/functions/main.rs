//! Each f32 function on the simulator, against the host's f64. `--nocapture` prints the worst errors.

mod arguments;
mod choice;
mod sweep;

use tpuc::{Module, Options, ParseOptions, Program, RunOptions, Shape, Target, Tensor};

fn module(hlo: &str) -> Module {
    Module::parse(hlo, "test.hlo", &ParseOptions::default()).unwrap_or_else(|error| panic!("{error}"))
}

fn compile(hlo: &str) -> Program {
    module(hlo).compile(&Target::load("v5e").unwrap(), &Options::default()).unwrap()
}

/// Runs instructions that take the f32 vectors `x0`, `x1` and so on. `[N]` in them stands for their length.
fn run(instructions: &str, operands: &[Vec<f32>]) -> Vec<f32> {
    let length = operands[0].len();
    let parameters: String = (0..operands.len()).map(|at| format!("x{at} = f32[N] parameter({at})\n")).collect();
    let hlo = format!("ENTRY main {{\n{parameters}{instructions}\n}}").replace("[N]", &format!("[{length}]"));
    let mut device = compile(&hlo).load().unwrap();
    for (number, operand) in operands.iter().enumerate() {
        let values: Vec<f64> = operand.iter().map(|&value| value.into()).collect();
        device.write(number, &Tensor::from_values(Shape::new("f32", [length]).unwrap(), &values).unwrap()).unwrap();
    }
    device.run(&RunOptions::default(), &mut ()).unwrap();
    device.results().unwrap()[0].values().map(|value| value as f32).collect()
}

/// One opcode on whole vectors.
fn apply(opcode: &str, operands: &[Vec<f32>]) -> Vec<f32> {
    let names: Vec<String> = (0..operands.len()).map(|at| format!("x{at}")).collect();
    run(&format!("ROOT y = f32[N] {opcode}({})", names.join(", ")), operands)
}
