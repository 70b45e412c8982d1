//! Finds the elements that a mask hides from a softmax, which nothing need compute.
//!
//! Forwards, a mask made of iotas or written as a constant cuts an array into cells. A cell that is filled with -1e30
//! or less *sinks*, and the exponential makes it *vanish*; it stays so through the products of a softmax and of its
//! gradient. Backwards, an operand is not needed where the result has sunk or vanished whatever it holds.

use std::cell::RefCell;
use std::collections::HashMap;

use cranelift_entity::SecondaryMap;
use tpuc_tensor::{ElementType, Shape, Tensor};

use super::flat::{ArrayId, Flat, Origin, reshaped_axes};
use super::piecewise::{Area, Linear, Piecewise};
use crate::eval::scalar;
use crate::ir::axes::inverse;
use crate::ir::{BinaryOp, CompareDirection, Op, UnaryOp};

/// The greatest fill that hides a score, as the machine's rules have it.
const GREATEST_FILL: f64 = -1e30;

/// What is known of the elements of one cell.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Unknown,
    /// Their bits.
    Constant(u64),
    Sunk,
    Vanished,
}

#[derive(Clone, Default)]
enum Fact {
    #[default]
    Nothing,
    /// Each element is this function of its position.
    Position(Linear),
    Cells(Piecewise<Cell>),
}

pub struct Masks<'a> {
    flat: &'a Flat<'a>,
    facts: SecondaryMap<ArrayId, Fact>,
    /// Where an array is needed, if that is not everywhere.
    needed: SecondaryMap<ArrayId, Option<Piecewise<bool>>>,
    shares: RefCell<HashMap<Area, f64>>,
}

impl<'a> Masks<'a> {
    pub fn of(flat: &'a Flat<'a>) -> Masks<'a> {
        let (facts, needed, shares) = Default::default();
        let mut masks = Masks { flat, facts, needed, shares };
        for id in flat.arrays.keys() {
            masks.facts[id] = masks.fact(id).unwrap_or_default();
        }
        masks.find_needed();
        masks
    }

    /// The bits of every element, if they are known and all the same.
    pub fn constant(&self, id: ArrayId) -> Option<u64> {
        let Fact::Cells(cells) = &self.facts[id] else { return None };
        if let Cell::Constant(bits) = cells.as_uniform()? { Some(bits) } else { None }
    }

    /// Each element of an integer array as a function of its position. A constant is one too.
    pub fn position(&self, id: ArrayId) -> Option<Linear> {
        let element = self.flat[id].shape.element;
        match &self.facts[id] {
            Fact::Position(position) => Some(position.clone()),
            _ if element.is_integer() => element.to_integer(self.constant(id)?).try_into().ok().map(Linear::constant),
            _ => None,
        }
    }

    /// The share of an array that is not hidden from all its users.
    pub fn needed_share(&self, id: ArrayId) -> f64 {
        self.needed[id].as_ref().map_or(1.0, |needed| self.share(needed.clone(), id))
    }

    /// The share of an array that is needed, and is not known without its operands' values.
    pub fn computed_share(&self, id: ArrayId) -> f64 {
        match &self.facts[id] {
            Fact::Nothing => self.needed_share(id),
            Fact::Position(_) => 0.0,
            Fact::Cells(cells) => self.needed_share(id).min(self.share(cells.map(|cell| cell == Cell::Unknown), id)),
        }
    }

    /// The share of an array that can count in a sum or in a maximum.
    pub fn visible_share(&self, id: ArrayId) -> f64 {
        self.visible(id).map_or(1.0, |visible| self.share(visible, id))
    }

    fn share(&self, cells: Piecewise<bool>, id: ArrayId) -> f64 {
        if let Some(is_set) = cells.as_uniform() {
            return if is_set { 1.0 } else { 0.0 };
        }
        let mut shares = self.shares.borrow_mut();
        *shares.entry(Area::new(cells, self.flat.dims(id))).or_insert_with_key(|area| area.share().unwrap_or(1.0))
    }

    /// Where an array has neither sunk nor vanished, if it has somewhere and not everywhere.
    fn visible(&self, id: ArrayId) -> Option<Piecewise<bool>> {
        let Fact::Cells(cells) = &self.facts[id] else { return None };
        let element = self.flat[id].shape.element;
        let visible = cells.map(|cell| cell != Cell::Vanished && !has_sunk(cell, element));
        visible.as_uniform().is_none().then_some(visible)
    }

    fn fact(&self, id: ArrayId) -> Option<Fact> {
        let (op, operands) = self.flat.computed(id)?;
        let shape = self.flat[id].shape;
        if let Some(position) = self.new_position(op, operands).filter(|position| fits(position, shape)) {
            return Some(Fact::Position(position));
        }
        match op {
            Op::Constant(tensor) => cells_of_constant(tensor).map(Fact::Cells),
            Op::Compare { direction, .. } if let Some(cells) = self.compared(*direction, operands) => {
                Some(Fact::Cells(cells))
            }
            _ if scalar::is_elementwise(op) => self.elementwise(op, operands, shape.element).map(Fact::Cells),
            _ => {
                let operand = *operands.first()?;
                match &self.facts[operand] {
                    Fact::Nothing => None,
                    Fact::Position(position) => position
                        .substituted(&operand_index(op, self.flat.dims(operand), &shape.dims)?)
                        .map(Fact::Position),
                    Fact::Cells(cells) => {
                        cells.substituted(&operand_index(op, self.flat.dims(operand), &shape.dims)?).map(Fact::Cells)
                    }
                }
            }
        }
    }

    fn new_position(&self, op: &Op, operands: &[ArrayId]) -> Option<Linear> {
        let operand = |number: usize| self.position(operands[number]);
        let position = match op {
            Op::Iota { dimension } => Linear::axis(*dimension),
            Op::Constant(tensor) => position_of_constant(tensor)?,
            Op::Convert => operand(0)?,
            Op::Unary(UnaryOp::Negate) => Linear::default().plus(-1, &operand(0)?)?,
            Op::Binary(BinaryOp::Add) => operand(0)?.plus(1, &operand(1)?)?,
            Op::Binary(BinaryOp::Subtract) => operand(0)?.plus(-1, &operand(1)?)?,
            Op::Binary(BinaryOp::Multiply) => {
                let scaled = |side: usize| Linear::default().plus(operand(side)?.as_constant()?, &operand(1 - side)?);
                scaled(0).or_else(|| scaled(1))?
            }
            _ => return None,
        };
        position.as_constant().is_none().then_some(position)
    }

    fn compared(&self, direction: CompareDirection, operands: &[ArrayId]) -> Option<Piecewise<Cell>> {
        let difference = self.position(operands[0])?.plus(-1, &self.position(operands[1])?)?;
        let is_positive = Piecewise::split(difference.clone().plus(1, &Linear::constant(-1))?, false, true);
        let is_negative = Piecewise::split(difference, true, false);
        Piecewise::overlay(&[&is_negative, &is_positive], |sides| {
            let (is_less, is_greater) = (sides[0], sides[1]);
            let holds = match direction {
                CompareDirection::Lt => is_less,
                CompareDirection::Ge => !is_less,
                CompareDirection::Gt => is_greater,
                CompareDirection::Le => !is_greater,
                CompareDirection::Ne => is_less || is_greater,
                CompareDirection::Eq => !is_less && !is_greater,
            };
            Cell::Constant(holds.into())
        })
    }

    fn elementwise(&self, op: &Op, operands: &[ArrayId], result: ElementType) -> Option<Piecewise<Cell>> {
        let cells = |id: ArrayId| if let Fact::Cells(cells) = &self.facts[id] { Some(cells) } else { None };
        operands.iter().find_map(|&operand| cells(operand))?;
        let unknown = Piecewise::uniform(Cell::Unknown);
        let layers: Vec<&Piecewise<Cell>> = operands.iter().map(|&id| cells(id).unwrap_or(&unknown)).collect();
        let from = self.flat[operands[0]].shape.element;
        Piecewise::overlay(&layers, |cells| apply(op, from, result, cells)).filter(|cells| *cells != unknown)
    }

    /// An array is needed where any of its users needs it.
    fn find_needed(&mut self) {
        let mut is_used: SecondaryMap<ArrayId, bool> = SecondaryMap::new();
        let mut is_needed_whole: SecondaryMap<ArrayId, bool> = SecondaryMap::new();
        let of_loops =
            self.flat.loops.values().flat_map(|each| &each.variables).flat_map(|each| [each.initial, each.next]);
        for id in of_loops.chain(self.flat.results.iter().copied()) {
            is_needed_whole[id] = true;
        }
        for (id, array) in self.flat.arrays.iter().rev() {
            if is_needed_whole[id] {
                self.needed[id] = None;
            } else if !is_used[id] {
                continue;
            }
            let (operands, needed) = match &array.origin {
                Origin::Computed { op, operands, .. } => (operands.clone(), self.needed_of_operands(id, op, operands)),
                Origin::DependsOn(operands) => (operands.clone(), None),
                Origin::Merged { branches, .. } => (branches.iter().map(|branch| branch.1).collect(), None),
                Origin::Parameter | Origin::Carried { .. } | Origin::LoopEnd(_) | Origin::LoopResult { .. } => continue,
            };
            for operand in operands {
                // The condition of a select, and the bounds of a clamp, may be scalars.
                let needed = needed.as_ref().filter(|_| !self.flat.dims(operand).is_empty());
                self.needed[operand] = match (needed, &self.needed[operand]) {
                    (Some(new), Some(old)) => Piecewise::overlay(&[new, old], |cells| cells[0] || cells[1]),
                    (new, _) => new.cloned(),
                };
                is_used[operand] = true;
                is_needed_whole[operand] |= self.needed[operand].is_none();
            }
        }
    }

    /// Where an instruction needs its operands, if that is not everywhere.
    fn needed_of_operands(&self, id: ArrayId, op: &Op, operands: &[ArrayId]) -> Option<Piecewise<bool>> {
        if scalar::is_elementwise(op) {
            return match (self.visible(id), &self.needed[id]) {
                (Some(visible), Some(needed)) => Piecewise::overlay(&[&visible, needed], |cells| cells[0] && cells[1]),
                (visible, needed) => visible.or(needed.clone()),
            };
        }
        let needed = self.needed[id].as_ref()?;
        let (from, to) = (self.flat.dims(*operands.first()?), self.flat.dims(id));
        let operand_axes: Vec<Option<usize>> = match op {
            Op::Broadcast { dimensions } => {
                (0..to.len()).map(|axis| dimensions.iter().position(|&at| at == axis)).collect()
            }
            Op::Transpose { permutation } => permutation.iter().copied().map(Some).collect(),
            Op::Reshape => reshaped_axes(to, from),
            _ => return None,
        };
        needed.substituted(&|axis| operand_axes[axis].map(Linear::axis))
    }
}

/// For an operation that only moves elements: the operand's index along each dimension, in the result's axes.
fn operand_index(op: &Op, from: &[usize], to: &[usize]) -> Option<impl Fn(usize) -> Option<Linear> + use<>> {
    let along = |axis: usize, first: usize, step: i64| Linear::constant(first as i64).plus(step, &Linear::axis(axis));
    let indices: Vec<Option<Linear>> = match op {
        Op::Broadcast { dimensions } => dimensions.iter().map(|&axis| along(axis, 0, 1)).collect(),
        Op::Transpose { permutation } => inverse(permutation).into_iter().map(|axis| along(axis, 0, 1)).collect(),
        Op::Slice(ranges) => {
            ranges.iter().enumerate().map(|(axis, range)| along(axis, range.start, range.stride as i64)).collect()
        }
        Op::Reshape => reshaped_axes(from, to).into_iter().map(|axis| along(axis?, 0, 1)).collect(),
        _ => return None,
    };
    let is_reshaped_unit: Vec<bool> = from.iter().map(|&size| size == 1 && *op == Op::Reshape).collect();
    Some(move |axis: usize| if is_reshaped_unit[axis] { Some(Linear::constant(0)) } else { indices[axis].clone() })
}

/// Whether an integer array can hold these values without wrapping round.
fn fits(position: &Linear, shape: &Shape) -> bool {
    let (element, (least, most)) = (shape.element, position.bounds(&shape.dims));
    let holds = |value: i128| element.to_integer(value as u64 & element.mask()) == value;
    element.is_integer() && holds(least) && holds(most)
}

fn has_sunk(cell: Cell, element: ElementType) -> bool {
    match cell {
        Cell::Constant(bits) => element.is_float() && element.to_f64(bits) <= GREATEST_FILL,
        Cell::Sunk => true,
        Cell::Unknown | Cell::Vanished => false,
    }
}

/// What an elementwise operation gives in one cell. `from` is the type of its first operand.
fn apply(op: &Op, from: ElementType, to: ElementType, cells: &[Cell]) -> Cell {
    use {BinaryOp::*, Cell::*};
    let bits = |number: usize| match cells.get(number) {
        Some(&Constant(bits)) => Some(bits),
        Some(_) => None,
        None => Some(0),
    };
    if let (Some(a), Some(b), Some(c)) = (bits(0), bits(1), bits(2)) {
        return Constant(scalar::apply(op, from, to, [a, b, c]));
    }
    let sunk = |cell: Cell| has_sunk(cell, to);
    let is_zero = |cell: Cell| {
        cell == Vanished || matches!(cell, Constant(bits) if to != ElementType::C64 && to.to_f64(bits) == 0.0)
    };
    let is_positive = |cell: Cell| matches!(cell, Constant(bits) if to != ElementType::C64 && to.to_f64(bits) > 0.0);
    match (op, cells) {
        (Op::Select, &[_, yes, no]) if is_zero(yes) && is_zero(no) && cells.contains(&Vanished) => Vanished,
        (Op::Select, &[Constant(condition), yes, no]) => [no, yes][usize::from(condition != 0)],
        (Op::Select, &[_, yes, no]) if sunk(yes) && sunk(no) => Sunk,
        (Op::Select, &[_, yes, no]) if yes == no => yes,
        (Op::Binary(And | Multiply), _) if !to.is_inexact() && cells.contains(&Constant(0)) => Constant(0),
        (Op::Binary(Or), _) if to == ElementType::Pred && cells.contains(&Constant(1)) => Constant(1),
        (Op::Convert, &[cell]) if to.is_float() => cell,

        (Op::Binary(Add | Minimum), &[a, b]) if sunk(a) || sunk(b) => Sunk,
        (Op::Binary(Subtract), &[a, _]) if sunk(a) => Sunk,
        (Op::Binary(Multiply | Divide), &[a, b]) if sunk(a) && is_positive(b) => Sunk,
        (Op::Binary(Multiply), &[a, b]) if is_positive(a) && sunk(b) => Sunk,
        (Op::Unary(UnaryOp::Exponential | UnaryOp::Exp2), &[Sunk]) => Vanished,

        (Op::Binary(Multiply), _) if cells.contains(&Vanished) => Vanished,
        (Op::Binary(Divide), &[Vanished, _]) | (Op::Unary(UnaryOp::Negate), &[Vanished]) => Vanished,
        (Op::Binary(Add | Subtract), &[a, b]) if is_zero(a) && is_zero(b) => Vanished,
        _ => Unknown,
    }
}

/// A constant whose elements are all the same, or a matrix that changes only from one band of diagonals to the next.
fn cells_of_constant(tensor: &Tensor) -> Option<Piecewise<Cell>> {
    let shape = tensor.shape();
    let bits = |at: usize| tensor.bits_at(at);
    if (1..shape.element_count()).all(|at| bits(at) == bits(0)) {
        return (shape.element_count() > 0).then(|| Piecewise::uniform(Cell::Constant(bits(0))));
    }
    let axes: Vec<usize> = (0..shape.rank()).filter(|&axis| shape.dims[axis] > 1).collect();
    let &[row_axis, column_axis] = &axes[..] else { return None };
    let (rows, columns) = (shape.dims[row_axis], shape.dims[column_axis]);
    if !(columns..rows * columns).all(|at| at % columns == 0 || bits(at) == bits(at - columns - 1)) {
        return None;
    }
    // Diagonal `d` is where the row less the column is `d`.
    let on_diagonal = |d: i64| Cell::Constant(if d < 0 { bits(-d as usize) } else { bits(d as usize * columns) });
    let diagonal = Linear::axis(row_axis).plus(-1, &Linear::axis(column_axis))?;
    let mut cells = Piecewise::uniform(on_diagonal(1 - columns as i64));
    for d in (2 - columns as i64..rows as i64).filter(|&d| on_diagonal(d) != on_diagonal(d - 1)) {
        let from_here =
            Piecewise::split(diagonal.clone().plus(1, &Linear::constant(-d))?, Cell::Unknown, on_diagonal(d));
        cells = Piecewise::overlay(&[&cells, &from_here], |both| both[usize::from(both[1] != Cell::Unknown)])?;
    }
    Some(cells)
}

/// JAX writes an `arange` that it has worked on in NumPy as a constant.
fn position_of_constant(tensor: &Tensor) -> Option<Linear> {
    let shape = tensor.shape();
    let mut axes = (0..shape.rank()).filter(|&axis| shape.dims[axis] > 1);
    let (Some(axis), None) = (axes.next(), axes.next()) else { return None };
    if !shape.element.is_integer() || shape.element_count() == 0 {
        return None;
    }
    let value = |at: usize| shape.element.to_integer(tensor.bits_at(at));
    let (first, step) = (value(0), value(1) - value(0));
    let is_even = (2..shape.dims[axis]).all(|at| value(at) == first + step * at as i128);
    Linear::constant(first.try_into().ok()?).plus(step.try_into().ok()?, &Linear::axis(axis)).filter(|_| is_even)
}
