//! Reads what main does together with other cores, and for a Pallas kernel.

use super::cursor::{Parsed, Parser};
use crate::kernel::{Action, Address, Dma, Effect, Expr, RefId, Statement};
use crate::nest::Descriptor;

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
            Ok(Action::Await { semaphore, count: self.after_a_comma()?, what: self.remark()? })
        } else {
            self.effect().map(Action::Pallas)
        }
    }

    fn effect(&mut self) -> Parsed<Effect> {
        Ok(if self.eat("assign") {
            Effect::Assign(self.list("[", "]", Parser::assignment)?)
        } else if self.eat("load") {
            let scalar = self.address()?;
            self.expect("=")?;
            Effect::Load { scalar, from: self.address()? }
        } else if self.eat("store") {
            let (to, value) = self.assignment()?;
            Effect::Store { to, value }
        } else if self.eat("core") {
            Effect::Locate(self.address()?)
        } else if self.eat("check") {
            Effect::Check { value: self.expression()?, bound: self.after_a_comma()?, what: self.remark()? }
        } else if self.eat("copy") {
            Effect::Start(self.descriptor()?)
        } else if self.eat("add") {
            let (semaphore, count) = (self.address()?, self.after_a_comma()?);
            Effect::Signal { semaphore, count, core: self.clause("of", Parser::expression)? }
        } else if self.eat("take") {
            Effect::Wait { semaphore: self.address()?, count: self.after_a_comma()?, what: self.remark()? }
        } else if self.eat("release") {
            Effect::Release { semaphore: self.address()?, what: self.remark()? }
        } else if self.eat("delay") {
            Effect::Delay(self.count()? as u32)
        } else if self.eat("hold") {
            Effect::Hold(self.address()?)
        } else {
            return Err(self.expected("an action or `}`"));
        })
    }

    fn assignment(&mut self) -> Parsed<(Address, Expr)> {
        let to = self.address()?;
        self.expect("=")?;
        Ok((to, self.expression()?))
    }

    fn after_a_comma(&mut self) -> Parsed<Expr> {
        self.expect(",")?;
        self.expression()
    }

    fn remark(&mut self) -> Parsed<String> {
        Ok(self.string()?.unwrap_or_default())
    }

    fn descriptor(&mut self) -> Parsed<Descriptor<Address, Expr>> {
        let Dma { source, destination, dimensions, semaphore } = self.dma()?;
        let dimensions =
            dimensions.into_iter().map(|it| (it.count, [it.source_stride, it.destination_stride])).collect();
        let receiver = self.clause("and", |parser| {
            let arrival = parser.address()?;
            parser.expect("of")?;
            Ok((parser.expression()?, arrival))
        })?;
        Ok(Descriptor { source, destination, dimensions, semaphore, receiver })
    }

    fn semaphore_of_a_core(&mut self) -> Parsed<(RefId, Expr)> {
        let semaphore = self.reference()?;
        self.expect("of")?;
        Ok((semaphore, self.expression()?))
    }
}
