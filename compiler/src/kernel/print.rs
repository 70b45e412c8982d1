//! The text of the kernel IR, which `parse.rs` reads back to an equal program.
//!
//! Whatever has its default value is left out. This file has the functions, their statements and their expressions;
//! `print/compute.rs` has what a `compute` statement works on.

pub(super) mod compute;

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use self::compute::{exact, write_declarations};
use super::{Action, StepId, Variable};
use super::{Address, Call, Dimension, Dma, Edge, Expr, Kernel, Operator, Program, Reference, Space, Statement};
use crate::nest::quoted;

/// A longer list of parameters has a line for each.
const MOST_PARAMETERS_ON_A_LINE: usize = 5;

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (id, kernel) in &self.kernels {
            writeln!(f, "{id}{kernel}")?;
        }
        writeln!(f, "main {{")?;
        for (id, reference) in &self.references {
            writeln!(f, "  {id}: {reference}{}", clause("at", self.addresses[id]))?;
        }
        if !self.indices.is_empty() {
            writeln!(f, "  indices {}", list(&self.indices))?;
        }
        write_statements(f, &self.main, 1)?;
        writeln!(f, "}}")
    }
}

/// All but its name.
impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut parameters = self.parameters.iter().map(|(id, reference)| format!("{id}: {reference}"));
        if self.parameters.len() <= MOST_PARAMETERS_ON_A_LINE {
            writeln!(f, "({}) {{", parameters.join(", "))?;
        } else {
            writeln!(f, "(\n  {}\n) {{", parameters.join(",\n  "))?;
        }
        write_declarations(f, self)?;
        write_statements(f, &self.statements, 1)?;
        writeln!(f, "}}")
    }
}

fn list<T: Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().format(", "))
}

/// A keyword and its value, with a space before them, if there is a value.
fn clause(keyword: &str, value: Option<impl Display>) -> String {
    value.map_or(String::new(), |value| format!(" {keyword} {value}"))
}

/// A keyword with a space before it, if it applies.
fn flag(keyword: &str, applies: bool) -> String {
    if applies { format!(" {keyword}") } else { String::new() }
}

fn unless_default<T: PartialEq>(value: T, default: T) -> Option<T> {
    (value != default).then_some(value)
}

fn write_statements(f: &mut Formatter<'_>, statements: &[Statement], depth: usize) -> fmt::Result {
    for statement in statements {
        write_indent(f, depth)?;
        write_statement(f, statement, depth)?;
        writeln!(f)?;
    }
    Ok(())
}

fn write_indent(f: &mut Formatter<'_>, depth: usize) -> fmt::Result {
    f.write_str(&"  ".repeat(depth))
}

/// `heading { ... }`, where the heading is at `depth`.
fn write_body(f: &mut Formatter<'_>, heading: &str, body: &[Statement], depth: usize) -> fmt::Result {
    writeln!(f, "{heading} {{")?;
    write_statements(f, body, depth + 1)?;
    write_indent(f, depth)?;
    f.write_str("}")
}

fn write_statement(f: &mut Formatter<'_>, statement: &Statement, depth: usize) -> fmt::Result {
    match statement {
        Statement::Set { result, value, step } => write!(f, "{result} = {value}{}", step_tag(*step)),
        Statement::Start(dma) => write!(f, "start {dma}"),
        Statement::Wait { semaphore, count, what } => {
            write!(f, "wait {semaphore}")?;
            if count.constant() != Some(1) {
                write!(f, ", {count}")?;
            }
            if what.is_empty() { Ok(()) } else { write!(f, " {}", quoted(what)) }
        }
        Statement::Signal { semaphore, count: 1 } => write!(f, "signal {semaphore}"),
        Statement::Signal { semaphore, count } => write!(f, "signal {semaphore}, {count}"),
        Statement::Compute(work) => compute::write_loop(f, work),
        Statement::Extract { block, result } => write!(f, "extract {block} -> {result}"),
        Statement::For { variable, trips, body } => {
            write_body(f, &format!("for {} in {trips}", variable.name()), body, depth)
        }
        Statement::Every { period, edge, body } => write_body(f, &format!("{} of {period}", edge.name()), body, depth),
        Statement::If { condition, body } => write_body(f, &format!("if {condition}"), body, depth),
        Statement::Call(Call { kernel, arguments, chunk, step }) => {
            write!(f, "call {kernel}({}){chunk}{}", arguments.values().format(", "), step_tag(*step))
        }
        Statement::Remote { actions, step } => {
            writeln!(f, "remote {{")?;
            for action in actions {
                write_indent(f, depth + 1)?;
                writeln!(f, "{action}")?;
            }
            write_indent(f, depth)?;
            write!(f, "}}{}", step_tag(*step))
        }
        Statement::While { head, condition, body } => {
            write_body(f, "loop", head, depth)?;
            write_body(f, &format!(" while {condition}"), body, depth)
        }
        Statement::Switch { selector, branches } => {
            write!(f, "switch {selector}")?;
            for (number, branch) in branches.iter().enumerate() {
                write_body(f, &format!(" case {number}"), branch, depth)?;
            }
            Ok(())
        }
    }
}

impl Display for Statement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_statement(f, self, 0)
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Action::Locate { result } => write!(f, "locate {result}"),
            Action::Reserve { arrival, buffers } => write!(f, "reserve {} until {arrival}", list(buffers)),
            Action::Fence { reads, writes } => write!(f, "fence {} {}", list(reads), list(writes)),
            Action::Notify { semaphore, core, count } => write!(f, "notify {semaphore} of {core}, {count}"),
            Action::Send { dma, core, arrival } => write!(f, "send {dma} and {arrival} of {core}"),
            Action::CallBack { dma, callback } => write!(f, "callback {callback}, {dma}"),
            Action::Await { semaphore, count, what } => write!(f, "await {semaphore}, {count} {}", quoted(what)),
            Action::Pallas(effect) => write!(f, "{effect}"),
        }
    }
}

fn step_tag(step: Option<StepId>) -> String {
    step.map_or(String::new(), |step| format!(" @{step}"))
}

impl Space {
    pub fn name(self) -> &'static str {
        match self {
            Space::Hbm => "hbm",
            Space::Cmem => "cmem",
            Space::Vmem => "vmem",
            Space::Smem => "smem",
            Space::Flags => "flags",
        }
    }
}

impl Variable {
    pub fn name(self) -> &'static str {
        match self {
            Variable::Step => "step",
            Variable::Batch => "batch",
            Variable::Index => "index",
        }
    }
}

impl Edge {
    pub fn name(self) -> &'static str {
        match self {
            Edge::First => "first",
            Edge::Last => "last",
        }
    }
}

impl Display for Reference {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.space.name(), self.words)?;
        if self.slots == 1 { Ok(()) } else { write!(f, " x{}", self.slots) }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reference)?;
        if self.offset.constant() == Some(0) { Ok(()) } else { write!(f, "[{}]", self.offset) }
    }
}

impl Display for Dma {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.source, self.destination)?;
        for Dimension { count, source_stride, destination_stride } in &self.dimensions {
            write!(f, ", {count}")?;
            if (*source_stride, *destination_stride) != (1, 1) {
                write!(f, " by {source_stride} {destination_stride}")?;
            }
        }
        write!(f, ", on {}", self.semaphore)
    }
}

/// How tightly an operator holds its operands. Those that hold equally group from the left.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Precedence {
    Comparison,
    Sum,
    Product,
    /// It is written as a function.
    Call,
}

impl Operator {
    pub(super) fn spelling(self) -> (&'static str, Precedence) {
        match self {
            Operator::Less => ("<", Precedence::Comparison),
            Operator::Add => ("+", Precedence::Sum),
            Operator::Subtract => ("-", Precedence::Sum),
            Operator::Multiply => ("*", Precedence::Product),
            Operator::Divide => ("/", Precedence::Product),
            Operator::Remainder => ("%", Precedence::Product),
            Operator::Minimum => ("min", Precedence::Call),
        }
    }
}

fn precedence(expression: &Expr) -> Precedence {
    if let Expr::Binary(operator, _) = expression { operator.spelling().1 } else { Precedence::Call }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Constant(number) => write!(f, "{number}"),
            Expr::Variable(variable) => f.write_str(variable.name()),
            Expr::Load(address) => write!(f, "{address}"),
            Expr::Formula(formula, operands) => write!(f, "{}({})", exact(formula), operands.iter().format(", ")),
            Expr::Binary(operator, operands) => {
                let ([left, right], (symbol, own)) = (&**operands, operator.spelling());
                if own == Precedence::Call {
                    return write!(f, "{symbol}({left}, {right})");
                }
                write_operand(f, left, precedence(left) < own)?;
                write!(f, " {symbol} ")?;
                write_operand(f, right, precedence(right) <= own)
            }
        }
    }
}

fn write_operand(f: &mut Formatter<'_>, operand: &Expr, needs_parentheses: bool) -> fmt::Result {
    if needs_parentheses { write!(f, "({operand})") } else { write!(f, "{operand}") }
}
