//! Says what a launch does in the words of its user, such as `norm+matmul`. Only names depend on this.
//!
//! Most words come from the opcodes behind a nest. HLO has none for a softmax, attention or a normalisation, so those
//! are known by how values flow from nest to nest: a softmax sums the exponentials of what follows from a maximum,
//! attention has a product on either side of that, and a normalisation spreads a root of a sum over all that was
//! summed.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use tpuc_frontend::ir::BinaryOp;

use super::{Kernel, Launch};
use crate::graph::Interface;
use crate::graph::formula::{Prim, Reducer, Term};
use crate::nest::{BufferId, Kind, Nest};

/// Opcodes that are lowered to programs of their own, whose products and reductions are only means to their end.
const ALGORITHMS: [(&str, &str); 10] = [
    ("sort", "sort"),
    ("topk", "top_k"),
    ("scatter", "scatter"),
    ("select-and-scatter", "pooling_gradient"),
    ("reduce-window", "pooling"),
    ("scan", "cumulative"),
    ("rng-bit-generator", "random"),
    ("batch-norm-inference", "norm"),
    ("batch-norm-training", "norm"),
    ("batch-norm-grad", "norm"),
];
const PRODUCTS: [(&str, &str); 3] =
    [("convolution", "convolution"), ("ragged-dot", "ragged_matmul"), ("dot", "matmul")];
/// The more telling come first.
const FUNCTIONS: [(&str, &str); 12] = [
    ("tanh", "tanh"),
    ("erf", "erf"),
    ("logistic", "sigmoid"),
    ("sine", "sin"),
    ("cosine", "cos"),
    ("exponential", "exp"),
    ("exponential-minus-one", "exp"),
    ("log", "log"),
    ("log-plus-one", "log"),
    ("power", "pow"),
    ("rsqrt", "rsqrt"),
    ("sqrt", "sqrt"),
];
const MOVES: [(&str, &str); 4] =
    [("dynamic-update-slice", "update"), ("dynamic-slice", "slice"), ("concatenate", "concatenate"), ("pad", "pad")];

/// A word, and the words that it makes needless.
const IMPLIED: [(&str, &[&str]); 3] = [
    ("attention", &["matmul", "softmax", "max", "sum", "exp"]),
    ("softmax", &["max", "sum", "exp"]),
    ("norm", &["sum", "rsqrt", "sqrt"]),
];
const MOST_MAIN_WORDS: usize = 3;
/// Where a name would have more main words than that, these go first.
const FIRST_DROPPED: [&str; 2] = ["gather", "norm"];
/// A nest that is this many times smaller than another gives no detail.
const NEGLIGIBLE: usize = 16;
/// Details are added only up to this many words in all.
const MOST_WORDS_WITH_DETAILS: usize = 2;

/// What a value follows from, within the launch.
#[derive(Clone, Copy, Default)]
struct Ancestry {
    product: bool,
    maximum: bool,
    /// The elements that went into the largest sum, or 0 if there was none.
    summed: usize,
    /// A root of what follows from a sum.
    root: bool,
    /// An exponential of what follows from a maximum.
    weights: bool,
}

impl Ancestry {
    fn join(self, other: Ancestry) -> Ancestry {
        Ancestry {
            product: self.product || other.product,
            maximum: self.maximum || other.maximum,
            summed: self.summed.max(other.summed),
            root: self.root || other.root,
            weights: self.weights || other.weights,
        }
    }
}

#[derive(Default)]
struct Words {
    /// Whether the launch looks like a loss. The gradient of a cross-entropy has a product on either side of a softmax,
    /// and must not be taken for attention.
    is_loss: bool,
    /// In the order of the work.
    main: Vec<&'static str>,
    reductions: Vec<&'static str>,
    ancestries: FxHashMap<BufferId, Ancestry>,
}

pub fn activity(launch: &Launch, kernel: &Kernel, interface: &Interface) -> String {
    let opcodes = |sources: &[_]| sources.iter().map(|&source| interface.opcodes[source]).collect_vec();
    let all_opcodes = opcodes(&launch.sources);
    let is_loss = all_opcodes.contains(&"log") || all_opcodes.contains(&"scatter");
    let mut words = Words { is_loss, ..Words::default() };
    launch.nests.iter().for_each(|nest| words.add(nest, &opcodes(&nest.sources)));

    let implied = IMPLIED.iter().filter(|(word, _)| words.main.contains(word)).flat_map(|(_, implied)| *implied);
    let implied = implied.collect_vec();
    let is_needed = |word: &&str| !implied.contains(&word);
    let mut chosen = words.main.iter().copied().filter(is_needed).unique().collect_vec();
    for word in FIRST_DROPPED {
        if chosen.len() > MOST_MAIN_WORDS {
            chosen.retain(|&other| other != word);
        }
    }
    chosen.truncate(MOST_MAIN_WORDS);
    let bulk_opcodes = bulk(&launch.nests).flat_map(|nest| opcodes(&nest.sources)).collect_vec();
    let function = lookup(&FUNCTIONS, &bulk_opcodes).find(is_needed);
    let details = function.into_iter().chain(words.reductions.into_iter().filter(is_needed).unique());
    chosen.extend(details.take(MOST_WORDS_WITH_DETAILS.saturating_sub(chosen.len())));
    if !chosen.is_empty() {
        return chosen.join("+");
    }
    let kind = kernel.kind();
    lookup(&MOVES, &all_opcodes).next().filter(|_| kind != "elementwise").unwrap_or(kind).to_owned()
}

fn volume(nest: &Nest) -> usize {
    nest.sizes.iter().fold(1, |volume, &size| volume.saturating_mul(size))
}

/// The nests that work on about as many elements as any. A product counts those of its result.
fn bulk(nests: &[Nest]) -> impl Iterator<Item = &Nest> {
    let elements = |nest: &Nest| match nest.kind {
        Kind::Contract { rank } => nest.sizes[..rank].iter().product(),
        Kind::Scatter(_) => nest.sizes[1..].iter().product(),
        Kind::Map | Kind::Reduce { .. } | Kind::Network(_) | Kind::Remote(_) => volume(nest),
    };
    let most = nests.iter().map(elements).max().unwrap_or(0);
    nests.iter().filter(move |nest| elements(nest) > most / NEGLIGIBLE)
}

/// The one binary operation of a reducer of single values, whatever their type.
fn sole_operation(reducer: &Reducer) -> Option<BinaryOp> {
    let binary = |(_, term): &(_, Term)| if let Term::Apply(Prim::Binary(op), _) = term { Some(*op) } else { None };
    let operation = reducer.combine.terms.iter().filter_map(binary).exactly_one().ok();
    operation.filter(|_| reducer.identity.len() == 1)
}

/// The words for those of a table's opcodes that are present, in the table's order.
fn lookup(table: &[(&str, &'static str)], opcodes: &[&str]) -> impl Iterator<Item = &'static str> {
    table.iter().filter(|(opcode, _)| opcodes.contains(opcode)).map(|&(_, word)| word)
}

impl Words {
    fn add(&mut self, nest: &Nest, opcodes: &[&str]) {
        let inputs = nest.reads().filter_map(|buffer| self.ancestries.get(&buffer).copied());
        let mut ancestry = inputs.fold(Ancestry::default(), Ancestry::join);
        ancestry.weights |= ancestry.maximum && opcodes.contains(&"exponential");
        ancestry.root |= ancestry.summed > 0 && (opcodes.contains(&"rsqrt") || opcodes.contains(&"sqrt"));
        if ancestry.root && volume(nest) >= ancestry.summed {
            self.main.push("norm");
            ancestry = Ancestry::default();
        }
        if opcodes.contains(&"gather") {
            self.main.push("gather");
        }
        // A reduction may take in the rounding of a product that was done before it.
        let product = lookup(&PRODUCTS, opcodes).next().filter(|_| !opcodes.contains(&"reduce"));
        match lookup(&ALGORITHMS, opcodes).next() {
            Some(algorithm) => self.main.push(algorithm),
            None => ancestry = self.add_kind(nest, product, ancestry),
        }
        for buffer in nest.writes() {
            let written = self.ancestries.entry(buffer).or_default();
            *written = written.join(ancestry);
        }
    }

    /// Takes the ancestry of a nest's operands, and gives that of its result.
    fn add_kind(&mut self, nest: &Nest, product: Option<&'static str>, operands: Ancestry) -> Ancestry {
        match (&nest.kind, product) {
            (Kind::Map | Kind::Network(_) | Kind::Scatter(_) | Kind::Remote(_), _) => operands,
            // A thin product is a reduction on the vector unit.
            (Kind::Contract { .. }, _) | (Kind::Reduce { .. }, Some(_)) => {
                let is_attention = operands.weights && operands.product && !self.is_loss;
                self.main.push(if is_attention { "attention" } else { product.unwrap_or("matmul") });
                Ancestry { product: true, ..Ancestry::default() }
            }
            (Kind::Reduce { reducer, .. }, None) => {
                let op = sole_operation(reducer);
                let (is_sum, is_maximum) = (op == Some(BinaryOp::Add), op == Some(BinaryOp::Maximum));
                if is_sum && operands.weights {
                    self.main.push("softmax");
                }
                self.reductions.push(match (is_sum, is_maximum) {
                    (true, _) => "sum",
                    (_, true) => "max",
                    (false, false) => "reduce",
                });
                let summed = if is_sum { volume(nest) } else { 0 };
                operands.join(Ancestry { summed, maximum: is_maximum, ..Ancestry::default() })
            }
        }
    }
}
