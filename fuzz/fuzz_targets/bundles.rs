//! Random but well-formed bundles, which mutating a binary seldom gives.

#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{Bundle, Instruction, Opcode, Operand, OperandKind, Program, RegisterClass, Target};

/// Few registers, so that instructions meet.
fn register(input: &mut Unstructured, class: RegisterClass) -> Result<Operand> {
    Ok(Operand::register(class, input.int_in_range(0..=3)?))
}

/// Mostly small, so that addresses are in range.
fn number(input: &mut Unstructured) -> Result<u32> {
    match input.arbitrary::<i8>()? {
        100.. => input.arbitrary(),
        small => Ok(i32::from(small % 20) as u32),
    }
}

fn operand(input: &mut Unstructured, kind: OperandKind) -> Result<Operand> {
    let value = number(input)?;
    match kind.register_class() {
        Some(class) if !kind.accepts_immediate(value) || input.arbitrary()? => register(input, class),
        _ => Ok(Operand::Immediate(if kind.accepts_immediate(value) { value } else { 0 })),
    }
}

fn instruction(input: &mut Unstructured, target: &Target) -> Result<Instruction> {
    let opcode = *input.choose(Opcode::ALL)?;
    Ok(Instruction {
        opcode,
        unit: input.choose_index(opcode.numbered_unit().map_or(1, |unit| target.units(unit) as usize))? as u8,
        result: opcode.result_class().map(|class| register(input, class)).transpose()?,
        operands: opcode.operand_kinds().iter().map(|&kind| operand(input, kind)).collect::<Result<_>>()?,
    })
}

/// Code that writes two DMA descriptors to the start of SMEM, which random instructions would never do.
fn descriptors(input: &mut Unstructured) -> Result<Vec<Bundle>> {
    let mut words = Vec::new();
    for _ in 0..2 {
        for _side in 0..2 {
            let space = *input.choose(&[Space::Hbm, Space::Vmem, Space::Smem])?;
            words.extend(descriptor::encode_address(space, number(input)?.into()));
        }
        for _ in 0..descriptor::DIMENSIONS {
            words.extend([number(input)?.wrapping_add(1), number(input)?, number(input)?]);
        }
    }
    let store = |(word, address)| {
        let register = Operand::Scalar(4);
        let set = Instruction::new(Opcode::SMove, Some(register), &[Operand::Immediate(word)]);
        [set, Instruction::new(Opcode::SStore, None, &[Operand::Immediate(address), register])]
    };
    Ok(words.into_iter().zip(0..).flat_map(store).flat_map(|one| Bundle::new(vec![one])).collect())
}

fn program(input: &mut Unstructured) -> Result<Program> {
    let mut target = input.choose(&Target::builtins())?.clone();
    // Short latencies let short programs reach a result.
    (target.vmem_mib, target.mxu_latency, target.xlu_latency, target.eup_latency) = (1, 7, 5, 3);
    let mut code = if input.arbitrary()? { descriptors(input)? } else { Vec::new() };
    while !input.is_empty() {
        let count = input.int_in_range(0..=3)?;
        let instructions = (0..count).map(|_| instruction(input, &target)).collect::<Result<_>>()?;
        code.push(
            Bundle::new(instructions).ok().filter(|bundle| bundle.fit(target.shape()).is_ok()).unwrap_or_default(),
        );
    }
    code.extend(Bundle::new(vec![Instruction::new(Opcode::Halt, None, &[])]));
    let boot_bundles = target.imem_bundles.min(code.len() as u32);
    Ok(Program { target, code, boot_bundles, hbm_bytes: 1 << 16, ..Program::default() })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(program) = program(&mut Unstructured::new(bytes)) {
        tpuc_fuzz::check(program);
    }
});
