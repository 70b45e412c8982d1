//! Reads what main does together with other cores.

use super::cursor::{Parsed, Parser};
use crate::kernel::{Action, Expr, RefId, Statement};

impl Parser<'_> {
    pub fn remote(&mut self) -> Parsed<Statement> {
        self.expect("{")?;
        let mut actions = Vec::new();
        while !self.eat("}") {
            actions.push(self.action()?);
        }
        Ok(Statement::Remote { actions, step: self.step_tag()? })
    }

    fn action(&mut self) -> Parsed<Action> {
        if self.eat("locate") {
            Ok(Action::Locate { result: self.reference()? })
        } else if self.eat("reserve") {
            let buffers = self.list("[", "]", Parser::reference)?;
            self.expect("until")?;
            Ok(Action::Reserve { arrival: self.reference()?, buffers })
        } else if self.eat("fence") {
            let reads = self.list("[", "]", Parser::reference)?;
            Ok(Action::Fence { reads, writes: self.list("[", "]", Parser::reference)? })
        } else if self.eat("notify") {
            let (semaphore, core) = self.semaphore_of_a_core()?;
            self.expect(",")?;
            Ok(Action::Notify { semaphore, core, count: self.expression()? })
        } else if self.eat("send") {
            let dma = self.dma()?;
            self.expect("and")?;
            let (arrival, core) = self.semaphore_of_a_core()?;
            Ok(Action::Send { dma, core, arrival })
        } else if self.eat("callback") {
            let callback = self.count()? as u32;
            self.expect(",")?;
            Ok(Action::CallBack { dma: self.dma()?, callback })
        } else if self.eat("await") {
            let semaphore = self.reference()?;
            self.expect(",")?;
            Ok(Action::Await { semaphore, count: self.expression()?, what: self.string()?.unwrap_or_default() })
        } else {
            Err(self.expected("an action or `}`"))
        }
    }

    fn semaphore_of_a_core(&mut self) -> Parsed<(RefId, Expr)> {
        let semaphore = self.reference()?;
        self.expect("of")?;
        Ok((semaphore, self.expression()?))
    }
}
