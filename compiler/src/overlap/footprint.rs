//! What a statement of main may read and write, which says whether two statements can change places.
//!
//! References are compared by address, since buffers that are not live together share memory. A wait stands for the end
//! of its DMAs, so it has their footprint too. Two kernels that store different parts of one array do not conflict.

use std::ops::Range;
use std::rc::Rc;

use cranelift_entity::{EntityRef, SecondaryMap};
use itertools::{Itertools, iproduct};
use rustc_hash::FxHashMap;

use super::parts::Part;
use crate::kernel::{Action, Call, Dma, KernelId, Program, RefId, Space, Statement, Usage, flattened};

type Extent = (Space, Range<usize>);

#[derive(Default)]
pub struct Footprint {
    reads: Vec<Extent>,
    writes: Vec<Extent>,
    /// The writes of which it is known which words they touch.
    parts: Vec<(Extent, Rc<Part>)>,
    /// A Pallas kernel's own DMAs may be in flight anywhere in it, so its statements conflict with all others.
    is_everything: bool,
}

impl Footprint {
    pub fn conflicts_with(&self, other: &Footprint) -> bool {
        let parts_meet = iproduct!(&self.parts, &other.parts)
            .any(|((this, part), (that, its_part))| meet(this, that) && (this != that || part.meets(its_part)));
        parts_meet
            || self.is_everything
            || other.is_everything
            || self.changes(&other.reads)
            || self.changes(&other.writes)
            || other.changes(&self.reads)
            || other.changes(&self.writes)
    }

    fn changes(&self, extents: &[Extent]) -> bool {
        let mut written = self.writes.iter().chain(self.parts.iter().map(|(extent, _)| extent));
        self.is_everything || written.any(|this| extents.iter().any(|that| meet(this, that)))
    }
}

fn meet((space, a): &Extent, (other, b): &Extent) -> bool {
    space == other && a.start < b.end && b.start < a.end
}

/// The source and the destination of a DMA.
pub type Route = (RefId, RefId);

pub struct Footprints {
    extents: Vec<Extent>,
    usage: SecondaryMap<KernelId, SecondaryMap<RefId, Usage>>,
    /// The DMAs that signal each semaphore, whether main or a kernel starts them.
    routes: SecondaryMap<RefId, Vec<Route>>,
    /// For the kernels that share an array with other writers.
    parts: FxHashMap<(KernelId, RefId), Option<Rc<Part>>>,
    /// The same by a call's semaphore, and the array that it signals for.
    signalled_parts: FxHashMap<(RefId, RefId), Option<Rc<Part>>>,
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
        let (usage, routes, parts, signalled_parts) = Default::default();
        let mut footprints = Footprints { extents, usage, routes, parts, signalled_parts };
        let mut dmas: SecondaryMap<KernelId, Vec<&Dma>> = SecondaryMap::new();
        for (id, kernel) in &program.kernels {
            footprints.usage[id] = kernel.usage();
            dmas[id] = flattened(&kernel.statements).into_iter().filter_map(Statement::as_start).collect();
        }
        footprints.find_parts(program);
        for statement in flattened(&program.main) {
            if let Statement::Start(dma) = statement {
                footprints.add_route(dma, |reference| reference, None);
            }
            statement.actions().iter().for_each(|action| footprints.add_remote_routes(action));
            if let Statement::Call(call) = statement {
                for dma in &dmas[call.kernel] {
                    let part = footprints.part(call, dma.destination.reference);
                    footprints.add_route(dma, |parameter| call.arguments[parameter].reference, part);
                }
            }
        }
        footprints
    }

    fn find_parts(&mut self, program: &Program) {
        let calls = program.calls().into_iter();
        let arguments = calls.flat_map(|call| call.arguments.iter().map(|(id, it)| (it.reference, (call.kernel, id))));
        let is_stored = |&(array, (kernel, parameter)): &(RefId, (KernelId, RefId))| {
            program.references[array].space == Space::Hbm && self.usage[kernel][parameter] == Usage::Written
        };
        let writers = arguments.filter(is_stored).into_group_map();
        for (kernel, parameter) in writers.into_values().filter(|writers| writers.len() > 1).flatten() {
            let part = || Part::stored_by(&program.kernels[kernel], parameter).map(Rc::new);
            self.parts.entry((kernel, parameter)).or_insert_with(part);
        }
    }

    fn part(&self, call: &Call, parameter: RefId) -> Option<Rc<Part>> {
        let is_from_the_start = call.arguments[parameter].offset.constant() == Some(0);
        self.parts.get(&(call.kernel, parameter))?.clone().filter(|_| is_from_the_start)
    }

    fn add_route(&mut self, dma: &Dma, in_main: impl Fn(RefId) -> RefId, part: Option<Rc<Part>>) {
        let route = (in_main(dma.source.reference), in_main(dma.destination.reference));
        let known = self.signalled_parts.entry((in_main(dma.semaphore.reference), route.1)).or_insert(part.clone());
        if *known != part {
            *known = None;
        }
        let routes = &mut self.routes[in_main(dma.semaphore.reference)];
        if !routes.contains(&route) {
            routes.push(route);
        }
    }

    fn add_remote_routes(&mut self, action: &Action) {
        match action {
            Action::Send { dma, .. } | Action::CallBack { dma, .. } => self.add_route(dma, |reference| reference, None),
            Action::Reserve { arrival, buffers } => {
                for &buffer in buffers {
                    self.routes[*arrival].push((buffer, buffer));
                    self.signalled_parts.insert((*arrival, buffer), None);
                }
            }
            Action::Locate { .. }
            | Action::Fence { .. }
            | Action::Notify { .. }
            | Action::Await { .. }
            | Action::Pallas(_) => {}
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
                footprint.is_everything |= inner.actions().iter().any(|action| matches!(action, Action::Pallas(_)));
                inner.references().into_iter().for_each(|reference| self.read(reference, &mut footprint));
                let written = inner.actions().iter().flat_map(Action::written).copied().chain(inner.written());
                written.for_each(|reference| self.write(reference, &mut footprint));
                continue;
            };
            for (parameter, argument) in &call.arguments {
                match self.usage[call.kernel][parameter] {
                    Usage::Unused => continue,
                    Usage::Read => self.read(argument.reference, &mut footprint),
                    Usage::Written => match self.part(call, parameter) {
                        Some(part) => footprint.parts.push((self.extents[argument.reference.index()].clone(), part)),
                        None => self.write(argument.reference, &mut footprint),
                    },
                }
                argument.offset.loads().into_iter().for_each(|word| self.read(word, &mut footprint));
            }
        }
        footprint
    }

    /// Whether a statement may write any of a reference's words.
    pub fn overwrites(&self, footprint: &Footprint, reference: RefId) -> bool {
        footprint.changes(std::slice::from_ref(&self.extents[reference.index()]))
    }

    fn read(&self, reference: RefId, footprint: &mut Footprint) {
        footprint.reads.push(self.extents[reference.index()].clone());
    }

    fn write(&self, reference: RefId, footprint: &mut Footprint) {
        footprint.writes.push(self.extents[reference.index()].clone());
        for &(source, destination) in &self.routes[reference] {
            self.read(source, footprint);
            let extent = self.extents[destination.index()].clone();
            match &self.signalled_parts[&(reference, destination)] {
                Some(part) => footprint.parts.push((extent, part.clone())),
                None => footprint.writes.push(extent),
            }
        }
    }
}
