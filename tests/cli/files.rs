//! Files in and out: encodings, streams, damaged inputs, and what a failure leaves behind.

use crate::support::{ADD, ENDLESS, Folder, assert_holds};

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn any_extension_encoding_or_standard_input_gives_the_same_binary() {
    let folder = Folder::new();
    folder.succeeds("add.hlo -t v4 -o clean.tpu");
    let clean = folder.read("clean.tpu");
    folder.write("chip", utf16(&folder.succeeds("targets v4")));
    folder.write("saved", utf16(ADD));
    folder.write("listing.txt", utf16(&folder.succeeds("disasm clean.tpu")));
    assert_eq!(folder.piped("saved -t chip -o -", b"").stdout, clean);
    assert_eq!(folder.piped("- -t v4 -o -", ADD.as_bytes()).stdout, clean);
    assert_eq!(folder.piped("asm listing.txt -o -", b"").stdout, clean);
    assert_holds(&String::from_utf8_lossy(&folder.piped("run - --timing-only", &clean).stdout), &["add on v4"]);
}

#[test]
fn a_report_on_standard_output_is_alone_there() {
    let names: &[&str] = if cfg!(target_os = "linux") { &["-", "/dev/stdout", "/dev/fd/1"] } else { &["-"] };
    for name in names {
        let output = Folder::new().piped(&format!("run add.hlo --timing-only --report {name}"), b"");
        assert!(serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["cycles"].is_u64());
    }
}

#[test]
fn a_listing_is_known_however_it_begins() {
    let folder = Folder::new();
    for listing in ["{halt}".to_owned(), "end: { halt }".to_owned(), "// a comment\n".repeat(1000) + "{ halt }"] {
        folder.write("short", listing);
        assert_holds(&folder.succeeds("verify short"), &["1 reachable"]);
        assert_holds(&folder.succeeds("run short --timing-only"), &["cycles"]);
    }
}

#[test]
fn a_damaged_binary_is_refused_by_name() {
    let folder = Folder::new();
    folder.succeeds("add.hlo");
    let binary = folder.read("add.tpu");
    let flipped = |at: usize| [&binary[..at], &[binary[at] ^ 0x40], &binary[at + 1..]].concat();
    let damages = [
        (binary[..binary.len() / 2].to_vec(), "cut short"),
        (flipped(binary.len() / 2), "checksum"),
        (flipped(8), "format 66"),
        (flipped(1), "not a tpuc binary"),
    ];
    for (bytes, reason) in damages {
        folder.write("bad.tpu", bytes);
        for command in ["run --timing-only", "disasm", "verify"] {
            folder.exits(&format!("{command} bad.tpu"), 1, &["bad.tpu", reason]);
        }
    }
}

#[test]
fn a_failure_leaves_older_outputs_and_no_new_file() {
    let folder = Folder::new();
    folder.write("loop.hlo", ENDLESS);
    folder.write("bad.hlo", "HloModule {");
    folder.write("older", "kept");
    let before = folder.names();
    folder.exits("bad.hlo -o older", 1, &[]);
    folder.exits("run loop.hlo --random-inputs --max-cycles 9999 --outputs older --report new", 1, &[]);
    folder.exits("run add.hlo --random-inputs --outputs older --report absent/report", 1, &["absent/report"]);
    if cfg!(target_os = "linux") {
        folder.exits("run add.hlo --random-inputs --outputs older --trace /dev/full", 1, &["/dev/full"]);
    }
    assert_eq!((folder.read("older"), folder.names()), (b"kept".to_vec(), before));
}

#[test]
fn an_output_never_replaces_the_source_or_another_output() {
    let folder = Folder::new();
    folder.write("text.tpu", ADD);
    folder.exits("text.tpu", 2, &["text.tpu", "would replace"]);
    folder.exits("run add.hlo --timing-only --html ./add.hlo", 2, &["would replace"]);
    folder.exits("run add.hlo --timing-only --report same --trace same", 2, &["two outputs"]);
    std::fs::create_dir(folder.path("inner")).unwrap();
    folder.exits("run add.hlo --timing-only --report inner/../same --trace same", 2, &["two outputs"]);
    assert_eq!([folder.read("text.tpu"), folder.read("add.hlo")], [ADD.as_bytes(); 2]);
}

#[cfg(unix)]
#[test]
fn an_output_is_written_through_a_link_and_keeps_its_mode() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = Folder::new();
    folder.write("real", "older");
    std::fs::set_permissions(folder.path("real"), PermissionsExt::from_mode(0o640)).unwrap();
    symlink("real", folder.path("link")).unwrap();
    folder.succeeds("add.hlo --emit=hlo -o link");
    assert!(folder.path("link").is_symlink() && folder.read("real").starts_with(b"HloModule"));
    assert_eq!(folder.path("real").metadata().unwrap().permissions().mode() & 0o777, 0o640);
    symlink("new", folder.path("dangling")).unwrap();
    folder.succeeds("add.hlo --emit=hlo -o dangling");
    assert!(folder.path("dangling").is_symlink() && folder.read("new").starts_with(b"HloModule"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let folder = Folder::new();
    for line in ["dense.hlo --emit=bundles", "run add.hlo --random-inputs --outputs out", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = folder.command(line).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{line}");
    }
    assert!(folder.path("out").exists());
}

#[test]
fn a_huge_file_is_refused_unread() {
    let folder = Folder::new();
    std::fs::File::create(folder.path("huge.hlo")).unwrap().set_len(3 << 30).unwrap();
    folder.exits("huge.hlo", 1, &["huge.hlo", "too large"]);
}

#[test]
fn a_binary_that_the_first_release_compiled_gives_the_same_values_and_cycles() {
    let folder = Folder::new();
    folder.write("layer.tpu", include_bytes!("format1/layer.tpu"));
    folder.write("inputs.safetensors", include_bytes!("format1/inputs.safetensors"));
    folder.succeeds("run layer.tpu --inputs inputs.safetensors --outputs outputs.safetensors --report report.json");
    assert_eq!(folder.read("outputs.safetensors"), include_bytes!("format1/outputs.safetensors"));
    assert_eq!(folder.json("report.json")["cycles"], 1775);
}

#[test]
fn stablehlo_in_any_form_is_sent_to_the_python_package() {
    let folder = Folder::new();
    folder.write("text.mlir", "module @jit_f {\n}\n");
    folder.write("bytecode.mlirbc", b"ML\xefR\x0dStableHLO_v1.0.0\0\x01");
    folder.write("exported", b"\x30\0\0\0\0\0ML\xefR\x0dStableHLO_v1.0.0\0\x01");
    for name in ["text.mlir", "bytecode.mlirbc", "exported"] {
        folder.exits(&format!("compile {name}"), 1, &[name, "StableHLO", "pip install"]);
    }
}
