//! Finds operands: mostly recent values, adapted to what the operation needs, and otherwise new ones.

use tpuc_tensor::{ElementType, Shape};

use super::builder::{Builder, Facts, Value, join, list};
use crate::agreement::Agreement;
use crate::inputs::WHOLE_BOUND;

/// What an operation needs of a float operand for its result to be beyond dispute.
#[derive(Clone, Copy)]
pub enum Need {
    /// It only moves the elements.
    Nothing,
    /// Implementations agree on them at least this closely.
    Agrees(Agreement),
    /// They are whole numbers of at most this magnitude.
    Whole(u64),
}

pub const VALUE: Need = Need::Agrees(Agreement::Value);
/// As a `whole` input is.
pub const SMALL: Need = Need::Whole(WHOLE_BOUND);

impl Need {
    fn is_met_by(self, facts: Facts) -> bool {
        match self {
            Self::Nothing => true,
            Self::Agrees(agreement) => facts.agreement <= agreement,
            Self::Whole(bound) => facts.whole.is_some_and(|whole| whole <= bound),
        }
    }
}

/// Up to this size, the type holds every whole number.
pub fn exact_limit(element: ElementType) -> u64 {
    match element {
        ElementType::Bf16 => 1 << 8,
        ElementType::F16 => 1 << 11,
        _ => 1 << 24,
    }
}

impl Value {
    pub fn bound(&self) -> u64 {
        self.facts.whole.unwrap_or_default()
    }
}

impl Builder {
    /// A value of any type and size, whose rank is at least `least_rank`.
    pub fn any_value(&mut self, least_rank: usize, need: Need) -> Value {
        let found = self.recent(|value| value.shape.rank() >= least_rank && usable(value, need));
        let value = found.filter(|_| !self.one_in(5)).unwrap_or_else(|| {
            let rank = self.one_of(&[1, 2, 2, 2, 3, 3, 0, 4, 5]).max(least_rank);
            let shape = Shape::new(self.element(), self.sizes(rank, self.budget));
            self.new_value(&shape, need)
        });
        self.conform(&value, value.shape.element, need)
    }

    /// As [`Self::any_value`], converted if its element type does not suit.
    pub fn any_value_where(&mut self, least_rank: usize, suits: impl Fn(ElementType) -> bool) -> Value {
        let value = self.any_value(least_rank, VALUE);
        let element = if suits(value.shape.element) { value.shape.element } else { self.element_where(suits) };
        self.conform(&value, element, VALUE)
    }

    pub fn operand(&mut self, shape: &Shape, need: Need) -> Value {
        let convertible = |value: &Value| usable(value, if value.shape == *shape { need } else { VALUE });
        let found = match self.below(8) {
            0..2 if self.depth == 0 => None,
            0..5 => self.recent(|value| value.shape.dims == shape.dims && convertible(value)),
            _ => self
                .recent(|value| usable(value, VALUE) && value.shape.element_count() > 0)
                .map(|value| self.resize(&value, &shape.dims)),
        };
        let value = found.unwrap_or_else(|| self.new_value(shape, need));
        self.conform(&value, shape.element, need)
    }

    /// An input by its recipe in [`crate::inputs::input`]. An inner computation has no inputs of its own, and makes do with small numbers.
    pub fn fresh(&mut self, recipe: &str, shape: &Shape) -> Value {
        if self.depth == 0 { self.parameter(recipe, shape, Facts::BITS) } else { self.operand(shape, SMALL) }
    }

    /// Integers that are mostly from 0 to `last`, and at times outside.
    pub fn indices(&mut self, shape: &Shape, last: usize) -> Value {
        match self.below(4) {
            0 | 1 if self.depth == 0 => self.parameter(&format!("index{last}"), shape, Facts::BITS),
            2 if shape.element_count() <= 8 => {
                self.constant(shape, Facts::BITS, |builder| builder.up_to(last + 1).min(127).to_string())
            }
            _ => {
                let any = self.operand(shape, VALUE);
                self.with_number("remainder", &any, (last + 2).min(127), Facts::BITS)
            }
        }
    }

    /// Converts `value` to `element`, first making it small and whole if it would not meet the need.
    pub fn conform(&mut self, value: &Value, element: ElementType, need: Need) -> Value {
        if !element.is_float() || need.is_met_by(converted_facts(value, element)) {
            return self.converted(value, element);
        }
        let bound = if let Need::Whole(bound) = need { bound.min(self.one_of(&[3, 15, 255])) } else { 15 };
        let facts = Facts { whole: Some(bound), ..Facts::BITS };
        if matches!(need, Need::Whole(_)) && value.facts.whole.is_some() && self.one_in(2) {
            let [low, high] = [-(bound as i64), bound as i64].map(|end| self.scalar(value.shape.element, end, facts));
            let clamped = self.emit(value.shape.clone(), Facts::computed(bound), "clamp", &[&low, value, &high], "");
            return self.converted(&clamped, element);
        }
        let integers = self.converted(value, ElementType::S32);
        let small = self.with_number("remainder", &integers, bound + 1, Facts::BITS);
        self.emit(value.shape.with_element(element), facts, "convert", &[&small], "")
    }

    pub fn converted(&mut self, value: &Value, element: ElementType) -> Value {
        if value.shape.element == element {
            return value.clone();
        }
        self.emit(value.shape.with_element(element), converted_facts(value, element), "convert", &[value], "")
    }

    /// Applies a binary operation to `value` and a broadcast number.
    pub fn with_number(&mut self, opcode: &str, value: &Value, number: impl ToString, facts: Facts) -> Value {
        let number = self.scalar(value.shape.element, number, Facts::BITS);
        let number = self.spread(&number, &value.shape.dims, &[]);
        self.withdraw();
        self.emit(value.shape.clone(), facts, opcode, &[value, &number], "")
    }

    /// A constant for one use. Steps that went on from it would compute on arrays of equal elements.
    pub fn scalar(&mut self, element: ElementType, number: impl ToString, facts: Facts) -> Value {
        let scalar = self.constant(&Shape::scalar(element), facts, |_| number.to_string());
        self.withdraw();
        scalar
    }

    pub fn spread(&mut self, value: &Value, dims: &[usize], dimensions: &[usize]) -> Value {
        self.moved(value, dims, "broadcast", &list("dimensions", dimensions))
    }

    /// Adds an operation that only moves the elements of its one operand.
    pub fn moved(&mut self, value: &Value, dims: &[usize], opcode: &str, attributes: &str) -> Value {
        self.emit(Shape::new(value.shape.element, dims), value.facts, opcode, &[value], attributes)
    }

    pub fn iota(&mut self, shape: &Shape, axis: usize) -> Value {
        let size = shape.dims[axis] as u64;
        let facts = Facts { whole: (size <= exact_limit(shape.element)).then_some(size), ..Facts::BITS };
        self.emit(shape.clone(), facts, "iota", &[], &format!("iota_dimension={axis}"))
    }

    fn recent(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let suitable: Vec<Value> = self.scope.values.iter().rev().filter(|value| suits(value)).cloned().collect();
        let reach = if self.one_in(3) { suitable.len() } else { 1 };
        suitable.get(self.below(reach)).cloned()
    }

    /// Broadcasts a value that is not empty to `dims` if it can, and else repeats it and cuts it to length.
    fn resize(&mut self, value: &Value, dims: &[usize]) -> Value {
        let mut axes = 0..dims.len();
        let matching = value.shape.dims.iter().map(|&size| axes.find(|&axis| dims[axis] == size));
        if let Some(dimensions) = matching.collect::<Option<Vec<usize>>>() {
            return self.spread(value, dims, &dimensions);
        }
        let (have, want) = (value.shape.element_count(), dims.iter().product::<usize>());
        let mut flat = self.moved(value, &[have], "reshape", "");
        if have < want {
            let repeated = self.spread(&flat, &[want.div_ceil(have), have], &[1]);
            flat = self.moved(&repeated, &[repeated.shape.element_count()], "reshape", "");
        }
        let cut = self.moved(&flat, &[want], "slice", &format!("slice={{[0:{want}]}}"));
        self.moved(&cut, dims, "reshape", "")
    }

    fn new_value(&mut self, shape: &Shape, need: Need) -> Value {
        let whole = Facts { whole: Some(WHOLE_BOUND), ..Facts::BITS };
        if self.depth == 0 && !self.one_in(6) {
            return match need {
                Need::Whole(_) => self.parameter("whole", shape, whole),
                _ if self.one_in(3) => self.parameter("whole", shape, whole),
                _ if shape.element.is_float() && self.one_in(2) => self.parameter("real", shape, Facts::BITS),
                _ => self.parameter("any", shape, Facts::BITS),
            };
        }
        let small = shape.dims.iter().map(|&size| size.max(1)).product::<usize>() <= 12;
        if !small && shape.element != ElementType::Pred && self.one_in(2) {
            let axis = self.below(shape.rank());
            return self.iota(shape, axis);
        }
        let (facts, numbers): (_, &[&str]) = match shape.element {
            ElementType::Pred => (whole, &["true", "false"]),
            element if element.is_unsigned() => (whole, &["1", "0", "2", "3", "8", "255"]),
            element if element.is_signed() => (whole, &["1", "0", "2", "-1", "-3", "8", "-128"]),
            _ if self.one_in(2) => (Facts::BITS, &["1", "0.5", "0", "-0", "-2.5", "inf", "-inf", "nan"]),
            _ => (whole, &["1", "0", "2", "-1", "-3"]),
        };
        let stored = if small { shape.clone() } else { Shape::scalar(shape.element) };
        let constant = self.constant(&stored, facts, |builder| builder.one_of(numbers).into());
        if small { constant } else { self.spread(&constant, &shape.dims, &[]) }
    }

    pub fn constant(&mut self, shape: &Shape, facts: Facts, mut number: impl FnMut(&mut Self) -> String) -> Value {
        let mut items: Vec<String> = (0..shape.element_count()).map(|_| held_by(shape.element, number(self))).collect();
        for (axis, &size) in shape.dims.iter().enumerate().rev() {
            let groups = 0..shape.dims[..axis].iter().product();
            items = groups.map(|group| format!("{{{}}}", join(&items[group * size..][..size], ", "))).collect();
        }
        let name = self.line("constant", shape, "constant", &[&items[0]], "");
        self.offer(name, shape.clone(), facts)
    }
}

/// The number, or one that stands in for it in a type of a narrow range.
fn held_by(element: ElementType, number: String) -> String {
    match element {
        ElementType::S4 | ElementType::U4 => element.to_integer(number.parse::<i64>().unwrap() as u64).to_string(),
        ElementType::F8(_) => {
            format!("{}", element.to_f64(element.nearest_bits(number.parse().unwrap()))).to_lowercase()
        }
        _ => number,
    }
}

/// Whether `conform` can start from this value: an inexact one can only be moved.
fn usable(value: &Value, need: Need) -> bool {
    matches!(need, Need::Nothing) || VALUE.is_met_by(value.facts)
}

fn converted_facts(value: &Value, to: ElementType) -> Facts {
    match value.shape.element {
        from if from == to => value.facts,
        from if from.is_float() => {
            Facts { whole: value.facts.whole.filter(|&bound| bound <= exact_limit(to)), ..value.facts.touched() }
        }
        ElementType::Pred => Facts { whole: Some(1), ..Facts::BITS },
        from => Facts { whole: (from.bits() == 8).then_some(255), ..Facts::BITS },
    }
}
