//! Sort and top-k: what has to be moved about, which `bitonic` then puts in order.
//!
//! Each element becomes a *record* of words: its keys, its first position if ties could be told apart, and those operands
//! that are wanted and cannot be had back from either. Where only the first few of a long row are wanted, most of the row is
//! ruled out beforehand, by the least key in each group of 128.

use std::ops::Range;

use cranelift_entity::EntityRef;
use itertools::Itertools;
use tpuc_frontend::ir::{self, BinaryOp, CompareDirection, Computation, InstructionId};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::{self, *};

use super::array::{Array, each, plane_type};
use super::bitonic::{Order, Sorter, most_words};
use super::comparator::Key;
use super::elementwise::ScalarFunction;
use super::movement::linear;
use super::{Arrays, Lowering};
use crate::Error;
use crate::graph::map::{Affine, Map, with_last};
use crate::graph::{Input, Value};

/// Ruling groups out must leave so many times less.
const LEAST_SHRINKAGE: usize = 4;
/// The keys of f32's subnormals, and those of its NaNs, have room for so many positions.
const POSITIONS_IN_A_CLASS: usize = 1 << 22;

/// What is read of a sort's results.
pub struct Demand {
    is_used: Vec<bool>,
    /// How many of the first elements along the sorted dimension. The results are cut short after those.
    length: usize,
}

impl Demand {
    /// `needed` says of each instruction of the computation whether its root depends on that.
    pub fn of(computation: &Computation, sort: InstructionId, dimension: usize, needed: &[bool]) -> Demand {
        let arrays = computation[sort].ty.arrays();
        let whole = arrays[0].shape.dims[dimension];
        let mut demand = Demand { is_used: vec![computation.root == sort; arrays.len()], length: 1 };
        let mut results = vec![sort];
        for (id, user) in computation.instructions.iter().skip(sort.index()).filter(|(id, _)| needed[id.index()]) {
            if !user.operands.iter().any(|operand| results.contains(operand)) {
                continue;
            }
            if let ir::Op::GetTupleElement { index } = user.op {
                demand.is_used[index] = true;
                results.push(id);
                continue;
            }
            if user.operands.contains(&sort) {
                demand.is_used.fill(true);
            }
            let read = if let ir::Op::Slice(slice) = &user.op { slice[dimension].limit } else { whole };
            demand.length = demand.length.max(read);
        }
        if results.contains(&computation.root) || whole == 0 {
            demand.length = whole;
        }
        demand
    }
}

/// Where a result is found in the records.
#[derive(Clone, Copy)]
enum Field {
    Unused,
    Position,
    Key {
        number: usize,
        descends: bool,
    },
    /// Its planes, from this word on.
    Words(usize),
}

struct Records {
    /// From an element of each operand and its position.
    make: ScalarFunction,
    fields: Vec<Field>,
    /// How many of the first words order them, the position included. There are none for a comparator without keys,
    /// and then the position comes first.
    keys: usize,
    /// Whether the comparator has just one, so that a record's first word bounds its place.
    has_one_key: bool,
}

impl Lowering<'_> {
    pub fn top_k(&self, x: &Array, k: usize, largest: bool) -> Result<Arrays, Error> {
        let (last, direction) = (x.rank() - 1, if largest { CompareDirection::Gt } else { CompareDirection::Lt });
        let operands = [x.clone(), self.iota(Affine::axis(last), &x.dims)];
        let comparator = self.traced(&[x.ty, x.ty, S32, S32], |pair| {
            Ok(vec![self.compared(direction, &self.order_key(&pair[0]), &self.order_key(&pair[1]))])
        })?;
        let sorted = self.sort(&operands, last, &comparator, &Demand { is_used: vec![true; 2], length: k.max(1) })?;
        Ok(each(&sorted, |array| self.range(array, last, 0, k)))
    }

    /// It is always stable.
    pub fn sort(
        &self,
        arrays: &[Array],
        dimension: usize,
        comparator: &ScalarFunction,
        demand: &Demand,
    ) -> Result<Arrays, Error> {
        let (dims, length) = (&arrays[0].dims, arrays[0].dims[dimension]);
        if length < 2 || arrays[0].is_empty() {
            return Ok(arrays.to_vec());
        }
        let is_position = arrays.iter().map(|x| *x == self.iota(Affine::axis(dimension), dims)).collect_vec();
        let records = self.records(arrays, &is_position, comparator, demand, length)?;
        let axes = with_last(dims.len(), Some(dimension));
        let mut rows = each(arrays, |x| self.arranged(x, &axes));
        if records.has_one_key && demand.length * LANES * LEAST_SHRINKAGE <= length {
            rows = self.candidates(&rows, &records, demand.length)?;
        }

        let precedes = |a: &[Array], b: &[Array]| self.precedes(&records, arrays, comparator, [a, b], length);
        let (keys, words) = (records.keys, records.make.formula.outputs.len());
        let sort_with = |carried: Range<usize>| {
            let order = if keys > 0 { Order::Keys(keys) } else { Order::Any(&precedes) };
            // Candidates bring their own positions.
            let make = |operands: &[Array], positions: &Array| {
                let with_positions = [operands, std::slice::from_ref(positions)].concat();
                let record = self.mapped(&records.make, &with_positions[..=arrays.len()]);
                [&record[..keys], &record[carried.clone()]].concat()
            };
            Sorter { lowering: self, order, words: keys + carried.len() }.first(&rows, demand.length, &make)
        };
        // A record that is too long for one kernel is sorted a few words at a time. Its keys never tie, so the orders agree.
        let at_once = if keys > 0 { most_words(2, self.target).saturating_sub(keys).max(1) } else { words };
        let mut sorted = sort_with(keys..words.min(keys + at_once))?;
        while sorted.len() < words {
            let more = sort_with(sorted.len()..words.min(sorted.len() + at_once))?;
            sorted.extend_from_slice(&more[keys..]);
        }

        let mut dims = dims.clone();
        dims[dimension] = demand.length;
        let result =
            |(x, &field): (&Array, &Field)| self.broadcast(&self.field(&records, field, x.ty, &sorted), &axes, &dims);
        Ok(arrays.iter().zip(&records.fields).map(result).collect())
    }

    fn records(
        &self,
        arrays: &[Array],
        is_position: &[bool],
        comparator: &ScalarFunction,
        demand: &Demand,
        length: usize,
    ) -> Result<Records, Error> {
        let types = arrays.iter().map(|x| x.ty).chain([S32]).collect_vec();
        let (mut fields, mut key_count, mut has_one_key) = (Vec::new(), 0, false);
        let make = self.traced(&types, |scalars| {
            let (position, given) = scalars.split_last().expect("the position comes last");
            let own = |(x, &is_position): (&Array, &bool)| if is_position { position.clone() } else { x.clone() };
            let elements = given.iter().zip(is_position).map(own).collect_vec();
            let keys = self.sort_keys(&comparator.formula, &elements).unwrap_or_default();
            let is_used = |at: usize| demand.is_used[at] || keys.is_empty();
            let implied_field = |(at, element)| {
                if is_used(at) { self.implied_field(element, position, &keys) } else { Some(Field::Unused) }
            };
            let implied = elements.iter().enumerate().map(implied_field).collect_vec();

            let carried = implied.iter().positions(Option::is_none).collect_vec();
            let mut words =
                keys.iter().map(|key| if key.descends { self.not(key.value) } else { key.value }).collect_vec();
            let wants_positions = keys.is_empty() || implied.iter().any(|field| matches!(field, Some(Field::Position)));
            match (&keys[..], &carried[..]) {
                _ if wants_positions => words.push(position.value()),
                (_, []) => {}
                (&[key], &[at]) if let Some(key) = self.key_without_ties(key, &elements[at], position, length) => {
                    words[0] = key
                }
                _ => words.push(position.value()),
            }
            (key_count, has_one_key) = (if keys.is_empty() { 0 } else { words.len() }, keys.len() == 1);
            for word in &mut words[..key_count] {
                *word = self.select(self.lt(position.value(), length as u32), *word, i32::MAX);
            }
            for (element, field) in elements.iter().zip(implied) {
                fields.push(field.unwrap_or(Field::Words(words.len())));
                if field.is_none() {
                    words.extend(element.planes.iter().map(|&plane| self.reinterpret(plane, S32)));
                }
            }
            Ok(words.into_iter().map(|word| position.with(S32, [word])).collect())
        })?;
        Ok(Records { make, fields, keys: key_count, has_one_key })
    }

    /// Where an element can be had back from the position or from a key. Any other needs words of its own.
    fn implied_field(&self, element: &Array, position: &Array, keys: &[Key]) -> Option<Field> {
        let own_key = self.exact_key(element);
        if element == position {
            return Some(Field::Position);
        }
        let number = keys.iter().position(|key| Some(key.value) == own_key)?;
        Some(Field::Key { number, descends: keys[number].descends })
    }

    /// JAX gives all zeros one key, and all NaNs another. Floats that differ tie only there, and those two classes leave
    /// enough keys unused to have one for each position. So a sort of floats alone need not carry positions.
    fn key_without_ties(&self, key: Key, x: &Array, position: &Array, length: usize) -> Option<Value> {
        if key.descends || !matches!(x.ty, F32 | Bf16) || length > POSITIONS_IN_A_CLASS {
            return None;
        }
        let (is_nan, is_zero) = (self.ne(x.value(), x.value()), self.eq(x.value(), 0f32));
        let [zero, nan] = [0f32, f32::NAN].map(|constant| constant.like(x.value(), self));
        let canonical = x.with(x.ty, [self.select(is_nan, nan, self.select(is_zero, zero, x.value()))]);
        let among_nans = self.add(position.value(), f32::INFINITY.to_bits() + 1);
        let untied = self.select(is_nan, among_nans, self.select(is_zero, position.value(), self.exact_key(x)?));
        (self.exact_key(&canonical) == Some(key.value)).then_some(untied)
    }

    fn field(&self, records: &Records, field: Field, ty: ElementType, words: &[Array]) -> Array {
        match field {
            Field::Unused => self.undefined(ty, &words[0].dims),
            Field::Position => words[records.keys.saturating_sub(1)].clone(),
            Field::Key { number, descends: false } => self.of_key(&words[number], ty),
            Field::Key { number, descends: true } => {
                self.of_key(&words[number].with(S32, [self.not(words[number].value())]), ty)
            }
            Field::Words(first) => self.array(ty, &words[0].dims, |plane, _, _| {
                self.reinterpret(words[first + plane].value(), plane_type(ty))
            }),
        }
    }

    /// For a comparator without keys. Of two records exactly one precedes the other, whatever it says, so that none is
    /// lost. Those past the length are padding, and go last.
    fn precedes(
        &self,
        records: &Records,
        operands: &[Array],
        comparator: &ScalarFunction,
        [a, b]: [&[Array]; 2],
        length: usize,
    ) -> Value {
        let elements = |record: &[Array]| -> Arrays {
            operands.iter().zip(&records.fields).map(|(x, &field)| self.field(records, field, x.ty, record)).collect()
        };
        let less =
            |a, b| self.mapped(comparator, &itertools::interleave(elements(a), elements(b)).collect_vec())[0].value();
        let (a_less, a_from, b_from) = (less(a, b), a[0].value(), b[0].value());
        let is_decided = self.and(self.xor(a_less, less(b, a)), self.lt(self.max(a_from, b_from), length as u32));
        self.select(is_decided, a_less, self.lt(a_from, b_from))
    }

    /// Of each row, the `count` groups whose least keys come first, which hold the row's first `count` elements. Their
    /// positions follow the operands.
    fn candidates(&self, rows: &[Array], records: &Records, count: usize) -> Result<Arrays, Error> {
        let (last, batch) = (rows[0].rank() - 1, &rows[0].dims[..rows[0].rank() - 1]);
        let groups = rows[0].dims[last].div_ceil(LANES);
        let padded = each(rows, |x| self.lengthened(x, last, groups * LANES, None));
        let split = [batch, &[groups, LANES]].concat();
        let mut operands = each(&padded, |x| self.reshaped(x, &split));
        operands.push(self.iota(linear([last, last + 1], &split), &split));
        let least = self.folded_by(BinaryOp::Minimum, &self.mapped(&records.make, &operands)[0], &[last + 1]);
        let chosen = self.top_k(&least, count, false)?.swap_remove(1);

        let (dims, flat) = ([batch, &[count, LANES]].concat(), [batch, &[count * LANES]].concat());
        let starts = chosen.with(S32, [self.mul(chosen.value(), LANES as u32)]);
        let gather = |x: &Array| {
            let movement = (last, starts.clone(), Map::identity(last + 1));
            self.gathered(x, Map::of_axes((0..last).chain([last + 1])), &dims, [movement].into_iter())
        };
        let mut candidates = each(&padded, gather);
        let positions = self.add(self.spread(&starts, &dims).value(), self.iota(Affine::axis(last + 1), &dims).value());
        candidates.push(candidates[0].with(S32, [positions]));
        Ok(each(&candidates, |x| self.reshaped(x, &flat)))
    }
}
