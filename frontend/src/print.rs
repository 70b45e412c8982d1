//! Prints a module as HLO text, which parses again to a module that prints the same.

mod attributes;

use std::fmt::{self, Display, Formatter};

use tpuc_tensor::{ElementType, Tensor};

use crate::ir::{Computation, Instruction, Module, Op};

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "HloModule {}", self.name)?;
        if !self.aliases.is_empty() {
            let aliases = self.aliases.iter().map(|alias| {
                format!(
                    "{}: ({}, {}, may-alias)",
                    list(&alias.output_path),
                    alias.parameter,
                    list(&alias.parameter_path)
                )
            });
            write!(f, ", input_output_alias={{ {} }}", join(aliases, ", "))?;
        }
        let counts = [("replica_count", self.devices.replicas), ("num_partitions", self.devices.partitions)];
        counts.iter().filter(|(_, count)| *count > 1).try_for_each(|(name, count)| write!(f, ", {name}={count}"))?;
        writeln!(f)?;
        for (id, computation) in &self.computations {
            writeln!(f, "\n{}%{} {{", if id == self.entry { "ENTRY " } else { "" }, computation.name)?;
            for (id, instruction) in &computation.instructions {
                f.write_str(if id == computation.root { "  ROOT " } else { "  " })?;
                write_instruction(f, self, computation, instruction)?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}

fn write_instruction(
    f: &mut Formatter<'_>,
    module: &Module,
    computation: &Computation,
    instruction: &Instruction,
) -> fmt::Result {
    write!(f, "%{} = {:#} {}(", instruction.name, instruction.ty, instruction.op.name())?;
    match &instruction.op {
        Op::Parameter(number) => write!(f, "{number}")?,
        Op::Constant(tensor) => write_elements(f, tensor, &tensor.shape().dims, 0)?,
        _ => f.write_str(&join(instruction.operands.iter().map(|&id| format!("%{}", computation[id].name)), ", "))?,
    }
    f.write_str(")")?;
    for (name, value) in attributes::of(module, instruction) {
        write!(f, ", {name}={value}")?;
    }
    let op_name = instruction.op_name.as_ref().map(|name| format!("op_name=\"{}\"", escape(name)));
    let source = instruction.source.as_ref();
    let source = source.map(|source| format!("source_file=\"{}\" source_line={}", escape(&source.file), source.line));
    if op_name.is_some() || source.is_some() {
        write!(f, ", metadata={{{}}}", join(op_name.into_iter().chain(source), " "))?;
    }
    writeln!(f)
}

/// Writes the `block`th sub-array that has these dimensions.
fn write_elements(f: &mut Formatter<'_>, tensor: &Tensor, dims: &[usize], block: usize) -> fmt::Result {
    let Some((&count, inner)) = dims.split_first() else {
        return write_scalar(f, tensor.shape().element, tensor.bits_at(block));
    };
    f.write_str("{")?;
    for index in 0..count {
        f.write_str(if index == 0 { "" } else { ", " })?;
        write_elements(f, tensor, inner, block * count + index)?;
    }
    f.write_str("}")
}

fn write_scalar(f: &mut Formatter<'_>, element: ElementType, bits: u64) -> fmt::Result {
    let has_infinity = element.to_f64(element.nearest_bits(f64::INFINITY)).is_infinite();
    match element {
        ElementType::Pred => write!(f, "{}", bits != 0),
        ElementType::C64 => {
            f.write_str("(")?;
            write_scalar(f, ElementType::F32, bits & ElementType::F32.mask())?;
            f.write_str(", ")?;
            write_scalar(f, ElementType::F32, bits >> 32)?;
            f.write_str(")")
        }
        _ if element.is_integer() => write!(f, "{}", element.to_integer(bits)),
        _ if element.to_f64(bits).is_nan() && !has_infinity => {
            f.write_str(if element.to_f64(bits).is_sign_negative() { "-nan" } else { "nan" })
        }
        _ if element.to_f64(bits).is_nan() => {
            let payloads = 1 << element.nearest_bits(f64::INFINITY).trailing_zeros();
            f.write_str(if bits >> (element.bits() - 1) == 1 { "-nan" } else { "nan" })?;
            if bits % payloads == payloads / 2 { Ok(()) } else { write!(f, "({:#x})", bits % payloads) }
        }
        _ => {
            let shortest = format!("{:?}", element.to_f64(bits) as f32);
            f.write_str(shortest.strip_suffix(".0").unwrap_or(&shortest))
        }
    }
}

fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    escaped.collect()
}

fn join(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `{0,2}`
fn list(items: &[usize]) -> String {
    format!("{{{}}}", join(items, ","))
}
