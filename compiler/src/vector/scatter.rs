//! The loop of a scatter: for each update, load the row that it names, combine, and store the row again.
//!
//! An update may name the row that the one before it wrote, so each waits for that store. An iteration takes several vregs
//! along the columns, which do not wait for each other.

use tpuc_isa::{LANES, Opcode};

use super::element::Element;
use super::frame::Frame;
use super::ir::Arg;
use super::sweep::{Position, Sweep};
use crate::graph::map::Dims;
use crate::plan::{Pass, Scatter};

/// So many changes of a row leave the scalar slots time for the loop's own work.
const ROWS_IN_AN_ITERATION: usize = 8;
/// With a long formula, an iteration takes fewer, to keep within about so many operations.
const MOST_OPERATIONS: usize = 128;

pub fn scatter_loop<'a>(frame: &'a Frame, pass: &Pass, scatter: &Scatter) -> Sweep<'a> {
    let (columns, extents) = (pass.lane.expect("a scatter's columns lie on the lanes"), &frame.grid.extents);
    let divisor = |of: usize, most: usize| (1..=most).rfind(|&count| of.is_multiple_of(count)).unwrap_or(1);
    let rows = ROWS_IN_AN_ITERATION.min(MOST_OPERATIONS / pass.works()[0].cost().max(1));
    let tiles = divisor(extents[columns].div_ceil(LANES), rows);
    let mut unroll = Dims::from_elem(1, extents.len());
    (unroll[columns], unroll[scatter.updates]) = (tiles * LANES, divisor(extents[scatter.updates], rows / tiles));

    let sweep = Sweep::new(frame, pass.axes.iter().copied(), &unroll);
    for update in 0..unroll[scatter.updates] {
        let first = sweep.origin(pass.lane, None).moved(Some(scatter.updates), update);
        let row = named_row(&sweep, scatter, &first);
        for position in sweep.positions(&first, [(columns, unroll[columns], LANES)]) {
            let operands = sweep.evaluate_on(&scatter.formula, &scatter.inputs, &position);
            sweep.change_row(scatter.target, &position, row, |present| {
                let input = |number: usize| number.checked_sub(1).map_or(Element::Word(present), |at| operands[at]);
                sweep.b.exact_word(sweep.evaluate(&scatter.combine, &position, input)[0])
            });
        }
    }
    sweep
}

/// The spare row, for an update that is left out or lies past the edge of the last block.
fn named_row(sweep: &Sweep, scatter: &Scatter, position: &Position) -> Arg {
    let (b, update) = (&sweep.b, position.at[scatter.updates]);
    let (varying, first_row) = sweep.frame.base(b, scatter.rows);
    let first_word = b.sadd(b.smul(varying, LANES), sweep.index(scatter.updates));
    let mut row = b.pure(Opcode::SLoad, &[b.sadd(first_word, first_row * LANES + update)]);
    if let Some(left) = sweep.elements_left(scatter.updates, update + 1) {
        let is_past_the_edge = b.pure(Opcode::SShrS, &[b.ssub(left, update + 1), 31.into()]);
        row = b.pure(Opcode::SOr, &[row, is_past_the_edge]);
    }
    b.pure(Opcode::SMinU, &[row, sweep.frame.plan.sizes[scatter.along].into()])
}
