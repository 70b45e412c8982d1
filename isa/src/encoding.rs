//! The bits of a bundle, as `spec/encoding.md` defines them: the immediate fields, and then each slot in turn.

use std::sync::LazyLock;

use crate::immediates::{Immediates, select};
use crate::{
    Bundle, BundleError, BundleShape, IMMEDIATE_FIELDS, Instruction, MAX_UNITS, Opcode, Operand, OperandKind,
    RegisterClass, Slot,
};

const UNIT_BITS: u32 = MAX_UNITS.ilog2();
const SELECTOR_BITS: u32 = 5;
const IMMEDIATE_BITS: u32 = 16 * IMMEDIATE_FIELDS as u32;
/// At least the bytes of [`BundleShape::WIDEST`].
const MOST_BYTES: usize = 160;

/// Where one slot lies in the bundle.
#[derive(Clone, Copy)]
pub(crate) struct SlotField {
    pub slot: Slot,
    pub first_bit: u32,
    pub bits: u32,
    pub opcode_bits: u32,
}

impl BundleShape {
    /// 322 on v2 and v3.
    pub fn bits(self) -> usize {
        let of_kind = |slot: Slot| self.slots(slot) * self.field(slot, 0).bits as usize;
        IMMEDIATE_BITS as usize + Slot::ALL.into_iter().map(of_kind).sum::<usize>()
    }

    /// The bytes in which a bundle is stored.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Every slot, from the low bits up.
    pub(crate) fn fields(self) -> impl Iterator<Item = SlotField> {
        let slots = Slot::ALL.into_iter().flat_map(move |slot| std::iter::repeat_n(slot, self.slots(slot)));
        slots.scan(IMMEDIATE_BITS, move |next_bit, slot| {
            let field = self.field(slot, *next_bit);
            *next_bit += field.bits;
            Some(field)
        })
    }

    fn field(self, slot: Slot, first_bit: u32) -> SlotField {
        // Its width with 32 vregs, the width of its code, and the most vregs that one of its instructions names.
        let (bits, opcode_bits, named_vregs) = match slot {
            Slot::Scalar => (27, 7, 0),
            Slot::Vector => (28, 8, 3),
            Slot::Load => (25, 3, 1),
            Slot::Store => (24, 3, 1),
            Slot::Push => (22, 6, 1),
            Slot::Pop => (12, 4, 1),
            Slot::Misc => (33, 6, 0),
        };
        let further_bits = (self.registers(RegisterClass::Vector) / 32).ilog2();
        SlotField { slot, first_bit, bits: bits + named_vregs * further_bits, opcode_bits }
    }

    pub(crate) fn operand_bits(self, kind: OperandKind) -> u32 {
        match kind {
            OperandKind::Register(class) => self.registers(class).ilog2(),
            OperandKind::ScalarOrImmediate => self.registers(RegisterClass::Scalar).ilog2() + 1,
            OperandKind::VectorOrImmediate => self.registers(RegisterClass::Vector).ilog2() + 1,
            OperandKind::Immediate => SELECTOR_BITS,
            OperandKind::Short | OperandKind::Below(_) => 3,
        }
    }

    /// The value at which selectors of immediates start in an operand's field. Lower values name registers.
    fn first_selector(self, kind: OperandKind) -> u8 {
        kind.register_class().map_or(0, |class| self.registers(class))
    }
}

/// The opcode of each slot and code.
static OPCODES: LazyLock<[[Option<Opcode>; 256]; Slot::ALL.len()]> = LazyLock::new(|| {
    let mut opcodes = [[None; 256]; Slot::ALL.len()];
    for &opcode in Opcode::ALL {
        opcodes[opcode.slot() as usize][usize::from(opcode.code())] = Some(opcode);
    }
    opcodes
});

/// A bundle's bytes, with room after them so that any slot can be reached as one `u64`.
struct Bits([u8; MOST_BYTES + 8]);

impl Bits {
    fn window(&mut self, first_bit: u32) -> &mut [u8; 8] {
        self.0[first_bit as usize / 8..].first_chunk_mut().expect("fields start inside the bundle")
    }

    fn get(&mut self, first_bit: u32, bits: u32) -> u64 {
        u64::from_le_bytes(*self.window(first_bit)) >> (first_bit % 8) & ((1 << bits) - 1)
    }

    fn put(&mut self, first_bit: u32, value: u64) {
        let window = self.window(first_bit);
        *window = (u64::from_le_bytes(*window) | value << (first_bit % 8)).to_le_bytes();
    }
}

impl Bundle {
    /// Appends its bytes to `out`.
    ///
    /// # Panics
    /// If it does not [fit](Self::fit) the shape.
    pub fn encode(&self, shape: BundleShape, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bits(shape).0[..shape.bytes()]);
    }

    fn bits(&self, shape: BundleShape) -> Bits {
        let mut bits = Bits([0; _]);
        let mut immediates = Immediates::default();
        let mut fields = shape.fields();
        for instruction in self.instructions() {
            let field = fields.find(|field| field.slot == instruction.opcode.slot()).expect("the slots were checked");
            bits.put(field.first_bit, encode_slot(instruction, field, shape, &mut immediates));
        }
        for (index, half) in (0..).zip(immediates.0) {
            bits.put(16 * index, half.into());
        }
        bits
    }

    /// Each bundle has exactly one encoding, and any other bits are refused.
    ///
    /// # Panics
    /// If `bytes` is not [`BundleShape::bytes`] long.
    pub fn decode(bytes: &[u8], shape: BundleShape) -> Result<Bundle, BundleError> {
        let mut bits = Bits([0; _]);
        bits.0[..shape.bytes()].copy_from_slice(bytes);
        let immediates = std::array::from_fn(|index| bits.get(16 * index as u32, 16) as u16);
        let mut instructions = Vec::new();
        for field in shape.fields() {
            let value = bits.get(field.first_bit, field.bits);
            if value != 0 {
                instructions.push(decode_slot(value, field, shape, &immediates)?);
            }
        }
        let bundle = Bundle::new(instructions)?;
        if bundle.bits(shape).0 == bits.0 { Ok(bundle) } else { Err(BundleError::NotCanonical) }
    }
}

/// From the low bits up: opcode, unit, result, operands.
fn encode_slot(instruction: &Instruction, field: SlotField, shape: BundleShape, immediates: &mut Immediates) -> u64 {
    let opcode = instruction.opcode;
    let (mut slot, mut used) = (u64::from(opcode.code()), field.opcode_bits);
    let mut append = |value: u8, bits| {
        slot |= u64::from(value) << used;
        used += bits;
    };
    if opcode.numbered_unit().is_some() {
        append(instruction.unit, UNIT_BITS);
    }
    let result = instruction.result.zip(opcode.result_class().map(OperandKind::Register));
    let operands = instruction.operands.iter().copied().zip(opcode.operand_kinds().iter().copied());
    for (operand, kind) in result.into_iter().chain(operands) {
        let value = match operand {
            Operand::Immediate(value) => {
                shape.first_selector(kind) + immediates.place(kind, value).expect("the immediates were checked")
            }
            Operand::Scalar(number) | Operand::Vector(number) | Operand::Mask(number) | Operand::Predicate(number) => {
                number
            }
        };
        append(value, shape.operand_bits(kind));
    }
    slot
}

fn decode_slot(
    mut slot: u64,
    field: SlotField,
    shape: BundleShape,
    immediates: &[u16; IMMEDIATE_FIELDS],
) -> Result<Instruction, BundleError> {
    let mut take = |bits: u32| {
        let value = slot & ((1 << bits) - 1);
        slot >>= bits;
        value as u8
    };
    let code = take(field.opcode_bits);
    let opcode =
        OPCODES[field.slot as usize][usize::from(code)].ok_or(BundleError::UnknownOpcode { slot: field.slot, code })?;
    let unit = opcode.numbered_unit().map_or(0, |_| take(UNIT_BITS));
    let mut operand = |kind: OperandKind| {
        let (value, first_selector) = (take(shape.operand_bits(kind)), shape.first_selector(kind));
        match kind.register_class() {
            Some(class) if value < first_selector => Ok(Operand::register(class, value)),
            _ if value - first_selector >= 1 << SELECTOR_BITS => Err(BundleError::NotCanonical),
            _ => Ok(Operand::Immediate(select(immediates, kind, value - first_selector))),
        }
    };
    let result = opcode.result_class().map(|class| operand(OperandKind::Register(class))).transpose()?;
    let operands = opcode.operand_kinds().iter().map(|&kind| operand(kind)).collect::<Result<_, _>>()?;
    Ok(Instruction { opcode, unit, result, operands })
}
