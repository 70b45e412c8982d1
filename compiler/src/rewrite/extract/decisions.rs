//! What extraction chooses for a class.

use cranelift_entity::PrimaryMap;

use crate::graph::Op;
use crate::graph::map::Dims;
use crate::rewrite::classes::{Class, ClassId, Classes, Spelling};
use crate::rewrite::rewritten::Storage;

#[derive(Clone, PartialEq)]
pub struct Decision {
    /// An index into the class's spellings.
    pub spelling: usize,
    pub storage: Storage,
    /// The layout, where it is stored: its dimensions from the outermost to the one on the lanes. For a reduction
    /// they are the dimensions of its operand, and the result keeps their order.
    pub order: Dims,
}

#[derive(Clone)]
pub struct Decisions<'a> {
    classes: &'a Classes,
    chosen: PrimaryMap<ClassId, Decision>,
}

impl<'a> Decisions<'a> {
    /// The input's spellings and layouts, with everything stored.
    pub fn of_input(classes: &'a Classes) -> Self {
        let as_given = |class: &Class| {
            let order = (0..ordered_dims(classes, class).len()).collect();
            Decision { spelling: 0, storage: Storage::Stored, order }
        };
        Decisions { classes, chosen: classes.all.values().map(as_given).collect() }
    }

    pub fn spelling(&self, class: ClassId) -> &'a Spelling {
        &self.classes[class].spellings[self[class].spelling]
    }

    pub fn op(&self, class: ClassId) -> &'a Op {
        &self.spelling(class).head.op
    }

    pub fn with_storage(&self, class: ClassId, storage: Storage) -> (ClassId, Decision) {
        (class, Decision { storage, ..self[class].clone() })
    }

    pub fn with_order(&self, class: ClassId, order: &[usize]) -> (ClassId, Decision) {
        (class, Decision { order: order.into(), ..self[class].clone() })
    }
}

/// The dimensions that a class's order is an order of.
pub fn ordered_dims<'a>(classes: &'a Classes, class: &'a Class) -> &'a Dims {
    if let Op::Reduce { .. } = class.op { &classes[class.spellings[0].children[0]].dims } else { &class.dims }
}

impl std::ops::Index<ClassId> for Decisions<'_> {
    type Output = Decision;

    fn index(&self, class: ClassId) -> &Decision {
        &self.chosen[class]
    }
}

impl std::ops::IndexMut<ClassId> for Decisions<'_> {
    fn index_mut(&mut self, class: ClassId) -> &mut Decision {
        &mut self.chosen[class]
    }
}
