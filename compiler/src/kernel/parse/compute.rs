//! Reads a kernel's axes, blocks and passes, and the `compute` statements that run those.

use std::sync::Arc;

use cranelift_entity::EntityRef;

use super::cursor::{Parsed, Parser};
use crate::graph::formula::Formula;
use crate::graph::map::{Axes, Axis, Dims};
use crate::kernel::print::compute::{Blocks, copy_of, default_grid, default_lane, default_layout};
use crate::kernel::{Expr, Grid, Kernel, View};
use crate::plan::Scatter;
use crate::plan::{Block, BlockDim, BlockId, Contraction, Job, KernelLoop, MxuMapping, OperandId, Packing, Pass, Plan};
use crate::plan::{Role, Source, Tile, Work};

impl Parser<'_> {
    /// A kernel but for its parameters and its statements.
    pub fn declarations(&mut self) -> Parsed<Kernel> {
        let mut kernel = Kernel::default();
        let mut plan = Plan { sizes: self.clause("axes", Parser::counts)?.unwrap_or_default(), ..Plan::default() };
        self.scope.axes = plan.sizes.len();
        kernel.grid = self.grid(&plan.sizes)?;
        if self.eat("cycles") {
            kernel.cycles = self.count()? as u64;
            kernel.idle_cycles = self.clause("idle", Parser::count)?.unwrap_or(0) as u64;
        }
        while self.declares("block", plan.blocks.len())? {
            let block = self.block_declaration()?;
            let view = self.clause("in", |parser| parser.view(&block, &kernel.grid.extents))?;
            kernel.views[plan.blocks.push(block)] = view;
            self.scope.blocks += 1;
        }
        if self.eat("private") {
            kernel.private = self.list("[", "]", Parser::block)?;
        }
        while self.declares("pass", plan.passes.len())? {
            plan.passes.push(self.pass(&plan.blocks)?);
            self.scope.passes += 1;
        }
        Ok(Kernel { plan: Arc::new(plan), ..kernel })
    }

    fn counts(&mut self) -> Parsed<Dims> {
        self.list("[", "]", Parser::count).map(Dims::from)
    }

    fn axes(&mut self) -> Parsed<Axes> {
        self.list("[", "]", Parser::axis).map(Axes::from)
    }

    pub fn block(&mut self) -> Parsed<BlockId> {
        self.declared("block", self.scope.blocks).map(BlockId::new)
    }

    fn grid(&mut self, sizes: &Dims) -> Parsed<Grid> {
        let mut grid = Grid { extents: sizes.clone(), sum_steps: 1, ..Grid::default() };
        if self.eat("in") {
            self.expect("blocks of")?;
            grid.extents = self.counts()?;
        }
        grid.axes = default_grid(sizes, &grid.extents);
        if self.eat("grid") {
            grid.axes = self.list("[", "]", Parser::grid_axis)?.into();
        }
        if self.eat("sums") {
            self.expect("over")?;
            grid.sum_steps = self.count()?;
            self.expect("steps")?;
        }
        Ok(grid)
    }

    fn grid_axis(&mut self) -> Parsed<(Axis, usize)> {
        let blocks = self.count()?;
        self.expect("along")?;
        Ok((self.axis()?, blocks))
    }

    fn block_declaration(&mut self) -> Parsed<Block> {
        self.expect(":")?;
        let ty = self.element_type()?;
        let dims = self.list("[", "]", |parser| {
            Ok(BlockDim { index: parser.affine()?, unit: parser.clause("/", Parser::count)?.unwrap_or(1) })
        })?;
        let mut lane = default_lane(&dims);
        if self.eat("lanes") {
            lane = if self.eat("none") { None } else { Some(self.axis()?) };
        }
        let packing = if self.eat("packed") {
            Packing::Along(self.axis()?)
        } else if self.eat("folded") {
            Packing::Lanes
        } else {
            self.clause("part", Parser::count)?.map_or(Packing::Wide, Packing::Part)
        };
        let roles = [("partial", Role::PartialSublanes), ("starts", Role::Starts)];
        let role = self.one_of(&roles, |(name, _)| name).map_or(Role::Data, |(_, role)| role);
        Ok(Block { ty, lane, packing, role, dims, within: self.clause("within", Parser::block)? })
    }

    fn view(&mut self, block: &Block, extents: &[usize]) -> Parsed<View> {
        let reference = self.reference()?;
        let mut row = Expr::Constant(0);
        if self.eat("from") {
            self.expect("row")?;
            row = self.expression()?;
        }
        let (default_strides, default_rows) = default_layout(block, extents).unzip();
        let strides = self.clause("strides", |parser| parser.counts().map(|strides| strides[..].into()))?;
        let strides = strides.or(default_strides).ok_or_else(|| self.expected("`strides`"))?;
        let rows = self.clause("rows", Parser::count)?.or(default_rows).ok_or_else(|| self.expected("`rows`"))?;
        let clipped = self.clause("clipped", Parser::axes)?.unwrap_or_default();
        Ok(View { reference, row, strides, rows, clipped })
    }

    fn pass(&mut self, blocks: &Blocks) -> Parsed<Pass> {
        self.expect(":")?;
        let axes = if self.sees("[") { self.axes()? } else { Axes::new() };
        let lane = self.clause("lanes", Parser::axis)?;
        let row = self.clause("rows", Parser::axis)?;
        Ok(Pass { axes, lane, row, job: self.job(blocks)? })
    }

    fn job(&mut self, blocks: &Blocks) -> Parsed<Job> {
        if self.eat("transpose") {
            let from = self.block()?;
            self.expect("->")?;
            return Ok(Job::Transpose { from, to: self.block()? });
        }
        if self.eat("contract") {
            return self.contraction().map(Job::Contract);
        }
        self.expect("{")?;
        let mut works = Vec::new();
        while !self.eat("}") {
            works.push(self.work(blocks)?);
        }
        Ok(Job::Vector(works))
    }

    fn contraction(&mut self) -> Parsed<Contraction> {
        let rows = self.block()?;
        self.expect(",")?;
        let weights = self.block()?;
        self.expect("->")?;
        let sums = self.block()?;
        self.expect("over")?;
        let summed = self.axes()?;
        self.expect("depth")?;
        Ok(Contraction { rows, weights, sums, depth: self.axis()?, summed })
    }

    fn work(&mut self, blocks: &Blocks) -> Parsed<Work> {
        let written = self.items("=", Parser::block)?;
        if self.eat("accumulate") {
            let (formula, inputs) = self.application(blocks)?;
            self.expect("over")?;
            let axes = self.axes()?;
            Ok(Work::Accumulate { formula, inputs, reducer: self.reducer()?, axes, partials: written })
        } else if self.eat("network") {
            let (formula, inputs) = self.application(blocks)?;
            self.expect("along")?;
            let axis = self.axis()?;
            self.expect("of")?;
            let length = self.count()?;
            self.expect("by")?;
            Ok(Work::Network { formula, inputs, network: self.formula()?, axis, length, outputs: written })
        } else if let [target] = written[..]
            && self.eat("scatter")
        {
            self.scatter(target, blocks).map(Work::Scatter)
        } else if self.eat("finish") {
            let partials = self.list("(", ")", Parser::block)?;
            let across_lanes = self.clause("across", |parser| parser.expect("lanes"))?.is_some();
            Ok(Work::Finish { reducer: self.reducer()?, partials, across_lanes, outputs: written })
        } else {
            let (formula, inputs) = self.application(blocks)?;
            Ok(Work::Map { formula, inputs, outputs: written })
        }
    }

    fn scatter(&mut self, target: BlockId, blocks: &Blocks) -> Parsed<Scatter> {
        let (formula, inputs) = self.application(blocks)?;
        self.expect("over")?;
        let updates = self.axis()?;
        self.expect("to")?;
        let rows = self.block()?;
        self.expect("along")?;
        let along = self.axis()?;
        self.expect("by")?;
        Ok(Scatter { formula, inputs, combine: self.formula()?, rows, updates, target, along })
    }

    /// A formula, or `copy`, and its inputs.
    fn application(&mut self, blocks: &Blocks) -> Parsed<(Formula, Vec<Source>)> {
        let written_out = if self.eat("copy") { None } else { Some(self.formula()?) };
        let inputs = self.list("(", ")", Parser::source)?;
        let formula = written_out.or_else(|| copy_of(&inputs, blocks));
        Ok((formula.ok_or_else(|| self.error("`copy` takes only blocks"))?, inputs))
    }

    fn source(&mut self) -> Parsed<Source> {
        if self.sees_numbered("r") {
            Ok(Source::Scalar(OperandId::new(self.reference()?.index())))
        } else {
            self.block().map(Source::Block)
        }
    }

    pub fn kernel_loop(&mut self) -> Parsed<KernelLoop> {
        Ok(KernelLoop {
            pass: self.declared("pass", self.scope.passes)?,
            has_prologue: self.eat("prologue"),
            has_epilogue: self.eat("epilogue"),
            period: self.clause("period", Parser::count)?.unwrap_or(1),
            is_late: self.eat("late"),
            mxu: self.clause("mxu", Parser::mxu_mapping)?,
        })
    }

    fn estimate(&mut self, keyword: &str) -> Parsed<f64> {
        let is_in_number = |char: char| char.is_ascii_alphanumeric() || "-.".contains(char);
        let number = self.clause(keyword, |parser| parser.token("a number", is_in_number, |text| text.parse().ok()))?;
        Ok(number.unwrap_or(0.0))
    }

    fn mxu_mapping(&mut self) -> Parsed<MxuMapping> {
        self.expect("( unroll")?;
        let unroll = self.counts()?;
        self.expect("tile")?;
        let mapping = MxuMapping {
            unroll,
            tile: Tile {
                units: self.counts()?,
                stacked: self.clause("stacked", Parser::axis)?,
                paired: self.clause("paired", Parser::axis)?,
            },
            members: self.clause("members", Parser::count)?.unwrap_or(1),
            row_splits: self.clause("row_splits", Parser::count)?.unwrap_or(1),
            is_one_go: self.eat("one_go"),
            interval: self.estimate("interval")?,
            tail_share: self.estimate("tail_share")?,
        };
        self.expect(")")?;
        Ok(mapping)
    }
}
