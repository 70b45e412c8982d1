//! An MXU on vregs that are known in part.
//!
//! Pushes are only noted, until rows of which something is known meet a tile of which something is. They are then
//! played to a real MXU. Two more products, of ones and zeros, count the unknown terms of each sum.

use std::collections::VecDeque;

use tpuc_isa::{Class, MxuInput, Target};
use tpuc_tensor::Float8;

use super::vreg::{PartialVreg, spread, tabulated};
use crate::RunOptions;
use crate::values::{Host, Multipliers, Mxu, Pool, Vreg};

/// What a real MXU is given in place of each element.
#[derive(Clone, Copy)]
enum Substitute {
    Itself,
    OneIfUnknown,
    /// One, but for a known integer zero, which makes any product zero. A float's zero does not: the other may be NaN.
    OneIfItMatters,
}

/// For the rows and for the weights: the product itself, and the two that count unknown terms.
const PRODUCTS: [[Substitute; 2]; 3] = [
    [Substitute::Itself, Substitute::Itself],
    [Substitute::OneIfUnknown, Substitute::OneIfItMatters],
    [Substitute::OneIfItMatters, Substitute::OneIfUnknown],
];

pub struct PartialMxu<'a> {
    host: Host,
    target: &'a Target,
    staging: Vec<(Class, PartialVreg)>,
    active: Vec<(Class, PartialVreg)>,
    /// The vregs so far of a group of rows. They may differ in sign, or in their kind of fp8.
    rows: Vec<(MxuInput, PartialVreg)>,
    results: VecDeque<PartialVreg>,
    /// One for each of the products that has been needed since the active tile came.
    loaded: Vec<Mxu<'a>>,
    pool: Pool,
    multipliers: Option<Multipliers>,
}

impl<'a> PartialMxu<'a> {
    pub fn new(host: Host, target: &'a Target) -> Self {
        let (staging, active, rows, results, loaded, pool, multipliers) = Default::default();
        PartialMxu { host, target, staging, active, rows, results, loaded, pool, multipliers }
    }

    pub fn forget(&mut self) {
        self.staging.clear();
        self.active.clear();
        self.rows.clear();
        self.results.clear();
        self.loaded.clear();
    }

    pub fn pop(&mut self) -> PartialVreg {
        self.results.pop_front().unwrap_or_default()
    }

    pub fn push(&mut self, class: Class, source: &PartialVreg) {
        let (Class::MxuRows(input) | Class::MxuSwitchRows(input)) = class else {
            return self.staging.push((class, source.clone()));
        };
        if let Class::MxuSwitchRows(_) = class {
            std::mem::swap(&mut self.active, &mut self.staging);
            self.staging.clear();
            self.loaded.clear();
            if self.active.iter().all(|(_, weights)| weights.is_unknown()) {
                self.active.clear();
            }
        }
        self.rows.push((input, source.clone()));
        if self.rows.len() == self.target.mxu_pushes_per_group(input) as usize {
            self.multiply(input);
            self.rows.clear();
        }
    }

    fn multiply(&mut self, input: MxuInput) {
        let count = self.target.mxu_results_per_group(input) as usize;
        if self.active.is_empty() || self.rows.iter().all(|(_, rows)| rows.is_unknown()) {
            return self.results.extend(std::iter::repeat_n(PartialVreg::Unknown, count));
        }
        let sums = self.product(0, count);
        let are_weights_known = self.active.iter().all(|(_, weights)| weights.is_known());
        if are_weights_known && self.rows.iter().all(|(_, rows)| rows.is_known()) {
            return self.results.extend(sums.into_iter().map(PartialVreg::known));
        }
        let (of_rows, of_weights) = (self.product(1, count), self.product(2, count));
        for ((sums, of_rows), of_weights) in sums.into_iter().zip(of_rows).zip(of_weights) {
            let unknown = tabulated(|index| spread(of_rows.as_flattened()[index] | of_weights.as_flattened()[index]));
            self.results.push_back(PartialVreg::new(sums, unknown));
        }
    }

    /// The `count` results of one of the [`PRODUCTS`], which are asked for in order.
    fn product(&mut self, number: usize, count: usize) -> Vec<Box<Vreg>> {
        let [for_rows, for_weights] = PRODUCTS[number];
        let options = RunOptions { one_thread: true, ..RunOptions::default() };
        let multipliers = self.multipliers.get_or_insert_with(|| Multipliers::new(self.host, &options));
        if self.loaded.len() == number {
            let mut mxu = Mxu::new(self.host, self.target);
            for &(class, ref weights) in &self.active {
                match class {
                    Class::MxuWeights(input) => mxu.push_weights(&for_weights.of(weights, input), input),
                    Class::MxuWeightsTransposed(input) => {
                        mxu.push_transposed_weights(&for_weights.of(weights, input), input);
                    }
                    _ => unreachable!("only weights are staged"),
                }
            }
            mxu.switch(&mut self.pool, multipliers);
            self.loaded.push(mxu);
        }
        let mxu = &mut self.loaded[number];
        for &(input, ref rows) in &self.rows {
            mxu.push_rows(&for_rows.of(rows, input), input, &mut self.pool, multipliers);
        }
        (0..count).filter_map(|_| mxu.pop(&mut self.pool, multipliers)).collect()
    }
}

impl Substitute {
    fn of(self, vreg: &PartialVreg, input: MxuInput) -> Box<Vreg> {
        let (words, unknown) = (vreg.words().as_flattened(), vreg.unknown_bits().as_flattened());
        let (width, one) = match input {
            MxuInput::Bf16 => (16, 0x3f80),
            MxuInput::S8 | MxuInput::U8 => (8, 1),
            MxuInput::E4M3Fn => (8, u32::from(Float8::E4M3Fn.nearest(1.0))),
            MxuInput::E5M2 => (8, u32::from(Float8::E5M2.nearest(1.0))),
        };
        let one_where_set = |bits: u32| {
            let set = (0..32).step_by(width).filter(|shift| bits >> shift & (u32::MAX >> (32 - width)) != 0);
            set.map(|shift| one << shift).sum()
        };
        tabulated(|index| match self {
            Substitute::Itself => words[index],
            Substitute::OneIfUnknown => one_where_set(unknown[index]),
            Substitute::OneIfItMatters if input.is_int8() => one_where_set(words[index] | unknown[index]),
            Substitute::OneIfItMatters => one_where_set(u32::MAX),
        })
    }
}
