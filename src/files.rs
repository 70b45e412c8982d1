//! Reading files within limits, and writing them so that a failure leaves the older ones as they were.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use tpuc_frontend::limits::FILE_BYTES;
use tpuc_tensor::text::{self, TextError};

use crate::Error;
use crate::error::Result;

/// The path that stands for standard input or output.
pub(crate) const STANDARD: &str = "-";
/// How much of a file is looked at to tell a binary or a listing from HLO.
const HEAD_BYTES: u64 = 4096;

/// A file that has been read whole. StableHLO has become HLO, if there is a converter.
pub(crate) struct Source {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let name = if path == STANDARD { "<stdin>".to_owned() } else { path.display().to_string() };
        let bytes = if path == STANDARD {
            read_bounded(io::stdin().lock(), 0)
        } else {
            File::open(path).and_then(|file| read_bounded(&file, file.metadata()?.len()))
        };
        crate::stablehlo::converted(Self { bytes: bytes.map_err(|error| Error::input(error).in_file(&name))?, name })
    }

    pub fn is_binary(&self) -> bool {
        tpuc_isa::Program::is_binary(&self.bytes)
    }

    /// Whether its first line of code is a directive or a bundle, as no HLO's is.
    pub fn is_listing(&self) -> bool {
        let mut text = text::decode(&self.bytes[..self.bytes.len().min(HEAD_BYTES as usize)]).unwrap_or_default();
        if text.trim_start().starts_with("//") {
            text = text::decode(&self.bytes).unwrap_or_default();
        }
        let first = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("//"));
        first.is_some_and(|line| line.starts_with('.') || is_bundle(line))
    }
}

/// It may have a label. JSON starts with a brace too, but a quote comes next.
fn is_bundle(line: &str) -> bool {
    let Some((before, within)) = line.split_once('{') else { return false };
    let is_label = before.trim_end().ends_with(':') && before.split_whitespace().count() == 1;
    (before.is_empty() || is_label) && within.contains('}') && within.trim_start().starts_with(char::is_alphabetic)
}

/// A binary may be larger than any text, since its constants are padded to whole tiles.
fn read_bounded(mut reader: impl Read, stated_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    let limit = if tpuc_isa::Program::is_binary(&bytes) { 2 * FILE_BYTES } else { FILE_BYTES };
    if stated_bytes < limit as u64 {
        bytes.try_reserve_exact(stated_bytes as usize)?;
        reader.take((limit - bytes.len()) as u64).read_to_end(&mut bytes)?;
        if bytes.len() < limit {
            return Ok(bytes);
        }
    }
    Err(io::Error::other(TextError::TooLarge { limit }))
}

/// Replaces a file in one step, so that no reader ever sees a part of it.
pub fn write_file(path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    let mut outputs = Outputs::default();
    outputs.write(path.as_ref(), |writer| writer.write_all(contents))?;
    outputs.commit()
}

/// Files that have been written under temporary names. Dropping it removes them.
#[derive(Default)]
pub(crate) struct Outputs {
    staged: Vec<(NamedTempFile, PathBuf)>,
}

impl Outputs {
    /// Fails now for a path that would fail after a long run.
    pub fn probe(path: &Path) -> Result<()> {
        let staged = replaceable(path).and_then(|file| file.as_deref().map(temporary_beside).transpose());
        staged.map(drop).map_err(|error| cannot_write(path, error))
    }

    pub fn write(&mut self, path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let buffered = |sink: &mut dyn Write| {
            let mut writer = BufWriter::new(sink);
            write(&mut writer).and_then(|()| writer.flush())
        };
        let written = replaceable(path).and_then(|file| match file {
            Some(file) => {
                let mut temporary = temporary_beside(&file)?;
                buffered(temporary.as_file_mut())?;
                self.staged.push((temporary, file));
                Ok(())
            }
            None if path == STANDARD => buffered(&mut io::stdout().lock()),
            None => buffered(&mut File::options().append(true).open(path)?),
        });
        match written {
            // The reader, such as `head`, has seen all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.map_err(|error| cannot_write(path, error)),
        }
    }

    /// Gives every file its name.
    pub fn commit(self) -> Result<()> {
        self.staged.into_iter().try_for_each(|(temporary, file)| {
            temporary.persist(&file).map(drop).map_err(|failure| cannot_write(&file, failure.error))
        })
    }
}

/// The regular file that `path` leads to or will be, or `None` for a stream, which can only be written in place.
pub(crate) fn replaceable(path: &Path) -> io::Result<Option<PathBuf>> {
    if is_standard_output(path) || path == "/dev/stderr" || path.starts_with("/dev/fd") {
        return Ok(None);
    }
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        Ok(found) if found.is_file() => fs::canonicalize(path).map(Some),
        Ok(_) => Ok(None),
        Err(error) if error.kind() == io::ErrorKind::NotFound => new_file(path).map(Some),
        Err(error) => Err(error),
    }
}

/// The one name of a file that is not there yet. A link to it is followed: a loop of links has given another error.
fn new_file(path: &Path) -> io::Result<PathBuf> {
    let folder = fs::canonicalize(folder_of(path))?;
    match fs::read_link(path) {
        Ok(target) => new_file(&folder.join(target)),
        Err(_) if path.as_os_str().as_encoded_bytes().ends_with(b"/") => Err(io::ErrorKind::NotFound.into()),
        Err(_) => Ok(folder.join(path.file_name().ok_or(io::ErrorKind::NotFound)?)),
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

pub(crate) fn is_standard_output(path: &Path) -> bool {
    path == STANDARD || path == "/dev/stdout" || path == "/dev/fd/1"
}

/// In the same folder, since a rename is atomic only within one file system.
fn temporary_beside(file: &Path) -> io::Result<NamedTempFile> {
    let temporary = tempfile::Builder::new().prefix(".tpuc").make_in(folder_of(file), |path| File::create_new(path))?;
    if let Ok(older) = fs::metadata(file) {
        temporary.as_file().set_permissions(older.permissions())?;
    }
    Ok(temporary)
}

fn cannot_write(path: &Path, error: io::Error) -> Error {
    let name = if path == STANDARD { Path::new("<stdout>") } else { path };
    Error::input(format!("cannot write: {error}")).in_file(name.display())
}
