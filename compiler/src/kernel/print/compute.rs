//! The text of a kernel's axes, blocks, passes and formulas, and the defaults that it shares with the parser.

use std::fmt::{self, Formatter};

use cranelift_entity::{EntityRef, PrimaryMap};
use itertools::Itertools;
use smallvec::SmallVec;
use tpuc_tensor::ElementType;

use super::{clause, flag, list, unless_default};
use crate::graph::formula::{Formula, Reducer, Term, show_constant};
use crate::graph::is_float_word;
use crate::graph::map::Axis;
use crate::kernel::{Kernel, RefId, View};
use crate::plan::{Block, BlockDim, BlockId, Contraction, Job, KernelLoop, MxuMapping, Packing, Pass, Role, Source};
use crate::plan::{Scatter, Work, axis_or_none};

pub type Blocks = PrimaryMap<BlockId, Block>;

/// Every axis that has several blocks, in order.
pub fn default_grid(sizes: &[usize], extents: &[usize]) -> SmallVec<[(Axis, usize); 4]> {
    let blocks = sizes.iter().zip(extents).map(|(size, &extent)| size.div_ceil(extent.max(1)));
    Axis::all(sizes.len()).zip(blocks).filter(|&(_, blocks)| blocks > 1).collect()
}

pub fn default_lane(dims: &[BlockDim]) -> Option<Axis> {
    dims.iter().find(|dim| dim.is_lanes())?.index.as_axis()
}

/// The strides and the rows of a block that lies compactly. One with a sliding window has no default.
pub fn default_layout(block: &Block, extents: &[usize]) -> Option<(SmallVec<[usize; 6]>, usize)> {
    let is_plain = |dim: &BlockDim| {
        let extent = dim.index.as_axis().and_then(|axis| extents.get(axis.index()));
        dim.unit > 0 && extent.is_some_and(|&extent| extent > 0)
    };
    block.dims.iter().all(is_plain).then(|| block.strides(extents))
}

/// What `copy` stands for, if all its inputs are blocks.
pub fn copy_of(inputs: &[Source], blocks: &Blocks) -> Option<Formula> {
    let type_of = |input: &Source| match input {
        Source::Block(block) => blocks.get(*block).map(|block| block.ty),
        Source::Scalar(_) => None,
    };
    let types: Option<Vec<ElementType>> = inputs.iter().map(type_of).collect();
    types.map(Formula::copy)
}

pub fn write_declarations(f: &mut Formatter<'_>, kernel: &Kernel) -> fmt::Result {
    let (plan, grid) = (&kernel.plan, &kernel.grid);
    if !plan.sizes.is_empty() || !grid.extents.is_empty() {
        let extents = unless_default(&grid.extents, &plan.sizes).map(|extents| list(extents));
        writeln!(f, "  axes {}{}", list(&plan.sizes), clause("in blocks of", extents))?;
    }
    if !grid.axes.is_empty() || !default_grid(&plan.sizes, &grid.extents).is_empty() {
        let axes: Vec<String> = grid.axes.iter().map(|(axis, blocks)| format!("{blocks} along {axis}")).collect();
        writeln!(f, "  grid {}", list(&axes))?;
    }
    if grid.sum_steps != 1 {
        writeln!(f, "  sums over {} steps", grid.sum_steps)?;
    }
    if (kernel.cycles, kernel.idle_cycles) != (0, 0) {
        writeln!(f, "  cycles {}{}", kernel.cycles, clause("idle", unless_default(kernel.idle_cycles, 0)))?;
    }
    for (id, block) in &plan.blocks {
        let view = kernel.views[id].as_ref().map(|view| view_text(view, block, &grid.extents));
        writeln!(f, "  {id}: {}{}", block_text(block), clause("in", view))?;
    }
    if !kernel.private.is_empty() {
        writeln!(f, "  private {}", list(&kernel.private))?;
    }
    for (number, pass) in plan.passes.iter().enumerate() {
        write!(f, "  pass{number}:")?;
        write_pass(f, pass, &plan.blocks)?;
    }
    Ok(())
}

fn block_text(block: &Block) -> String {
    let dim_text = |dim: &BlockDim| match dim.unit {
        1 => dim.index.to_string(),
        unit => format!("{}/{unit}", dim.index),
    };
    let dims: Vec<String> = block.dims.iter().map(dim_text).collect();
    let lanes = clause("lanes", unless_default(block.lane, default_lane(&block.dims)).map(axis_or_none));
    let packing = match block.packing {
        Packing::Wide => String::new(),
        Packing::Along(axis) => format!(" packed {axis}"),
        Packing::Lanes => " folded".to_owned(),
        Packing::Part(part) => format!(" part {part}"),
    };
    let role = match block.role {
        Role::Data => "",
        Role::PartialSublanes => " partial",
        Role::Starts => " starts",
    };
    format!("{}{}{lanes}{packing}{role}{}", block.ty, list(&dims), clause("within", block.within))
}

fn view_text(view: &View, block: &Block, extents: &[usize]) -> String {
    let (default_strides, default_rows) = default_layout(block, extents).unzip();
    let row = clause("from row", (view.row.constant() != Some(0)).then_some(&view.row));
    let strides = clause("strides", (default_strides.as_ref() != Some(&view.strides)).then(|| list(&view.strides)));
    let rows = clause("rows", (default_rows != Some(view.rows)).then_some(view.rows));
    let clipped = clause("clipped", (!view.clipped.is_empty()).then(|| list(&view.clipped)));
    format!("{}{row}{strides}{rows}{clipped}", view.reference)
}

fn write_pass(f: &mut Formatter<'_>, pass: &Pass, blocks: &Blocks) -> fmt::Result {
    if !pass.axes.is_empty() {
        write!(f, " {}", list(&pass.axes))?;
    }
    write!(f, "{}{}", clause("lanes", pass.lane), clause("rows", pass.row))?;
    match &pass.job {
        Job::Transpose { from, to } => writeln!(f, " transpose {from} -> {to}"),
        Job::Contract(Contraction { rows, weights, sums, depth, summed }) => {
            writeln!(f, " contract {rows}, {weights} -> {sums} over {} depth {depth}", list(summed))
        }
        Job::Vector(works) => {
            writeln!(f, " {{")?;
            for work in works {
                writeln!(f, "    {} = {}", work.writes().iter().format(", "), work_text(work, blocks))?;
            }
            writeln!(f, "  }}")
        }
    }
}

fn work_text(work: &Work, blocks: &Blocks) -> String {
    match work {
        Work::Map { formula, inputs, outputs: _ } => application(formula, inputs, blocks),
        Work::Accumulate { formula, inputs, reducer, axes, partials: _ } => {
            let terms = application(formula, inputs, blocks);
            format!("accumulate {terms} over {} by {}", list(axes), reducer_text(reducer))
        }
        Work::Network { formula, inputs, network, axis, length, outputs: _ } => {
            format!("network {} along {axis} of {length} by {}", application(formula, inputs, blocks), exact(network))
        }
        Work::Scatter(Scatter { formula, inputs, combine, rows, updates, target: _, along }) => {
            let operands = application(formula, inputs, blocks);
            format!("scatter {operands} over {updates} to {rows} along {along} by {}", exact(combine))
        }
        Work::Finish { reducer, partials, across_lanes, outputs: _ } => {
            let across_lanes = flag("across lanes", *across_lanes);
            format!("finish({}){across_lanes} by {}", partials.iter().format(", "), reducer_text(reducer))
        }
    }
}

fn application(formula: &Formula, inputs: &[Source], blocks: &Blocks) -> String {
    let input_text = |input: &Source| match input {
        Source::Block(block) => block.to_string(),
        Source::Scalar(operand) => RefId::new(operand.index()).to_string(),
    };
    let is_copy = copy_of(inputs, blocks).as_ref() == Some(formula);
    let function = if is_copy { "copy".to_owned() } else { exact(formula) };
    format!("{function}({})", inputs.iter().map(input_text).format(", "))
}

fn reducer_text(reducer: &Reducer) -> String {
    let mut types = reducer.combine.outputs.iter().filter_map(|&output| reducer.combine.terms.get(output));
    let mut identity = Vec::new();
    for &bits in &reducer.identity {
        let ty = types.next().map_or(ElementType::U32, |&(ty, _)| ty);
        identity.push(format!("{ty} {}", constant(ty, bits)));
    }
    format!("{} from {}", exact(&reducer.combine), list(&identity))
}

/// A NaN is given by its bits, since there are many.
fn constant(ty: ElementType, bits: u32) -> String {
    if is_float_word(ty) && f32::from_bits(bits).is_nan() { format!("{bits:#x}") } else { show_constant(ty, bits) }
}

/// A formula with every term and its type, where its `Display` shows only the arithmetic.
pub fn exact(formula: &Formula) -> String {
    let names = |terms: &[usize]| terms.iter().map(|term| format!("t{term}")).join(", ");
    let mut text = "{".to_owned();
    for (position, (ty, term)) in formula.terms.iter().enumerate() {
        let value = match term {
            Term::Input(input) => format!("x{input}"),
            Term::Constant(bits) => constant(*ty, *bits),
            Term::Iota(index) => format!("iota({index})"),
            Term::Apply(prim, operands) => format!("{prim}({})", names(operands)),
        };
        text += &format!("t{position} = {ty} {value}; ");
    }
    text + &names(&formula.outputs) + "}"
}

pub fn write_loop(f: &mut Formatter<'_>, work: &KernelLoop) -> fmt::Result {
    let KernelLoop { pass, has_prologue, has_epilogue, mxu, period, is_late } = work;
    write!(f, "compute pass{pass}{}{}", flag("prologue", *has_prologue), flag("epilogue", *has_epilogue))?;
    write!(f, "{}{}", clause("period", unless_default(*period, 1)), flag("late", *is_late))?;
    mxu.as_ref().map_or(Ok(()), |mapping| write_mxu_mapping(f, mapping))
}

fn write_mxu_mapping(f: &mut Formatter<'_>, mapping: &MxuMapping) -> fmt::Result {
    let MxuMapping { unroll, tile, members, is_one_go, row_splits, interval, tail_share } = mapping;
    write!(f, " mxu(unroll {} tile {}{}", list(unroll), list(&tile.units), clause("stacked", tile.stacked))?;
    write!(f, "{}", clause("paired", tile.paired))?;
    write!(f, "{}", clause("members", unless_default(*members, 1)))?;
    write!(f, "{}", clause("row_splits", unless_default(*row_splits, 1)))?;
    write!(f, "{}", flag("one_go", *is_one_go))?;
    write!(f, "{}", clause("interval", unless_default(*interval, 0.0)))?;
    write!(f, "{})", clause("tail_share", unless_default(*tail_share, 0.0)))
}
