//! What format 2 added, and that format 1 is kept beside it.

use tpuc_isa::descriptor::Space;
use tpuc_isa::{ConditionalTraffic, Format, Program, Work, assemble, listing};

const LISTING: &str = include_str!("../fixtures/format2.tpus");
const BINARY: &[u8] = include_bytes!("../fixtures/format2.tpu");

#[test]
fn the_stored_binary_and_listing_of_format_2_open_whole() {
    let program = Program::from_bytes(BINARY).unwrap();
    assert_eq!(program, assemble(LISTING).unwrap());
    assert_eq!(program.format, Format::Two);
    assert_eq!(program.parameters[0].index_limit, Some(50256));
    assert_eq!(program.conditional_traffic, [ConditionalTraffic { bytes: 4096, steps: vec![0, 1], parts: None }]);
    let stages: Vec<_> = program.kernels[0].stages.iter().map(|stage| (stage.purpose.as_str(), stage.steers)).collect();
    assert_eq!(stages, [("indices", true), ("copy", false)]);

    assert_eq!((program.target.shape().bits(), program.target.cmem_mib), (553, 8));
    assert_eq!((program.results[1].layout().bytes, program.code[1].instructions().len()), (20 * 512, 5));

    let step = &program.steps[0];
    assert_eq!(
        step.work,
        Work { flops: 96, int8_flops: 32, fp8_flops: 16, vector_operations: 1024, eup_operations: 128 }
    );
    assert_eq!((step.steers, step.main_source, program.steps[1].counted_by), (true, Some(1), Some(0)));
    assert_eq!(step.sources[1].op_name.as_deref(), Some("jit(f)/Embed_0/gather"));
    assert_eq!(step.stage_sources, [vec![0, 1], vec![]]);
    assert_eq!((step.arrays[0].space, step.arrays[0].address, step.arrays[0].words), (Space::Vmem, 1024, 1024));
    let indices = &step.indices[0];
    assert_eq!((&indices.axes[..], indices.limit, indices.multiple), (&[(2, 128), (5, 1)][..], 50256, 8));
}

#[test]
fn a_program_of_format_1_is_written_back_as_it_was() {
    let program = Program::from_bytes(crate::BINARY).unwrap();
    assert_eq!(program.format, Format::One);
    assert_eq!(program.to_bytes(), crate::BINARY);
    assert_eq!(assemble(&listing(&program)).unwrap().to_bytes(), crate::BINARY);
}

#[test]
fn a_listing_of_format_1_is_refused_before_it_would_lose_a_newer_field() {
    let additions = [
        ".parameter x s32[4] limit=4\n{ halt }",
        ".parameter x bf16[5000] dense\n{ halt }",
        ".set alu_slots 3\n{ halt }",
        ".traffic 4\n{ halt }",
        ".kernel k\n.stage s length=1\n{ halt }\n.endkernel",
        ".step s vector=1\n{ halt }\n.endstep",
        ".step s flops=2 int8_flops=1\n{ halt }\n.endstep",
        ".step s steers\n{ halt }\n.endstep",
        ".step s pallas\n{ halt }\n.endstep",
        ".step s\n.source x op=y\n{ halt }\n.endstep",
        ".step s\n.array x vmem 0 words=1\n{ halt }\n.endstep",
    ];
    for text in additions {
        let error = assemble(&format!(".format 1\n{text}")).unwrap_err().to_string();
        assert!(error.contains("needs `.format 2`"), "{text}: {error}");
        assemble(&format!(".format 2\n{text}")).unwrap();
    }
}

#[test]
fn a_listing_names_the_chips_of_its_own_format_wherever_it_states_that() {
    let slots = |text: &str| assemble(&format!("{text}\n{{ halt }}")).unwrap().target.alu_slots;
    assert_eq!([".format 1\n.target v5e", ".target v5e\n.format 1", ".target v5e"].map(slots), [2, 2, 4]);
}

#[test]
fn a_bundle_must_fit_its_target() {
    let cases = [
        ("{ v0 = vld [s0] ;; v1 = vld [s0] }", "only 1 vector load slot(s)"),
        ("{ v32 = vmov 0 }", "there is no v32"),
        ("{ vweights.e5m2.mxu0 v0 }", "take no fp8"),
    ];
    for (bundle, problem) in cases {
        let error = assemble(&format!(".target v3\n{bundle}")).unwrap_err().to_string();
        assert!(error.starts_with("line 2") && error.contains(problem), "{error}");
        assemble(&format!(".target v7\n{bundle}")).unwrap();
    }
}

#[test]
fn a_stored_program_for_a_slice_opens_whole() {
    let program = Program::from_bytes(include_bytes!("../fixtures/format2_slice.tpu")).unwrap();
    assert!(program == assemble(include_str!("../fixtures/format2_slice.tpus")).unwrap());
    assert!(program == assemble(&listing(&program)).unwrap());
    let pod = program.pod.unwrap();
    assert_eq!((pod.slice.shape, pod.slice.is_twisted, pod.slice.count), (vec![4, 4, 8], true, 2));
    assert_eq!((pod.devices, pod.alike_along, pod.stray_cycles), (256, vec![3], 77));
    assert_eq!(program.steps[1].helps, Some(0));
}

#[test]
fn a_stored_program_with_a_pallas_kernel_opens_whole() {
    let program = Program::from_bytes(include_bytes!("../fixtures/format2_pallas.tpu")).unwrap();
    assert!(program == assemble(include_str!("../fixtures/format2_pallas.tpus")).unwrap());
    assert!(program == assemble(&listing(&program)).unwrap());
    assert_eq!((program.steps[0].is_pallas, &program.steps[0].arrays[0].sources[..]), (true, &[1, 0][..]));
}

#[test]
fn a_slice_with_any_number_changed_is_refused_or_exists() {
    let line = ".slice 4x4x8 twisted slices=2 devices=256 alike=3 stray=77";
    let mut refused = 0;
    for (at, _) in line.match_indices(|it: char| it.is_ascii_digit()) {
        for number in ["", "-1", "0", "9", "65536", "4294967295", "18446744073709551616"] {
            let damaged = format!("{}{number}{}", &line[..at], &line[at + 1..]);
            match assemble(&include_str!("../fixtures/format2_slice.tpus").replace(line, &damaged)) {
                Ok(program) => assert!(program.pod.unwrap().topology(&program.target).is_ok(), "{damaged}"),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 40, "{refused}");
}
