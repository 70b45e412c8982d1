//! The commands and their flags, with the text of `--help`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueHint};
use tpuc_frontend::EXPORT_RECIPE;

use crate::{Grouping, Level, Module, Optimisation, Precision};

fn examples() -> String {
    format!(
        "\
Examples:
  tpuc run model.hlo --random-inputs            compile, simulate and summarise
  tpuc run model.hlo --timing-only --profile    see where the cycles go
  tpuc model.hlo -t v5e -o model.tpu            `tpuc FILE` is short for `tpuc compile FILE`
  tpuc model.hlo --emit=bundles                 read the schedule

To export HLO from JAX:
  {EXPORT_RECIPE}

A FILE of `-` is standard input or output.

Exit status: 0 done; 1 a bad, unsupported or too large input; 2 wrong usage; 3 a hazard or other machine fault;
70 a bug in tpuc."
    )
}

const COMPILE_EXAMPLES: &str = "\
Examples:
  tpuc compile model.hlo -t v6e -o model.tpu
  tpuc compile model.hlo --emit=fused
  tpuc compile model.hlo --emit=bundles --kernel dot.7
  tpuc compile model.hlo --emit=dot | dot -Tsvg > kernels.svg";

const RUN_EXAMPLES: &str = "\
Examples:
  tpuc run model.hlo --random-inputs --check
  tpuc run model.tpu --inputs weights.safetensors x.npy --outputs y.safetensors
  tpuc run model.hlo --timing-only --inputs token_ids.npy
  tpuc run model.hlo -t my.toml --timing-only --profile --html report.html";

const EVAL_EXAMPLES: &str = "\
Example:
  tpuc eval model.hlo --inputs x.npy w.npy --outputs expected.safetensors";

const TARGETS_EXAMPLES: &str = "\
Example:
  tpuc targets v5e > my.toml    then edit it, and pass `--target my.toml`";

/// Compiles XLA's HLO to TPU-style VLIW bundles, and simulates them with real values and counted cycles
#[derive(Parser)]
#[command(name = "tpuc", bin_name = "tpuc", version, after_help = examples())]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Compile HLO text to a binary, or print a stage of the compiler
    #[command(after_help = COMPILE_EXAMPLES)]
    Compile(Compile),
    /// Run HLO text, a binary or a listing on the simulator
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Run HLO text on the reference evaluator, whose dots are full f32
    #[command(after_help = EVAL_EXAMPLES)]
    Eval(Eval),
    /// Assemble a listing to a binary
    Asm(Asm),
    /// Print a binary as a listing
    Disasm(Disasm),
    /// Check a binary's timing and synchronisation without running it
    Verify {
        /// A binary or a listing
        file: PathBuf,
    },
    /// List the built-in targets, or print one as a target file
    #[command(after_help = TARGETS_EXAMPLES)]
    Targets {
        /// A built-in target or a target file
        name: Option<PathBuf>,
    },
    /// Print a script that completes tpuc's commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Compile {
    /// HLO text
    pub file: PathBuf,
    /// Where to write [default: FILE's name with .tpu, in this folder; with --emit, standard output]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Print a stage in place of the binary; `dot` is the kernel graph for Graphviz
    #[arg(long, value_name = "STAGE", value_parser = PossibleValuesParser::new(Module::stages()))]
    pub emit: Option<String>,
    /// With --emit=bundles, print only the kernel with this name or number, or with this HLO instruction
    #[arg(long, value_name = "NAME", requires = "emit")]
    pub kernel: Option<String>,
    #[command(flatten)]
    pub compiler: Compiler,
}

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Compiler")]
pub struct Compiler {
    /// v2, v3, v4, v5e, v5p, v6e, v7, or a target file [default: v3]
    #[arg(short, long, value_name = "NAME|FILE.toml", value_hint = ValueHint::FilePath)]
    pub target: Option<PathBuf>,
    /// The optimisation level; 0 does no rewriting or fusion [default: 2]
    #[arg(short = 'O', value_name = "LEVEL", overrides_with = "level")]
    #[arg(value_parser = one_of([("0", Level::O0), ("1", Level::O1), ("2", Level::O2)]))]
    pub level: Option<Level>,
    /// Raise every f32 dot and convolution to at least this precision: 1, 3 or 6 bf16 passes
    #[arg(long, value_name = "PRECISION", value_parser = one_of(Precision::ALL.iter().map(|&each| (each.name(), each))))]
    pub matmul_precision: Option<Precision>,
    /// Switch optimisations off, to see what they gain
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = one_of(Optimisation::ALL.iter().map(|&each| (each.name(), each))))]
    pub disable: Vec<Optimisation>,
    /// The chips to run on, such as 4x4 or 4x4x8 [default: one core, or the squarest slice that has the program's
    /// devices]
    #[arg(long, value_name = "SHAPE")]
    pub slice: Option<String>,
    /// Twist the slice's torus, which must be n x n x 2n or n x 2n x 2n
    #[arg(long)]
    pub twisted: bool,
    /// Route round the link that leaves this chip in the positive direction, such as 0,2,1:x
    #[arg(long, value_name = "X,Y,Z:AXIS")]
    pub broken_link: Vec<String>,
    /// Join so many slices of that shape over DCN [default: 1]
    #[arg(long, value_name = "N")]
    pub slices: Option<u32>,
    /// Make up values for elided constants, `{...}`, so that the program can be timed
    #[arg(long)]
    pub placeholder_constants: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Tensors")]
pub struct Tensors {
    /// safetensors or .npz files with arrays named by parameter number or name, or .npy files in parameter order
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub inputs: Vec<PathBuf>,
    /// Make up inputs that keep a typical model finite, with indices over their whole range
    #[arg(long, conflicts_with = "inputs")]
    pub random_inputs: bool,
    /// The seed of --random-inputs [default: 0]
    #[arg(long, value_name = "N", requires = "random_inputs", conflicts_with = "inputs")]
    pub seed: Option<u64>,
    /// Write the results, named "0", "1", ...
    #[arg(long, value_name = "OUT.safetensors")]
    pub outputs: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    /// HLO text, a binary or a listing
    pub file: PathBuf,
    /// Count exactly the cycles of a full run, with no results. It needs no inputs, and takes any few that are given
    #[arg(long, conflicts_with_all = ["outputs", "check"])]
    pub timing_only: bool,
    /// Compare with the evaluator, and name the first kernel that diverges or gives a NaN
    #[arg(long)]
    pub check: bool,
    /// The error that --check allows, as a share of an element plus its array's RMS [default: by types and precision]
    #[arg(long, value_name = "SHARE", requires = "check", value_parser = share)]
    pub tolerance: Option<f64>,
    /// Fail if the program has not halted after this many cycles
    #[arg(long, value_name = "N")]
    pub max_cycles: Option<u64>,
    /// With --timing-only on a slice, simulate each core, even where one could stand for many that do alike
    #[arg(long)]
    pub every_core: bool,
    /// Delay and reorder DMAs at random, and on a slice cores and links; the results must not change
    #[arg(long, value_name = "SEED")]
    pub dma_jitter: Option<u64>,
    /// Use none of this computer's optional SIMD instructions; the results are the same bits
    #[arg(long)]
    pub portable: bool,
    #[command(flatten)]
    pub tensors: Tensors,
    #[command(flatten)]
    pub reports: Reports,
    #[command(flatten)]
    pub compiler: Compiler,
}

#[derive(Args)]
#[command(next_help_heading = "Reports")]
pub struct Reports {
    /// Print each kernel's cycles, use of the units, WAITs, memory and source
    #[arg(long)]
    pub profile: bool,
    /// Print the profile with one row for each kernel's code, each scope (layer) or each Python line
    #[arg(long, value_name = "GROUP", value_parser = one_of(Grouping::ALL.iter().map(|&each| (each.name(), each))))]
    pub profile_by: Option<Grouping>,
    /// Write the totals and the profile as JSON
    #[arg(long, value_name = "OUT.json")]
    pub report: Option<PathBuf>,
    /// Write a trace that ui.perfetto.dev opens
    #[arg(long, value_name = "OUT.json")]
    pub trace: Option<PathBuf>,
    /// Write one page with the roofline, timeline, memory and bundles
    #[arg(long, value_name = "OUT.html")]
    pub html: Option<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("values").required(true).args(["inputs", "random_inputs"])))]
pub struct Eval {
    /// HLO text
    pub file: PathBuf,
    /// Fail if loops have not ended after this many trips in all
    #[arg(long, value_name = "N")]
    pub max_trips: Option<u64>,
    /// Make up values for elided constants, `{...}`
    #[arg(long)]
    pub placeholder_constants: bool,
    #[command(flatten)]
    pub tensors: Tensors,
}

#[derive(Args)]
pub struct Asm {
    /// A listing
    pub file: PathBuf,
    /// Where to write the binary
    #[arg(short, long, value_name = "OUT.tpu")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct Disasm {
    /// A binary
    pub file: PathBuf,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    pub output: Option<PathBuf>,
    /// Print only the kernel with this name or number, or with this HLO instruction
    #[arg(long, value_name = "NAME")]
    pub kernel: Option<String>,
}

fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(move |given| {
        choices.iter().find(|(name, _)| *name == given).map(|choice| choice.1).ok_or("no such choice")
    })
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share)).ok_or("expected a number such as 0.01")
}
