//! Products whose large operand is a reshape that merges two dimensions into the summed one.
//!
//! Weights that are quantized in groups come so: `(w.reshape(groups, size, n) * scales).reshape(k, n)`. Merging is a
//! copy, which would write the widened weights out. Summing over both dimensions needs none, since the other operand
//! can be read in groups as it lies.

use super::Lowering;
use super::array::Array;
use super::contraction::Product;
use crate::graph::formula::Prim;
use crate::graph::map::{Affine, Map};
use crate::graph::{Op, Value};

/// A shorter group would leave so much of each MXU tile empty that the copy is the quicker.
const LEAST_GROUP: usize = 32;
/// The operand must be so many times the size of the other. With more rows, the copy is shared among them.
const LEAST_DOMINANCE: usize = 8;

impl Lowering<'_> {
    pub fn in_groups(&self, product: Product) -> Product {
        let elements = |side: usize| product.operands[side].dims.iter().product::<usize>();
        let larger = (0..2).find(|&side| elements(side) / LEAST_DOMINANCE >= elements(1 - side));
        larger.and_then(|side| self.summed_over_groups(&product, side)).unwrap_or(product)
    }

    fn summed_over_groups(&self, product: &Product, side: usize) -> Option<Product> {
        let operand = &product.operands[side];
        let (merged, map) = self.under_view(operand.value(), &product.maps[side]);
        let (grouped, merging) = self.before_merging(merged)?;
        let dims = self.dims(grouped);
        let dimension = merging.iter().position(|index| index.terms.len() == 2)?;
        let axis = map[dimension].as_axis().filter(|axis| axis.index() >= product.rank)?.index();
        let (groups, size) = (dims[dimension], dims[dimension + 1]);
        let is_the_only_merge = dims.len() == merging.len() + 1 && groups * size == product.sizes[axis];
        if !is_the_only_merge || size < LEAST_GROUP || map.axes().filter(|it| it.index() == axis).count() > 1 {
            return None;
        }

        // The summed axis now counts groups, and a new last one counts within a group.
        let within = product.sizes.len();
        let mut sizes = [&product.sizes[..], &[size]].concat();
        sizes[axis] = groups;
        let mut splitting = Map::identity(within);
        splitting.0[axis] = Affine::default().plus(axis, size as i64).plus(within, 1);
        let (mut operands, mut maps) =
            (product.operands.clone(), product.maps.clone().map(|map| map.through(&splitting)));
        operands[side] = Array { ty: operand.ty, dims, planes: [grouped].into_iter().collect() };
        maps[side] = map;
        maps[side].0.insert(dimension + 1, Affine::axis(within));
        Some(Product { operands, maps, sizes, ..*product })
    }

    /// What a value was before a reshape merged some of its dimensions, and the map of that merging.
    fn before_merging(&self, value: Value) -> Option<(Value, Map)> {
        let node = self.node(value);
        if node.op == Op::Elementwise(Prim::Convert) {
            let (grouped, merging) = self.merge_of(node.inputs[0])?;
            return Some((self.convert(grouped, node.ty), merging));
        }
        self.merge_of(value)
    }

    fn merge_of(&self, value: Value) -> Option<(Value, Map)> {
        let node = self.node(value);
        let Op::Update(placement) = &node.op else { return None };
        let (base, whole) = (self.node(node.inputs[0]), self.node(node.inputs[1]));
        let is_in_order = placement.map.axes().map(|axis| axis.index()).eq(0..whole.dims.len());
        let is_row_major = |index: &Affine| match index.terms[..] {
            [(_, 1)] => true,
            [(_, step), (inner, 1)] => step == whole.dims[inner] as i64,
            _ => false,
        };
        let is_a_merge = base.op == Op::Undefined && whole.elements() == node.elements() && placement.starts.is_empty();
        (is_a_merge && is_in_order && placement.map.iter().all(is_row_major))
            .then(|| (node.inputs[1], placement.map.clone()))
    }
}
