//! Translates a `tpu_custom_call`, which holds a Pallas kernel as MLIR in the Mosaic dialect, to a [`Kernel`].
//!
//! One pass goes through the operations in order, and gives each result a `Value`. An integer scalar becomes a term, and a
//! reference a corner with strides; neither takes a statement. Vector operations gather until something must come between
//! them, and then become a region.
//!
//! | File | Translates |
//! |---|---|
//! | `configuration.rs` | The JSON around the MLIR |
//! | `signature.rs`, `grid.rs`, `windows.rs` | The kernel's arguments, and Pallas's own pipeline around its body |
//! | `control.rs`, `cells.rs` | Loops and branches, and what they carry |
//! | `references.rs`, `accesses.rs`, `words.rs` | Slices, reshapes and bitcasts of references; loads and stores |
//! | `synchronisation.rs` | DMAs, semaphores and barriers |
//! | `arithmetic.rs`, `vectors.rs`, `bits.rs` | Elementwise work; work across elements; packing and random bits |
//! | `nodes.rs`, `regions.rs` | The vector work that has gathered, and its HLO |

mod accesses;
mod arithmetic;
mod bits;
mod cells;
mod configuration;
mod control;
mod grid;
mod nodes;
mod references;
mod regions;
mod signature;
mod synchronisation;
mod translator;
mod vectors;
mod windows;
mod words;

use tpuc_tensor::Shape;

use self::configuration::Configuration;
use self::translator::Translator;
use self::words::Words;
use crate::error::{Problem, offset_in};
use crate::ir::Instruction;
use crate::ir::kernel::Kernel;
use crate::mlir;

pub use self::configuration::has_kernel_bytecode;

/// The error says why an operation is refused. [`translate`] adds which operation that is, and its line.
type Done<T = ()> = Result<T, String>;

/// The custom call, apart from its configuration.
pub struct Call<'a> {
    pub instruction: &'a Instruction,
    pub operands: Vec<Shape>,
    pub results: Vec<Shape>,
    pub aliases: Vec<(usize, usize)>,
    pub has_side_effect: bool,
    pub devices: usize,
}

/// `configuration` is the attribute's value, and `json` the same without any quotes around it.
pub fn translate<'t>(call: &Call, configuration: &'t str, json: &str) -> Result<Kernel, Problem<'t>> {
    let at = &configuration[..configuration.ceil_char_boundary(1)];
    let settings = Configuration::read(json, at)?;
    let module = mlir::parse(&settings.mlir).map_err(|problem| {
        let line = settings.mlir[..offset_in(&settings.mlir, problem.at())].matches('\n').count() + 1;
        Problem::new(at, format!("in line {line} of the MLIR of a Pallas kernel: {}", problem.message()))
    })?;
    let translated = |words: Words| {
        let mut translator = Translator::new(&module, call, &settings, words);
        translator.whole_kernel().map_err(|why| Problem::new(at, translator.placed(&why)))?;
        Ok((translator.kernel, translator.words))
    };
    let (mut kernel, words) = translated(Words::default())?;
    if let Some(words) = words.for_a_second_translation(&kernel) {
        kernel = translated(words)?.0;
    }
    Ok(Kernel { configuration: configuration.to_owned(), ..kernel })
}
