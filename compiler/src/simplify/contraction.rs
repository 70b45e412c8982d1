//! Dots, and the sums of products of two views that they and convolutions come to.
//!
//! A [`Product`] goes to the MXU as a `Contract` if it has the types for that and would fill enough of its tiles. Otherwise
//! it is a multiplication and a reduction on the vector unit. The MXU takes bf16, int8 and on some targets fp8, so a more
//! precise product of f32 is split into pieces, whose pairs are one more summed axis.

use itertools::Itertools;
use tpuc_frontend::ir::{BinaryOp, Dot, Precision, UnaryOp};
use tpuc_isa::LANES;
use tpuc_tensor::ElementType::{self, *};
use tpuc_tensor::Shape;

use super::Lowering;
use super::array::Array;
use super::movement::core_map;
use crate::graph::formula::Prim;
use crate::graph::map::{Affine, Axis, Dims, Map, picked, squeezed};
use crate::graph::{Op, Value, is_float_word, roomier_order};

/// With fewer useful products than this for each of many weight tiles, and few rows, the vector unit is the quicker.
const PRODUCTS_WORTH_A_TILE: usize = 2048;
const FEW_TILES: usize = 8;
/// Rows beyond so many do not count towards those products.
const MOST_COUNTED_ROWS: usize = 32;
/// An axis this short fills no more than half of a push into the MXU.
const SPLINTER: usize = 8;
const LARGEST_BF16: f32 = f32::from_bits(0x7f7f_0000);
/// The largest bf16 that can be added to that without overflow.
const LARGEST_SECOND_PIECE: f32 = f32::from_bits(0x7b7f_0000);

/// Two operands, read along the result's axes and then the summed ones.
pub struct Product {
    pub operands: [Array; 2],
    pub maps: [Map; 2],
    pub sizes: Vec<usize>,
    /// The result's rank.
    pub rank: usize,
    /// The axis that is best for the MXU's columns, where the last one need not be.
    pub features: Option<usize>,
}

impl Lowering<'_> {
    pub fn dot(&self, dot: &Dot, lhs: &Array, rhs: &Array, shape: &Shape) -> Array {
        self.dot_of_merged_axes(dot, lhs, rhs, shape).unwrap_or_else(|| self.dot_as_it_is(dot, lhs, rhs, shape))
    }

    /// Where the rows, the columns or the sum are several axes that are all short, none of which would fill the MXU: the same
    /// product of two matrices.
    fn dot_of_merged_axes(&self, dot: &Dot, lhs: &Array, rhs: &Array, shape: &Shape) -> Option<Array> {
        let free = |x: &Array, batch: &[usize], summed: &[usize]| {
            (0..x.rank()).filter(|axis| !batch.contains(axis) && !summed.contains(axis)).collect_vec()
        };
        let lhs_groups = [&dot.lhs_batch, &free(lhs, &dot.lhs_batch, &dot.lhs_contracting), &dot.lhs_contracting];
        let rhs_groups = [&dot.rhs_batch, &dot.rhs_contracting, &free(rhs, &dot.rhs_batch, &dot.rhs_contracting)];
        let size = |x: &Array, axes: &[usize]| axes.iter().map(|&axis| x.dims[axis]).product::<usize>();
        let is_splintered = |x: &Array, axes: &[usize]| {
            axes.iter().all(|&axis| x.dims[axis] <= SPLINTER) && size(x, axes) > SPLINTER * SPLINTER / 2
        };
        if !(is_splintered(lhs, lhs_groups[1])
            || is_splintered(lhs, lhs_groups[2])
            || is_splintered(rhs, rhs_groups[2]))
        {
            return None;
        }
        let matrices = |x: &Array, groups: [&Vec<usize>; 3]| {
            let order = groups.into_iter().flatten().copied().collect_vec();
            self.reshaped(&self.arranged(x, &order), &groups.map(|axes| size(x, axes)))
        };
        let (lhs, rhs) = (matrices(lhs, lhs_groups), matrices(rhs, rhs_groups));
        let mut plain = dot.clone();
        (plain.lhs_batch, plain.rhs_batch, plain.lhs_contracting, plain.rhs_contracting) =
            (vec![0], vec![0], vec![2], vec![1]);
        let product =
            self.dot_as_it_is(&plain, &lhs, &rhs, &Shape::new(shape.element, [lhs.dims[0], lhs.dims[1], rhs.dims[2]]));
        Some(self.reshaped(&product, &shape.dims))
    }

    fn dot_as_it_is(&self, dot: &Dot, lhs: &Array, rhs: &Array, shape: &Shape) -> Array {
        let rank = shape.rank();
        let mut free_axes = dot.lhs_batch.len()..rank;
        let mut map = |x: &Array, batch: &[usize], contracting: &[usize]| {
            let axis = |dimension| {
                let position = |dimensions: &[usize]| dimensions.iter().position(|&at| at == dimension);
                position(batch).or(position(contracting).map(|at| rank + at)).or_else(|| free_axes.next())
            };
            Map::of_axes((0..x.rank()).filter_map(axis))
        };
        let maps = [map(lhs, &dot.lhs_batch, &dot.lhs_contracting), map(rhs, &dot.rhs_batch, &dot.rhs_contracting)];
        let sizes = [&shape.dims[..], &picked(&lhs.dims, dot.lhs_contracting.iter().copied())].concat();
        // XLA writes a dot with a vector as a multiplication and a sum, which round no operand.
        let is_a_vector =
            |side: usize| (dot.lhs_batch.len()..rank).all(|axis| sizes[axis] == 1 || !maps[side].uses(axis));
        let off_the_mxu = if is_a_vector(0) || is_a_vector(1) { Precision::Highest } else { dot.precision };
        let product = Product { operands: [lhs.clone(), rhs.clone()], maps, sizes, rank, features: None };
        self.contracted_at(product, [dot.precision, off_the_mxu], shape)
    }

    pub fn contracted(&self, product: Product, precision: Precision, shape: &Shape) -> Array {
        self.contracted_at(product, [precision; 2], shape)
    }

    fn contracted_at(&self, product: Product, [on_the_mxu, off_the_mxu]: [Precision; 2], shape: &Shape) -> Array {
        if product.sizes.contains(&0) {
            return self.filled(shape.element, 0, &shape.dims);
        }
        let Product { operands, maps, sizes, rank, features } = product;
        let features = features.and_then(|axis| Map::squeezing(&sizes)[axis].as_axis()).map(Axis::index);
        let maps = [0, 1].map(|side| core_map(&maps[side], &operands[side].dims, &sizes));
        let operands = operands.map(|operand| Array { dims: squeezed(&operand.dims), ..operand });
        let mut product = Product {
            operands,
            maps,
            rank: squeezed(&sizes[..rank]).len(),
            sizes: squeezed(&sizes).to_vec(),
            features,
        };
        let ty = shape.element;
        if ty.is_float() {
            product = self.in_groups(product);
        }
        let fp8_operands = self.fp8_operands(&product).filter(|_| ty.is_float() && product.suits_the_mxu());
        let are_bytes = product.operands.iter().all(|operand| matches!(operand.ty, S8 | U8));
        let sum = if let Some(operands) = fp8_operands {
            self.on_the_mxu(Product { operands, ..product })
        } else if ty.is_float() {
            let precision = if product.suits_the_mxu() { on_the_mxu } else { off_the_mxu };
            self.float_sum(product, precision)
        } else if are_bytes && ty.is_integer() && ty.bits() <= 32 && product.suits_the_mxu() {
            self.on_the_mxu(product)
        } else {
            self.on_the_vector_unit(product, ty)
        };
        self.reshaped(&self.converted(&sum, ty), &shape.dims)
    }

    /// In f32, with at least the precision that is asked for.
    fn float_sum(&self, mut product: Product, asked: Precision) -> Array {
        product.operands = product.operands.map(|operand| self.without_fp8(&operand));
        // An f16 has three bits more than a bf16 holds.
        let has_f16 = product.operands.iter().any(|operand| operand.ty == F16);
        let for_f16 = if has_f16 { Precision::High } else { Precision::Default };
        let precision = asked.max(self.options.matmul_precision).max(for_f16);
        if precision == Precision::Default {
            product.operands = product.operands.map(|operand| self.converted(&operand, Bf16));
        }
        if product.suits_the_mxu() {
            self.on_the_mxu(self.in_passes(self.deepened(product), precision))
        } else {
            self.on_the_vector_unit(product, F32)
        }
    }

    /// An operand of a product, in a type that the MXU has for it. Padding can then be zeros, which one fp8 lacks.
    pub fn factor(&self, x: &Array) -> Array {
        match x.ty {
            S4 | U4 => self.converted(x, S8),
            F8(kind) if kind.is_for_products() && self.target.multiplies_fp8() => x.clone(),
            F8(_) | Pred | S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64 | F16 | Bf16 | F32 | C64 => self.without_fp8(x),
        }
    }

    fn without_fp8(&self, x: &Array) -> Array {
        if let F8(_) = x.ty { self.converted(x, Bf16) } else { x.clone() }
    }

    /// The operands as fp8, if both are that or were only widened from it, and the MXU takes it.
    fn fp8_operands(&self, product: &Product) -> Option<[Array; 2]> {
        let narrow = |x: &Array| {
            let value = self.fp8_beneath(x.value()).filter(|_| self.target.multiplies_fp8())?;
            Some(x.with(self.ty(value), [value]))
        };
        Some([narrow(&product.operands[0])?, narrow(&product.operands[1])?])
    }

    fn fp8_beneath(&self, value: Value) -> Option<Value> {
        let dims = self.dims(value);
        let (mut value, mut map) = (value, Map::identity(dims.len()));
        loop {
            (value, map) = self.under_view(value, &map);
            let node = self.node(value);
            if let F8(kind) = node.ty {
                return kind.is_for_products().then(|| self.view(value, &map, &dims));
            }
            let is_exact =
                is_float_word(node.ty) && matches!(node.op, Op::Elementwise(Prim::Convert | Prim::Fp8ToFloat));
            value = *node.inputs.first().filter(|_| is_exact)?;
        }
    }

    /// Splits f32 operands into three bf16 pieces each, and adds a summed axis over the pairs of pieces that count.
    fn in_passes(&self, mut product: Product, precision: Precision) -> Product {
        let pieces = [0, 1].map(|side| {
            let (operand, map) = (&mut product.operands[side], &mut product.maps[side]);
            // The pieces are made in the layout that the operand has, so that a transpose stays free.
            let (beneath, inner) = self.under_view(operand.value(), &Map::identity(operand.rank()));
            let axes = inner.as_whole(&self.dims(beneath), &operand.dims);
            if axes.is_some_and(|axes| axes.len() == operand.rank())
                && !slides_on_lanes(&inner.through(map), &product.sizes)
            {
                (operand.dims, operand.planes[0], *map) = (self.dims(beneath), beneath, inner.through(map));
            }
            self.pieces(self.converted(operand, F32).value())
        });
        // Each piece is about 2^-8 of the one before, so a pair's size goes by the sum of their numbers: 1, 3 or 6 pairs
        // count.
        let order = match precision {
            Precision::Default => 0,
            Precision::High => 1,
            Precision::Highest => 2,
        };
        let pairs = itertools::iproduct!(0..pieces[0].len() - 1, 0..pieces[1].len() - 1);
        let passes: Vec<[usize; 2]> = pairs.map(<[usize; 2]>::from).filter(|pair| pair[0] + pair[1] <= order).collect();
        let pass_axis = product.sizes.len();
        product.sizes.extend((passes.len() > 1).then_some(passes.len()));
        for (side, pieces) in pieces.iter().enumerate() {
            let operand = &mut product.operands[side];
            *operand = operand.with(Bf16, [pieces[0]]);
            if passes.len() == 1 {
                continue;
            }
            let dims = [&[passes.len()], &operand.dims[..]].concat();
            let spread = |piece: Value| self.view(piece, &Map::of_axes(1..dims.len()), &dims);
            let pass = self.iota(Affine::axis(0), &dims).value();
            let stacked = passes.iter().zip(0..).skip(1).fold(spread(pieces[0]), |others, (pair, number)| {
                self.select(self.eq(pass, number), spread(pieces[1 + pair[side]]), others)
            });
            *operand = Array { ty: Bf16, dims: dims.into(), planes: [stacked].into_iter().collect() };
            product.maps[side].0.insert(0, Affine::axis(pass_axis));
        }
        product
    }

    /// The nearest bf16, and then the pieces that add up to `x`, largest first. Those are zero for an infinity or a
    /// NaN, which the first pass alone carries: times a zero piece, an infinity would turn into NaN. A finite `x` has
    /// finite pieces, even above the largest bf16.
    fn pieces(&self, x: Value) -> Vec<Value> {
        let node = self.node(x);
        let is_bf16 = node.op == Op::Elementwise(Prim::Convert) && self.ty(node.inputs[0]) == Bf16;
        let is_finite = self.unary(UnaryOp::IsFinite, x);
        let mut rest = self.select(is_finite, x, 0f32);
        if is_bf16 {
            return vec![node.inputs[0], self.convert(rest, Bf16)];
        }
        let clamped = |x: Value, limit: f32| self.max(self.min(x, limit), -limit);
        let within_range = clamped(rest, LARGEST_BF16);
        let nearest = self.convert(self.select(is_finite, within_range, x), Bf16);
        let first = self.convert(within_range, Bf16);
        rest = self.sub(rest, self.convert(first, F32));
        let second = self.convert(clamped(rest, LARGEST_SECOND_PIECE), Bf16);
        rest = self.sub(rest, self.convert(second, F32));
        vec![nearest, first, second, self.convert(rest, Bf16)]
    }

    fn on_the_mxu(&self, product: Product) -> Array {
        let Product { operands, maps, sizes, rank, .. } = &product;
        // The MXU's columns come out on the lanes, so the last axis must be one operand's own.
        let columns = product.columns();
        let order: Vec<usize> =
            (0..*rank).filter(|&axis| Some(axis) != columns).chain(columns).chain(*rank..sizes.len()).collect();
        let (renaming, reordered) = (Map::transposing(&order), picked(sizes, order.iter().copied()));
        let [(lhs, lhs_map), (rhs, rhs_map)] =
            [0, 1].map(|side| self.under_view(operands[side].value(), &maps[side].through(&renaming)));
        let (ty, dims) = (if operands[0].ty.is_float() { F32 } else { S32 }, Dims::from(&reordered[..*rank]));
        // Beneath a broadcast, the columns would belong to neither operand; and beneath a transpose, a window may
        // slide along the lanes.
        let reads_beneath = [&lhs_map, &rhs_map].iter().zip(maps).all(|(beneath, map)| {
            beneath.axes().unique().count() == map.axes().unique().count() && !slides_on_lanes(beneath, &reordered)
        });
        let (inputs, maps) = if reads_beneath {
            ([lhs, rhs], [lhs_map, rhs_map])
        } else {
            (operands.each_ref().map(Array::value), maps.each_ref().map(|map| map.through(&renaming)))
        };
        let sum = self.node_of(Op::Contract { maps, depth: sizes[*rank..].into() }, ty, &dims, &inputs);
        self.broadcast(&Array { ty, dims, planes: [sum].into_iter().collect() }, &order[..*rank], &sizes[..*rank])
    }

    fn on_the_vector_unit(&self, product: Product, ty: ElementType) -> Array {
        let Product { operands, maps, sizes, rank, .. } = &product;
        // The lanes go to the axis that the larger operand has on its own.
        let larger = (0..2).max_by_key(|&side| operands[side].dims.iter().product::<usize>()).unwrap_or(0);
        let lanes = maps[larger].last().and_then(|index| index.unit_axis(sizes)).map(Axis::index);
        let order: Dims =
            (*rank..sizes.len()).chain(0..*rank).filter(|&axis| Some(axis) != lanes).chain(lanes).collect();
        let order = roomier_order(&picked(sizes, order.iter().copied())).map_or(order.clone(), |it| picked(&order, it));
        let (renaming, dims) = (Map::transposing(&order), picked(sizes, order.iter().copied()));
        let [lhs, rhs] =
            [0, 1].map(|side| self.converted(&self.viewed(&operands[side], &maps[side].through(&renaming), &dims), ty));
        let summed: Dims = order.iter().positions(|axis| axis >= rank).collect();
        let kept: Dims = order.iter().copied().filter(|axis| axis < rank).collect();
        self.broadcast(&self.summed(&self.binary_op(BinaryOp::Multiply, &lhs, &rhs), &summed), &kept, &sizes[..*rank])
    }
}

/// Whether an operand's last index is a sum of axes whose ranges overlap or leave gaps.
fn slides_on_lanes(map: &Map, sizes: &[usize]) -> bool {
    map.last().is_some_and(|index| {
        let (least, most) = index.bounds(sizes);
        (most - least + 1) as usize != index.terms.iter().map(|term| sizes[term.0]).product::<usize>()
    })
}

impl Product {
    fn is_free(&self, axis: usize) -> bool {
        self.maps[0].uses(axis) != self.maps[1].uses(axis)
    }

    /// The axis for the MXU's columns, which only one operand may have.
    pub fn columns(&self) -> Option<usize> {
        (0..self.rank).chain(self.features).rfind(|&axis| self.is_free(axis))
    }

    fn suits_the_mxu(&self) -> bool {
        let is_shared = |axis: &usize| self.maps.iter().all(|map| map.uses(*axis));
        let summed = self.rank..self.sizes.len();
        let Some(columns) = self.columns().filter(|_| summed.clone().all(|axis| is_shared(&axis))) else {
            return false;
        };
        let Some(depth) = summed.map(|axis| self.sizes[axis]).max() else { return false };
        let weights = &self.maps[usize::from(self.maps[1].uses(columns))];
        let rows: usize = (0..self.rank).filter(|&axis| !weights.uses(axis)).map(|axis| self.sizes[axis]).product();
        let tiles =
            self.sizes.iter().map(|&size| size as f64).product::<f64>() / (rows * depth * self.sizes[columns]) as f64;
        let products_per_tile = depth.min(LANES) * self.sizes[columns].min(LANES) * rows.min(MOST_COUNTED_ROWS);
        tiles <= FEW_TILES as f64 || rows >= LANES || products_per_tile >= PRODUCTS_WORTH_A_TILE
    }
}
