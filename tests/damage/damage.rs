//! The ways in which a schedule is damaged.

use tpuc_isa::{Bundle, Class, Instruction, Opcode, Operand, Program, Slot};

use crate::count::stretch_starts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    DropDelay,
    /// By one cycle, which finds a check that is off by one.
    ShortenDelay,
    DropWait,
    /// Into the bundle before, unless that changes what it or another operation reads.
    MoveEarlier,
    /// An operand becomes a register that one of the bundles just before writes.
    SwapRegister,
}

pub struct Damage {
    pub kind: Kind,
    pub program: Program,
    pub what: String,
}

/// New bundles, and their addresses.
type Patch = Vec<(usize, Bundle)>;

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::DropDelay, Self::ShortenDelay, Self::DropWait, Self::MoveEarlier, Self::SwapRegister];

    /// Up to `most` copies of the program, each with one damage, at places spread evenly over the code.
    pub fn spread_over(self, program: &Program, most: usize) -> impl Iterator<Item = Damage> {
        let starts = stretch_starts(program);
        let mut patches = Vec::new();
        for (address, bundle) in program.code.iter().enumerate() {
            let stretch = &program.code[(0..=address).rfind(|&start| starts[start]).unwrap_or(0)..address];
            let slots = 0..bundle.instructions().len();
            patches.extend(slots.filter_map(|slot| self.patch(stretch, bundle, address, slot)));
        }
        patches.retain(|patch| patch.iter().all(|(_, bundle)| bundle.fit(program.target.shape()).is_ok()));
        let step = patches.len().div_ceil(most).max(1);
        patches.into_iter().step_by(step).map(move |patch| {
            let (mut damaged, mut what) = (program.clone(), format!("{self:?} in {}", program.name));
            for (address, bundle) in patch {
                what += &format!(", {address:#06x} from {} to {bundle}", program.code[address]);
                damaged.code[address] = bundle;
            }
            Damage { kind: self, program: damaged, what }
        })
    }

    /// Damages one instruction of `bundle`. The bundles `before` always run just before it.
    fn patch(self, before: &[Bundle], bundle: &Bundle, address: usize, slot: usize) -> Option<Patch> {
        let mut rest = bundle.instructions().to_vec();
        let mut victim = rest.remove(slot);
        let mut patch = Vec::new();
        match (self, victim.opcode) {
            (Self::DropDelay, Opcode::Delay) | (Self::DropWait, Opcode::WaitDma) => {}
            (Self::DropWait, opcode) if matches!(opcode.class(), Class::Wait(_)) => {}
            (Self::ShortenDelay, Opcode::Delay) => {
                victim.operands[0] = Operand::Immediate(victim.operands[0].as_immediate()?.checked_sub(1)?);
                rest.push(victim);
            }
            (Self::MoveEarlier, _) => {
                let previous = before.last()?.instructions();
                can_move(&victim, &rest, previous).then_some(())?;
                patch.push((address - 1, Bundle::new([previous, &[victim]].concat()).ok()?));
            }
            (Self::SwapRegister, _) => {
                let recent = before.iter().rev().take(2).flat_map(Bundle::instructions);
                recent.filter_map(|writer| writer.result).find_map(|register| swap(&mut victim, register))?;
                rest.push(victim);
            }
            _ => return None,
        }
        patch.push((address, Bundle::new(rest).ok()?));
        Some(patch)
    }
}

/// Whether every operation still gets the same values once `moved` leaves the `rest` of its bundle for the `previous`.
fn can_move(moved: &Instruction, rest: &[Instruction], previous: &[Instruction]) -> bool {
    let feeds = |writer: &Instruction, reader: &Instruction| {
        let through_memory = matches!(
            (writer.opcode.class(), reader.opcode.class()),
            (Class::Store, Class::Load) | (Class::ScalarStore, Class::ScalarLoad)
        );
        through_memory || writer.result.is_some_and(|result| reader.operands.contains(&result))
    };
    let shares_queue = |other: &Instruction| other.opcode.class() == Class::Eup && moved.opcode.class() == Class::Eup;
    !matches!(moved.opcode.class(), Class::Control | Class::ScalarStore)
        && moved.opcode.slot() != Slot::Misc
        && !previous.iter().any(|other| feeds(other, moved))
        && !rest.iter().any(|other| feeds(moved, other) || shares_queue(other))
}

/// Puts `register` in place of an operand of its class.
fn swap(instruction: &mut Instruction, register: Operand) -> Option<()> {
    let class = |operand: Operand| operand.as_register().map(|(class, _)| class);
    let operand = instruction.operands.iter_mut().find(|old| class(**old) == class(register) && **old != register)?;
    *operand = register;
    Some(())
}
