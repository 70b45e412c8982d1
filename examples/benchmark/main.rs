//! Prints the benchmark table for the programs beside this file, in Markdown.
//!
//!     cargo run --release --example benchmark -- --target v5e --ablate

use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use tpuc::{Module, Optimisation, Options, ParseOptions, Program, Report, RunOptions, Target};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Prints the cycles of each benchmark program against its roofline
#[derive(Parser)]
struct Arguments {
    /// Only the programs whose names contain one of these
    names: Vec<String>,
    /// A built-in target or a target file
    #[arg(short, long, default_value = "v3")]
    target: String,
    /// Measure the HLO files in this folder instead
    #[arg(long)]
    folder: Option<PathBuf>,
    /// Also show how many times more cycles each program takes with each optimisation switched off
    #[arg(long)]
    ablate: bool,
}

struct Case {
    name: String,
    module: Module,
    report: Report,
    parse_and_compile_seconds: f64,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let target = Target::load(&arguments.target)?;
    let own_folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/benchmark");
    let cases = measure_all(arguments.folder.as_ref().unwrap_or(&own_folder), &arguments.names, &target)?;
    print_cycles(&cases, &target)?;
    if arguments.names.is_empty() && arguments.folder.is_none() {
        print_growth(&target)?;
    }
    if arguments.ablate {
        print_ablations(&cases, &target)?;
    }
    Ok(())
}

fn measure_all(folder: &Path, names: &[String], target: &Target) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let is_wanted = |name: &&str| names.is_empty() || names.iter().any(|part| name.contains(part));
        let Some(name) = file.strip_suffix(".hlo").filter(is_wanted) else { continue };
        let (module, program, parse_and_compile_seconds) = compile(&std::fs::read(&path)?, &file, target)?;
        cases.push(Case {
            name: name.to_owned(),
            module,
            report: program.time(&RunOptions::default(), &mut ())?,
            parse_and_compile_seconds,
        });
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    if cases.is_empty() { Err("no program has such a name".into()) } else { Ok(cases) }
}

/// Also gives the seconds that parsing and compiling took.
fn compile(text: &[u8], file: &str, target: &Target) -> Result<(Module, Program, f64)> {
    let start = Instant::now();
    let module = Module::parse(text, file, &ParseOptions::default())?;
    let program = module.compile(target, &Options::default())?;
    Ok((module, program, start.elapsed().as_secs_f64()))
}

fn print_cycles(cases: &[Case], target: &Target) -> Result<()> {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share);
    print_heading(target.name(), &["cycles", "roofline", "MXU", "HBM / least", "bound", "compile ms"])?;
    for Case { name, report, parse_and_compile_seconds, .. } in cases {
        let total = &report.total;
        let traffic = (total.hbm_read_bytes + total.hbm_write_bytes) as f64 / report.least_hbm_bytes as f64;
        let cells = [
            total.cycles.to_string(),
            percent(report.roofline_share),
            percent(total.mxu_use),
            format!("{traffic:.2}"),
            total.bound.to_string(),
            format!("{:.1}", 1e3 * parse_and_compile_seconds),
        ];
        print_row(name, &cells)?;
    }
    let mean = percent(geometric_mean(cases.iter().map(|case| case.report.roofline_share)));
    print_row("geometric mean", &["", &mean, "", "", "", ""])
}

/// How compile time grows with the depth of a transformer.
fn print_growth(target: &Target) -> Result<()> {
    print_heading("layers", &["cycles", "binary KiB", "compile ms"])?;
    for layers in [4, 40, 400] {
        let text = stacked(include_str!("gpt2_block.hlo"), layers)?;
        let (_, program, seconds) = compile(text.as_bytes(), "layers", target)?;
        let cells = [
            program.time(&RunOptions::default(), &mut ())?.total.cycles.to_string(),
            (program.to_bytes().len() / 1024).to_string(),
            format!("{:.1}", 1e3 * seconds),
        ];
        print_row(&layers.to_string(), &cells)?;
    }
    Ok(())
}

/// Calls a block again and again, on the last result and on new weights. Its input is its parameter of rank 3.
fn stacked(block: &str, layers: usize) -> Result<String> {
    let parameters = Module::parse(block, "block", &ParseOptions::default())?.parameters();
    let (_, input) = parameters.iter().find(|(_, shape)| shape.dims().len() == 3).ok_or("the block has no input")?;
    let (_, computations) = block.split_once('\n').ok_or("the block has no header")?;
    let (helpers, entry) = computations.split_once("ENTRY ").ok_or("the block has no entry")?;
    let name = entry.split(' ').next().unwrap_or_default();
    let (mut text, mut count) = (format!("{helpers}{entry}\nENTRY layers {{\nx0 = {input} parameter(0)\n"), 0);
    for layer in 0..layers {
        let mut arguments = Vec::new();
        for (_, shape) in &parameters {
            if shape == input {
                arguments.push(format!("x{layer}"));
            } else {
                count += 1;
                text += &format!("w{count} = {shape} parameter({count})\n");
                arguments.push(format!("w{count}"));
            }
        }
        text += &format!("x{} = {input} call({}), to_apply={name}\n", layer + 1, arguments.join(", "));
    }
    Ok(text + "}")
}

fn print_ablations(cases: &[Case], target: &Target) -> Result<()> {
    let as_factors = |ratios: &[f64]| ratios.iter().map(|ratio| format!("{ratio:.2}x")).collect::<Vec<_>>();
    print_heading("cycles without", &Optimisation::ALL.iter().map(|each| each.name()).collect::<Vec<_>>())?;
    let mut rows = Vec::new();
    for case in cases {
        let ratio_without = |&optimisation: &Optimisation| {
            let mut options = Options::default();
            options.disabled.push(optimisation);
            let report = case.module.compile(target, &options)?.time(&RunOptions::default(), &mut ())?;
            Ok(report.total.cycles as f64 / case.report.total.cycles as f64)
        };
        let ratios: Vec<f64> = Optimisation::ALL.iter().map(ratio_without).collect::<Result<_>>()?;
        print_row(&case.name, &as_factors(&ratios))?;
        rows.push(ratios);
    }
    let means = (0..Optimisation::ALL.len()).map(|column| geometric_mean(rows.iter().map(|row| row[column])));
    print_row("geometric mean", &as_factors(&means.collect::<Vec<_>>()))
}

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

fn print_heading(corner: &str, headings: &[&str]) -> Result<()> {
    writeln!(io::stdout())?;
    print_row(corner, headings)?;
    print_row("---", &vec!["---:"; headings.len()])
}

fn print_row(name: &str, cells: &[impl AsRef<str>]) -> Result<()> {
    let cells: String = cells.iter().map(|cell| format!(" {:>11} |", cell.as_ref())).collect();
    Ok(writeln!(io::stdout(), "| {name:18} |{cells}")?)
}
