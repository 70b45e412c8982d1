//! The invariants of a program of nests:
//!
//! - a formula's operands come before their users, and its iotas count along the nest's axes;
//! - each input of a formula is a load of that type, though a scattered load may widen its elements to words;
//! - each output is a store of that type, but where they are the operands of a contraction, a network or a scatter;
//! - every access has an index for each dimension of its buffer, and stays within the buffer wherever it starts;
//! - a store leaves out the axes that are reduced or summed, and no others;
//! - on every path, a buffer is written before it is read, unless it is a parameter or a table, or is marked as
//!   starting undefined;
//! - the layouts at the two ends of a transfer allow a DMA between them;
//! - a table is never written, and a condition or a selector is a scalar.

use cranelift_entity::SecondaryMap;
use tpuc_tensor::ElementType;

use super::{Access, Buffer, BufferId, Buffers, Home, Kind, Nest, NestProgram, Statement};
use crate::graph::formula::Term;
use crate::graph::map::{Axis, Map};
use crate::graph::{is_float_word, packing};

impl NestProgram {
    /// The first nest that breaks an invariant.
    pub fn verify(&self) -> Result<(), String> {
        let mut check = Check { buffers: &self.buffers, is_written: SecondaryMap::new(), written: Vec::new() };
        check.statements(&self.statements)
    }
}

struct Check<'a> {
    buffers: &'a Buffers,
    is_written: SecondaryMap<BufferId, bool>,
    /// The same buffers, in the order of their first writes.
    written: Vec<BufferId>,
}

impl Check<'_> {
    fn statements(&mut self, statements: &[Statement<Nest>]) -> Result<(), String> {
        for statement in statements {
            match statement {
                Statement::Step(nest) => self.nest(nest).map_err(|why| format!("{why}, in `{nest}`"))?,
                Statement::While { head, condition, body } => {
                    self.statements(head)?;
                    self.scalar(*condition)?;
                    self.perhaps(body)?;
                }
                Statement::Pallas { body, .. } => self.statements(body)?,
                Statement::Conditional { selector, branches } => {
                    self.scalar(*selector)?;
                    let written: Vec<_> =
                        branches.iter().map(|branch| self.perhaps(branch)).collect::<Result<_, _>>()?;
                    let by_all = |buffer: &&BufferId| written.iter().all(|branch| branch.binary_search(buffer).is_ok());
                    written[0].iter().filter(by_all).for_each(|&buffer| self.write(buffer));
                }
            }
        }
        Ok(())
    }

    /// Checks statements that may not run. Returns what they would be the first to write, sorted.
    fn perhaps(&mut self, statements: &[Statement<Nest>]) -> Result<Vec<BufferId>, String> {
        let before = self.written.len();
        self.statements(statements)?;
        let mut written = self.written.split_off(before);
        written.iter().for_each(|&buffer| self.is_written[buffer] = false);
        written.sort_unstable();
        Ok(written)
    }

    fn write(&mut self, buffer: BufferId) {
        if !std::mem::replace(&mut self.is_written[buffer], true) {
            self.written.push(buffer);
        }
    }

    fn read(&self, buffer: BufferId) -> Result<(), String> {
        let Buffer { home, starts_undefined, .. } = self.buffers[buffer];
        let is_given = starts_undefined || matches!(home, Home::Parameter(_) | Home::Table(_));
        require(is_given || self.is_written[buffer], || format!("{buffer} is read before it is written"))
    }

    fn scalar(&self, buffer: BufferId) -> Result<(), String> {
        self.read(buffer)?;
        require(self.buffers[buffer].home == Home::Scalar, || format!("{buffer} steers, but is no scalar"))
    }

    fn nest(&mut self, nest: &Nest) -> Result<(), String> {
        if nest.as_remote().is_none() {
            nest.loads.iter().chain(&nest.stores).try_for_each(|access| self.bounds(access, &nest.sizes))?;
            self.formula(nest)?;
        }
        require(nest.unsuited_ends(self.buffers).is_empty(), || "no DMA can serve a transfer".to_owned())?;
        nest.stores.iter().try_for_each(|store| self.store(store, nest))?;
        nest.reads().try_for_each(|buffer| self.read(buffer))?;
        nest.writes().for_each(|buffer| self.write(buffer));
        Ok(())
    }

    fn formula(&self, nest: &Nest) -> Result<(), String> {
        let (terms, outputs) = (&nest.formula.terms, &nest.formula.outputs);
        for (index, (ty, term)) in terms.iter().enumerate() {
            let is_sound = match term {
                Term::Input(input) => nest.loads.get(*input).is_some_and(|load| self.gives(load, *ty)),
                Term::Constant(_) => true,
                Term::Iota(position) => position.terms.iter().all(|term| term.0.index() < nest.sizes.len()),
                Term::Apply(_, operands) => operands.iter().all(|&operand| operand < index),
            };
            require(is_sound, || format!("term {index} is malformed"))?;
        }
        let are_outputs_sound = match nest.kind {
            Kind::Map | Kind::Reduce { .. } => {
                let computed = outputs.iter().map(|&output| terms.get(output).map(|term| term.0));
                computed.eq(nest.stores.iter().map(|store| Some(self.buffers[store.array].ty)))
            }
            Kind::Network(ref network) => network.formula.outputs.len() == nest.sizes[network.axis] * nest.stores.len(),
            Kind::Scatter(_) => !outputs.is_empty() && !nest.loads.is_empty() && nest.stores.len() == 1,
            Kind::Contract { .. } => outputs.len() == 2 && nest.loads.len() == 2 && nest.stores.len() == 1,
            Kind::Remote(_) => outputs.is_empty(),
        };
        require(are_outputs_sound, || "the outputs do not match the stores".to_owned())
    }

    fn gives(&self, load: &Access, ty: ElementType) -> bool {
        let held = self.buffers[load.array].ty;
        let is_widened = load.placement.is_scattered() && packing(ty) == 1 && is_float_word(held) == is_float_word(ty);
        held == ty || is_widened
    }

    fn store(&self, store: &Access, nest: &Nest) -> Result<(), String> {
        let is_table = matches!(self.buffers[store.array].home, Home::Table(_));
        require(!is_table, || format!("{} is a table, but is written", store.array))?;
        for axis in Axis::all(nest.sizes.len()) {
            let is_kept = match &nest.kind {
                Kind::Map | Kind::Network(_) | Kind::Remote(_) => true,
                Kind::Scatter(_) => axis.index() != 1,
                Kind::Reduce { axes, .. } => !axes.contains(&axis),
                Kind::Contract { rank } => axis.index() < *rank,
            };
            require(store.placement.uses(axis) == is_kept, || format!("{store} is wrong about {axis}"))?;
        }
        Ok(())
    }

    fn bounds(&self, access: &Access, sizes: &[usize]) -> Result<(), String> {
        let starts = &access.placement.starts;
        let farthest_start = |dimension: usize| -> usize {
            starts.iter().filter(|start| start.dimension == dimension).map(|start| start.limit).sum()
        };
        let mut arrays_of_starts = access.starts.iter().zip(starts);
        let is_within = access.starts.len() == starts.len()
            && self.contains(access.array, &access.placement.map, sizes, &farthest_start)
            && arrays_of_starts.all(|(&array, start)| self.contains(array, &start.map, sizes, &|_| 0));
        require(is_within, || format!("{access} is out of bounds"))
    }

    fn contains(&self, buffer: BufferId, map: &Map, sizes: &[usize], moved_by: &dyn Fn(usize) -> usize) -> bool {
        let dims = &self.buffers[buffer].dims;
        let fits = |dimension: usize| {
            let (least, most) = map[dimension].bounds(sizes);
            least >= 0 && most as usize + moved_by(dimension) < dims[dimension]
        };
        map.len() == dims.len() && map.axes().all(|axis| axis.index() < sizes.len()) && (0..dims.len()).all(fits)
    }
}

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

#[cfg(test)]
mod tests {
    use tpuc_tensor::ElementType::{F32, Pred, S32};

    use super::*;
    use crate::graph::map::Affine;
    use crate::graph::{Port, SourceId};
    use crate::nest::Layout;

    const PORT: Port = Port { index: 0, plane: 0 };

    /// Sets a scalar, and copies a parameter to the result through a temporary. `arrange` may spoil that.
    fn verdict(arrange: impl FnOnce(&mut Buffers, [Nest; 2], BufferId) -> Vec<Statement<Nest>>) -> String {
        let mut buffers = Buffers::new();
        let source = SourceId::default();
        let mut buffer = |ty, dims: &[usize], home| {
            let (dims, layout) = (dims.into(), Layout::default());
            buffers.push(Buffer { ty, dims, home, layout, index_limit: None, starts_undefined: false, source })
        };
        let [x, temporary, y] =
            [Home::Parameter(PORT), Home::Temporary, Home::Result(PORT)].map(|it| buffer(F32, &[4], it));
        let [given, scalar] = [Home::Parameter(PORT), Home::Scalar].map(|home| buffer(Pred, &[], home));
        let copies = [(x, temporary), (temporary, y)].map(|(from, to)| Nest::copy(from, to, &buffers, source));
        let mut statements = vec![Statement::Step(Nest::copy(given, scalar, &buffers, source))];
        statements.extend(arrange(&mut buffers, copies, scalar));
        NestProgram { buffers, statements }.verify().err().unwrap_or_default()
    }

    fn in_turn(nests: [Nest; 2]) -> Vec<Statement<Nest>> {
        nests.map(Statement::Step).into()
    }

    #[test]
    fn a_read_must_follow_a_write_on_every_path() {
        assert_eq!(verdict(|_, nests, _| in_turn(nests)), "");
        assert!(verdict(|_, [first, second], _| in_turn([second, first])).contains("b1 is read before"));
        let in_branches = |writers: usize| {
            verdict(|_, [first, second], selector| {
                let branch =
                    |number: usize| if number < writers { vec![Statement::Step(first.clone())] } else { vec![] };
                vec![Statement::Conditional { selector, branches: vec![branch(0), branch(1)] }, Statement::Step(second)]
            })
        };
        assert_eq!(in_branches(2), "");
        assert!(in_branches(1).contains("b1 is read before"));
    }

    #[test]
    fn wrong_bounds_types_and_axes_are_refused() {
        let with_first = |spoil: fn(&mut Nest, &mut Buffers)| {
            verdict(|buffers, [mut first, second], _| {
                spoil(&mut first, buffers);
                in_turn([first, second])
            })
        };
        assert!(with_first(|nest, _| nest.loads[0].placement.map.0[0].offset = 1).contains("out of bounds"));
        assert!(with_first(|nest, buffers| buffers[nest.loads[0].array].ty = S32).contains("term 0"));
        assert!(with_first(|nest, buffers| buffers[nest.stores[0].array].ty = S32).contains("do not match"));
        assert!(with_first(|nest, _| nest.stores[0].placement.map.0[0] = Affine::constant(0)).contains("about a0"));
    }
}
