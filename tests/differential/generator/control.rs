//! Steps with generated computations inside them.

use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts, Value, join, kinds, list, tuple_type};
use super::operands::{Need, VALUE};

/// Floats that cross from one computation or trip to the next are whole, and no larger than this.
const CARRIED_BOUND: u64 = 15;
pub const CARRIED: Need = Need::Whole(CARRIED_BOUND);
const MAX_DEPTH: usize = 2;

fn carried(shape: &Shape) -> (Shape, Facts) {
    (shape.clone(), Facts::computed(CARRIED_BOUND))
}

impl Builder {
    fn inner_steps(&mut self) {
        if self.depth <= MAX_DEPTH {
            (0..self.below(3)).for_each(|_| self.step());
        }
    }

    fn some_values(&mut self, need: Need) -> Vec<Value> {
        (0..=self.below(3)).map(|_| self.any_value(0, need)).collect()
    }

    fn parameters(&mut self, kinds: &[(Shape, Facts)]) -> Vec<Value> {
        kinds.iter().map(|(shape, facts)| self.parameter("x", shape, *facts)).collect()
    }

    pub fn tuple_parameter(&mut self, kinds: &[(Shape, Facts)]) -> Vec<Value> {
        let tuple = self.raw_parameter("state", tuple_type(kinds));
        self.elements_of(&tuple, kinds)
    }

    /// What a carried value becomes: itself, another value, itself updated in place, or a sum.
    fn next(&mut self, value: &Value) -> Value {
        match self.below(5) {
            0 => value.clone(),
            1 => self.operand(&value.shape, CARRIED),
            2 if value.shape.rank() > 0 => self.updated(value, CARRIED),
            _ => {
                let term = self.operand(&value.shape, CARRIED);
                let sum =
                    self.emit(value.shape.clone(), Facts::computed(2 * CARRIED_BOUND), "add", &[value, &term], "");
                self.conform(&sum, sum.shape.element, CARRIED)
            }
        }
    }

    pub fn call(&mut self) {
        let (arguments, mut results) = (self.some_values(VALUE), Vec::new());
        let callee = self.computation(|builder| {
            builder.parameters(&kinds(&arguments));
            builder.inner_steps();
            results = builder.some_values(Need::Nothing);
            builder.array_or_tuple(&results)
        });
        let (opcode, key) = self.one_of(&[("call", "to_apply"), ("fusion", "kind=kLoop, calls")]);
        self.emit_many(&kinds(&results), opcode, &arguments.iter().collect::<Vec<_>>(), &format!("{key}={callee}"));
    }

    pub fn map(&mut self) {
        let x = self.any_value_where(0, |element| element != ElementType::Pred);
        let (element, scalar) = (x.shape.element, Shape::scalar(x.shape.element));
        let operands = [self.conform(&x, element, CARRIED), self.operand(&x.shape, CARRIED)];
        let facts = Facts::computed(CARRIED_BOUND * CARRIED_BOUND);
        let function = self.computation(|builder| {
            let [a, b] = [(); 2].map(|()| builder.parameter("x", &scalar, facts));
            let opcode = builder.one_of(&["subtract", "multiply", "minimum"]);
            let combined = builder.emit(scalar.clone(), facts, opcode, &[&a, &b], "");
            let less = builder.compare(&a, &b, "direction=LT");
            builder.select(&less, &combined, &b).name
        });
        let attributes =
            format!("{}, to_apply={function}", list("dimensions", &(0..x.shape.rank()).collect::<Vec<_>>()));
        self.emit(x.shape, facts, "map", &[&operands[0], &operands[1]], &attributes);
    }

    pub fn conditional(&mut self) {
        let values = self.some_values(CARRIED);
        let results: Vec<(Shape, Facts)> = values.iter().map(|value| carried(&value.shape)).collect();
        let (selector, count) = match self.below(4) {
            0 => (self.operand(&Shape::scalar(ElementType::Pred), VALUE), 2),
            count => (self.indices(&Shape::scalar(ElementType::S32), count - 1), count),
        };
        let branch = |builder: &mut Self| {
            let values = builder.tuple_parameter(&results);
            builder.inner_steps();
            let next: Vec<Value> = values.iter().map(|value| builder.next(value)).collect();
            builder.tuple(&next)
        };
        let attributes =
            format!("branch_computations={{{}}}", join((0..count).map(|_| self.computation(branch)), ", "));
        let argument = self.tuple(&values);
        let operands = [vec![selector.name.as_str()], vec![argument.as_str(); count]].concat();
        let name = self.line("conditional", tuple_type(&results), "conditional", &operands, &attributes);
        self.elements_of(&name, &results);
    }

    /// A loop of a few trips, whose counter starts from a constant or from data.
    pub fn while_loop(&mut self) {
        let values = self.some_values(CARRIED);
        let start = if self.one_in(3) {
            let any = self.operand(&Shape::scalar(ElementType::S32), VALUE);
            self.with_number("remainder", &any, 2, Facts::BITS)
        } else {
            self.scalar(ElementType::S32, 0, Facts::BITS)
        };
        let limit = self.one_of(&[2, 1, 3, 0, 5]);
        self.counted_loop(&values, start, limit, |builder, values, _| {
            builder.inner_steps();
            values.iter().map(|value| builder.next(value)).collect()
        });
    }

    /// `step` gives the next values from the present ones and the counter.
    pub fn counted_loop(
        &mut self,
        values: &[Value],
        start: Value,
        limit: usize,
        step: impl FnOnce(&mut Self, &[Value], &Value) -> Vec<Value>,
    ) {
        let values = [values, &[start]].concat();
        let state: Vec<(Shape, Facts)> = values.iter().map(|value| carried(&value.shape)).collect();
        let condition = self.computation(|builder| {
            let counter = builder.tuple_parameter(&state).pop().unwrap();
            let limit = builder.scalar(ElementType::S32, limit, Facts::BITS);
            builder.compare(&counter, &limit, "direction=LT").name
        });
        let body = self.computation(|builder| {
            let mut values = builder.tuple_parameter(&state);
            let counter = values.pop().unwrap();
            let mut next = step(builder, &values, &counter);
            next.push(builder.with_number("add", &counter, 1, Facts::BITS));
            builder.tuple(&next)
        });
        let (initial, attributes) = (self.tuple(&values), format!("condition={condition}, body={body}"));
        let name = self.line("while", tuple_type(&state), "while", &[&initial], &attributes);
        self.elements_of(&name, &state);
    }

    pub fn scan(&mut self) {
        let (length, rank) = (self.size(9), self.below(3));
        let slice = Shape::new(self.element(), self.sizes(rank, self.room(&[length])));
        let (axis, mut stacked) = (self.up_to(rank), slice.clone());
        stacked.dims.insert(axis, length);
        let operands = [self.operand(&stacked, CARRIED), self.operand(&slice, CARRIED)];
        let body = self.computation(|builder| {
            let mut next = builder.parameters(&[carried(&slice), carried(&slice)]);
            builder.inner_steps();
            next = next.iter().map(|value| builder.next(value)).collect();
            builder.tuple(&next)
        });
        let attributes =
            format!("dimensions={{{axis}}}, num_carries=1, is_reverse={}, to_apply={body}", self.one_in(3));
        self.emit_many(&[carried(&stacked), carried(&slice)], "scan", &[&operands[0], &operands[1]], &attributes);
    }
}
