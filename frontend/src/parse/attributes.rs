//! Typed access to the attributes of an instruction, a computation or a module.

use super::syntax::{Attribute, Value, unsigned};
use crate::error::{Parsed, Problem};

/// Attributes that cannot change what a program computes.
const HARMLESS: &[&str] = &[
    // On a module.
    "alias_passthrough_params",
    "allow_spmd_sharding_propagation_to_output",
    "allow_spmd_sharding_propagation_to_parameters",
    "buffer_donor",
    "entry_computation_layout",
    "is_scheduled",
    "origin_recovery_table",
    "spmd_output_sharding",
    "spmd_parameters_shardings",
    // On a computation or an instruction.
    "api_version",
    "async_execution_thread",
    "backend_config",
    "control-predecessors",
    "cross_program_prefetch_index",
    "custom_call_has_side_effect",
    "execution_thread",
    "frontend_attributes",
    "indices_are_sorted",
    "inferred_dimension",
    "is_associative",
    "is_composite",
    "is_stable",
    "kind",
    "operand_layout_constraints",
    "origin",
    "output_to_operand_aliasing",
    "parameter_replication",
    "result_accuracy",
    "schedule",
    "statistics",
];

/// Turns an attribute's text into its value.
pub trait Decoder<'t, T>: FnOnce(&'t str) -> Parsed<'t, T> {}

impl<'t, T, F: FnOnce(&'t str) -> Parsed<'t, T>> Decoder<'t, T> for F {}

/// The attributes not yet taken.
pub struct Attributes<'t> {
    /// The opcode or name that they belong to.
    owner: &'t str,
    left: Vec<Attribute<'t>>,
}

impl<'t> Attributes<'t> {
    pub fn new(owner: &'t str, attributes: Vec<Attribute<'t>>) -> Self {
        Self { owner, left: attributes }
    }

    pub fn take(&mut self, name: &str) -> Parsed<'t, Option<Attribute<'t>>> {
        let mut found = self.left.extract_if(.., |attribute| attribute.name == name);
        match (found.next(), found.next()) {
            (_, Some(again)) => Err(Problem::new(again.name, format!("`{name}` is given twice"))),
            (first, None) => Ok(first),
        }
    }

    pub fn optional<T>(&mut self, name: &str, decode: impl Decoder<'t, T>) -> Parsed<'t, Option<T>> {
        self.take(name)?.map(|attribute| decode(attribute.value)).transpose()
    }

    pub fn or_default<T: Default>(&mut self, name: &str, decode: impl Decoder<'t, T>) -> Parsed<'t, T> {
        Ok(self.optional(name, decode)?.unwrap_or_default())
    }

    pub fn required<T>(&mut self, name: &str, decode: impl Decoder<'t, T>) -> Parsed<'t, T> {
        let owner = self.owner;
        self.optional(name, decode)?.ok_or_else(|| Problem::new(owner, format!("{owner} needs the attribute `{name}`")))
    }

    /// Refuses whatever is left and might matter.
    pub fn finish(self) -> Parsed<'t, ()> {
        match self.left.iter().find(|attribute| !HARMLESS.contains(&attribute.name)) {
            None => Ok(()),
            Some(Attribute { name, .. }) => {
                Err(Problem::new(name, format!("the attribute `{name}` is not supported on {}", self.owner))
                    .help("it might change the result, so it is not ignored; delete it if you know that it does not"))
            }
        }
    }
}

pub fn expected<'t>(what: &str, found: &'t str) -> Problem<'t> {
    Problem::new(found, format!("expected {what}, but found `{found}`"))
}

pub fn boolean(text: &str) -> Parsed<'_, bool> {
    text.parse().map_err(|_| expected("true or false", text))
}

pub fn float(text: &str) -> Parsed<'_, f32> {
    text.parse().ok().filter(|value: &f32| value.is_finite()).ok_or_else(|| expected("a finite number", text))
}

/// `{a, b, c}`
pub fn words(text: &str) -> Parsed<'_, Vec<&str>> {
    words_of(&super::value(text)?).ok_or_else(|| expected("a list in braces", text))
}

fn words_of<'t>(value: &Value<'t>) -> Option<Vec<&'t str>> {
    value.items()?.iter().map(Value::word).collect()
}

/// `{0, 2}`
pub fn integers(text: &str) -> Parsed<'_, Vec<usize>> {
    words(text)?.into_iter().map(unsigned).collect()
}

/// The integers of a group within `text`.
pub fn integers_of<'t>(value: &Value<'t>, text: &'t str) -> Parsed<'t, Vec<usize>> {
    words_of(value).ok_or_else(|| expected("lists of integers", text))?.into_iter().map(unsigned).collect()
}

/// `{2}`
pub fn one_integer(text: &str) -> Parsed<'_, usize> {
    if let [only] = integers(text)?[..] { Ok(only) } else { Err(expected("exactly one dimension", text)) }
}
