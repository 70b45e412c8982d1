//! Temporaries that stand in for parameters and results whose layout some access cannot use.
//!
//! A parameter is copied to its stand-in ahead of the first statement that needs that. If it is only read, it keeps the
//! readers that it can serve. A buffer that is written is replaced throughout, and copied back at the end.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use crate::graph::SourceId;
use crate::nest::{Access, Buffer, BufferId, Buffers, Home, Layout, Nest, NestProgram, Statement};

/// Whether its buffer will do for one of a nest's accesses, which may be a store.
pub type Serves<'a> = &'a dyn Fn(&Buffers, &Nest, &Access, bool) -> bool;

#[derive(Clone, Copy)]
struct StandIn {
    buffer: BufferId,
    /// That of the first nest to need it, for the copies.
    source: SourceId,
    is_filled: bool,
}

struct StandIns<'a> {
    buffers: &'a mut Buffers,
    serves: Serves<'a>,
    of: SecondaryMap<BufferId, Option<StandIn>>,
    is_written: SecondaryMap<BufferId, bool>,
    /// The statements so far, with the copies.
    statements: Vec<Statement<Nest>>,
}

pub fn insert(program: &mut NestProgram, serves: Serves) {
    let (of, is_written, statements) = Default::default();
    let mut stand_ins = StandIns { buffers: &mut program.buffers, serves, of, is_written, statements };
    for statement in &program.statements {
        statement.for_each_step(&mut |nest| stand_ins.create_for(nest));
    }
    for mut statement in std::mem::take(&mut program.statements) {
        statement.for_each_step_mut(&mut |nest| stand_ins.redirect(nest));
        stand_ins.statements.push(statement);
    }
    stand_ins.copy_back();
    program.statements = stand_ins.statements;
}

impl StandIns<'_> {
    fn create_for(&mut self, nest: &Nest) {
        for (access, is_store) in nest.accesses() {
            self.is_written[access.array] |= is_store;
            let original = &self.buffers[access.array];
            let is_needed = matches!(original.home, Home::Parameter(_) | Home::Result(_))
                && self.of[access.array].is_none()
                && !(self.serves)(self.buffers, nest, access, is_store);
            if is_needed {
                let layout = Layout::row_major(&original.dims, original.layout.packing);
                let temporary = Buffer { home: Home::Temporary, layout, ..original.clone() };
                let buffer = self.buffers.push(temporary);
                self.of[access.array] = Some(StandIn { buffer, source: nest.sources[0], is_filled: false });
            }
        }
    }

    fn redirect(&mut self, nest: &mut Nest) {
        let are_served =
            nest.accesses().map(|(access, _)| (self.serves)(self.buffers, nest, access, false)).collect_vec();
        for (access, is_served) in nest.loads.iter_mut().chain(&mut nest.stores).zip(are_served) {
            for start in &mut access.starts {
                if self.is_written[*start] {
                    *start = self.replacement(*start);
                }
            }
            if self.is_written[access.array] || !is_served {
                access.array = self.replacement(access.array);
            }
        }
    }

    /// A buffer's stand-in, filled by now, or the buffer itself if it has none.
    fn replacement(&mut self, original: BufferId) -> BufferId {
        let Some(stand_in) = &mut self.of[original] else { return original };
        if matches!(self.buffers[original].home, Home::Parameter(_)) && !stand_in.is_filled {
            stand_in.is_filled = true;
            let copy = Nest::copy(original, stand_in.buffer, self.buffers, stand_in.source);
            self.statements.push(Statement::Step(copy));
        }
        stand_in.buffer
    }

    fn copy_back(&mut self) {
        for (original, stand_in) in self.of.iter().filter(|&(original, _)| self.is_written[original]) {
            if let Some(StandIn { buffer, source, .. }) = *stand_in {
                self.statements.push(Statement::Step(Nest::copy(buffer, original, self.buffers, source)));
            }
        }
    }
}
