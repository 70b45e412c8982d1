//! The chips that programs are compiled for.

use std::fs::File;
use std::path::Path;

use tpuc_tensor::text;

use crate::Error;
use crate::error::Result;

/// The most that a target file may hold.
const FILE_BYTES: usize = 1 << 20;

/// The figures of one core, which are always within their limits. The default is `v3`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target(pub(crate) tpuc_isa::Target);

impl Target {
    /// Oldest chip first.
    pub fn builtins() -> Vec<Self> {
        tpuc_isa::Target::builtins().into_iter().map(Self).collect()
    }

    /// The built-in target of this name, or else the target file at this path.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        if let Some(target) = path.to_str().and_then(tpuc_isa::Target::builtin) {
            return Ok(Self(target));
        }
        let file = File::open(path).map_err(|error| {
            let names: Vec<String> = Self::builtins().into_iter().map(|target| target.0.name).collect();
            Error::input(format!("not a built-in target, nor a target file that can be read: {error}"))
                .in_file(path.display())
                .help(format!("the built-in targets are {}", names.join(", ")))
        })?;
        let toml = text::read(file, FILE_BYTES).map_err(|error| Error::input(error).in_file(path.display()))?;
        tpuc_isa::Target::from_toml(&toml).map(Self).map_err(|error| {
            let line = error.line.map(|line| format!(":{line}")).unwrap_or_default();
            Error::input(format!("{}{line}: {}", path.display(), error.message))
        })
    }

    /// A target called `name`, with some figures changed. They go by their names in a target file: `("mxus", 4.0)`.
    pub fn variant<'a>(&self, name: &str, figures: impl IntoIterator<Item = (&'a str, f64)>) -> Result<Self> {
        let mut target = self.0.clone();
        name.clone_into(&mut target.name);
        let changed = figures.into_iter().try_for_each(|(figure, value)| target.set(figure, value));
        changed.and_then(|()| target.validate()).map_err(Error::input)?;
        Ok(Self(target))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A target file with every figure.
    pub fn to_toml(&self) -> String {
        self.0.to_toml()
    }
}
