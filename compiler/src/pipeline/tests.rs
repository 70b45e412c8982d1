use std::path::{Path, PathBuf};

use tpuc_frontend::ParseOptions;
use tpuc_isa::Target;

use crate::{Options, bufferize, fuse, kernel, memory, overlap, rewrite};

fn programs_in(folder: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).read_dir().unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "hlo"));
    assert!(!paths.is_empty(), "no programs in {folder}");
    paths
}

/// The kernel IR of an HLO file, before its DMAs are moved and after.
fn kernel_programs(path: &Path) -> [kernel::Program; 2] {
    let (target, options) = (&Target::default(), &Options::default());
    let text = std::fs::read_to_string(path).unwrap();
    let module = tpuc_frontend::parse(&text, &path.to_string_lossy(), &ParseOptions::default()).unwrap();
    let (graph, interface) = &super::simplified(&module, target, options).unwrap();
    let (graph, _) = rewrite::restructure(graph, interface, target, options);
    let nests = bufferize::bufferize(&rewrite::rewrite(&graph, target, options), interface, target, options);
    let tiled = fuse::fuse(nests, interface, target, options).unwrap();
    let memory = memory::plan(&tiled, interface, target, options).unwrap();
    let (plain, _) = kernel::build(&tiled, &memory, target, 1, 8).unwrap();
    let mut overlapped = plain.clone();
    overlap::overlap(&mut overlapped, target, options).unwrap();
    [plain, overlapped]
}

#[test]
fn the_kernel_ir_of_real_programs_is_parsed_back_as_it_was() {
    for path in [programs_in("tests/opcodes"), programs_in("examples/benchmark")].concat() {
        for program in kernel_programs(&path) {
            let text = program.to_string();
            let parsed: kernel::Program = text.parse().unwrap_or_else(|error| panic!("{path:?}: {error}\n{text}"));
            assert_eq!(parsed.to_string(), text, "{path:?}");
            assert!(parsed == program, "the text of {path:?} leaves something out");
        }
    }
}
