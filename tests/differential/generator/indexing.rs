//! Steps whose places come from data, in range or out of it.

use tpuc_tensor::ElementType::{self, Bf16, F32, S8, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, list, other_axes, pick};
use super::operands::{Need, VALUE, exact_limit};

/// What a gather and a scatter have in common.
struct Windows {
    indices: Value,
    /// The size of a window along each dimension of the operand.
    sizes: Vec<usize>,
    /// The dimensions of the array of all windows.
    dims: Vec<usize>,
    count: usize,
    /// In the order of [`GATHER`] and [`SCATTER`].
    lists: [Vec<usize>; 5],
    index_vector_dim: usize,
}

const GATHER: [&str; 5] =
    ["offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims", "start_indices_batching_dims"];
const SCATTER: [&str; 5] = [
    "update_window_dims",
    "inserted_window_dims",
    "scatter_dims_to_operand_dims",
    "input_batching_dims",
    "scatter_indices_batching_dims",
];

impl Windows {
    fn attributes(&self, names: [&str; 5]) -> String {
        let lists: Vec<String> = names.iter().zip(&self.lists).map(|(name, axes)| list(name, axes)).collect();
        format!("{}, index_vector_dim={}", lists.join(", "), self.index_vector_dim)
    }
}

impl Builder {
    fn index_type(&mut self) -> ElementType {
        if self.one_in(2) { self.element_where(ElementType::is_integer) } else { S32 }
    }

    fn window_size(&mut self, size: usize) -> usize {
        match self.below(3) {
            0 => size,
            1 => size.min(1),
            _ => size - self.below(size),
        }
    }

    /// The sizes of a window within `shape`, and scalars that say where it starts.
    fn dynamic_window(&mut self, shape: &Shape) -> (Vec<usize>, Vec<Value>) {
        let index = Shape::scalar(self.index_type());
        let window = |&size: &usize| {
            let window = self.window_size(size);
            (window, self.indices(&index, size - window))
        };
        shape.dims.iter().map(window).unzip()
    }

    pub fn dynamic_slice(&mut self) {
        let x = self.any_value(1, Need::Nothing);
        let (sizes, starts) = self.dynamic_window(&x.shape);
        let (operands, attributes): (Vec<&Value>, _) =
            ([&x].into_iter().chain(&starts).collect(), list("dynamic_slice_sizes", &sizes));
        self.emit(Shape::new(x.shape.element, sizes), x.facts, "dynamic-slice", &operands, &attributes);
    }

    pub fn dynamic_update_slice(&mut self) {
        let x = self.any_value(1, Need::Nothing);
        self.updated(&x, Need::Nothing);
    }

    pub fn updated(&mut self, x: &Value, need: Need) -> Value {
        let (sizes, starts) = self.dynamic_window(&x.shape);
        let update = self.operand(&Shape::new(x.shape.element, sizes), need);
        let operands: Vec<&Value> = [x, &update].into_iter().chain(&starts).collect();
        self.emit(x.shape.clone(), x.facts.or(update.facts), "dynamic-update-slice", &operands, "")
    }

    fn windows(&mut self, operand: &Shape) -> Windows {
        let rank = operand.rank();
        let order = self.permutation(rank);
        let (indexed, rest) = order.split_at(1 + self.below(rank.min(3)));
        let mut batching: Vec<usize> = rest.iter().copied().filter(|_| self.one_in(3)).collect();
        batching.sort_unstable();
        let mut sizes: Vec<usize> = operand.dims.iter().map(|&size| self.window_size(size)).collect();
        let mut collapsed = other_axes(rank, &batching);
        collapsed.retain(|&axis| operand.dims[axis] > 0 && indexed.contains(&axis) && !self.one_in(3));
        collapsed.iter().chain(&batching).for_each(|&axis| sizes[axis] = operand.dims[axis].min(1));
        let window = pick(&sizes, &other_axes(rank, &[&collapsed[..], &batching].concat()));

        let paired = pick(&operand.dims, &batching);
        let extra = self.one_of(&[1, 1, 0, 2]);
        let extra = self.sizes(extra, self.room(&[&window[..], &paired].concat()).min(600));
        let shuffle = self.permutation(paired.len() + extra.len());
        let batch = pick(&[paired, extra].concat(), &shuffle);
        let index_vector_dim = batch.len() - self.up_to(batch.len());
        let position = |which| shuffle.iter().position(|&source| source == which).unwrap();
        let indices_batching =
            (0..batching.len()).map(position).map(|at| at + usize::from(at >= index_vector_dim)).collect();
        let mut index_dims = batch.clone();
        if indexed.len() > 1 || index_vector_dim < batch.len() || self.one_in(2) {
            index_dims.insert(index_vector_dim, indexed.len());
        }
        let last = indexed.iter().map(|&axis| operand.dims[axis] - sizes[axis]).min().unwrap();
        let index_shape = Shape::new(self.index_type(), index_dims);

        let total = batch.len() + window.len();
        let window_axes =
            if self.one_in(2) { self.positions(window.len(), total) } else { (batch.len()..total).collect() };
        let (count, mut dims) = (batch.iter().product(), batch);
        window_axes.iter().zip(window).for_each(|(&axis, size)| dims.insert(axis, size));
        let lists = [window_axes, collapsed, indexed.to_vec(), batching, indices_batching];
        Windows { indices: self.indices(&index_shape, last), sizes, dims, count, lists, index_vector_dim }
    }

    pub fn gather(&mut self) {
        let x = self.any_value(1, Need::Nothing);
        let windows = self.windows(&x.shape);
        let attributes = format!("{}, {}", windows.attributes(GATHER), list("slice_sizes", &windows.sizes));
        self.emit(Shape::new(x.shape.element, windows.dims), x.facts, "gather", &[&x, &windows.indices], &attributes);
    }

    pub fn scatter(&mut self) {
        let mut targets = vec![self.any_value(1, VALUE)];
        if self.one_in(4) {
            let shape = targets[0].shape.with_element(self.element());
            targets.push(self.operand(&shape, VALUE));
        }
        let windows = self.windows(&targets[0].shape);
        self.scatter_into(targets, &windows);
    }

    /// Larger than the budget allows: thousands of rows or single elements, into a table that may not fit in VMEM.
    pub fn long_scatter(&mut self) {
        let (rows, width) = self.one_of(&[(5000, 3), (300, 130), (40_000, 1), (2100, 128), (1002, 5), (700, 1)]);
        let (count, element) = (self.one_of(&[700, 90, 2100]), self.one_of(&[F32, Bf16, S32, S8]));
        let table = self.operand(&Shape::new(element, [rows, width]), VALUE);
        let last = self.one_of(&[rows - 1, 50]);
        let indices = self.indices(&Shape::new(S32, [count]), last);
        let lists = [vec![1], vec![0], vec![0], Vec::new(), Vec::new()];
        let windows =
            Windows { indices, sizes: vec![1, width], dims: vec![count, width], count, lists, index_vector_dim: 1 };
        self.scatter_into(vec![table], &windows);
    }

    fn scatter_into(&mut self, mut targets: Vec<Value>, windows: &Windows) {
        let (mut updates, mut results, mut opcodes) = (Vec::new(), Vec::new(), Vec::new());
        for target in &mut targets {
            let (element, terms) = (target.shape.element, windows.count as u64 + 1);
            let bound = exact_limit(element) / terms;
            let opcode = self.one_of(&["add", "copy", "maximum", "minimum"][usize::from(bound == 0)..]);
            let need = if opcode == "add" { Need::Whole(bound) } else { VALUE };
            *target = self.conform(target, element, need);
            let update = self.operand(&Shape::new(element, &*windows.dims), need);
            let facts = target.facts.or(update.facts).touched();
            let summed = Facts::computed(facts.whole.unwrap_or_default() * terms);
            results.push((target.shape.clone(), if opcode == "add" { summed } else { facts }));
            opcodes.push((element, opcode));
            updates.push(update);
        }
        let attributes = format!("{}, to_apply={}", windows.attributes(SCATTER), self.combiner(&opcodes));
        let operands: Vec<&Value> = targets.iter().chain([&windows.indices]).chain(&updates).collect();
        self.emit_many(&results, "scatter", &operands, &attributes);
    }
}
