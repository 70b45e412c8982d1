//! What a statement of main may read and write, which says whether two statements can change places.
//!
//! References are compared by address, since buffers that are not live together share memory. A wait stands for the end
//! of its DMAs, so it has their footprint too.

use std::ops::Range;

use cranelift_entity::{EntityRef, SecondaryMap};

use crate::kernel::{Dma, KernelId, Program, RefId, Space, Statement, Usage, flattened};

type Extent = (Space, Range<usize>);

#[derive(Default)]
pub struct Footprint {
    reads: Vec<Extent>,
    writes: Vec<Extent>,
}

impl Footprint {
    pub fn conflicts_with(&self, other: &Footprint) -> bool {
        overlap(&self.writes, &other.reads)
            || overlap(&self.writes, &other.writes)
            || overlap(&self.reads, &other.writes)
    }
}

fn overlap(these: &[Extent], those: &[Extent]) -> bool {
    let meet = |(space, a): &Extent, (other, b): &Extent| space == other && a.start < b.end && b.start < a.end;
    these.iter().any(|this| those.iter().any(|that| meet(this, that)))
}

/// The source and the destination of a DMA.
pub type Route = (RefId, RefId);

pub struct Footprints {
    extents: Vec<Extent>,
    usage: SecondaryMap<KernelId, SecondaryMap<RefId, Usage>>,
    /// The DMAs that signal each semaphore, whether main or a kernel starts them.
    routes: SecondaryMap<RefId, Vec<Route>>,
}

impl Footprints {
    pub fn of(program: &Program) -> Footprints {
        let mut extents = Vec::new();
        for (id, reference) in &program.references {
            // Until the flags are numbered, no two semaphores share any.
            let range = match program.addresses[id] {
                Some(address) => address..address + reference.all_words(),
                None => id.index()..id.index() + 1,
            };
            extents.push((reference.space, range));
        }
        let mut footprints = Footprints { extents, usage: SecondaryMap::new(), routes: SecondaryMap::new() };
        let mut dmas: SecondaryMap<KernelId, Vec<&Dma>> = SecondaryMap::new();
        for (id, kernel) in &program.kernels {
            footprints.usage[id] = kernel.usage();
            dmas[id] = flattened(&kernel.statements).into_iter().filter_map(Statement::as_start).collect();
        }
        for statement in flattened(&program.main) {
            if let Statement::Start(dma) = statement {
                footprints.add_route(dma, |reference| reference);
            }
            if let Statement::Call(call) = statement {
                for dma in &dmas[call.kernel] {
                    footprints.add_route(dma, |parameter| call.arguments[parameter].reference);
                }
            }
        }
        footprints
    }

    fn add_route(&mut self, dma: &Dma, in_main: impl Fn(RefId) -> RefId) {
        let route = (in_main(dma.source.reference), in_main(dma.destination.reference));
        let routes = &mut self.routes[in_main(dma.semaphore.reference)];
        if !routes.contains(&route) {
            routes.push(route);
        }
    }

    pub fn routes(&self, semaphore: RefId) -> &[Route] {
        &self.routes[semaphore]
    }

    /// Of a statement and all that is inside it.
    pub fn of_statement(&self, statement: &Statement) -> Footprint {
        let mut footprint = Footprint::default();
        for inner in flattened(std::slice::from_ref(statement)) {
            let Statement::Call(call) = inner else {
                inner.references().into_iter().for_each(|reference| self.read(reference, &mut footprint));
                inner.written().into_iter().for_each(|reference| self.write(reference, &mut footprint));
                continue;
            };
            for (parameter, argument) in &call.arguments {
                match self.usage[call.kernel][parameter] {
                    Usage::Unused => continue,
                    Usage::Read => self.read(argument.reference, &mut footprint),
                    Usage::Written => self.write(argument.reference, &mut footprint),
                }
                argument.offset.loads().into_iter().for_each(|word| self.read(word, &mut footprint));
            }
        }
        footprint
    }

    /// Whether a statement may write any of a reference's words.
    pub fn overwrites(&self, footprint: &Footprint, reference: RefId) -> bool {
        overlap(&footprint.writes, std::slice::from_ref(&self.extents[reference.index()]))
    }

    fn read(&self, reference: RefId, footprint: &mut Footprint) {
        footprint.reads.push(self.extents[reference.index()].clone());
    }

    fn write(&self, reference: RefId, footprint: &mut Footprint) {
        footprint.writes.push(self.extents[reference.index()].clone());
        for &(source, destination) in &self.routes[reference] {
            self.read(source, footprint);
            footprint.writes.push(self.extents[destination.index()].clone());
        }
    }
}
