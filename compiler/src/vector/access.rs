//! Loads and stores of vregs, with the packing and unpacking that their blocks call for.

use cranelift_entity::EntityRef;
use tpuc_isa::{LANES, Opcode, Opcode::*, SUBLANES};
use tpuc_tensor::ElementType::{self, *};

use super::element::Element;
use super::ir::{Arg, Cell};
use super::ops::{Test, test};
use super::sweep::{Key, Position, Sweep};
use crate::graph::map::Axis;
use crate::graph::packing;
use crate::plan::{BlockId, Packing, Role};

pub const ALL_SUBLANES: Arg = Arg::Immediate(0xff);
/// Added to the builder's epoch for a store. That comes long after the loads of its iteration, so it works its address
/// out afresh.
const STORE_EPOCH: u32 = 1 << 16;
/// An offset is a signed 16-bit number, and the base register takes the rest.
const OFFSET_RANGE: usize = 1 << 15;

fn unpacking(ty: ElementType) -> Opcode {
    match ty {
        Bf16 => VUnpackBf16,
        S16 => VUnpackS16,
        U16 => VUnpackU16,
        S8 => VUnpackS8,
        S4 => VUnpackS4,
        U4 => VUnpackU4,
        Pred | S32 | S64 | U8 | U32 | U64 | F8(_) | F16 | F32 | C64 => VUnpackU8,
    }
}

/// How the elements that share a block's words lie along an axis.
#[derive(Clone, Copy)]
struct Sharing {
    axis: Axis,
    /// The elements along it in one row of words.
    per_row: usize,
    /// How far a position moves from one part of the words to the next.
    per_part: usize,
    /// Whether a vreg's sublanes run along it, so that its words are packed as the instructions for that take them.
    is_on_sublanes: bool,
}

impl Sweep<'_> {
    fn sharing(&self, id: BlockId, position: &Position) -> Option<Sharing> {
        let block = &self.frame.plan.blocks[id];
        let (axis, elements, is_on_sublanes) = match block.packing {
            Packing::Wide | Packing::Part(_) => return None,
            Packing::Along(axis) => (axis, 1, position.row == Some(axis)),
            Packing::Lanes => (block.lane?, LANES, self.is_folded),
        };
        let per_part = if is_on_sublanes { SUBLANES * elements } else { elements };
        Some(Sharing { axis, per_row: elements * packing(block.ty), per_part, is_on_sublanes })
    }

    /// Whether a block's words hold neighbours along the sublanes of a position, as a packed vreg does.
    fn is_packed_for(&self, block: BlockId, position: &Position) -> bool {
        self.sharing(block, position).is_some_and(|sharing| sharing.is_on_sublanes)
    }

    fn key(&self, id: BlockId, position: &Position) -> Key {
        let (block, mut at) = (&self.frame.plan.blocks[id], position.at.clone());
        let mut part = if let Packing::Part(part) = block.packing { part } else { 0 };
        if let Some(Sharing { axis, per_part, .. }) = self.sharing(id, position) {
            part = at[axis] / per_part % packing(block.ty);
            at[axis] -= part * per_part;
        }
        let steps = block.dims.iter().map(|dim| {
            dim.index.terms.iter().map(|&(axis, factor)| factor as usize * at[axis]).sum::<usize>() / dim.unit
        });
        let row = steps.zip(&self.frame.strides[id]).map(|(steps, stride)| steps * stride).sum();
        Key { block: id, row, part }
    }

    /// How a block's words are shared, if the loop steps through them by less than a word.
    fn splits_words(&self, id: BlockId, position: &Position) -> Option<Sharing> {
        let splits = |sharing: &Sharing| self.step(sharing.axis).is_some_and(|step| step % sharing.per_row != 0);
        self.sharing(id, position).filter(splits)
    }

    /// The base, offset and sublane stride of a vreg.
    fn address(&self, id: BlockId, position: &Position) -> [Arg; 3] {
        let (b, block, strides) = (&self.b, &self.frame.plan.blocks[id], &self.frame.strides[id]);
        let rows_for = |axis: Axis, elements: usize| {
            let dims = block.dims.iter().zip(strides);
            dims.map(|(dim, stride)| dim.index.factor(axis) as usize * elements / dim.unit * stride).sum::<usize>()
        };
        let (split, mut position) = (self.splits_words(id, position), position.clone());
        let is_split = |axis: Axis| split.is_some_and(|split| split.axis == axis);
        let mut moving = self.moving(|axis, step| if is_split(axis) { 0 } else { rows_for(axis, step) as i64 });
        if let Some(Sharing { axis, per_row, .. }) = split {
            let element = b.sadd(self.index(axis), std::mem::take(&mut position.at[axis]));
            moving = b.sadd(moving, b.smul(b.sdiv(element, per_row), rows_for(axis, per_row)));
        }
        let (varying, first_row) = self.frame.base(b, id);
        let (base, offset) = (b.sadd(varying, moving), first_row + self.key(id, &position).row);
        let stride = match position.row {
            _ if block.role == Role::PartialSublanes => 1,
            Some(axis) => rows_for(axis, if self.is_packed_for(id, &position) { packing(block.ty) } else { 1 }),
            None if self.is_folded => position.lane.map_or(0, |axis| rows_for(axis, LANES * block.lane_packing())),
            None => 0,
        };
        [b.sadd(base, offset - offset % OFFSET_RANGE), (offset % OFFSET_RANGE).into(), stride.into()]
    }

    fn load_words(&self, block: BlockId, position: &Position) -> Arg {
        let [base, offset, stride] = self.address(block, position);
        self.b.pure(VLoad, &[base, offset, stride, self.sublanes_to_load(block, position)])
    }

    /// A mask of sublanes, without those that lie past an edge at which the block is clipped.
    fn sublanes_to_load(&self, id: BlockId, position: &Position) -> Arg {
        let (b, frame) = (&self.b, self.frame);
        let clipped = frame.kernel.views[id].iter().flat_map(|view| &view.clipped).filter(|_| !frame.is_written(id));
        clipped.fold(ALL_SUBLANES, |sublanes, &axis| {
            let sharing = self.sharing(id, position).filter(|sharing| sharing.axis == axis && sharing.is_on_sublanes);
            let per_sublane = match sharing {
                Some(sharing) => Some(sharing.per_row),
                None if position.row == Some(axis) => Some(1),
                None => (self.is_folded && position.lane == Some(axis)).then_some(LANES),
            };
            let first = position.at[axis] - sharing.map_or(0, |it| position.at[axis] % (SUBLANES * it.per_row));
            let Some(left) = self.elements_left(axis, first + 1 + (SUBLANES - 1) * per_sublane.unwrap_or(0)) else {
                return sublanes;
            };
            let left = b.smax(b.ssub(left, first), 0);
            let real = match per_sublane {
                Some(elements) => b.smin(b.sdiv(b.sadd(left, elements - 1), elements), SUBLANES),
                None => b.smul(b.smin(left, 1), SUBLANES),
            };
            b.sand(b.ssub(b.pure(SShl, &[1.into(), real]), 1), sublanes)
        })
    }

    fn store_words(&self, block: BlockId, position: &Position, words: Arg, cell: Option<Cell>) {
        let epoch = self.b.epoch();
        self.b.set_epoch(epoch + STORE_EPOCH);
        let [base, offset, stride] = self.address(block, position);
        match self.store_mask(block, position) {
            Some(mask) => self.b.effect(VStoreMasked, 0, cell, &[words, base, offset, stride, mask]),
            None => self.b.effect(VStore, 0, cell, &[words, base, offset, stride]),
        };
        self.b.set_epoch(epoch);
    }

    /// The words of a vreg that may be stored, unless all may. The others lie in the rest of an operand or of a block.
    fn store_mask(&self, id: BlockId, position: &Position) -> Option<Arg> {
        let clipped = self.frame.kernel.views[id].iter().flat_map(|view| &view.clipped).copied();
        let past_a_part = position.row.filter(|_| self.frame.plan.blocks[id].within.is_some());
        let is_real = |axis: Axis| match self.sharing(id, position) {
            Some(sharing) if sharing.axis == axis && sharing.is_on_sublanes => self.has_real_part(sharing, position),
            Some(_) | None => self.is_real(axis, position),
        };
        let masks = clipped.chain(past_a_part).filter_map(is_real).map(|test| self.b.mask(test));
        masks.reduce(|both, mask| self.b.pure(MAnd, &[both, mask]))
    }

    /// Which words of a packed vreg hold any real element.
    fn has_real_part(&self, Sharing { axis, per_row, .. }: Sharing, position: &Position) -> Option<Test> {
        let b = &self.b;
        let (lanes, along_lanes) =
            if position.lane == Some(axis) { (LANES, b.pure(VIotaLane, &[])) } else { (1, Arg::ZERO) };
        let left = self.elements_left(axis, position.at[axis] + (SUBLANES - 1) * per_row + lanes)?;
        let firsts = b.add(b.mul(b.pure(VIotaSublane, &[]), per_row), along_lanes);
        Some(test(VGtS, b.sub(b.splat(left), firsts), position.at[axis]))
    }

    fn cell(&self, block: BlockId, position: &Position) -> Option<Cell> {
        Some(Cell::Vmem((block.index() * OFFSET_RANGE + self.key(block, position).row) as u32))
    }

    /// Of a block in which results build up: ordered against the stores to the same place.
    pub fn load_partial(&self, block: BlockId, position: &Position, sublanes: Arg) -> Arg {
        let [base, offset, stride] = self.address(block, position);
        self.b.effect(VLoad, 0, self.cell(block, position), &[base, offset, stride, sublanes])
    }

    pub fn store_partial(&self, block: BlockId, position: &Position, words: Arg) {
        self.store_words(block, position, words, self.cell(block, position));
    }

    /// Replaces one row of a block, which lies a run-time number of rows past a position. All such changes to a column of
    /// the block keep their order.
    pub fn change_row(&self, block: BlockId, position: &Position, rows_on: Arg, change: impl FnOnce(Arg) -> Arg) {
        let (b, cell) = (&self.b, self.cell(block, position));
        let [base, offset, stride] = self.address(block, position);
        let base = b.sadd(base, rows_on);
        let present = b.effect(VLoad, 0, cell, &[base, offset, stride, ALL_SUBLANES]);
        b.effect(VStore, 0, cell, &[change(present), base, offset, stride]);
    }

    /// Eight rows, one element to a word.
    pub fn load(&self, id: BlockId, position: &Position) -> Element {
        let (b, block, key) = (&self.b, &self.frame.plan.blocks[id], self.key(id, position));
        if let Some(&element) = self.forwarded.borrow().get(&key) {
            return element;
        }
        let words = self.load_words(id, position);
        if block.packing == Packing::Wide {
            return Element::Word(words);
        }
        if self.is_packed_for(id, position) {
            return Element::Word(b.pure(unpacking(block.ty), &[words, key.part.into()]));
        }
        let part = self.splits_words(id, position).map_or(key.part.into(), |Sharing { axis, per_part, .. }| {
            b.srem(b.sdiv(b.sadd(self.index(axis), position.at[axis]), per_part), packing(block.ty))
        });
        let low_bits = b.shr(words, b.splat(b.smul(part, block.ty.bits())));
        Element::Word(match (block.ty, part) {
            (Bf16, Arg::Immediate(1)) => b.and(words, u32::MAX << 16),
            (Bf16, _) => b.shl(low_bits, 16),
            _ => b.wrapped(low_bits, block.ty),
        })
    }

    /// The 16 or 32 rows that the MXU takes at once.
    pub fn load_packed(&self, id: BlockId, position: &Position) -> Arg {
        let ty = self.frame.plan.blocks[id].ty;
        if self.is_packed_for(id, position) && !self.forwarded.borrow().contains_key(&self.key(id, position)) {
            return self.load_words(id, position);
        }
        let parts = (0..packing(ty)).map(|part| position.moved(position.row, part * SUBLANES));
        let inside = parts.filter(|part| self.is_inside(part));
        let words: Vec<Arg> = inside.map(|part| self.b.word(self.load(id, &part))).collect();
        self.packed(ty, &words)
    }

    /// Parts that are missing lie in the padding, so the last stands in for them.
    fn packed(&self, ty: ElementType, parts: &[Arg]) -> Arg {
        let b = &self.b;
        let part = |number: usize| parts[number.min(parts.len() - 1)];
        let operand_of =
            |word: Arg, opcode: Opcode| b.definition(word).filter(|op| op.opcode == opcode).map(|op| op.args);
        let origin = |number: usize| {
            operand_of(parts[number], unpacking(ty)).filter(|args| args[1] == number.into()).map(|args| args[0])
        };
        // Packing what has just been unpacked gives the vreg back.
        if let Some(whole) = origin(0).filter(|&whole| (1..parts.len()).all(|number| origin(number) == Some(whole))) {
            return whole;
        }
        let pair = |first: usize| b.pure(VPack16, &[part(first), part(first + 1)]);
        let quad = |first: usize| b.pure(VPack8, &[pair(first), pair(first + 2)]);
        match ty {
            // Packing rounds anyway.
            Bf16 => {
                let unrounded = |word: Arg| operand_of(word, VRoundBf16).map_or(word, |args| args[0]);
                b.pure(VPackBf16, &[unrounded(part(0)), unrounded(part(1))])
            }
            S16 | U16 => pair(0),
            Pred | S8 | S32 | S64 | U8 | U32 | U64 | F8(_) | F16 | F32 | C64 => quad(0),
            S4 | U4 => b.pure(VPack4, &[quad(0), quad(4)]),
        }
    }

    pub fn forward(&self, block: BlockId, position: &Position, element: Element) {
        self.forwarded.borrow_mut().insert(self.key(block, position), element);
    }

    /// The parts of a packed vreg must come in order.
    pub fn store(&self, id: BlockId, position: &Position, element: Element) {
        let (b, block) = (&self.b, &self.frame.plan.blocks[id]);
        // The works that follow must see what a load would give them.
        let element = if let Element::Unrounded(_) = element { Element::Word(b.exact_word(element)) } else { element };
        self.forward(id, position, element);
        match block.packing {
            _ if self.frame.is_private(id) => {}
            Packing::Wide => self.store_words(id, position, b.word(element), None),
            Packing::Part(_) => {
                self.store_words(id, position, b.shr(b.word(element), if block.ty == Bf16 { 16 } else { 0 }), None)
            }
            Packing::Along(_) | Packing::Lanes => self.store_part(id, position, b.word(element)),
        }
    }

    /// Holds a part of a packed vreg back until the last has come.
    fn store_part(&self, id: BlockId, position: &Position, word: Arg) {
        let ty = self.frame.plan.blocks[id].ty;
        let Sharing { axis, per_part, is_on_sublanes, .. } = self.sharing(id, position).expect("the block is packed");
        let mut first = position.clone();
        first.at[axis] -= position.at[axis] % (per_part * packing(ty));
        let mut unpacked = self.unpacked.borrow_mut();
        let parts = unpacked.entry((id, first.clone())).or_default();
        assert_eq!(first.at[axis] + parts.len() * per_part, position.at[axis], "the parts of a word come in order");
        parts.push(word);
        if parts.len() == packing(ty) || !self.is_inside(&position.moved(Some(axis), per_part)) {
            let parts = std::mem::take(parts);
            let words = if is_on_sublanes { self.packed(ty, &parts) } else { self.joined(ty, &parts) };
            self.store_words(id, &first, words, None);
        }
    }

    /// Puts the parts into one word at each place, where packing would take a word's parts from neighbouring sublanes.
    fn joined(&self, ty: ElementType, parts: &[Arg]) -> Arg {
        let b = &self.b;
        let bits = |word: Arg| if ty == Bf16 { b.shr(word, 16) } else { b.and(word, ty.mask() as u32) };
        let placed = parts.iter().zip(0..).map(|(&word, number)| b.shl(bits(word), number * ty.bits()));
        placed.reduce(|low, high| b.or(low, high)).unwrap_or(Arg::ZERO)
    }
}
