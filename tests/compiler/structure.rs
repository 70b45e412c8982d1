//! Each module of the compiler names only those that come before it.

use std::collections::BTreeMap;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const ORDER: [&str; 25] = [
    "error",
    "options",
    "hashing",
    "abi",
    "communicator",
    "graph",
    "nest",
    "plan",
    "cost",
    "simplify",
    "rewrite",
    "collectives",
    "bufferize",
    "pallas",
    "tile",
    "fuse",
    "interleave",
    "megacore",
    "memory",
    "kernel",
    "overlap",
    "vector",
    "schedule",
    "link",
    "pipeline",
];

/// Each file's text, by its path under `src`.
type Sources = BTreeMap<String, String>;

#[test]
fn no_module_imports_a_later_one() {
    let mut sources = Sources::new();
    read_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("compiler/src"), "", &mut sources);
    let mut faults = faults(&sources);
    let is_gone = |module: &&str| !sources.keys().any(|path| module_path(path)[0] == *module);
    faults.extend(ORDER.into_iter().filter(is_gone).map(|module| format!("{module} is listed, but has no file")));
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn faults_of(path: &str, text: &str) -> Vec<String> {
    let root = "pub use error::Error; pub use link::{Binary, inner::Image}; pub fn compile() {}";
    faults(&Sources::from([("lib.rs".to_owned(), root.to_owned()), (path.to_owned(), text.to_owned())]))
}

#[test]
fn a_later_module_is_found_however_it_is_named() {
    let samples = [
        ("tile/mod.rs", "use crate::link::Image;"),
        ("tile/mod.rs", "use crate::{graph::{Graph, Op}, link};"),
        ("tile/mod.rs", "use super::link;"),
        ("tile/mod.rs", "use crate::Image;"),
        ("tile.rs", "mod tests { use super::super::link; }"),
        ("tile/search.rs", "fn f() { println!(\"{}\", crate::link::f()); }"),
        ("tile/search.rs", "fn f(image: super::super::link::Image) {}"),
        ("tile/search.rs", "use super::{Plan, super::link};"),
    ];
    for (path, text) in samples {
        assert_eq!(faults_of(path, text), [format!("{path} imports link, which comes after tile")], "{text}");
    }
    for text in ["use crate::compile;", "use crate::*;", "use crate as root;"] {
        assert_eq!(faults_of("tile/mod.rs", text), ["tile/mod.rs imports lib, which comes after tile"], "{text}");
    }
    assert_eq!(faults_of("extra/mod.rs", ""), ["extra/mod.rs belongs to no listed module"]);
}

#[test]
fn earlier_modules_and_mere_mentions_are_allowed() {
    let text = "use crate::{Error, graph::link, tile::Plan};
        use super::link;
        // crate::link
        pub(crate) const NAME: &str = \"crate::link\";";
    assert_eq!(faults_of("tile/search.rs", text), [""; 0]);
}

fn read_folder(folder: &Path, prefix: &str, sources: &mut Sources) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = format!("{prefix}{}", path.file_name().unwrap().to_string_lossy());
        if path.is_dir() {
            read_folder(&path, &format!("{name}/"), sources);
        } else if name.ends_with(".rs") {
            sources.insert(name, std::fs::read_to_string(path).unwrap());
        }
    }
}

/// `tile/search.rs` is `["tile", "search"]`.
fn module_path(path: &str) -> Vec<&str> {
    path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect()
}

fn faults(sources: &Sources) -> Vec<String> {
    let exports = exports(&sources["lib.rs"]);
    let mut faults = Vec::new();
    for (path, text) in sources.iter().filter(|(path, _)| *path != "lib.rs") {
        let module_path = module_path(path);
        let module = module_path[0];
        let Some(position) = ORDER.iter().position(|listed| *listed == module) else {
            faults.push(format!("{path} belongs to no listed module"));
            continue;
        };
        let mut names = Vec::new();
        scan(&tokens(text.parse().unwrap()), module_path.len(), &mut names);
        for name in &names {
            let owner = if ORDER.contains(&name.as_str()) { name } else { exports.get(name).map_or("lib", |it| it) };
            if !ORDER[..=position].contains(&owner) {
                faults.push(format!("{path} imports {owner}, which comes after {module}"));
            }
        }
    }
    faults.sort();
    faults.dedup();
    faults
}

/// The module of each name that the crate's root exports with `pub use`.
fn exports(root: &str) -> BTreeMap<String, String> {
    let mut exports = BTreeMap::new();
    for statement in root.split("pub use ").skip(1) {
        let paths = statement.split(';').next().unwrap();
        let mut words = paths.split(|char: char| !char.is_alphanumeric() && char != '_');
        let module = words.next().unwrap();
        exports.extend(words.map(|name| (name.to_owned(), module.to_owned())));
    }
    exports
}

fn tokens(stream: TokenStream) -> Vec<TokenTree> {
    stream.into_iter().collect()
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident == word)
}

fn is_mark(token: &TokenTree, mark: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == mark)
}

/// Collects the names in the crate's root that some code uses. The code lies `depth` modules below the root.
fn scan(code: &[TokenTree], depth: usize, names: &mut Vec<String>) {
    for (position, token) in code.iter().enumerate() {
        if is_word(token, "crate") || is_word(token, "super") {
            follow(&code[position..], depth, names);
        } else if let TokenTree::Group(group) = token {
            let is_module = position >= 2 && is_word(&code[position - 2], "mod");
            scan(&tokens(group.stream()), depth + usize::from(is_module), names);
        }
    }
}

/// Follows the rest of a path from a module `depth` below the root, and notes the name by which it leaves the root.
fn follow(path: &[TokenTree], depth: usize, names: &mut Vec<String>) {
    let Some((first, rest)) = path.split_first() else { return };
    if let TokenTree::Group(group) = first
        && group.delimiter() == Delimiter::Brace
    {
        for branch in tokens(group.stream()).split(|token| is_mark(token, ',')) {
            follow(branch, depth, names);
        }
        return;
    }
    let depth = match first.to_string().as_str() {
        "crate" => 0,
        "super" => depth - 1,
        "self" => depth,
        name if depth == 0 => return names.push(name.to_owned()),
        _ => return,
    };
    match rest {
        [first, second, rest @ ..] if is_mark(first, ':') && is_mark(second, ':') => follow(rest, depth, names),
        // A new name for the root would hide what is imported through it.
        [next, ..] if depth == 0 && is_word(next, "as") => names.push("*".to_owned()),
        _ => {}
    }
}
