//! Elementwise work and reductions: on one vreg, and in a loop of their own.
//!
//! The works of a pass run one after another on each vreg, and hand their values on in registers. A reduction's terms
//! meet in [`Accumulators`] for as long as an iteration stays on one vreg of the result, and are then flushed to the
//! partial results in VMEM. Padding along a reduced axis is replaced by the identity first, since it may hold anything.

use itertools::Itertools;
use tpuc_frontend::ir::BinaryOp;
use tpuc_isa::{LANES, Opcode, Opcode::*, SUBLANES};
use tpuc_tensor::ElementType;

use super::access::ALL_SUBLANES;
use super::element::Element;
use super::frame::Frame;
use super::ir::{Arg, Pace};
use super::sweep::{Position, Sweep, in_order};
use crate::cost::OpCounts;
use crate::graph::formula::{Formula, Prim, Reducer, Term};
use crate::graph::map::{Affine, Axis};
use crate::hashing::FxIndexMap;
use crate::plan::{BlockId, LaneReduction, Pass, Role, Source, Walk, Work};

/// A vreg of each of a reduction's blocks.
type Partials<'a> = (&'a [BlockId], Position);

/// What an iteration holds in registers for the blocks of partial results, and has not yet added to them.
#[derive(Default)]
pub struct Accumulators<'a> {
    values: FxIndexMap<Partials<'a>, (&'a Reducer, Vec<Element>)>,
    /// Lane reductions go to the XLUs in turn.
    xlu_uses: usize,
}

impl Sweep<'_> {
    pub fn evaluate(&self, formula: &Formula, position: &Position, input: impl Fn(usize) -> Element) -> Vec<Element> {
        let values = formula.evaluate(|ty, term, operands: &[(ElementType, Element)]| {
            let element = match term {
                Term::Input(number) => input(*number),
                Term::Constant(bits) => Element::Word((*bits).into()),
                Term::Iota(index) => {
                    let (shared, offset) = self.iota(index, position);
                    Element::Word(self.b.add(shared, offset))
                }
                // The offset moves to the other side, where it costs nothing.
                Term::Apply(prim @ Prim::Compare(_), sides)
                    if let Some(difference) = index_difference(formula, sides, &self.frame.plan.sizes) =>
                {
                    let (shared, offset) = self.iota(&difference, position);
                    self.b.apply(*prim, ElementType::S32, ty, &[shared, (-offset).into()].map(Element::Word))
                }
                Term::Apply(prim, _) => {
                    let elements: smallvec::SmallVec<[Element; 3]> = operands.iter().map(|operand| operand.1).collect();
                    self.b.apply(*prim, operands[operands.len() - 1].0, ty, &elements)
                }
            };
            (ty, element)
        });
        values.into_iter().map(|value| value.1).collect()
    }

    pub fn evaluate_on(&self, formula: &Formula, inputs: &[Source], position: &Position) -> Vec<Element> {
        self.evaluate(formula, position, |number| match inputs[number] {
            Source::Block(block) => self.load(block, position),
            Source::Scalar(operand) => Element::Word(self.b.splat(self.frame.scalar(&self.b, operand))),
        })
    }

    fn combine(&self, reducer: &Reducer, position: &Position, a: &[Element], b: &[Element]) -> Vec<Element> {
        let input = |number: usize| if number < a.len() { a[number] } else { b[number - a.len()] };
        self.evaluate(&reducer.combine, position, input)
    }

    pub fn work<'w>(&self, works: &'w [Work], position: &Position, accumulators: &mut Accumulators<'w>) {
        for work in works {
            let results = match work {
                Work::Map { formula, inputs, .. } => self.evaluate_on(formula, inputs, position),
                Work::Finish { reducer, partials, across_lanes, .. } => {
                    self.finish(reducer, partials, *across_lanes, position, &mut accumulators.xlu_uses)
                }
                Work::Network { formula, inputs, network, axis, length, outputs } => {
                    // The first position along the axis does the work of all.
                    if position.at[*axis] == 0 {
                        let positions = (0..*length).map(|along| position.moved(Some(*axis), along)).collect_vec();
                        self.network((formula, inputs), network, &positions, outputs);
                    }
                    continue;
                }
                Work::Scatter(_) => unreachable!("a scatter has a loop of its own"),
                Work::Accumulate { formula, inputs, reducer, axes, partials } => {
                    let mut values = self.evaluate_on(formula, inputs, position);
                    let mut place = position.clone();
                    for &axis in axes {
                        place.at[axis] = 0;
                        let Some(is_real) = self.is_real(axis, position) else { continue };
                        for (value, &identity) in values.iter_mut().zip(&reducer.identity) {
                            *value = self.b.choose(is_real, *value, Element::Word(identity.into()));
                        }
                    }
                    let earlier = accumulators.values.entry((partials, place));
                    earlier
                        .and_modify(|earlier| earlier.1 = self.combine(reducer, position, &earlier.1, &values))
                        .or_insert((reducer, values));
                    continue;
                }
            };
            for (&block, element) in work.writes().iter().zip(results) {
                self.store(block, position, element);
            }
        }
    }

    fn network(
        &self,
        (formula, inputs): (&Formula, &[Source]),
        network: &Formula,
        positions: &[Position],
        outputs: &[BlockId],
    ) {
        let operands = positions.iter().flat_map(|position| self.evaluate_on(formula, inputs, position)).collect_vec();
        let results = self.evaluate(network, &positions[0], |number| operands[number]);
        for (position, results) in positions.iter().zip(results.chunks(outputs.len())) {
            for (&block, &element) in outputs.iter().zip(results) {
                self.store(block, position, element);
            }
        }
    }

    /// Adds the accumulators to their blocks.
    pub fn flush(&self, accumulators: &mut Accumulators) {
        for ((partials, position), (reducer, values)) in accumulators.values.drain(..) {
            let load = |&block: &BlockId| Element::Word(self.load_partial(block, &position, ALL_SUBLANES));
            let held = partials.iter().map(load).collect_vec();
            for (&block, element) in partials.iter().zip(self.combine(reducer, &position, &held, &values)) {
                self.store_partial(block, &position, self.b.exact_word(element));
            }
        }
    }

    /// Reduces within a vreg, which leaves the result in every sublane or lane.
    fn finish(
        &self,
        reducer: &Reducer,
        partials: &[BlockId],
        across_lanes: bool,
        position: &Position,
        xlu_uses: &mut usize,
    ) -> Vec<Element> {
        let (b, plan) = (&self.b, self.frame.plan);
        let taken = |(&block, &identity): (&BlockId, &u32)| self.take_partial(block, position, identity);
        let mut values = partials.iter().zip(&reducer.identity).map(taken).collect_vec();
        if plan.blocks[partials[0]].role == Role::PartialSublanes {
            for round in 0..SUBLANES.ilog2() {
                let rotate = |&value: &Element| b.pure(VRotateSublanes, &[b.exact_word(value), (1u32 << round).into()]);
                let rotated = values.iter().map(rotate).map(Element::Word).collect_vec();
                values = self.combine(reducer, position, &values, &rotated);
            }
        }
        if across_lanes {
            values = self.reduce_lanes(LaneReduction::of(plan, reducer, partials), reducer, values, position, xlu_uses);
            b.set_epoch(b.epoch() + 1);
        }
        values
    }

    /// Leaves the identity behind, if a later step starts from it.
    fn take_partial(&self, block: BlockId, position: &Position, identity: u32) -> Element {
        let (grid, plan) = (self.frame.grid, self.frame.plan);
        if grid.period(|axis| plan.blocks[block].uses(axis)) == grid.steps() {
            return self.load(block, position);
        }
        let words = self.load_partial(block, position, ALL_SUBLANES);
        self.store_partial(block, position, identity.into());
        Element::Word(words)
    }

    fn reduce_lanes(
        &self,
        way: LaneReduction,
        reducer: &Reducer,
        mut values: Vec<Element>,
        position: &Position,
        xlu_uses: &mut usize,
    ) -> Vec<Element> {
        let b = &self.b;
        let mut through_xlu = |opcode: Opcode, args: &[Arg]| {
            *xlu_uses += 1;
            b.through(opcode, (*xlu_uses - 1) % self.frame.target.xlus as usize, args)
        };
        let mut moved = |opcode: Opcode, values: &[Element], lanes: usize| -> Vec<Element> {
            let words = values.iter().map(|&value| through_xlu(opcode, &[b.exact_word(value), lanes.into()]));
            words.map(Element::Word).collect()
        };
        match way {
            LaneReduction::Float(op) => vec![Element::Word(through_xlu(xlu_reduction(op), &[b.word(values[0])]))],
            LaneReduction::Pred(op) => {
                let extreme = through_xlu(xlu_reduction(op), &[b.to_float(b.word(values[0]))]);
                vec![Element::Word(b.to_int(extreme))]
            }
            LaneReduction::Broadcasts { lanes } => {
                let each = (0..lanes).map(|lane| moved(XluBroadcast, &values, lane));
                each.reduce(|earlier, later| self.combine(reducer, position, &earlier, &later)).unwrap_or_default()
            }
            LaneReduction::Rotations { rounds } => {
                for round in 0..rounds {
                    values = self.combine(reducer, position, &values, &moved(XluRotate, &values, 1 << round));
                }
                if rounds < LANES.ilog2() { moved(XluBroadcast, &values, 0) } else { values }
            }
        }
    }
}

/// For a sum, a maximum or a minimum.
fn xlu_reduction(op: BinaryOp) -> Opcode {
    match op {
        BinaryOp::Maximum => XluMaxF,
        BinaryOp::Minimum => XluMinF,
        BinaryOp::Add => XluSumF,
        other @ (BinaryOp::And
        | BinaryOp::Atan2
        | BinaryOp::Divide
        | BinaryOp::Multiply
        | BinaryOp::Or
        | BinaryOp::Power
        | BinaryOp::Remainder
        | BinaryOp::ShiftLeft
        | BinaryOp::ShiftRightArithmetic
        | BinaryOp::ShiftRightLogical
        | BinaryOp::Subtract
        | BinaryOp::Xor) => unreachable!("the XLU has no reduction by {other:?}"),
    }
}

/// The first of two terms less the second, if both are indices and too small to wrap around.
fn index_difference(formula: &Formula, sides: &[usize], sizes: &[usize]) -> Option<Affine> {
    let index = |side: usize| match &formula.terms[sides[side]] {
        (ty, _) if *ty != ElementType::S32 => None,
        (_, Term::Iota(index)) => Some(index.clone()),
        (_, Term::Constant(bits)) => Some(Affine::constant((*bits as i32).into())),
        (_, Term::Input(_) | Term::Apply(..)) => None,
    };
    let is_small = |index: &Affine| {
        let (least, most) = index.bounds(sizes);
        -1 << 28 < least && most < 1 << 28
    };
    Some(index(0).filter(is_small)?.add_scaled(&index(1).filter(is_small)?, -1))
}

/// It takes at least `least_trips`, if it has the vregs for that.
pub fn vector_loop<'a>(frame: &'a Frame, pass: &Pass, order: &[Axis], least_trips: usize) -> Sweep<'a> {
    let mut walk = Walk::of(frame.plan, pass, OpCounts::of(frame.plan, pass).cycles(frame.target));
    walk.shorten_iterations(&frame.grid.extents, least_trips);
    let unroll = walk.unroll(&frame.grid.extents);
    let span = |axis: Axis| (axis, unroll[axis], walk.units[axis]);
    let share_results = |a: &Position, b: &Position| {
        walk.axes.iter().all(|&axis| walk.reduced.contains(&axis) || a.at[axis] == b.at[axis])
    };
    let mut sweep = Sweep::new(frame, in_order(&walk.axes, order), &unroll);
    sweep.is_folded = frame.plan.lane_span(pass) > LANES;

    // A group is the vregs that share their loads: the parts of a packed vreg, and the steps of a short axis.
    let between_groups = walk.axes.iter().filter(|&&axis| Some(axis) != walk.short_axis).copied().map(span);
    let groups = sweep.positions(&sweep.origin(pass.lane, pass.row), between_groups);
    let packed_rows = pass.row.map(|row| (row, walk.units[row], SUBLANES));
    let packed_lanes = pass.lane.map(|lane| (lane, walk.units[lane], frame.plan.lane_span(pass)));
    let short_steps = walk.short_axis.map(span);

    let mut accumulators = Accumulators::default();
    for (number, group) in groups.iter().enumerate() {
        let within = sweep.positions(group, packed_rows.into_iter().chain(packed_lanes).chain(short_steps));
        for (part, position) in within.iter().enumerate() {
            let share = (number as f32 + part as f32 / within.len() as f32) / groups.len() as f32;
            sweep.b.set_pace(Pace { share, delay: 0 });
            sweep.b.set_epoch(0);
            sweep.work(pass.works(), position, &mut accumulators);
        }
        let goes_on = groups.get(number + 1).is_some_and(|next| share_results(group, next));
        if !goes_on {
            sweep.flush(&mut accumulators);
        }
    }
    sweep
}
