use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tpuc_isa::descriptor::Space;
use tpuc_isa::*;
use tpuc_tensor::{ElementType, Shape};

fn literal() -> impl Strategy<Value = u32> {
    prop_oneof![
        any::<u32>(),
        (-20..300i32).prop_map(|small| small as u32),
        any::<i16>().prop_map(|short| short as u32),
        any::<u16>().prop_map(|high| u32::from(high) << 16),
        select(&[0x8000, 0xffff, 0x8000_0000, 0x3f80_0000, 0xffff_0000, 0x7f80_0000, 0x0001_0001][..]),
    ]
}

fn operand(shape: BundleShape, kind: OperandKind, (value, prefers_register): (u32, bool)) -> Operand {
    match (kind, kind.register_class()) {
        (_, Some(class)) if prefers_register || !kind.accepts_immediate(0) => {
            Operand::register(class, value as u8 % shape.registers(class))
        }
        (OperandKind::Short, _) => Operand::Immediate(value as i16 as u32),
        (OperandKind::Below(bound), _) => Operand::Immediate(value % u32::from(bound)),
        _ => Operand::Immediate(value),
    }
}

fn instruction(shape: BundleShape, slot: Slot) -> impl Strategy<Value = Instruction> {
    let opcodes: Vec<Opcode> = Opcode::ALL.iter().copied().filter(|opcode| opcode.slot() == slot).collect();
    (select(opcodes), 0..8u8, any::<u8>(), vec((literal(), any::<bool>()), 5)).prop_map(
        move |(opcode, unit, result, seeds)| Instruction {
            opcode,
            unit: opcode.numbered_unit().map_or(0, |_| unit),
            result: opcode.result_class().map(|class| Operand::register(class, result % shape.registers(class))),
            operands: opcode
                .operand_kinds()
                .iter()
                .zip(seeds)
                .map(|(&kind, seed)| operand(shape, kind, seed))
                .collect(),
        },
    )
}

fn instructions(shape: BundleShape) -> impl Strategy<Value = Vec<Instruction>> {
    Slot::ALL
        .map(|slot| vec(instruction(shape, slot), 0..=shape.slots(slot)))
        .prop_map(|slots| slots.concat())
        .prop_shuffle()
}

fn bundle(shape: BundleShape) -> impl Strategy<Value = Bundle> {
    instructions(shape).prop_map(|all| (0..=all.len()).find_map(|skip| Bundle::new(all[skip..].to_vec()).ok()).unwrap())
}

fn shaped_bundle() -> impl Strategy<Value = (BundleShape, Bundle)> {
    let shape = (vec(1..=u32::from(MAX_SLOTS), 5), select(&[32, 64][..])).prop_map(|(slots, vregs)| {
        let mut target = Target::default();
        [target.alu_slots, target.load_slots, target.store_slots, target.push_slots, target.pop_slots] =
            slots.try_into().unwrap();
        target.vregs = vregs;
        target.shape()
    });
    prop_oneof![Just(Target::default().shape()), shape].prop_flat_map(|shape| (Just(shape), bundle(shape)))
}

fn encoded(bundle: &Bundle, shape: BundleShape) -> Vec<u8> {
    let mut bytes = Vec::new();
    bundle.encode(shape, &mut bytes);
    bytes
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof!["(?s).{0,8}", r#"(wait\.dma|//|["\\{};\n\r\u{a0}\u{feff} a])*"#]
}

fn range(code: usize, (first, second): (Index, Index)) -> (u32, u32) {
    let start = first.index(code + 1);
    (start as u32, second.index(code - start + 1) as u32)
}

prop_compose! {
    fn program()(
        (mut target, code) in select(Target::builtins()).prop_flat_map(|target| (Just(target.clone()), vec(bundle(target.shape()), 1..12))),
        names in vec(text(), 2),
        clock in 0.5..2.0,
        buffers in vec((text(), select(&ElementType::ALL[..]), vec(0..9usize, 0..4), 0..64u64), 0..3),
        constants in vec((0..64u64, vec(any::<u8>(), 0..120)), 0..3),
        kernels in vec((text(), vec(text(), 0..2), any::<(Index, Index)>()), 1..4),
        steps in vec((text(), proptest::option::of(text()), any::<(Option<Index>, u64, bool, (Index, Index))>()), 0..4),
        loops in vec((text(), any::<(u64, (Index, Index))>()), 0..4),
        notes in vec((text(), any::<Index>()), 0..4),
    ) -> Program {
        (target.name, target.mxus, target.xlus, target.clock_ghz) = (names[0].clone(), 8, 8, clock);
        target.fp8_speedup = 2;
        let buffer = |(name, element, dims, row): (_, _, _, u64)| Buffer { name, shape: Shape { element, dims }, hbm_address: row * 512, index_limit: row.checked_sub(30), is_dense: row % 3 == 0 };
        let parameters: Vec<Buffer> = buffers.into_iter().map(buffer).collect();
        let mut notes: Vec<Note> = notes.into_iter().map(|(text, at)| Note { address: at.index(code.len()) as u32, text }).collect();
        notes.sort_by_key(|note| note.address);
        Program {
            format: Format::NEWEST,
            conditional_traffic: vec![ConditionalTraffic { bytes: 9, steps: (0..steps.len()).collect(), parts: Some(3) }],
            pod: Some(tpuc_isa::Pod::new(&target, None, 2).unwrap()),
            target,
            name: names[1].clone(),
            results: parameters.iter().rev().cloned().collect(),
            parameters,
            constants: constants.into_iter().map(|(word, bytes)| Constant { hbm_address: word * 4, bytes }).collect(),
            hbm_bytes: 1 << 33,
            boot_bundles: 1,
            steps: steps.into_iter().map(|(name, python, (kernel, number, int8, seeds))| {
                let (start, length) = range(code.len(), seeds);
                let sources = vec![Source { hlo_name: name.clone(), hlo_line: number as u32, op_name: python.clone(), python }];
                let work = Work { flops: number, int8_flops: if int8 { number } else { number / 3 }, fp8_flops: if int8 { 0 } else { number / 5 }, vector_operations: number % 3, eup_operations: number % 2 };
                let indices = vec![Indices { source: sources[0].clone(), space: Space::Hbm, address: 3, axes: vec![(2, 128), (5, 1)], limit: number as u32, multiple: 2 }];
                let kernel = kernel.map(|kernel| kernel.index(kernels.len()));
                let arrays = vec![Array { name: name.clone(), space: Space::Vmem, address: number, words: !number, sources: Vec::new() }];
                let (main_source, stage_sources) = (int8.then_some(0), vec![vec![0, 0], vec![]]);
                Step { name, kernel, start, length, sources, work, is_int8_without_flops: false, counted_by: int8.then_some(0), helps: int8.then_some(0), steers: int8, is_pallas: int8, indices, main_source, stage_sources, arrays, hbm_live_bytes: !number, vmem_live_bytes: 7 }
            }).collect(),
            kernels: kernels.into_iter().map(|(name, description, seeds)| {
                let (start, length) = range(code.len(), seeds);
                let stages = vec![Stage { offset: length / 3, length: length / 2, purpose: name.clone(), steers: length % 2 == 0 }];
                Kernel { name, start, length, description, stages }
            }).collect(),
            loops: loops.into_iter().map(|(limiter, (trips, seeds))| {
                let (start, length) = range(code.len(), seeds);
                Loop { start, length, trips, initiation_interval: 3, limiter }
            }).collect(),
            notes,
            code,
            useful_flops: u64::MAX,
            least_hbm_bytes: 5,
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(3000))]

    #[test]
    fn bundles_decode_to_themselves((shape, bundle) in shaped_bundle()) {
        let bytes = encoded(&bundle, shape);
        prop_assert_eq!(u32::from(bytes[shape.bytes() - 1]) >> (shape.bits() - 8 * (shape.bytes() - 1)), 0);
        prop_assert_eq!(Bundle::decode(&bytes, shape)?, bundle);
    }

    #[test]
    fn a_flipped_bit_is_never_ignored((shape, bundle) in shaped_bundle(), bit in any::<Index>()) {
        let (mut bytes, bit) = (encoded(&bundle, shape), bit.index(8 * shape.bytes()));
        bytes[bit / 8] ^= 1 << (bit % 8);
        prop_assert_ne!(Bundle::decode(&bytes, shape), Ok(bundle));
    }

    #[test]
    fn literals_that_add_up_to_six_fields_fit(instructions in instructions(Target::default().shape())) {
        let fields = |each: &Instruction| -> u8 {
            let operands = each.operands.iter().enumerate();
            operands.filter_map(|(index, operand)| Some(immediate_fields(each.opcode, index, operand.as_immediate()?))).sum()
        };
        if usize::from(instructions.iter().map(fields).sum::<u8>()) <= IMMEDIATE_FIELDS {
            prop_assert_ne!(Bundle::new(instructions), Err(BundleError::TooManyImmediates));
        }
    }
}

proptest! {
    #[test]
    fn programs_survive_binaries_and_listings(program in program()) {
        prop_assert_eq!(&Program::from_bytes(&program.to_bytes())?, &program);
        let text = tpuc_tensor::text::decode(listing(&program).as_bytes())?.to_string();
        prop_assert_eq!(&assemble(&text)?, &program);
    }
}
