//! Resolves names, turning the syntax tree into the IR. A name must be defined before its use, as in XLA; that
//! gives the IR its order and rules out cycles.

use std::collections::HashMap;

use cranelift_entity::PrimaryMap;
use tpuc_tensor::Tensor;

use super::attributes::{Attributes, expected, integers_of};
use super::body::Body;
use super::expand::Expansion;
use super::groups::GroupReader;
use super::literal::LiteralReader;
use super::sharding::Placements;
use super::sources::{Metadata, Sources};
use super::syntax::{self, Arguments, Operand, Value, bare, unsigned};
use super::{ParseOptions, expand};
use crate::error::{Parsed, Problem, offset_in};
use crate::ir::{Alias, Computation, ComputationId, Devices, Instruction, Module, Op, Type};
use crate::{limits, verify};

pub fn module<'t>(syntax: syntax::Module<'t>, text: &'t str, file: &str, options: &ParseOptions) -> Parsed<'t, Module> {
    let refuses_sharding = options.refuse_sharding || syntax.header.as_ref().is_some_and(declares_a_mesh);
    let (name, devices, aliases) = syntax.header.map(header).transpose()?.unwrap_or(("module", Devices::ONE, None));
    let mut builder = ModuleBuilder {
        options,
        lines: LineCounter { text, offset: 0, line: 1 },
        sources: Sources::new(&syntax.tables),
        callees: HashMap::new(),
        groups: GroupReader::new(devices),
        placements: (refuses_sharding || devices.count() > 1).then(Placements::default),
        constant_bytes: 0,
        placeholders: 0,
    };
    let (mut computations, mut entry) = (PrimaryMap::new(), None);
    for computation in syntax.computations {
        let (name, is_entry) = (computation.name, computation.is_entry);
        let id = computations.push(builder.computation(computation)?);
        if builder.callees.insert(bare(name), id).is_some() {
            return Err(Problem::new(name, format!("the computation `{name}` is defined twice")));
        }
        if is_entry && entry.replace(id).is_some() {
            return Err(Problem::new(name, "a module has only one ENTRY computation"));
        }
    }
    let mut module = Module {
        written_numbers: None,
        name: name.into(),
        file: file.into(),
        entry: entry.or(computations.keys().next_back()).expect("the grammar needs a computation"),
        computations,
        aliases: Vec::new(),
        devices,
        placeholder_constants: builder.placeholders,
    };
    if let Some(text) = aliases {
        module.aliases = decode_aliases(text)?;
        verify::aliases(&module).map_err(|message| Problem::new(text, message))?;
    }
    Ok(module)
}

/// The module's name, its devices, and the text of its `input_output_alias`.
fn header(header: syntax::Header<'_>) -> Parsed<'_, (&str, Devices, Option<&str>)> {
    let mut attributes = Attributes::new(header.name, header.attributes);
    let mut count = |name| attributes.optional(name, unsigned).map(|count| count.unwrap_or(1).max(1));
    let devices = Devices { partitions: count("num_partitions")?, replicas: count("replica_count")? };
    if devices.replicas.saturating_mul(devices.partitions) > limits::DEVICES {
        let message = format!("the program is too large: the limit is {} devices", limits::DEVICES);
        return Err(Problem::new(header.name, message));
    }
    let aliases = attributes.optional("input_output_alias", Ok)?;
    attributes.finish()?;
    Ok((header.name, devices, aliases))
}

fn declares_a_mesh(header: &syntax::Header<'_>) -> bool {
    header.attributes.iter().any(|attribute| attribute.value.contains("xla.sdy.meshes"))
}

/// `{ {0}: (2, {}, may-alias), {1}: 3 }`
pub fn decode_aliases(text: &str) -> Parsed<'_, Vec<Alias>> {
    let malformed = || expected("aliases such as { {0}: (1, {}, may-alias) }", text);
    let value = super::value(text)?;
    let mut aliases = Vec::new();
    for pair in value.items().ok_or_else(malformed)?.chunks(2) {
        let [output, input] = pair else { return Err(malformed()) };
        let (parameter, parameter_path) = match (input, input.items()) {
            (Value::Word(number), _) => (number, Vec::new()),
            (_, Some([Value::Word(number), path, ..])) => (number, integers_of(path, text)?),
            _ => return Err(malformed()),
        };
        aliases.push(Alias {
            output_path: integers_of(output, text)?,
            parameter: unsigned(parameter)?,
            parameter_path,
        });
    }
    Ok(aliases)
}

/// Finds the lines of places that come in order, in one pass over the text.
struct LineCounter<'t> {
    text: &'t str,
    offset: usize,
    line: u32,
}

impl LineCounter<'_> {
    fn advance_to(&mut self, place: &str) -> u32 {
        let offset = offset_in(self.text, place);
        self.line += self.text[self.offset..offset].matches('\n').count() as u32;
        self.offset = offset;
        self.line
    }
}

struct ModuleBuilder<'t, 'o> {
    options: &'o ParseOptions,
    lines: LineCounter<'t>,
    sources: Sources<'t>,
    callees: HashMap<&'t str, ComputationId>,
    groups: GroupReader<'t>,
    /// None where `sharding` is ignored.
    placements: Option<Placements<'t>>,
    constant_bytes: usize,
    placeholders: usize,
}

impl<'t> ModuleBuilder<'t, '_> {
    fn computation(&mut self, syntax: syntax::Computation<'t>) -> Parsed<'t, Computation> {
        let written = syntax.instructions.iter().map(|instruction| bare(instruction.name)).collect();
        let mut body = Body { written, ..Body::default() };
        let mut root = None;
        for instruction in syntax.instructions {
            let (name, is_root) = (instruction.name, instruction.is_root);
            let instruction = self.instruction(instruction, &mut body)?;
            let id = body.instructions.push(instruction);
            if body.defined.insert(bare(name), id).is_some() {
                return Err(Problem::new(name, format!("`{name}` is defined twice")));
            }
            if is_root && root.replace(id).is_some() {
                return Err(Problem::new(name, "a computation has only one ROOT"));
            }
        }
        Attributes::new(syntax.name, syntax.attributes).finish()?;

        let computation = Computation {
            name: bare(syntax.name).into(),
            parameters: body.parameters_in_order()?,
            root: root.or(body.instructions.keys().next_back()).expect("the grammar needs an instruction"),
            instructions: body.instructions,
        };
        if let Some(stated) = syntax.result.filter(|stated| !stated.matches(computation.result_type())) {
            let message = format!("the signature gives {stated}, but the root is {}", computation.result_type());
            return Err(Problem::new(syntax.name, message));
        }
        Ok(computation)
    }

    fn instruction(&mut self, syntax: syntax::Instruction<'t>, body: &mut Body<'t>) -> Parsed<'t, Instruction> {
        let mut attributes = Attributes::new(syntax.opcode, syntax.attributes);
        // The partitioner leaves on each parameter a note of how the whole array was cut.
        let is_a_shard = syntax.opcode == "parameter" && self.groups.devices.count() > 1;
        let sharding = attributes.take("sharding")?.filter(|_| !is_a_shard);
        if let (Some(sharding), Some(placements)) = (sharding, &mut self.placements) {
            placements.check(sharding.value)?;
        }
        let metadata = attributes.optional("metadata", Ok)?.and_then(|text| self.sources.of_metadata(text));
        let Metadata { source, op_name } = metadata.unwrap_or_default();
        let (name, line) = (bare(syntax.name).into(), self.lines.advance_to(syntax.name));
        let mut instruction =
            Instruction { name, op: Op::Tuple, operands: Vec::new(), ty: syntax.ty, line, source, op_name };
        (instruction.op, instruction.operands) = match syntax.arguments {
            Arguments::Literal(text) => {
                let arrays = self.literal(text, syntax.name, &instruction.ty)?;
                expand::constant(body, &instruction, &instruction.ty, &mut arrays.into_iter())
            }
            Arguments::Operands(operands) if syntax.opcode == "parameter" => {
                let [Operand { ty: None, name: text }] = operands[..] else {
                    return Err(Problem::new(syntax.opcode, "a parameter needs its number, as in parameter(0)"));
                };
                let number = unsigned(text)?;
                body.parameters.push((number, text, body.instructions.next_key()));
                (Op::Parameter(number), Vec::new())
            }
            Arguments::Operands(operands) => {
                let operands = operands.iter().map(|operand| body.resolve(operand)).collect::<Parsed<Vec<_>>>()?;
                let (opcode, groups) = (syntax.opcode, &mut self.groups);
                let expansion = Expansion { body, whole: &instruction, opcode, operands, groups };
                expansion.expand(&mut attributes, &self.callees)?
            }
        };
        attributes.finish()?;
        Ok(instruction)
    }

    fn literal(&mut self, text: &'t str, name: &'t str, ty: &Type) -> Parsed<'t, Vec<Tensor>> {
        let sizes =
            ty.arrays().into_iter().map(|array| syntax::extent(&array.shape) * array.shape.element.bytes().max(4));
        self.constant_bytes = sizes.fold(self.constant_bytes, usize::saturating_add);
        if self.constant_bytes > limits::CONSTANT_BYTES {
            let message = format!("the constants are too large: the limit is {} MiB", limits::CONSTANT_BYTES >> 20);
            return Err(Problem::new(name, message).help("pass large arrays as parameters"));
        }
        let mut reader = LiteralReader::new(text, bare(name), self.options.placeholder_constants);
        let arrays = reader.read(ty)?;
        self.placeholders += usize::from(reader.used_placeholder);
        Ok(arrays)
    }
}
