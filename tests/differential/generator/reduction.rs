//! Steps that fold or order elements.

use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts, Value, kinds, list, other_axes, pick};
use super::contraction::{Slide, window_attribute};
use super::operands::{Need, VALUE, exact_limit};
use crate::agreement::Agreement;

impl Builder {
    /// Adds a scalar parameter for each element type.
    fn scalar_parameters(&mut self, elements: impl Iterator<Item = ElementType>) -> Vec<Value> {
        elements.map(|element| self.parameter("x", &Shape::scalar(element), Facts::BITS)).collect()
    }

    /// A computation that combines N pairs, each by its own opcode. `copy` keeps the second.
    pub fn combiner(&mut self, opcodes: &[(ElementType, &str)]) -> String {
        let is_disguised = self.one_in(5);
        self.combiner_in_a_form(opcodes, is_disguised)
    }

    /// A disguised one ends in a `copy`, so that the compiler does not know it for a plain sum or maximum.
    fn combiner_in_a_form(&mut self, opcodes: &[(ElementType, &str)], is_disguised: bool) -> String {
        self.computation(|builder| {
            let parameters = builder.scalar_parameters(opcodes.iter().chain(opcodes).map(|&(element, _)| element));
            let (firsts, seconds) = parameters.split_at(opcodes.len());
            let mut results = Vec::new();
            for ((first, second), &(_, opcode)) in firsts.iter().zip(seconds).zip(opcodes) {
                results.push(match opcode {
                    "copy" => second.clone(),
                    _ => builder.emit(first.shape.clone(), Facts::BITS, opcode, &[first, second], ""),
                });
            }
            match &results[..] {
                [only] if is_disguised => builder.moved(only, &[], "copy", "").name,
                _ => builder.array_or_tuple(&results),
            }
        })
    }

    /// The operation's identity.
    fn identity_of(&mut self, element: ElementType, opcode: &str) -> Value {
        let number = |end: f64| match element {
            _ if element.is_float() => end.to_string(),
            _ => element.to_integer(element.nearest_bits(end)).to_string(),
        };
        let text = match opcode {
            "maximum" if element == ElementType::Pred => "0".into(),
            "maximum" => number(f64::NEG_INFINITY),
            "and" if element.is_signed() => "-1".into(),
            "minimum" | "and" => number(f64::INFINITY),
            "multiply" => "1".into(),
            _ => "0".into(),
        };
        self.scalar(element, text, Facts::BITS)
    }

    /// Adds a `reduce` or a `reduce-window` of one array by the opcode `by`.
    pub fn fold(
        &mut self,
        opcode: &str,
        x: &Value,
        by: &str,
        (dims, facts): (Vec<usize>, Facts),
        attributes: &str,
    ) -> Value {
        let element = x.shape.element;
        let initial = match !element.is_float() && self.one_in(3) {
            true => self.operand(&Shape::scalar(element), VALUE),
            false => self.identity_of(element, by),
        };
        // A disguised combiner rounds at each step, which a long sum of inexact bf16 does not survive.
        let is_disguised =
            self.one_in(5) && (element == ElementType::F32 || !matches!(facts.agreement, Agreement::Near { .. }));
        let attributes = format!("{attributes}, to_apply={}", self.combiner_in_a_form(&[(element, by)], is_disguised));
        self.emit(Shape::new(element, dims), facts, opcode, &[x, &initial], &attributes)
    }

    /// As [`Self::fold`], by any operation that is exact over this many terms.
    fn exact_fold(&mut self, opcode: &str, x: &Value, dims: Vec<usize>, terms: usize, attributes: &str) {
        let (element, terms) = (x.shape.element, terms.max(1) as u64);
        let options = ["add", "add", "maximum", "minimum", "and", "or", "xor", "multiply"];
        let by = self.one_of(&options[..if element.is_float() { 4 } else { 8 }]);
        if by == "add" && element.is_float() {
            let element = if terms <= exact_limit(element) { element } else { ElementType::F32 };
            let x = self.conform(x, element, Need::Whole(exact_limit(element) / terms));
            self.fold(opcode, &x, by, (dims, Facts::computed(x.bound() * terms)), attributes);
        } else {
            // An empty fold gives the identity, which is infinite.
            let may_be_empty = opcode != "reduce" || x.shape.element_count() == 0;
            let facts = Facts { whole: x.facts.whole.filter(|_| !may_be_empty), ..x.facts.touched() };
            self.fold(opcode, x, by, (dims, facts), attributes);
        }
    }

    pub fn reduce(&mut self) {
        let x = self.any_value(1, VALUE);
        let rank = x.shape.rank();
        let dimensions = if self.one_in(2) { self.subset(rank) } else { vec![rank - 1 - self.below(rank)] };
        let terms = pick(&x.shape.dims, &dimensions).iter().product();
        let dims = pick(&x.shape.dims, &other_axes(rank, &dimensions));
        self.exact_fold("reduce", &x, dims, terms, &list("dimensions", &dimensions));
    }

    pub fn reduce_window(&mut self) {
        let x = self.any_value(1, VALUE);
        let (chosen, cumulative) = (self.below(x.shape.rank()), self.one_in(3));
        let mut dims = x.shape.dims.clone();
        let slide = |axis: usize| {
            let (length, overhang) = (dims[axis], dims[axis].max(1) as i64 - 1);
            let slide = match (cumulative, axis == chosen) {
                (true, true) => {
                    Slide::new(length, length.max(1), 1, self.one_of(&[(overhang, 0), (0, overhang)]), [1; 2])
                }
                (false, is_chosen) if is_chosen || self.one_in(3) => self.slide(length, self.room(&dims) >= 3),
                _ => Slide::new(length, 1, 1, (0, 0), [1; 2]),
            };
            dims[axis] = slide.positions;
            slide
        };
        let slides: Vec<Slide> = (0..x.shape.rank()).map(slide).collect();
        let terms = slides.iter().map(|slide| slide.size).product();
        self.exact_fold("reduce-window", &x, dims, terms, &window_attribute(&slides, ""));
    }

    /// The largest element along a dimension, and the first index at which it lies. As in JAX, a NaN is the largest.
    pub fn argmax(&mut self) {
        let x = self.any_value(1, VALUE);
        let (axis, elements) = (self.below(x.shape.rank()), [x.shape.element, ElementType::S32]);
        let indices = self.iota(&x.shape.with_element(ElementType::S32), axis);
        let initial = [self.identity_of(elements[0], "maximum"), self.identity_of(elements[1], "add")];
        let reducer = self.computation(|builder| {
            let parameters = builder.scalar_parameters(elements.repeat(2).into_iter());
            let [a, i, b, j] = &parameters[..] else { unreachable!() };
            let [greater, equal] = ["direction=GT", "direction=EQ"].map(|direction| builder.compare(a, b, direction));
            let not_a_number = builder.compare(a, a, "direction=NE");
            let greater = builder.emit(greater.shape.clone(), Facts::BITS, "or", &[&greater, &not_a_number], "");
            let earlier = builder.compare(i, j, "direction=LT");
            let tie = builder.emit(equal.shape.clone(), Facts::BITS, "and", &[&equal, &earlier], "");
            let first = builder.emit(tie.shape.clone(), Facts::BITS, "or", &[&greater, &tie], "");
            let kept = [builder.select(&first, a, b), builder.select(&first, i, j)];
            builder.tuple(&kept)
        });
        let dims = pick(&x.shape.dims, &other_axes(x.shape.rank(), &[axis]));
        let results =
            elements.map(|element| (Shape::new(element, &*dims), Facts { whole: None, agreement: Agreement::Value }));
        let attributes = format!("dimensions={{{axis}}}, to_apply={reducer}");
        self.emit_many(&results, "reduce", &[&x, &indices, &initial[0], &initial[1]], &attributes);
    }

    /// A computation of two elements of each type, which compares the first two.
    fn comparator(&mut self, elements: &[ElementType], attributes: &str) -> String {
        self.computation(|builder| {
            let parameters = builder.scalar_parameters(elements.iter().flat_map(|&element| [element; 2]));
            builder.compare(&parameters[0], &parameters[1], attributes).name
        })
    }

    pub fn select_and_scatter(&mut self) {
        let x = self.any_value(1, VALUE);
        // Large windows are compiled in other ways.
        let sizes = if self.one_in(3) { [5, 4, 6] } else { [2, 3, 1] };
        let (element, sliding) = (x.shape.element, self.positions(x.shape.rank().min(2), x.shape.rank()));
        let slide = |(axis, &length): (usize, &usize)| {
            let size = if sliding.contains(&axis) && length > 0 { self.one_of(&sizes) } else { 1 };
            let padding = [(); 2].map(|()| self.below(size) as i64);
            Slide::new(length, size, 1 + self.below(size), padding.into(), [1; 2])
        };
        let slides: Vec<Slide> = x.shape.dims.iter().enumerate().map(slide).collect();
        let dims: Vec<usize> = slides.iter().map(|slide| slide.positions).collect();
        let (source, initial) =
            (self.operand(&Shape::new(element, dims), Need::Whole(7)), self.identity_of(element, "add"));
        // With a NaN none of these is associative, and the last never is.
        let direction = format!("direction={}", self.one_of(&["GE", "LE", "GT", "LT", "NE"]));
        let (select, scatter) = (self.comparator(&[element], &direction), self.combiner(&[(element, "add")]));
        let attributes = format!("{}, select={select}, scatter={scatter}", window_attribute(&slides, ""));
        self.emit(
            x.shape.clone(),
            Facts::computed(6 * 6 * 7),
            "select-and-scatter",
            &[&x, &source, &initial],
            &attributes,
        );
    }

    pub fn sort(&mut self) {
        let keys = self.any_value(1, VALUE);
        // Without NaN, the plain order is a total one too.
        let total = keys.shape.element.is_float() && (keys.facts.whole.is_none() || self.one_in(2));
        let mut arrays =
            vec![self.conform(&keys, keys.shape.element, if total { Need::Agrees(Agreement::Bits) } else { VALUE })];
        for _ in 0..self.below(3) {
            let shape = keys.shape.with_element(self.element());
            arrays.push(self.operand(&shape, Need::Nothing));
        }
        let order = format!("direction={}{}", self.one_of(&["LT", "GT"]), if total { ", type=TOTALORDER" } else { "" });
        let comparator = self.comparator(&arrays.iter().map(|array| array.shape.element).collect::<Vec<_>>(), &order);
        let attributes =
            format!("dimensions={{{}}}, is_stable=true, to_apply={comparator}", self.below(keys.shape.rank()));
        self.emit_many(&kinds(&arrays), "sort", &arrays.iter().collect::<Vec<_>>(), &attributes);
    }

    /// Larger than the budget allows: a sort or a top-k along rows of thousands.
    pub fn long_rows(&mut self) {
        let dims = self.one_of(&[[2, 5000], [1, 20_000], [100, 300], [3, 8192]]);
        let shape = Shape::new(self.one_of(&[ElementType::F32, ElementType::Bf16, ElementType::S32]), dims);
        self.operand(&shape, Need::Agrees(Agreement::Bits));
        self.one_of(&[Self::top_k, Self::top_k, Self::sort])(self);
    }

    pub fn top_k(&mut self) {
        let x = self.any_value(1, Need::Agrees(Agreement::Bits));
        let mut shape = x.shape.clone();
        let length = shape.dims.pop().unwrap();
        let k = self.size(length).min(length);
        shape.dims.push(k);
        let results = [(shape.clone(), x.facts), (shape.with_element(ElementType::S32), Facts::BITS)];
        let attributes = format!("k={k}, largest={}", !self.one_in(3));
        self.emit_many(&results, "topk", &[&x], &attributes);
    }
}
