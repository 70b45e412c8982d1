//! Makes choices, and collects the text of instructions and computations.

use std::collections::HashSet;
use std::fmt::Display;

use tpuc_tensor::{ElementType, Shape};

use crate::agreement::Agreement;

/// An array that an instruction gives.
#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub shape: Shape,
    pub facts: Facts,
}

/// What is known of a float value's elements. Integers need no facts, as they are always exact.
#[derive(Clone, Copy)]
pub struct Facts {
    pub agreement: Agreement,
    /// If they are known to be whole numbers, a bound on their magnitude.
    pub whole: Option<u64>,
}

impl Facts {
    pub const BITS: Self = Self { agreement: Agreement::Bits, whole: None };

    /// Whole numbers that came from arithmetic, which may have given a zero either sign.
    pub fn computed(bound: u64) -> Self {
        Self { agreement: Agreement::Value, whole: Some(bound) }
    }

    /// The result of one operation that rounds.
    pub fn inexact(element: ElementType) -> Self {
        Self { agreement: Agreement::one_operation(element), whole: None }
    }

    pub fn near(relative: f64, absolute: f64) -> Self {
        Self { agreement: Agreement::Near { relative, absolute }, whole: None }
    }

    /// For elements that may come from either side.
    pub fn or(self, other: Self) -> Self {
        Self {
            agreement: self.agreement.or(other.agreement),
            whole: self.whole.zip(other.whole).map(|(a, b)| a.max(b)),
        }
    }

    /// After an exact operation that is more than a move, and so may change a NaN's bits.
    pub fn touched(self) -> Self {
        Self { agreement: self.agreement.or(Agreement::Signs), ..self }
    }
}

#[derive(Default)]
pub struct Scope {
    lines: Vec<String>,
    pub values: Vec<Value>,
    parameters: usize,
}

pub struct Builder {
    /// About the most elements of an array.
    pub budget: usize,
    /// How many computations enclose the present one.
    pub depth: usize,
    pub scope: Scope,
    choices: Vec<u8>,
    taken: usize,
    names: usize,
    used: HashSet<String>,
    computations: Vec<String>,
}

impl Builder {
    pub fn new(budget: usize) -> Self {
        let (choices, used, computations) = Default::default();
        Self { budget, depth: 0, scope: Scope::default(), choices, taken: 0, names: 0, used, computations }
    }

    pub fn start_step(&mut self, choices: &[u8]) {
        (self.choices, self.taken) = (choices.to_vec(), 0);
    }

    /// A number below `count`. A step that runs out of bytes uses them again, scrambled, but with 0 still 0.
    pub fn below(&mut self, count: usize) -> usize {
        let (round, position) = (self.taken / self.choices.len(), self.taken % self.choices.len());
        self.taken += 1;
        usize::from(self.choices[position].wrapping_mul((round * 74 + 1) as u8)) * count / 256
    }

    pub fn up_to(&mut self, most: usize) -> usize {
        if most >= 256 && self.one_in(8) { most } else { self.below(most + 1) }
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub fn one_of<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        let mut left: Vec<usize> = (0..count).collect();
        (0..count).map(|_| left.remove(self.below(left.len()))).collect()
    }

    /// Some of the numbers below `count`, in order.
    pub fn subset(&mut self, count: usize) -> Vec<usize> {
        (0..count).filter(|_| self.one_in(2)).collect()
    }

    /// `size` of the numbers below `count`, in order.
    pub fn positions(&mut self, size: usize, count: usize) -> Vec<usize> {
        let mut positions = self.permutation(count)[..size].to_vec();
        positions.sort_unstable();
        positions
    }

    /// A size up to `most`, often just beside the edge of a tile, and now and then 0.
    pub fn size(&mut self, most: usize) -> usize {
        const SIZES: [usize; 24] =
            [1, 2, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, 64, 100, 127, 128, 129, 130, 256, 257, 300, 513, 1025, 2049];
        let fitting = SIZES.partition_point(|&size| size <= most.max(1));
        if self.one_in(64) { 0 } else { self.one_of(&SIZES[..fitting]) }
    }

    /// Sizes whose product is at most `most`.
    pub fn sizes(&mut self, rank: usize, mut most: usize) -> Vec<usize> {
        let mut sizes = vec![0; rank];
        for axis in self.permutation(rank) {
            sizes[axis] = self.size(most);
            most /= sizes[axis].max(1);
        }
        sizes
    }

    /// As [`Self::sizes`], but with each 0 or 1 raised to 2.
    pub fn proper_sizes_within(&mut self, rank: usize, most: usize) -> Vec<usize> {
        self.sizes(rank, most).into_iter().map(|size| size.max(2)).collect()
    }

    /// Sizes of about the budget's elements at most, of which none is 0 or 1.
    pub fn proper_sizes(&mut self, rank: usize) -> Vec<usize> {
        self.proper_sizes_within(rank, self.budget)
    }

    /// By what factor an array of these sizes may still grow.
    pub fn room(&self, dims: &[usize]) -> usize {
        (self.budget / dims.iter().map(|&size| size.max(1)).product::<usize>()).max(1)
    }

    pub fn element(&mut self) -> ElementType {
        use ElementType::*;
        if self.one_in(2) { self.element_where(|_| true) } else { self.one_of(&[F32, F32, Bf16, S32]) }
    }

    /// Never fp8, which rounds too coarsely for most steps to know their results. `quantized.rs` brings it in, and
    /// complex numbers have a generator of their own.
    pub fn element_where(&mut self, suits: impl Fn(ElementType) -> bool) -> ElementType {
        let suitable: Vec<ElementType> = ElementType::ALL
            .into_iter()
            .rev()
            .filter(|&each| !matches!(each, ElementType::F8(_) | ElementType::C64) && suits(each))
            .collect();
        self.one_of(&suitable)
    }

    /// Adds an instruction of any type, and returns its name.
    pub fn line(&mut self, stem: &str, ty: impl Display, opcode: &str, operands: &[&str], attributes: &str) -> String {
        self.names += 1;
        let name = format!("{stem}.{}", self.names);
        self.used.extend(operands.iter().map(|&operand| operand.into()));
        let comma = if attributes.is_empty() { "" } else { ", " };
        self.scope.lines.push(format!("{name} = {ty} {opcode}({}){comma}{attributes}", operands.join(", ")));
        name
    }

    /// Makes an array available to later steps.
    pub fn offer(&mut self, name: String, shape: Shape, facts: Facts) -> Value {
        let facts = match shape.element {
            // Later steps may only move it.
            ElementType::F8(_) => Facts::near(0.0, 0.0),
            element if element.is_float() => facts,
            _ => Facts::BITS,
        };
        self.scope.values.push(Value { name, shape, facts });
        self.scope.values[self.scope.values.len() - 1].clone()
    }

    /// Hides the latest array from later steps.
    pub fn withdraw(&mut self) {
        self.scope.values.pop();
    }

    pub fn emit(&mut self, shape: Shape, facts: Facts, opcode: &str, operands: &[&Value], attributes: &str) -> Value {
        let name = self.line(opcode, &shape, opcode, &names(operands), attributes);
        self.offer(name, shape, facts)
    }

    /// Adds an instruction that gives an array if there is one result, and else a tuple, which is taken apart.
    pub fn emit_many(
        &mut self,
        results: &[(Shape, Facts)],
        opcode: &str,
        operands: &[&Value],
        attributes: &str,
    ) -> Vec<Value> {
        if let [(shape, facts)] = results {
            return vec![self.emit(shape.clone(), *facts, opcode, operands, attributes)];
        }
        let name = self.line(opcode, tuple_type(results), opcode, &names(operands), attributes);
        self.elements_of(&name, results)
    }

    pub fn elements_of(&mut self, tuple: &str, elements: &[(Shape, Facts)]) -> Vec<Value> {
        let element = |(index, (shape, facts)): (usize, &(Shape, Facts))| {
            let name = self.line("element", shape, "get-tuple-element", &[tuple], &format!("index={index}"));
            self.offer(name, shape.clone(), *facts)
        };
        elements.iter().enumerate().map(element).collect()
    }

    pub fn tuple(&mut self, values: &[Value]) -> String {
        self.line("tuple", tuple_type(&kinds(values)), "tuple", &names(&values.iter().collect::<Vec<_>>()), "")
    }

    /// The name of the one value, or else of a tuple of them.
    pub fn array_or_tuple(&mut self, values: &[Value]) -> String {
        if let [only] = values { only.name.clone() } else { self.tuple(values) }
    }

    /// Adds the next parameter, of any type. In the entry computation, `stem` chooses its input.
    pub fn raw_parameter(&mut self, stem: &str, ty: impl Display) -> String {
        self.scope.parameters += 1;
        self.line(stem, ty, "parameter", &[&(self.scope.parameters - 1).to_string()], "")
    }

    pub fn parameter(&mut self, stem: &str, shape: &Shape, facts: Facts) -> Value {
        let name = self.raw_parameter(stem, shape);
        self.offer(name, shape.clone(), facts)
    }

    /// Adds a computation, whose `body` returns the name of its root. Returns the computation's name.
    pub fn computation(&mut self, body: impl FnOnce(&mut Self) -> String) -> String {
        let outer = std::mem::take(&mut self.scope);
        self.depth += 1;
        let root = body(self);
        self.depth -= 1;
        let (name, inner) = (format!("region.{}", self.computations.len()), std::mem::replace(&mut self.scope, outer));
        self.computations.push(format!("{name} {}", inner.text(&root)));
        name
    }

    /// The text of the case. It returns each value that nothing uses, and at times one that something does.
    pub fn finish(mut self) -> String {
        let mut results: Vec<Value> = self.scope.values.clone();
        let extra = self.one_of(&results);
        results.retain(|value| !self.used.contains(&value.name));
        if self.one_in(4) {
            results.push(extra);
        }
        let header = self.aliases(&results);
        let agreements = results.iter().enumerate().filter(|(_, value)| value.shape.element.is_float());
        let agreements = agreements.map(|(number, value)| format!("// result {number}: {}\n", value.facts.agreement));
        let (agreements, root) = (agreements.collect::<String>(), self.tuple(&results));
        let computations = self.computations.concat();
        format!("{agreements}HloModule generated{header}\n\n{computations}ENTRY main {}", self.scope.text(&root))
    }

    /// At times lets each result overwrite a parameter of its shape.
    fn aliases(&mut self, results: &[Value]) -> String {
        let mut lines = if self.one_in(3) { self.scope.lines.clone() } else { Vec::new() };
        let alias = |(index, result): (usize, &Value)| {
            let declaration = format!(" = {} parameter(", result.shape);
            let line = lines.remove(lines.iter().position(|line| line.contains(&declaration))?);
            Some(format!("{{{index}}}: ({}, {{}}, may-alias)", line.split_once(&declaration)?.1.strip_suffix(')')?))
        };
        let aliases = join(results.iter().enumerate().filter_map(alias), ", ");
        if aliases.is_empty() { aliases } else { format!(", input_output_alias={{ {aliases} }}") }
    }
}

impl Scope {
    fn text(&self, root: &str) -> String {
        let mark = |line: &str| if line.split(' ').next() == Some(root) { "ROOT " } else { "" };
        format!("{{\n{}}}\n\n", self.lines.iter().map(|line| format!("  {}{line}\n", mark(line))).collect::<String>())
    }
}

fn names<'v>(values: &[&'v Value]) -> Vec<&'v str> {
    values.iter().map(|value| value.name.as_str()).collect()
}

/// The values without their names.
pub fn kinds(values: &[Value]) -> Vec<(Shape, Facts)> {
    values.iter().map(|value| (value.shape.clone(), value.facts)).collect()
}

pub fn tuple_type(elements: &[(Shape, Facts)]) -> String {
    format!("({})", join(elements.iter().map(|(shape, _)| shape), ", "))
}

pub fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `name={0,2}`
pub fn list(name: &str, items: &[usize]) -> String {
    format!("{name}={{{}}}", join(items, ","))
}

pub fn pick(dims: &[usize], axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|&axis| dims[axis]).collect()
}

pub fn other_axes(rank: usize, taken: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !taken.contains(axis)).collect()
}
