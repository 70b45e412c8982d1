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
    assert_eq!(program.conditional_traffic, [ConditionalTraffic { bytes: 4096, steps: vec![0, 1] }]);
    let stages: Vec<_> = program.kernels[0].stages.iter().map(|stage| (stage.purpose.as_str(), stage.steers)).collect();
    assert_eq!(stages, [("indices", true), ("copy", false)]);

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
        ".traffic 4\n{ halt }",
        ".kernel k\n.stage s length=1\n{ halt }\n.endkernel",
        ".step s vector=1\n{ halt }\n.endstep",
        ".step s flops=2 int8_flops=1\n{ halt }\n.endstep",
        ".step s steers\n{ halt }\n.endstep",
        ".step s\n.source x op=y\n{ halt }\n.endstep",
        ".step s\n.array x vmem 0 words=1\n{ halt }\n.endstep",
    ];
    for text in additions {
        let error = assemble(&format!(".format 1\n{text}")).unwrap_err().to_string();
        assert!(error.contains("needs `.format 2`"), "{text}: {error}");
        assemble(&format!(".format 2\n{text}")).unwrap();
    }
}
