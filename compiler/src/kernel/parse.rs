//! Reads the text of the kernel IR, so that a pass can be tested on a few lines.
//!
//! It descends recursively, with a function for each form that `print.rs` writes. Lines and indentation mean nothing,
//! and `//` starts a comment. It checks the syntax, and that names are declared in order and before they are used. The
//! rest is the verifier's business, so that a test can write a program that breaks an invariant.

mod compute;
mod cursor;
mod expr;
mod formula;
mod remote;
#[cfg(test)]
mod tests;

use std::str::FromStr;

use cranelift_entity::{EntityRef, PrimaryMap};

use self::cursor::{ParseError, Parsed, Parser, Scope};
use super::{
    Call, Dimension, Dma, Edge, Expr, Kernel, KernelId, Program, RefId, Reference, Space, Statement, StepId, Variable,
};
use crate::plan::Chunk;

const SPACES: [Space; 5] = [Space::Hbm, Space::Cmem, Space::Vmem, Space::Smem, Space::Flags];
const VARIABLES: [Variable; 3] = [Variable::Step, Variable::Batch, Variable::Index];

/// Reads the rest of a statement.
type AfterKeyword<P> = fn(&mut P) -> Parsed<Statement>;

impl FromStr for Program {
    type Err = ParseError;

    fn from_str(text: &str) -> Parsed<Program> {
        let mut parser = Parser::new(text);
        let mut program = Program::default();
        while parser.declares("kernel", program.kernels.len())? {
            program.kernels.push(parser.kernel()?);
        }
        if parser.eat("main") {
            parser.main(&mut program)?;
            parser.expect_end("the end of the text")?;
        }
        parser.expect_end("a kernel or `main`")?;
        Ok(program)
    }
}

impl Parser<'_> {
    fn kernel(&mut self) -> Parsed<Kernel> {
        self.scope = Scope::default();
        let parameters = self.list("(", ")", |parser| {
            let reference = parser.reference_declaration()?;
            reference.ok_or_else(|| parser.expected("a parameter, such as `r0: hbm 1024`"))
        })?;
        self.expect("{")?;
        let declared = self.declarations()?;
        let statements = self.statements()?;
        Ok(Kernel { parameters: parameters.into_iter().collect(), statements, ..declared })
    }

    fn main(&mut self, program: &mut Program) -> Parsed<()> {
        let steps = program.kernels.values().map(|kernel| kernel.grid.steps()).collect();
        self.scope = Scope { steps, ..Scope::default() };
        self.expect("{")?;
        while let Some(reference) = self.reference_declaration()? {
            let id = program.references.push(reference);
            program.addresses[id] = self.clause("at", Parser::count)?;
        }
        if self.eat("indices") {
            program.indices = self.list("[", "]", Parser::reference)?;
        }
        program.main = self.statements()?;
        Ok(())
    }

    /// `r1: vmem 1024 x2`. The size is one word unless it is given.
    fn reference_declaration(&mut self) -> Parsed<Option<Reference>> {
        if !self.sees_declaration("r") {
            return Ok(None);
        }
        self.declares("r", self.scope.references)?;
        self.scope.references += 1;
        self.expect(":")?;
        let space = self.one_of(&SPACES, Space::name).ok_or_else(|| self.expected("a memory space"))?;
        let words = if self.sees_number() { self.count()? } else { 1 };
        let slots = self.numbered("x").unwrap_or(1);
        Ok(Some(Reference { space, words, slots }))
    }

    fn reference(&mut self) -> Parsed<RefId> {
        self.declared("r", self.scope.references).map(RefId::new)
    }

    /// Up to and including the closing brace.
    fn statements(&mut self) -> Parsed<Vec<Statement>> {
        let mut statements = Vec::new();
        while !self.eat("}") {
            statements.push(self.statement()?);
        }
        Ok(statements)
    }

    fn body(&mut self) -> Parsed<Vec<Statement>> {
        self.expect("{")?;
        self.nested(Parser::statements)
    }

    fn statement(&mut self) -> Parsed<Statement> {
        if self.sees_numbered("r") {
            let result = self.reference()?;
            self.expect("=")?;
            return Ok(Statement::Set { result, value: self.expression()?, step: self.step_tag()? });
        }
        let forms: [(&str, AfterKeyword<Self>); 13] = [
            ("start", |parser| parser.dma().map(Statement::Start)),
            ("remote", Self::remote),
            ("wait", Self::wait),
            ("signal", Self::signal),
            ("compute", |parser| parser.kernel_loop().map(Statement::Compute)),
            ("extract", Self::extract),
            ("for", Self::counted_loop),
            (Edge::First.name(), |parser| parser.every(Edge::First)),
            (Edge::Last.name(), |parser| parser.every(Edge::Last)),
            ("if", |parser| Ok(Statement::If { condition: parser.expression()?, body: parser.body()? })),
            ("call", Self::call),
            ("loop", Self::while_loop),
            ("switch", Self::switch),
        ];
        match self.one_of(&forms, |(keyword, _)| keyword) {
            Some((_, rest_of_statement)) => rest_of_statement(self),
            None => Err(self.expected("a statement or `}`")),
        }
    }

    fn step_tag(&mut self) -> Parsed<Option<StepId>> {
        self.clause("@", |parser| parser.declared("step", u32::MAX as usize).map(StepId::new))
    }

    fn dma(&mut self) -> Parsed<Dma> {
        let source = self.address()?;
        self.expect("->")?;
        let destination = self.address()?;
        self.expect(",")?;
        let mut dimensions = Vec::new();
        while !self.eat("on") {
            let mut dimension = Dimension::contiguous(self.expression()?);
            if self.eat("by") {
                dimension.source_stride = self.integer()?;
                dimension.destination_stride = self.integer()?;
            }
            dimensions.push(dimension);
            self.expect(",")?;
        }
        Ok(Dma { source, destination, dimensions, semaphore: self.address()? })
    }

    fn wait(&mut self) -> Parsed<Statement> {
        let semaphore = self.address()?;
        let count = self.clause(",", Parser::expression)?.unwrap_or(Expr::Constant(1));
        Ok(Statement::Wait { semaphore, count, what: self.string()?.unwrap_or_default() })
    }

    fn signal(&mut self) -> Parsed<Statement> {
        let semaphore = self.address()?;
        Ok(Statement::Signal { semaphore, count: self.clause(",", Parser::count)?.unwrap_or(1) })
    }

    fn extract(&mut self) -> Parsed<Statement> {
        let block = self.block()?;
        self.expect("->")?;
        Ok(Statement::Extract { block, result: self.reference()? })
    }

    fn counted_loop(&mut self) -> Parsed<Statement> {
        let variable = self.one_of(&VARIABLES, Variable::name);
        let variable = variable.ok_or_else(|| self.expected("`step`, `batch` or `index`"))?;
        self.expect("in")?;
        Ok(Statement::For { variable, trips: self.count()?, body: self.body()? })
    }

    fn every(&mut self, edge: Edge) -> Parsed<Statement> {
        self.expect("of")?;
        Ok(Statement::Every { period: self.count()?, edge, body: self.body()? })
    }

    fn call(&mut self) -> Parsed<Statement> {
        let kernel = KernelId::new(self.declared("kernel", self.scope.steps.len())?);
        let arguments: PrimaryMap<_, _> = self.list("(", ")", Parser::address)?.into_iter().collect();
        let chunk = self.clause("steps", Parser::chunk)?.unwrap_or(Chunk::whole(self.scope.steps[kernel.index()]));
        Ok(Statement::Call(Call { kernel, arguments, chunk, step: self.step_tag()? }))
    }

    fn chunk(&mut self) -> Parsed<Chunk> {
        let first = self.count()?;
        self.expect("to")?;
        let end = self.count()?;
        self.expect("of")?;
        Ok(Chunk { steps: first..end, total: self.count()? })
    }

    fn while_loop(&mut self) -> Parsed<Statement> {
        let head = self.body()?;
        self.expect("while")?;
        Ok(Statement::While { head, condition: self.reference()?, body: self.body()? })
    }

    fn switch(&mut self) -> Parsed<Statement> {
        let selector = self.reference()?;
        let mut branches = Vec::new();
        while self.eat("case") {
            self.expect(&branches.len().to_string())?;
            branches.push(self.body()?);
        }
        Ok(Statement::Switch { selector, branches })
    }
}
