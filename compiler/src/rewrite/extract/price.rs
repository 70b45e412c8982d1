//! The price of a nest, given the choices: what it costs alone, and the *charges* that it shares with other nests.
//!
//! A kernel fetches an array once, and transposes it once, however many of its nests read it; and a value leaves its
//! kernel once, however many others want it. So each reader lists these as charges, and equal charges count once. The
//! formulas are those of `cost::nest`.

use smallvec::SmallVec;
use tpuc_isa::{LANES, SUBLANES};

use super::body::{Load, LoadKind, NestBody, NestId};
use super::extraction::Extraction;
use super::orders;
use super::regions::Region;
use crate::cost::OpCounts;
use crate::cost::nest::{self as cost, Fetch, LaidOut, MatrixProduct, NestAxes, VectorLoop};
use crate::graph::map::{Affine, Axis, Dims, Map};
use crate::graph::{Op, Placement, SHORT_AXIS};
use crate::plan::mxu_input;
use crate::rewrite::classes::{ClassId, ClassKind};

/// A nest is worth trying in other layouts once padding makes it so many times larger.
const MOST_HARMLESS_PADDING: f64 = 1.25;

#[derive(Default)]
pub struct Price {
    pub cycles: f64,
    pub shared: SmallVec<[Charge; 4]>,
    pub result: Arrangement,
    /// The cycles in which it transposes arrays or moves parts of them, charges included. Storing some value in another
    /// layout might spare those.
    pub rearranging: f64,
    /// Whether another layout of its own might do better: it pads its vregs, or multiplies matrices.
    pub may_lie_better: bool,
}

/// How a nest leaves its result.
#[derive(Clone, Default, PartialEq)]
pub struct Arrangement {
    pub order: Dims,
    /// Within its kernel each element fills a row, as a reduction across the lanes leaves it.
    is_spread: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Charge {
    class: ClassId,
    region: Region,
    reason: Reason,
    /// The bits of an `f64`, so that charges can be hashed.
    cycles: u64,
}

/// A part of an array is known by a hash of its placement, and the whole by `None`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Reason {
    Export,
    SeparateKernel,
    Import { part: Option<u64> },
    Transposition { part: Option<u64>, to_dimension: Option<usize> },
}

impl Price {
    pub fn rearranges(&self) -> bool {
        self.rearranging > 0.0
    }
}

impl Charge {
    pub fn cycles(&self) -> f64 {
        f64::from_bits(self.cycles)
    }
}

struct Pricing<'a> {
    extraction: &'a Extraction<'a>,
    nest: NestId,
    body: &'a NestBody,
    /// For one run of the nest. Only at the end is it multiplied by the trips of the loops around it.
    price: Price,
}

/// Prices a nest. Those that it loads must have their prices already.
pub fn price(extraction: &Extraction, nest: NestId) -> Price {
    let (class, decision) = (&extraction.setting.classes[nest.class], &extraction.decisions()[nest.class]);
    let result = Arrangement { order: decision.order.clone(), is_spread: false };
    let mut pricing =
        Pricing { extraction, nest, body: extraction.body(nest), price: Price { result, ..Price::default() } };
    if let ClassKind::ResultOf(_) = class.kind {
        return Price { result: extraction.price(pricing.body.loads[0].nest).result.clone(), ..Price::default() };
    }
    match extraction.decisions().op(nest.class) {
        Op::View(_) if class.is_handover() => pricing.handover(),
        Op::Splat(_) | Op::Iota(_) | Op::Elementwise(_) | Op::View(_) | Op::Gather(_) | Op::Indices { .. } => {
            pricing.map();
        }
        Op::Update(placement) => pricing.update(placement),
        Op::Reduce { reducer, axes, .. } => {
            let combining = OpCounts { alu: reducer.combine.cost() as f64, ..OpCounts::default() };
            let sweep = pricing.vector_loop(&decision.order, combining, 0.0);
            let reduced = NestAxes::of(axes.iter().map(|&axis| axis.into()));
            pricing.price.cycles += sweep.finishing_cycles(reducer, reduced, extraction.setting.target);
            let is_spread = sweep.lane.is_none_or(|lane| reduced.contains(lane));
            pricing.price.result = Arrangement { order: orders::of_reduced(&decision.order, axes), is_spread };
        }
        Op::Contract { .. } => pricing.contraction(),
        // Their own work is the same whatever is chosen.
        Op::Network { .. } => {
            _ = pricing.vector_loop(&Vec::from_iter(0..pricing.body.sizes.len()), OpCounts::default(), 0.0)
        }
        Op::Scatter(_) => pricing.scatter(),
        Op::Parameter(_)
        | Op::Words(_)
        | Op::Table(_)
        | Op::Undefined
        | Op::PerDevice(_)
        | Op::Collective(_)
        | Op::Carried(..)
        | Op::While { .. }
        | Op::Conditional { .. }
        | Op::Pick(_) => {}
    }
    let is_contraction = matches!(extraction.decisions().op(nest.class), Op::Contract { .. });
    if !decision.order.is_sorted() && !is_contraction {
        pricing.price.cycles *= cost::RELAYOUT_MARGIN;
    }
    pricing.price.cycles *= pricing.runs_in(nest.region);
    pricing.price.rearranging *= pricing.runs_in(nest.region);
    pricing.price
}

impl<'a> Pricing<'a> {
    fn order(&self) -> &'a Dims {
        &self.extraction.decisions()[self.nest.class].order
    }

    fn op_of(&self, load: &Load) -> &'a Op {
        self.extraction.decisions().op(load.nest.class)
    }

    fn runs_in(&self, region: Region) -> f64 {
        cost::runs(self.extraction.setting.scopes.loops_around(region.scope))
    }

    fn charge(&mut self, class: ClassId, region: Region, reason: Reason, cycles: f64) {
        if cycles > 0.0 {
            let cycles = (cycles * self.runs_in(region)).to_bits();
            self.price.shared.push(Charge { class, region, reason, cycles });
        }
    }

    fn map(&mut self) {
        let sweep = self.vector_loop(self.order(), OpCounts::default(), 1.0);
        self.price.result.is_spread = sweep.lane.is_none();
    }

    fn update(&mut self, placement: &Placement) {
        let order = orders::of_update(self.order(), &placement.map, &self.body.sizes);
        let sweep = self.vector_loop(&order, OpCounts::default(), 1.0);
        self.write_out(placement, sweep);
    }

    /// What is inlined into a scatter is worked out a row at a time.
    fn scatter(&mut self) {
        let (body, target) = (self.body, self.extraction.setting.target);
        let lane = Axis::all(body.sizes.len()).next_back();
        let rows = VectorLoop { sizes: &body.sizes, lane, row: None };
        for (axes, work) in &body.arithmetic {
            self.price.cycles += rows.vregs(|axis| axes.contains(axis)) * work.cycles(target);
        }
        for load in &body.loads {
            let block = self.fetch(load, lane);
            if load.kind == LoadKind::Data {
                self.transpose(load, &block, lane);
            }
        }
    }

    fn handover(&mut self) {
        let classes = self.extraction.setting.classes;
        let value = classes[self.nest.class].spellings[0].children[0];
        if *self.extraction.decisions().op(value) == Op::Undefined {
            return;
        }
        if let [load] = &self.body.loads[..]
            && self.is_taken_as_it_lies(load)
        {
            return self.export(load.nest);
        }
        let sweep = self.vector_loop(self.order(), OpCounts::default(), 1.0);
        self.write_out(&Placement::fixed(Map::identity(self.body.sizes.len())), sweep);
        self.price.rearranging += self.price.cycles;
    }

    fn is_taken_as_it_lies(&self, load: &Load) -> bool {
        let array = self.array(load.nest);
        let walked = array.order.iter().map(|&dimension| load.placement.map[dimension].as_axis());
        let is_in_order = walked.eq(self.order().iter().map(|&axis| Some(axis.into())));
        self.body.size.nodes == 0 && load.part.is_none() && is_in_order
    }

    fn contraction(&mut self) {
        let (sizes, target) = (&self.body.sizes, self.extraction.setting.target);
        let (rank, columns) = (self.order().len(), Axis::from(self.order()[self.order().len() - 1]));
        let mut operands: SmallVec<[&Load; 2]> = self.body.data().collect();
        if !operands[1].placement.map.uses(columns) {
            operands.swap(0, 1);
        }
        // Both are gathered with the nest's last axis on the lanes, if they have no lanes of their own.
        let last = Axis::all(sizes.len()).next_back();
        let [rows, weights] = [0, 1].map(|side| self.fetch(operands[side], last));
        let input = mxu_input(self.array(operands[0].nest).ty);
        let result_row = self.order().iter().rev().nth(1).map(|&axis| axis.into());
        let contraction = MatrixProduct { sizes, rank, input, columns, result_row, rows, weights };
        let [row_lanes, weight_lanes] = contraction.wanted_lanes();
        self.transpose(operands[0], &rows, Some(row_lanes));
        self.transpose(operands[1], &weights, Some(weight_lanes));
        self.price.cycles += contraction.cycles(target);
        self.price.may_lie_better = true;
    }

    /// The loop of a nest whose axes are in `order`, with so much more `arithmetic` and so many `stores` for each vreg.
    fn vector_loop(&mut self, order: &[usize], mut arithmetic: OpCounts, stores: f64) -> VectorLoop<'a> {
        let (body, target) = (self.body, self.extraction.setting.target);
        let sweep = self.sweep(order);
        // An outer axis along which an iota chooses is unrolled, and its steps share what does not vary along it.
        let outermost = order.first().map(|&axis| Axis::from(axis)).filter(|_| order.len() > 2);
        let unrolled = outermost.filter(|&axis| body.sizes[axis] <= SHORT_AXIS && body.counted.contains(axis));
        for &(axes, work) in &body.arithmetic {
            let sharers = unrolled.filter(|&axis| !axes.contains(axis)).map_or(1, |axis| body.sizes[axis]);
            arithmetic += work * (1.0 / sharers as f64);
        }
        let vregs = sweep.vregs(|_| true);
        self.price.cycles += sweep.loop_cycles(&arithmetic, stores * vregs, target);
        for load in body.loads.iter().filter(|load| !self.extraction.setting.classes[load.nest.class].is_scalar()) {
            match load.kind {
                LoadKind::Data => {
                    let block = self.fetch(load, sweep.lane);
                    self.transpose(load, &block, sweep.lane);
                    self.price.cycles += sweep.load_cycles(&block, target);
                    if self.is_at_hand(load) && matches!(self.op_of(load), Op::Contract { .. }) {
                        self.price.cycles += sweep.keeping_sums_cycles(&block);
                    }
                }
                LoadKind::Starts => _ = self.import(load, None),
                LoadKind::Dependence => {}
            }
        }
        let points: f64 = body.sizes.iter().map(|&size| size as f64).product();
        self.price.may_lie_better |= vregs > MOST_HARMLESS_PADDING * (points / (LANES * SUBLANES) as f64).ceil();
        sweep
    }

    /// Work on a spread value stays spread, as long as it has no further axes.
    fn sweep(&self, order: &[usize]) -> VectorLoop<'a> {
        let sizes = &self.body.sizes;
        let is_spread_alike = |load: &Load| self.is_spread(load) && load.placement.map.len() == sizes.len();
        let mut innermost_first = order.iter().rev().map(|&axis| Axis::from(axis));
        let lane = if self.body.data().any(is_spread_alike) { None } else { innermost_first.next() };
        VectorLoop { sizes, lane, row: innermost_first.next() }
    }

    fn array(&self, nest: NestId) -> LaidOut<'a> {
        let class = &self.extraction.setting.classes[nest.class];
        LaidOut { ty: class.ty, dims: &class.dims, order: &self.extraction.price(nest).result.order }
    }

    /// Whether a class is computed in a kernel's blocks, from which it must be written out for other kernels.
    fn is_made_in_blocks(&self, class: ClassId) -> bool {
        match self.extraction.decisions().op(class) {
            Op::Splat(_)
            | Op::Iota(_)
            | Op::Elementwise(_)
            | Op::View(_)
            | Op::Gather(_)
            | Op::Indices { .. }
            | Op::Reduce { .. }
            | Op::Contract { .. } => true,
            Op::Parameter(_)
            | Op::Words(_)
            | Op::Table(_)
            | Op::Undefined
            | Op::Update(_)
            | Op::Scatter(_)
            | Op::PerDevice(_)
            | Op::Collective(_)
            | Op::Network { .. }
            | Op::Carried(..)
            | Op::While { .. }
            | Op::Conditional { .. }
            | Op::Pick(_) => false,
        }
    }

    /// Whether what it loads is forecast to be made in the same kernel.
    fn is_at_hand(&self, load: &Load) -> bool {
        load.nest.region == self.nest.region && self.is_made_in_blocks(load.nest.class) && load.part.is_none()
    }

    fn is_spread(&self, load: &Load) -> bool {
        self.extraction.price(load.nest).result.is_spread && self.is_at_hand(load)
    }

    /// The block that a load comes to, with the charges for bringing it there.
    fn fetch(&mut self, load: &Load, wanted: Option<Axis>) -> Fetch {
        if !self.is_at_hand(load) {
            return self.import(load, wanted);
        }
        let block = Fetch::of(self.array(load.nest), &load.placement, &self.body.sizes, wanted);
        // Within a kernel, only what the MXU reads is packed.
        let is_factor = matches!(self.extraction.decisions().op(self.nest.class), Op::Contract { .. });
        let lane = block.lane.filter(|_| !self.is_spread(load));
        Fetch { lane, packed: block.packed.filter(|_| is_factor), ..block }
    }

    fn import(&mut self, load: &Load, wanted: Option<Axis>) -> Fetch {
        let (class, array, sizes) = (load.nest.class, self.array(load.nest), &self.body.sizes);
        let block = Fetch::of(array, &load.placement, sizes, wanted);
        let is_given = matches!(self.extraction.decisions().op(class), Op::Parameter(_) | Op::Words(_) | Op::Table(_));
        let chance = if is_given { 1.0 } else { cost::chance_of_hbm(array, self.extraction.setting.resident_words) };
        let part = load.part;
        let cycles = cost::transfer_cycles(block.rows, chance, part.is_none(), self.extraction.setting.target);
        if !is_given && cuts_the_lanes(array, &load.placement, sizes) {
            self.charge(class, load.nest.region, Reason::SeparateKernel, cost::SEPARATE_KERNEL_CYCLES);
            self.price.rearranging += cost::SEPARATE_KERNEL_CYCLES;
        }
        self.charge(class, self.nest.region, Reason::Import { part }, cycles);
        self.export(load.nest);
        self.price.rearranging += if part.is_some() { cycles } else { 0.0 };
        block
    }

    /// Charges for writing a nest's result out of its kernel.
    fn export(&mut self, nest: NestId) {
        if !self.is_made_in_blocks(nest.class) {
            return;
        }
        let (setting, array) = (self.extraction.setting, self.array(nest));
        let chance = cost::chance_of_hbm(array, setting.resident_words);
        let mut cycles = cost::transfer_cycles(array.rows(), chance, true, setting.target);
        cycles *= cost::crowding_of_hbm(array, setting.target);
        if self.extraction.price(nest).result.is_spread {
            let axes = NestAxes::of(Axis::all(array.dims.len()));
            let spread = Fetch { ty: array.ty, axes, lane: None, row: None, packed: None, rows: 0.0 };
            let lane = array.order.last().map(|&dimension| dimension.into());
            cycles += spread.transposition_cycles(lane, array.dims, setting.target);
        }
        self.charge(nest.class, nest.region, Reason::Export, cycles);
    }

    fn transpose(&mut self, load: &Load, block: &Fetch, wanted: Option<Axis>) {
        let cycles = block.transposition_cycles(wanted, &self.body.sizes, self.extraction.setting.target);
        if cycles > 0.0 {
            let is_wanted = |index: &Affine| wanted.is_some_and(|axis| index.factor(axis) != 0);
            let to_dimension = load.placement.map.iter().position(is_wanted);
            let reason = Reason::Transposition { part: load.part, to_dimension };
            self.charge(load.nest.class, self.nest.region, reason, cycles);
            self.price.rearranging += cycles;
        }
    }

    /// A store that goes straight to memory: an update's, or the copy that a handover makes.
    fn write_out(&mut self, placement: &Placement, sweep: VectorLoop) {
        let setting = self.extraction.setting;
        let class = &setting.classes[self.nest.class];
        let array = LaidOut { ty: class.ty, dims: &class.dims, order: self.order() };
        let block = Fetch::of(array, placement, sweep.sizes, sweep.lane);
        let is_whole = placement.map.as_whole(array.dims, sweep.sizes).is_some();
        let chance = cost::chance_of_hbm(array, setting.resident_words);
        self.price.cycles += cost::transfer_cycles(block.rows, chance, is_whole, setting.target);
        self.price.cycles += block.transposition_cycles(sweep.lane, sweep.sizes, setting.target);
        if cuts_the_lanes(array, placement, sweep.sizes) {
            self.price.cycles += cost::SEPARATE_KERNEL_CYCLES;
            self.price.rearranging += self.price.cycles;
        }
    }
}

/// Whether an access takes anything but whole rows, which only a DMA can do.
fn cuts_the_lanes(array: LaidOut, placement: &Placement, sizes: &[usize]) -> bool {
    let Some(&lanes) = array.order.last() else { return false };
    placement.map[lanes].as_axis().is_none_or(|axis| sizes[axis] != array.dims[lanes])
}
