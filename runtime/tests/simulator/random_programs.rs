//! Any valid binary may fault, but may not crash, and every kind of run must agree on what it does.

use std::collections::BTreeMap;

use fastrand::Rng;
use tpuc_isa::descriptor::Space;
use tpuc_isa::{Bundle, Instruction, Opcode, Operand, OperandKind, Program, RegisterClass, Slot};
use tpuc_runtime::{Device, Error, time};

use crate::support::*;

/// Mostly small, so that programs get far, and sometimes at the edge of a range.
fn number(random: &mut Rng) -> u32 {
    match random.u32(..16) {
        0 => random.u32(..),
        1 => {
            [0x7fff, 0x800, 0x1000, 0x4_0000, 0x8000_0000, 0][random.usize(..6)]
                ^ if random.bool() { 0 } else { u32::MAX }
        }
        2..6 => 16 * random.u32(..4),
        6..9 => random.u32(..2048),
        _ => random.u32(..3),
    }
}

fn instruction(random: &mut Rng, program: &Program, opcode: Opcode) -> Instruction {
    let register = |random: &mut Rng, class: RegisterClass| {
        let count = if random.u8(..8) == 0 { program.target.shape().registers(class) } else { 4 };
        Operand::register(class, random.u8(..count))
    };
    let operand = |kind: &OperandKind| match (*kind, kind.register_class()) {
        (OperandKind::Register(class), _) => register(random, class),
        (_, Some(class)) if random.u8(..3) == 0 => register(random, class),
        (OperandKind::Below(bound), _) => Operand::Immediate(random.u8(..bound).into()),
        (OperandKind::Short, _) => Operand::Immediate(number(random) as i16 as u32),
        _ => Operand::Immediate(number(random)),
    };
    let operands: Vec<_> = opcode.operand_kinds().iter().map(operand).collect();
    let unit = opcode.numbered_unit().map_or(0, |unit| random.u32(..program.target.units(unit)));
    Instruction::new(opcode, opcode.result_class().map(|class| register(random, class)), &operands).on_unit(unit as u8)
}

/// Four random descriptors, and a few registers that are not poison.
fn prologue(random: &mut Rng) -> Program {
    let target = ["v2", "v5e", "v6e", "v7"][random.usize(..4)];
    let mut text = format!(".target {target}\n.set vmem_mib 1\n.hbm 0x100000\n.constant 4 \"0100000010000000\"\n");
    for at in [0, 16, 32, 48] {
        let mut place =
            || ([Space::Hbm, Space::Hbm, Space::Vmem, Space::Smem][random.usize(..4)], u64::from(number(random)) + 64);
        let (from, to) = (place(), place());
        let axes: Vec<_> =
            (0..random.usize(..=4)).map(|_| (number(random), number(random) as i32, number(random) as i32)).collect();
        text += &describe(at, from, to, &axes);
    }
    program(&(text + "{ s1 = smov 1 ;; s2 = smov 16 }\n{ s3 = smov 100 }"))
}

/// Grows a program. A change stays only if it runs clean, so that faults are met from deep states too.
fn explore(seed: u64, outcomes: &mut BTreeMap<&'static str, u32>) {
    let mut random = Rng::with_seed(seed);
    let mut clean = prologue(&mut random);
    let options = options(|options| {
        (options.max_cycles, options.dma_jitter) = (Some(100_000), seed.is_multiple_of(2).then_some(seed))
    });
    let has_state = |opcode: &Opcode| matches!(opcode.slot(), Slot::Push | Slot::Pop | Slot::Misc);
    let stateful: Vec<Opcode> = Opcode::ALL.iter().copied().filter(has_state).collect();
    for _ in 0..150 {
        let mut program = clean.clone();
        let at = random.usize(program.code.len().saturating_sub(12).max(130)..program.code.len());
        let mut instructions = Vec::new();
        for _ in 0..random.usize(1..=3) {
            let choices = if random.bool() { Opcode::ALL } else { &stateful };
            let opcode = choices[random.usize(..choices.len())];
            instructions.push(instruction(&mut random, &program, opcode));
        }
        let Ok(bundle) = Bundle::new(instructions) else { continue };
        // Tiles and transposes take many pushes alike.
        let delay =
            Bundle::new(vec![Instruction::new(Opcode::Delay, None, &[Operand::Immediate(random.u32(..60))])]).unwrap();
        let repeats = [1, 1, 1, 4, 8, 16, 32][random.usize(..7)];
        program.code.splice(at..at, std::iter::repeat_n([bundle, delay], repeats).flatten());
        program.boot_bundles = program.code.len() as u32;
        if program.validate().is_err() {
            continue;
        }

        let full = Device::new(program.clone()).unwrap().run_observed(&options, &mut Adder);
        let outcome = match (&full, time(&program, &options)) {
            (_, Err(Error::NeedsInputs { .. })) => "needs inputs",
            (Ok(full), timed) => {
                assert!(*full == timed.unwrap(), "seed {seed}: the reports differ");
                "clean"
            }
            (Err(Error::Fault(fault)), _) => fault.kind.tag(),
            (Err(Error::CycleLimit { .. }), _) => "endless",
            (Err(error), _) => panic!("seed {seed}: {error}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
        let halts_at_its_end = |report: tpuc_runtime::Report| report.total.bundles >= program.code.len() as u64;
        if outcome == "hazard[halt]" || full.is_ok_and(halts_at_its_end) {
            clean = program;
        }
    }
}

#[test]
fn random_bundles_fault_cleanly_or_run_alike() {
    let seeds = std::env::var("TPUC_RANDOM_SEEDS").map_or(40, |count| count.parse().unwrap());
    let mut outcomes = BTreeMap::new();
    (0..seeds).for_each(|seed| explore(seed, &mut outcomes));
    println!("{outcomes:?}");
    let hazards = ["memory", "latency", "fifo", "overlay", "deadlock", "halt"].map(|name| format!("hazard[{name}]"));
    for expected in
        hazards.iter().map(String::as_str).chain(["clean", "needs inputs", "fault[range]", "fault[illegal]"])
    {
        assert!(outcomes.contains_key(expected), "no program came to {expected}: {outcomes:?}");
    }
}
