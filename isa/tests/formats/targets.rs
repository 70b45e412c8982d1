use tpuc_isa::{MxuInput, Target, assemble};

use crate::{LISTING, TARGET};

#[test]
fn format_1_still_opens() {
    assert_eq!(Target::from_toml(TARGET).unwrap(), assemble(LISTING).unwrap().target);
}

#[test]
fn a_file_of_format_1_keeps_its_machine_and_one_that_names_no_format_gets_the_newest() {
    let figures = |text: &str| {
        let target = Target::from_toml(text).unwrap();
        (target.shape().bits(), target.hbm_efficiency, target.launch_ns, target.mxu_latency, target.imem_bundles)
    };
    assert_eq!(figures(TARGET), (322, 1.0, 0, 192, 8192));
    assert_eq!(figures("format = 1\nmxus = 4"), (322, 1.0, 0, 192, 8192));
    assert_eq!(figures("base = \"v5e\""), (528, 0.85, 300, 128, 65536));
    assert!(Target::from_toml("format = 1\nbase = \"v7\"").unwrap_err().message.contains("target of format 1"));
}

#[test]
fn the_stored_file_of_format_2_opens_whole() {
    let target = Target::from_toml(include_str!("../fixtures/format2.toml")).unwrap();
    assert_eq!((target.alu_slots, target.vregs, target.cmem_mib, target.hbm_efficiency), (3, 64, 8, 0.5));
    assert_eq!((target.name.as_str(), target.fp8_speedup), ("odd v7", 2));
}

#[test]
fn only_the_first_two_chips_have_322_bits() {
    let widths: Vec<usize> = Target::builtins().iter().map(|target| target.shape().bits()).collect();
    assert_eq!(widths, [322, 322, 356, 528, 528, 528, 553]);
}

#[test]
fn built_in_targets_are_read_back_as_printed() {
    let mut oddly_named = Target::default();
    oddly_named.name = "a\u{a0}'b'\n\"c\"\\\u{200d}".to_owned();
    for target in Target::builtins().into_iter().chain([oddly_named]) {
        assert_eq!(Target::from_toml(&target.to_toml()), Ok(target));
    }
}

#[test]
fn a_base_is_changed_wherever_it_is_named() {
    let target = Target::from_toml("mxus\u{a0}=\u{a0}8\r\nhbm_gb_per_s = 2_000\nbase = 'v6e'").unwrap();
    assert_eq!(
        (target.name.as_str(), target.mxus, target.hbm_gb_per_s, target.mxu_size),
        ("v6e-custom", 8, 2000.0, 256)
    );
}

#[test]
fn peaks_are_the_published_ones() {
    for (name, input, tera_per_chip) in [
        ("v2", MxuInput::Bf16, 46.0),
        ("v3", MxuInput::Bf16, 123.0),
        ("v4", MxuInput::Bf16, 275.0),
        ("v5e", MxuInput::Bf16, 197.0),
        ("v5e", MxuInput::S8, 393.0),
        ("v5p", MxuInput::Bf16, 459.0),
        ("v6e", MxuInput::Bf16, 918.0),
        ("v7", MxuInput::Bf16, 2307.0),
        ("v7", MxuInput::E4M3Fn, 4614.0),
    ] {
        let target = Target::builtin(name).unwrap();
        let per_second =
            (target.peak_flops_per_cycle(input) * u64::from(target.cores_per_chip)) as f64 / target.seconds(1);
        assert_eq!((per_second / 1e12).round(), tera_per_chip, "{name}");
    }
}

#[test]
fn dma_times_are_exact() {
    let v3 = Target::default();
    assert_eq!(v3.dma_latency_cycles(), 329);
    assert_eq!([v3.transfer_cycles(405_000, 0), v3.transfer_cycles(405_001, 0)], [940, 941]);
    assert_eq!(v3.transfer_cycles(512, 81), 11);
}

#[test]
fn refusals_name_the_line_and_the_cause() {
    for (line, message) in [
        ("vmem_mb = 4", "line 2: a target has no figure `vmem_mb`; did you mean `vmem_mib`?"),
        ("mxus = 9", "line 2: `mxus` must be from 1 to 8, not 9"),
        ("mxus = 1.5", "line 2: `mxus` must be a whole number, not 1.5"),
        ("clock_ghz = nan", "line 2: `clock_ghz` must be from 0.01 to 10, not NaN"),
        ("clock_ghz = 1,5", "line 2: not valid TOML"),
        ("mxus = \"4\"", "line 2: \"mxus\" needs a number without quotes, not \"4\""),
        ("[timing]", "line 2: a target file has no sections"),
        ("format = 3", "line 2: the file has format 3"),
        ("vregs = 48", "`vregs` must be 32 or 64"),
        ("alu_slots = 0", "line 2: `alu_slots` must be from 1 to 8"),
        ("mxu_size = 192", "`mxu_size` must be 128 or 256"),
        ("mxu_fifo = 4", "`mxu_fifo` must hold the 8 results"),
        ("xlu_fifo = 15", "line 2: `xlu_fifo` must be from 16"),
    ] {
        let error = Target::from_toml(&format!("base = \"v6e\"\n{line}")).unwrap_err().to_string();
        assert!(error.starts_with(message), "{line}: {error}");
    }
    assert!(Target::from_toml("base = \"v8\"").unwrap_err().message.contains("v2, v3, v4, v5e, v5p, v6e, v7"));
}
