//! Runs the `tpuc` command in a temporary folder.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;
use tpuc_tensor::{ElementType, Shape, Tensor};

pub const DENSE: &str = include_str!("../../examples/dense.hlo");

pub const ADD: &str = "HloModule add
ENTRY main {
  x = f32[3] parameter(0)
  y = f32[3] parameter(1)
  ROOT sum = f32[3] add(x, y)
}";

/// Never ends, unless its parameter is negative.
pub const ENDLESS: &str = include_str!("endless.hlo");

/// An empty folder to run commands in, but for `add.hlo` and `dense.hlo`.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("add.hlo", ADD);
        folder.write("dense.hlo", DENSE);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_vectors(&self, name: &str, vectors: &[&[f32]]) {
        let tensor = |values: &&[f32]| Tensor::from_vec(Shape::new(ElementType::F32, [values.len()]), values.to_vec());
        let tensors: Vec<Tensor> = vectors.iter().map(tensor).collect();
        tpuc_tensor::files::write_safetensors(fs::File::create(self.path(name)).unwrap(), &tensors).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.0.path()).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tpuc"));
        command.args(line.split_whitespace()).current_dir(self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn piped(&self, line: &str, input: &[u8]) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Gives standard output.
    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        let output = self.piped(line, b"");
        assert!(output.status.success(), "tpuc {line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Checks the exit status, and that standard error holds each of `parts`.
    #[track_caller]
    pub fn exits(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.piped(line, b"");
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "tpuc {line}: {message}");
        assert_holds(&message, parts);
    }
}

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
