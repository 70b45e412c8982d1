//! Exchanges a block's lanes with one of its other axes, a 128x128 tile at a time through the XLUs.

use tpuc_isa::{LANES, Opcode::*, SUBLANES, TRANSPOSE_VREGS};

use super::code::Code;
use super::element::Element;
use super::frame::Frame;
use super::ir::Pace;
use super::sweep::Sweep;
use crate::graph::map::{Axis, Dims};
use crate::plan::{BlockId, Pass};

pub fn transpose_loop(code: &mut Code, frame: &Frame, pass: &Pass, from: BlockId, to: BlockId) {
    let extents = &frame.grid.extents;
    let unit = |axis: Axis| if [pass.lane, pass.row].contains(&Some(axis)) { LANES } else { 1 };
    let mut unroll = Dims::from_elem(1, extents.len());
    let mut idle_xlus = frame.target.xlus as usize;
    for &axis in &pass.axes {
        let count = (1..=idle_xlus).rfind(|count| extents[axis].div_ceil(unit(axis)) % count == 0).unwrap_or(1);
        (unroll[axis], idle_xlus) = (count * unit(axis), idle_xlus / count);
    }
    let sweep = Sweep::new(frame, pass.axes.iter().copied(), &unroll);
    let b = &sweep.b;
    let tiles = sweep
        .positions(&sweep.origin(pass.lane, pass.row), pass.axes.iter().map(|&axis| (axis, unroll[axis], unit(axis))));
    let steps = || (0..TRANSPOSE_VREGS as usize).map(|step| (step * SUBLANES, step as f32 / TRANSPOSE_VREGS as f32));
    for (xlu, tile) in tiles.iter().enumerate() {
        b.set_epoch(0);
        for (row, share) in steps() {
            b.set_pace(Pace { share, delay: 0 });
            // A tile is always whole, and what lies past the block may be anything.
            let position = tile.moved(pass.row, row);
            let words = if sweep.is_inside(&position) { b.word(sweep.load(from, &position)) } else { 0.into() };
            b.effect(XluTranspose, xlu, None, &[words]);
        }
        for (row, share) in steps() {
            b.set_pace(Pace {
                share: 1.0 + share / 4.0,
                delay: frame.target.xlu_latency - frame.target.xlu_interval.min(frame.target.xlu_latency),
            });
            let (words, position) =
                (b.effect(PopXlu, xlu, None, &[]), tile.spanning(pass.row, pass.lane).moved(pass.lane, row));
            if sweep.is_inside(&position) && (pass.lane.is_some() || row == 0) {
                sweep.store(to, &position, Element::Word(words));
            }
        }
    }
    let trips = sweep.trips();
    code.inner_loop(sweep.b, trips, "transpose".to_owned());
}
