//! Vector operations across elements: moves, reductions and products.

use tpuc_tensor::ElementType::{Bf16, F32, S32, U32};
use tpuc_tensor::Shape;

use super::Done;
use super::nodes::{NodeId, Work, unsigned, without_ones};
use super::translator::{Translator, needed, operands};
use crate::ir::BinaryOp::{self, *};
use crate::ir::CompareDirection::{Eq, Ne};
use crate::ir::kernel::ScalarId;
use crate::ir::{Dot, Op, Precision, SliceDim};
use crate::mlir::{Operation, integer_lists_in};

/// An attribute that names one dimension of a shape.
fn dimension(operation: &Operation, name: &str, shape: &Shape) -> Done<usize> {
    let attributes = &operation.attributes;
    let only = || attributes.integers::<usize>(name).filter(|all| all.len() == 1).map(|all| all[0]);
    needed(attributes.integer(name).or_else(only).filter(|&dimension| dimension < shape.rank()), name)
}

fn list(operation: &Operation, name: &str) -> Done<Vec<usize>> {
    let numbers = needed(operation.attributes.integers::<u32>(name), name)?;
    Ok(numbers.into_iter().map(|number| number as usize).collect())
}

impl<'t> Translator<'_, 't> {
    pub fn across_elements(&mut self, operation: &Operation<'t>) -> Done<NodeId> {
        type Rule<'a, 't> = fn(&mut Translator<'a, 't>, &Operation<'t>, &[NodeId], Shape) -> Done<NodeId>;
        let (rule, least_operands): (Rule, usize) = match operation.name {
            "vector.broadcast" => (Self::broadcast, 1),
            "vector.shape_cast" | "tpu.reshape" => (|this, _, x, shape| Ok(this.reshape(x[0], &shape.dims)), 1),
            "vector.extract" => (Self::extract, 1),
            "vector.extract_strided_slice" => (Self::strided_slice, 1),
            "vector.transpose" | "tpu.transpose" => (Self::transpose, 1),
            "tpu.concatenate" => (Self::concatenate, 1),
            "tpu.iota" => (Self::positions, 0),
            "tpu.dynamic_rotate" => (Self::roll, 2),
            "tpu.dynamic_gather" => (Self::gather, 2),
            "vector.multi_reduction" => (Self::reduction, 2),
            "tpu.reduce_index" => (Self::position_of_extreme, 1),
            "tpu.matmul" => (Self::product, 3),
            "tpu.pack_elementwise" => (Self::pack, 1),
            "tpu.unpack_elementwise" => (Self::unpack, 1),
            "tpu.stochastic_convert" => (Self::round_stochastically, 2),
            "tpu.prng_random_bits" => (Self::random_bits, 0),
            _ => return Err("this operation is not supported".to_owned()),
        };
        let operands = operation.operands.iter().map(|&operand| self.vector(operand)).collect::<Done<Vec<_>>>()?;
        if operands.len() < least_operands {
            return Err("it has too few operands".to_owned());
        }
        rule(self, operation, &operands, self.result_shape(operation)?)
    }

    /// The last dimensions line up, and a size of 1 stretches.
    fn broadcast(&mut self, _: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let dims = self.shape(x[0]).dims;
        let first = shape.rank().checked_sub(dims.len()).ok_or("it cannot drop a dimension")?;
        let kept =
            (0..dims.len()).filter(|&dimension| dims[dimension] != 1).map(|dimension| first + dimension).collect();
        let squeezed = self.reshape(x[0], &without_ones(&dims));
        Ok(self.broadcast_in_dim(squeezed, kept, &shape.dims))
    }

    fn extract(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let ([_], position) = (operands(operation)?, list(operation, "static_position")?);
        let mut node = x[0];
        for (dimension, &index) in position.iter().enumerate().take(self.shape(node).rank()) {
            node = self.slice_along(node, dimension, index, 1);
        }
        Ok(self.reshape(node, &shape.dims))
    }

    fn strided_slice(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let (offsets, strides) = (list(operation, "offsets")?, list(operation, "strides")?);
        let range = |(dimension, &count): (usize, &usize)| {
            let (start, stride) = (*offsets.get(dimension).unwrap_or(&0), *strides.get(dimension).unwrap_or(&1));
            SliceDim { start, limit: start + (count - 1) * stride + 1, stride: stride.max(1) }
        };
        Ok(self.apply(Op::Slice(shape.dims.iter().enumerate().map(range).collect()), &x[..1], shape))
    }

    fn transpose(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        Ok(self.apply(Op::Transpose { permutation: list(operation, "permutation")? }, x, shape))
    }

    fn concatenate(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let (dimension, part) = (dimension(operation, "dimension", &shape)?, self.shape(x[0]));
        if x.iter().any(|&other| other != x[0]) || part.rank() != shape.rank() {
            return Ok(self.apply(Op::Concatenate { dimension }, x, shape));
        }
        // Copies of one value, as `jnp.tile` gives, need not be stored.
        let mut dims = part.dims.clone();
        dims.insert(dimension, x.len());
        let copies = self.broadcast_in_dim(x[0], (0..dims.len()).filter(|&other| other != dimension).collect(), &dims);
        Ok(self.reshape(copies, &shape.dims))
    }

    fn positions(&mut self, operation: &Operation, _: &[NodeId], shape: Shape) -> Done<NodeId> {
        let name = if operation.attributes.get("dimension").is_some() { "dimension" } else { "dimensions" };
        Ok(self.iota(dimension(operation, name, &shape)?, shape.element, &shape.dims))
    }

    /// With a stride, each position along another dimension is rolled by so much more than the one before it.
    /// That takes a roll and a select for each bit of the position, as in a barrel shifter.
    fn roll(&mut self, operation: &Operation<'t>, x: &[NodeId], _: Shape) -> Done<NodeId> {
        let (shape, amount) = (self.shape(x[0]), self.scalar(operation.operands[1])?);
        let along = dimension(operation, "dimension", &shape)?;
        let mut rolled = match self.kernel.scalars.as_constant(amount) {
            Some(amount) => self.rolled(x[0], along, amount.into()),
            None => self.rolled_at_run_time(x[0], along, amount),
        };
        if let Some(stride) = operation.attributes.integer::<i32>("stride") {
            let across = dimension(operation, "stride_dimension", &shape)?;
            let (positions, zero) = (self.iota(across, S32, &shape.dims), self.splat(&shape.with_element(S32), 0));
            for bit in 0..shape.dims[across].next_power_of_two().ilog2() {
                let own_bit = self.by(And, positions, 1 << bit);
                let (moves, further) =
                    (self.compare(Ne, own_bit, zero), self.rolled(rolled, along, i64::from(stride) << bit));
                rolled = self.select(moves, further, rolled);
            }
        }
        Ok(rolled)
    }

    fn rolled(&mut self, x: NodeId, dimension: usize, amount: i64) -> NodeId {
        let shape = self.shape(x);
        let (size, wrapped) = (shape.dims[dimension], amount.rem_euclid(shape.dims[dimension] as i64) as usize);
        if wrapped == 0 {
            return x;
        }
        let parts = [
            self.slice_along(x, dimension, size - wrapped, wrapped),
            self.slice_along(x, dimension, 0, size - wrapped),
        ];
        self.apply(Op::Concatenate { dimension }, &parts, shape)
    }

    /// A slice of two copies.
    fn rolled_at_run_time(&mut self, x: NodeId, dimension: usize, amount: ScalarId) -> NodeId {
        let (shape, mut doubled) = (self.shape(x), self.shape(x));
        doubled.dims[dimension] *= 2;
        let (scalars, size) = (&mut self.kernel.scalars, shape.dims[dimension]);
        let (whole, wrapped) = (scalars.constant(size), scalars.by(Remainder, amount, size));
        let back = scalars.signed(Subtract, whole, wrapped);
        let start = scalars.by(Remainder, back, size);
        let mut operands = vec![self.splat(&Shape::scalar(S32), 0); shape.rank() + 1];
        operands[0] = self.apply(Op::Concatenate { dimension }, &[x, x], doubled);
        operands[1 + dimension] = self.of_word(start, &Shape::scalar(S32));
        self.apply(Op::DynamicSlice, &operands, shape)
    }

    /// Each element takes, of all the elements along the dimension, the one whose position is its index.
    fn gather(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let (table, along) = (self.shape(x[0]), dimension(operation, "dimensions", &shape)?);
        let size = *table.dims.get(along).ok_or("its operands differ in rank")?;
        let dims = [&[size], &shape.dims[..]].concat();
        let in_front = |dimension: usize| if dimension == along { 0 } else { dimension + 1 };
        let bits = self.as_unsigned(x[0]);
        let (words, indices) = (self.convert(bits, U32), self.convert(x[1], S32));
        let words = self.broadcast_in_dim(words, (0..table.rank()).map(in_front).collect(), &dims);
        let (indices, positions) =
            (self.broadcast_in_dim(indices, (1..dims.len()).collect(), &dims), self.iota(0, S32, &dims));
        let (is_wanted, zeros) = (self.compare(Eq, indices, positions), self.splat(&Shape::new(U32, dims), 0));
        let wanted = self.select(is_wanted, words, zeros);
        let picked = self.reduced(Or, wanted, 0, 0);
        let bits = self.convert(picked, unsigned(shape.element));
        Ok(self.bitcast(bits, shape.element))
    }

    fn reduced(&mut self, op: BinaryOp, x: NodeId, dimension: usize, identity: u64) -> NodeId {
        let mut shape = self.shape(x);
        shape.dims.remove(dimension);
        let identity = self.splat(&Shape::scalar(shape.element), identity);
        self.node(Work::Reduce(op, vec![dimension]), &[x, identity], shape)
    }

    fn reduction(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let op = match operation.attributes.text("kind").unwrap_or_default() {
            "add" => Add,
            "mul" => Multiply,
            "maximumf" | "maxsi" => Maximum,
            "minimumf" | "minsi" => Minimum,
            "and" => And,
            "or" => Or,
            "xor" => Xor,
            kind => return Err(format!("a reduction by `{kind}` is not supported")),
        };
        let (initial, _) = self.as_splat(x[1]).ok_or("a reduction must start from a constant")?;
        Ok(self.node(Work::Reduce(op, list(operation, "reduction_dims")?), &[x[0], initial], shape))
    }

    /// Argmax or argmin. The first of equals wins, and a NaN beats any number. Positions are f32, which the XLU can reduce.
    fn position_of_extreme(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let (x, dims) = (self.convert(x[0], F32), self.shape(x[0]).dims);
        let axis = dimension(operation, "axis", &self.shape(x))?;
        let infinity = u64::from(f32::INFINITY.to_bits());
        let extreme = match operation.attributes.text("kind") {
            Some("arg_max") => self.reduced(Maximum, x, axis, f32::NEG_INFINITY.to_bits().into()),
            Some("arg_min") => self.reduced(Minimum, x, axis, infinity),
            _ => return Err("its kind is not supported".to_owned()),
        };
        let extreme = self.broadcast_in_dim(extreme, (0..dims.len()).filter(|&other| other != axis).collect(), &dims);
        let (is_equal, is_nan) = (self.compare(Eq, x, extreme), self.compare(Ne, x, x));
        let is_extreme = self.binary(Or, is_equal, is_nan);
        let (positions, none) = (self.iota(axis, F32, &dims), self.splat(&self.shape(x), infinity));
        let candidates = self.select(is_extreme, positions, none);
        let first = self.reduced(Minimum, candidates, axis, infinity);
        let first = self.convert(first, shape.element);
        Ok(self.reshape(first, &shape.dims))
    }

    /// The dimension numbers are seven lists: those summed, those kept, the order of the result, and those of the batch.
    fn product(&mut self, operation: &Operation, x: &[NodeId], shape: Shape) -> Done<NodeId> {
        let numbers = needed(operation.attributes.text("dimension_numbers"), "dimension_numbers")?;
        let lists: Option<[Vec<usize>; 7]> = integer_lists_in(numbers).and_then(|lists| lists.try_into().ok());
        let [lhs_contracting, rhs_contracting, lhs_kept, rhs_kept, order, lhs_batch, rhs_batch] =
            needed(lists, "dimension_numbers")?;
        // The order is pairs of a side, 0 or 1, and one of its dimensions. Only that of a dot in HLO is accepted.
        let of_lhs = lhs_batch.iter().chain(&lhs_kept).flat_map(|&dimension| [0, dimension]);
        if !of_lhs.chain(rhs_kept.iter().flat_map(|&dimension| [1, dimension])).eq(order) {
            return Err("a product whose result is transposed is not supported".to_owned());
        }
        let precision = match operation.attributes.text("precision") {
            Some("fp32") => Precision::Highest,
            Some("bf16x3") => Precision::High,
            _ => Precision::Default,
        };
        let dot = Dot { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting, precision };
        // Integers, such as quantised weights, are converted for a sum of floats. bf16 holds 8 bits exactly.
        let factors = [x[0], x[1]].map(|factor| {
            let element = self.shape(factor).element;
            if element.is_float() || !shape.element.is_float() {
                return factor;
            }
            self.convert(factor, if element.bits() <= 8 { Bf16 } else { F32 })
        });
        let product = self.apply(Op::Dot(Box::new(dot)), &factors, shape);
        Ok(if matches!(self.as_splat(x[2]), Some((_, 0))) { product } else { self.binary(Add, x[2], product) })
    }
}
