//! Scalars that can be worked out ahead of their turn, as a loop's counter and the starts of its slices can.
//!
//! A DMA whose address depends on such scalars can start before the statements that set them, by taking their
//! expressions into its own. Any other index may be made up by a timing-only run when the step that reads it begins,
//! so a DMA that depends on one stays in that step.

use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};

use crate::kernel::{Dma, Expr, KernelId, Program, RefId, Space, Statement, Usage, flattened};

/// Each substitution may copy an expression several times, so a DMA that has grown this large is left where it is.
const MOST_PARTS: usize = 96;

pub struct Predictable {
    /// The scalars that depend on the program's data.
    data: EntitySet<RefId>,
    indices: EntitySet<RefId>,
    is_scalar: SecondaryMap<RefId, bool>,
}

impl Predictable {
    pub fn of(program: &Program) -> Predictable {
        let usage: PrimaryMap<KernelId, _> = program.kernels.values().map(|kernel| kernel.usage()).collect();
        let mut users: SecondaryMap<RefId, Vec<RefId>> = SecondaryMap::new();
        let mut pending = Vec::new();
        for statement in flattened(&program.main) {
            if let Statement::Set { result, value, .. } = statement {
                value.loads().into_iter().for_each(|word| users[word].push(*result));
            }
            if let Statement::Call(call) = statement {
                let usage = &usage[call.kernel];
                let written = call.arguments.iter().filter(|&(parameter, _)| usage[parameter] == Usage::Written);
                pending.extend(written.map(|(_, argument)| argument.reference));
            }
        }
        let mut data = EntitySet::new();
        while let Some(reference) = pending.pop() {
            if data.insert(reference) {
                pending.extend(&users[reference]);
            }
        }
        let mut is_scalar = SecondaryMap::new();
        for (id, reference) in &program.references {
            is_scalar[id] = reference.space == Space::Smem;
        }
        let mut indices = EntitySet::new();
        indices.extend(program.indices.iter().copied());
        Predictable { data, indices, is_scalar }
    }

    pub fn holds_for(&self, scalar: RefId) -> bool {
        self.is_scalar[scalar] && !self.data.contains(scalar)
    }

    pub fn is_index_array(&self, reference: RefId) -> bool {
        self.indices.contains(reference) && !self.is_scalar[reference]
    }

    /// Whether a DMA of main may start in another step than its own.
    pub fn allows_moving(&self, dma: &Dma) -> bool {
        !self.is_index_array(dma.source.reference) && dma.loads().into_iter().all(|word| self.holds_for(word))
    }
}

/// What an expression that comes just after a statement would be just before it. Only scalar work is looked at.
pub fn before(expression: &Expr, statement: &Statement) -> Expr {
    let Statement::Set { result, value, .. } = statement else { return expression.clone() };
    expression
        .replaced(&|part| matches!(part, Expr::Load(address) if address.reference == *result).then(|| value.clone()))
}

/// The same for a DMA and a run of statements, unless its expressions grow too large.
pub fn dma_before<'a>(dma: &Dma, statements: impl DoubleEndedIterator<Item = &'a Statement>) -> Option<Dma> {
    let mut dma = dma.clone();
    for statement in statements.rev().filter(|statement| matches!(statement, Statement::Set { .. })) {
        dma = dma.with_expressions(|expression| before(expression, statement));
        let mut parts = 0;
        for expression in dma.expressions() {
            expression.for_each_part(&mut |part| parts += size(part));
        }
        if parts > MOST_PARTS {
            return None;
        }
    }
    Some(dma)
}

fn size(part: &Expr) -> usize {
    if let Expr::Formula(formula, _) = part { formula.terms.len() } else { 1 }
}
