//! The text of a program of nests, for `--emit`, and the forms of strings and sizes that later stages share with it.

use std::fmt;

use itertools::Itertools;

use super::{Access, Buffer, Home, Kind, Nest, NestProgram, Statement};

/// A string as the kernel IR's parser reads it back.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

/// The size of so many words, for a message.
pub fn size_text(words: usize) -> String {
    let kibibytes = words as f64 * size_of::<u32>() as f64 / 1024.0;
    let mebibytes = kibibytes / 1024.0;
    if kibibytes < 1024.0 {
        format!("{kibibytes:.1} KiB")
    } else if mebibytes < 1024.0 {
        format!("{mebibytes:.1} MiB")
    } else {
        format!("{:.2} GiB", mebibytes / 1024.0)
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.array, self.placement.map)?;
        let mut starts = self.starts.iter().zip(&self.placement.starts);
        starts.try_for_each(|(array, start)| write!(f, " + {array}{} on {}", start.map, start.dimension))
    }
}

impl fmt::Display for Nest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Kind::Remote(remote) = &self.kind {
            let [loads, stores] =
                [&self.loads, &self.stores].map(|it| it.iter().map(|access| access.array).format(", "));
            return write!(f, "({loads}) -> {stores}: {remote}");
        }
        write!(f, "for {:?}: {} = ", self.sizes, self.stores.iter().format(", "))?;
        match &self.kind {
            Kind::Map | Kind::Remote(_) => write!(f, "{}", self.formula),
            Kind::Reduce { reducer, axes } => write!(f, "reduce {axes:?} by {} of {}", reducer.combine, self.formula),
            Kind::Contract { .. } => f.write_str("contract"),
            Kind::Network(network) => {
                write!(f, "network along a{} by {} of {}", network.axis, network.formula, self.formula)
            }
            Kind::Scatter(combine) => write!(f, "scatter by {combine} of {}", self.formula),
        }?;
        write!(f, " ({})", self.loads.iter().format(", "))
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}] ", self.ty, self.dims.iter().format(","))?;
        match self.home {
            Home::Parameter(port) => write!(f, "parameter {port}"),
            Home::Result(port) => write!(f, "result {port}"),
            Home::Table(table) => write!(f, "{table}"),
            Home::Temporary => f.write_str(if self.layout.packing > 1 { "temporary, packed" } else { "temporary" }),
            Home::Scalar => f.write_str("scalar"),
            Home::Reference => f.write_str(if self.layout.packing > 1 { "reference, packed" } else { "reference" }),
            Home::Scratch => f.write_str(if self.layout.packing > 1 { "scratch, packed" } else { "scratch" }),
        }
    }
}

impl<S: fmt::Display> fmt::Display for Statement<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let indented =
            |statements: &[Statement<S>]| statements.iter().join("").lines().map(|line| format!("  {line}\n")).join("");
        match self {
            Statement::Step(step) => writeln!(f, "{step}"),
            Statement::While { head, condition, body } => {
                write!(f, "loop\n{}while {condition}\n{}end\n", indented(head), indented(body))
            }
            Statement::Conditional { selector, branches } => {
                for (number, branch) in branches.iter().enumerate() {
                    write!(f, "case {selector} = {number}\n{}", indented(branch))?;
                }
                writeln!(f, "end")
            }
            Statement::Pallas { call, body } => write!(f, "pallas {:?}\n{}end\n", call.name, indented(body)),
        }
    }
}

impl fmt::Display for NestProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.buffers.iter().try_for_each(|(id, buffer)| writeln!(f, "{id}: {buffer}"))?;
        write!(f, "\n{}", self.statements.iter().format(""))
    }
}
