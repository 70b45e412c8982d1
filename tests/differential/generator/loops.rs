//! Loops as models and solvers have them, for which the compiler has passes of its own. Each step also makes near misses,
//! which those passes must leave alone.

use tpuc_tensor::ElementType::{self, Bf16, F32, S8, S32};
use tpuc_tensor::Shape;

use super::builder::{Builder, Facts, Value, join, list};
use super::control::CARRIED;

impl Builder {
    fn plain_element(&mut self) -> ElementType {
        self.one_of(&[F32, Bf16, S32, S8])
    }

    /// Each trip takes a slab of one stack, changes a part, and puts it in the same or in another stack.
    pub fn loop_over_stacks(&mut self) {
        let (slabs, rank) = (self.one_of(&[3, 2, 5]), 1 + self.below(3));
        let slab = Shape::new(self.plain_element(), self.proper_sizes_within(rank, self.room(&[slabs])));
        let stack = Shape::new(slab.element, [&[slabs], &slab.dims[..]].concat());
        let values = [&stack, &stack, &slab].map(|shape| self.operand(shape, CARRIED));
        let (zero, trips) = (self.scalar(S32, 0, Facts::BITS), slabs - usize::from(self.one_in(6)));
        self.counted_loop(&values, zero, trips, |builder, values, counter| {
            let mut next = values.to_vec();
            let read_at = builder.slab_starts(counter, &stack);
            let written_at = if builder.one_in(6) { builder.slab_starts(counter, &stack) } else { read_at.clone() };
            let one_slab = [&[1], &slab.dims[..]].concat();
            let operands: Vec<&Value> = [&values[0]].into_iter().chain(&read_at).collect();
            let (shape, sizes) = (Shape::new(slab.element, &*one_slab), list("dynamic_slice_sizes", &one_slab));
            let taken = builder.emit(shape.clone(), values[0].facts, "dynamic-slice", &operands, &sizes);
            let mut versions = vec![builder.moved(&taken, &slab.dims, "reshape", "")];
            for _ in 0..builder.one_of(&[1, 1, 2, 0]) {
                versions.push(builder.updated(&versions[versions.len() - 1], CARRIED));
            }
            let read = builder.one_of(&versions);
            next[2] = builder.sum_of(&values[2], &read);

            let changed = builder.moved(&versions[versions.len() - 1], &one_slab, "reshape", "");
            let into = builder.one_of(&[1, 1, 0]);
            let operands: Vec<&Value> = [&values[into], &changed].into_iter().chain(&written_at).collect();
            next[into] = builder.emit(stack.clone(), values[into].facts, "dynamic-update-slice", &operands, "");
            next
        });
    }

    /// Forwards, backwards, or twice at each place.
    fn slab_starts(&mut self, counter: &Value, stack: &Shape) -> Vec<Value> {
        let position = match self.below(6) {
            4 => {
                let last = self.scalar(S32, stack.dims[0] - 1, Facts::BITS);
                self.emit(counter.shape.clone(), Facts::BITS, "subtract", &[&last, counter], "")
            }
            5 => self.with_number("divide", counter, 2, Facts::BITS),
            _ => counter.clone(),
        };
        let zero = self.scalar(S32, 0, Facts::BITS);
        [vec![position], vec![zero; stack.rank() - 1]].concat()
    }

    /// A sum or a difference, made small enough to be carried again.
    fn sum_of(&mut self, a: &Value, b: &Value) -> Value {
        let opcode = self.one_of(&["add", "subtract"]);
        let sum = self.emit(a.shape.clone(), Facts::computed(a.bound() + b.bound()), opcode, &[a, b], "");
        self.conform(&sum, sum.shape.element, CARRIED)
    }

    /// Each trip takes its state apart along a short axis, and stacks the new components, as an ODE's step does.
    pub fn loop_over_components(&mut self) {
        let (count, rank) = (self.one_of(&[3, 2, 4, 9]), self.below(3));
        let (mut dims, axis) = (self.proper_sizes_within(rank, self.room(&[count])), self.up_to(rank));
        dims.insert(axis, count);
        let shape = Shape::new(self.plain_element(), dims);
        let (state, zero) = (self.operand(&shape, CARRIED), self.scalar(S32, 0, Facts::BITS));
        let trips = self.one_of(&[7, 2, 0]);
        self.counted_loop(&[state], zero, trips, |builder, values, _| {
            let mut one = shape.dims.clone();
            one[axis] = 1;
            let component = |number: usize| {
                let mut firsts = vec![0; one.len()];
                firsts[axis] = number;
                builder.window_of(&values[0], &firsts, &one)
            };
            let components: Vec<Value> = (0..count).map(component).collect();
            let mixed = |own: &Value| {
                let other = builder.one_of(&components);
                builder.sum_of(own, &other)
            };
            let changed: Vec<Value> = components.iter().map(mixed).collect();
            let (operands, along): (Vec<&Value>, _) = (changed.iter().collect(), list("dimensions", &[axis]));
            let slope = builder.emit(shape.clone(), values[0].facts, "concatenate", &operands, &along);
            let base = if builder.one_in(3) { builder.operand(&shape, CARRIED) } else { values[0].clone() };
            vec![builder.sum_of(&base, &slope)]
        });
    }

    fn window_of(&mut self, x: &Value, firsts: &[usize], dims: &[usize]) -> Value {
        let ranges = firsts.iter().zip(dims).map(|(first, size)| format!("[{first}:{}]", first + size));
        self.moved(x, dims, "slice", &format!("slice={{{}}}", join(ranges, ", ")))
    }

    /// A sum of shifted windows of one array, which at times goes back into that array.
    pub fn stencil(&mut self) {
        let rank = self.one_of(&[3, 2, 3, 4]);
        let inner = self.proper_sizes_within(rank, self.budget / 2);
        let margins: Vec<usize> = (0..rank).map(|_| self.one_of(&[2, 2, 0, 1, 5])).collect();
        let dims: Vec<usize> = inner.iter().zip(&margins).map(|(size, margin)| size + margin).collect();
        let shape = Shape::new(self.plain_element(), dims);
        let x = self.operand(&shape, CARRIED);
        let shifted = |builder: &mut Self| {
            let firsts: Vec<usize> = margins
                .iter()
                .map(|&margin| if builder.one_in(2) { builder.up_to(margin) } else { margin / 2 })
                .collect();
            builder.window_of(&x, &firsts, &inner)
        };
        let mut sum = shifted(self);
        for _ in 0..2 + self.below(5) {
            let term = shifted(self);
            sum = self.emit(sum.shape.clone(), Facts::computed(sum.bound() + term.bound()), "add", &[&sum, &term], "");
        }
        if self.one_in(2) {
            let starts: Vec<Value> = margins.iter().map(|margin| self.scalar(S32, margin / 2, Facts::BITS)).collect();
            let operands: Vec<&Value> = [&x, &sum].into_iter().chain(&starts).collect();
            self.emit(shape, x.facts.or(sum.facts), "dynamic-update-slice", &operands, "");
        }
    }

    /// A sum of rolls of one array, as a periodic stencil has them.
    pub fn periodic_stencil(&mut self) {
        let dims = self.one_of(&[&[513, 512][..], &[40, 50, 140], &[260, 1024], &[300_000], &[2, 9, 130, 128]]);
        let shape = Shape::new(self.plain_element(), dims);
        let x = self.operand(&shape, CARRIED);
        let mut sum = x.clone();
        for _ in 0..2 + self.below(4) {
            let mut term = self.rolled(&x);
            if self.one_in(3) {
                term = self.rolled(&term);
            }
            sum = self.emit(shape.clone(), Facts::computed(sum.bound() + term.bound()), "add", &[&sum, &term], "");
        }
    }

    fn rolled(&mut self, x: &Value) -> Value {
        let axis = self.below(x.shape.rank());
        let size = x.shape.dims[axis];
        let shift = self.one_of(&[1, 1, 2, 7, 20]).min(size - 1);
        let cut = if self.one_in(2) { size - shift } else { shift };
        let [late, early] = [(cut, size - cut), (0, cut)].map(|(first, length)| {
            let (mut firsts, mut dims) = (vec![0; x.shape.rank()], x.shape.dims.clone());
            (firsts[axis], dims[axis]) = (first, length);
            self.window_of(x, &firsts, &dims)
        });
        self.emit(x.shape.clone(), x.facts, "concatenate", &[&late, &early], &list("dimensions", &[axis]))
    }
}
