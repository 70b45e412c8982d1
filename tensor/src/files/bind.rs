//! Matches the arrays of some files to a program's parameters.

use std::collections::HashMap;
use std::path::Path;

use super::{Kind, Stored, read_file};
use crate::{ElementType, Shape, Tensor};

/// What was read for each parameter, in order.
#[derive(Debug)]
#[non_exhaustive]
pub struct Inputs<T = Tensor> {
    pub tensors: Vec<T>,
    /// What was converted, for the user to read.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InputError {
    #[error("{file}: {reason}")]
    Unreadable { file: String, reason: String },
    #[error("no input was given for {parameter}, which is {expected}{}", and_more(*others))]
    Missing { parameter: String, expected: Shape, others: usize },
    #[error("{origin} is {found} and belongs to no parameter; the program takes {takes}")]
    Extra { origin: String, found: String, takes: String },
    #[error("{parameter} is given twice: by {first} and by {second}")]
    Twice { parameter: String, first: String, second: String },
    #[error("{parameter} is {expected}, but {origin} is {found}")]
    Misshapen { parameter: String, expected: Shape, origin: String, found: String },
}

fn and_more(others: usize) -> String {
    if others == 0 { String::new() } else { format!(", nor for {others} more") }
}

/// An array, and how messages refer to it.
struct Given {
    origin: String,
    array: Stored,
}

/// Reads a tensor for each of `parameters`, which are names and shapes in order.
///
/// An array in a safetensors or .npz file is named by its parameter's number (`0`, or NumPy's `arr_0`) or name
/// (`x.1`, or just `x` if that is unambiguous). The .npy files fill the remaining parameters in order. A float64
/// array is rounded to its parameter's float type, and NumPy's int64 is narrowed if every value fits. So is
/// an s8 or u8 array for a 4-bit parameter.
pub fn read_inputs(parameters: &[(String, Shape)], paths: &[impl AsRef<Path>]) -> Result<Inputs, InputError> {
    let Inputs { tensors, notes } = read(parameters, paths, Unnamed::InOrder)?;
    let mut missing = (0..tensors.len()).filter(|&number| tensors[number].is_none());
    if let Some(number) = missing.next() {
        let (parameter, expected) = (describe(parameters, number), parameters[number].1.clone());
        return Err(InputError::Missing { parameter, expected, others: missing.count() });
    }
    Ok(Inputs { tensors: tensors.into_iter().flatten().collect(), notes })
}

/// As [`read_inputs`], for any number of the parameters. An .npy file skips those that are not of its shape.
pub fn read_some_inputs(
    parameters: &[(String, Shape)],
    paths: &[impl AsRef<Path>],
) -> Result<Inputs<Option<Tensor>>, InputError> {
    read(parameters, paths, Unnamed::ByShape)
}

/// How an array that has no name finds its parameter, among those that have no input yet.
#[derive(Clone, Copy, PartialEq)]
enum Unnamed {
    InOrder,
    ByShape,
}

fn read(
    parameters: &[(String, Shape)],
    paths: &[impl AsRef<Path>],
    unnamed: Unnamed,
) -> Result<Inputs<Option<Tensor>>, InputError> {
    let mut given = Vec::new();
    for path in paths {
        let file = path.as_ref().display().to_string();
        let arrays =
            read_file(path.as_ref()).map_err(|reason| InputError::Unreadable { file: file.clone(), reason })?;
        given.extend(arrays.into_iter().map(|array| {
            let origin = array.name.as_ref().map_or(file.clone(), |name| format!("{name:?} in {file}"));
            Given { origin, array }
        }));
    }
    let slots = assign(parameters, given, unnamed)?;
    let mut inputs = Inputs { tensors: Vec::new(), notes: Vec::new() };
    for (number, slot) in slots.iter().enumerate() {
        let (parameter, expected) = (describe(parameters, number), parameters[number].1.clone());
        let Some(Given { origin, array }) = slot else {
            inputs.tensors.push(None);
            continue;
        };
        if array.name.is_none() && slots.iter().any(Option::is_none) && unnamed == Unnamed::ByShape {
            inputs.notes.push(format!("{origin} is taken for {parameter}, the first that it fits"));
        }
        if matches!(array.kind, Kind::Exact | Kind::NumpyInt64) && *array.tensor.shape() == expected {
            inputs.tensors.push(Some(with_plain_booleans(&array.tensor)));
            continue;
        }
        let converted = array.convert(&expected).map_err(|error| InputError::Unreadable {
            file: origin.clone(),
            reason: format!("converting it is {error}"),
        })?;
        if let Some(converted) = converted {
            inputs
                .notes
                .push(format!("{origin} was converted from {} to {expected} for {parameter}", array.describe()));
            inputs.tensors.push(Some(converted));
        } else {
            return Err(InputError::Misshapen { parameter, expected, origin: origin.clone(), found: array.describe() });
        }
    }
    Ok(inputs)
}

fn assign(
    parameters: &[(String, Shape)],
    mut given: Vec<Given>,
    unnamed: Unnamed,
) -> Result<Vec<Option<Given>>, InputError> {
    let numbers = numbers_by_name(parameters);
    let mut slots: Vec<Option<Given>> = parameters.iter().map(|_| None).collect();
    given.sort_by_key(|given| given.array.name.is_none());
    for given in given {
        let number = match &given.array.name {
            Some(name) => numbers.get(name.strip_prefix('%').unwrap_or(name)).copied().flatten(),
            None => (0..slots.len())
                .filter(|&number| slots[number].is_none())
                .find(|&number| unnamed == Unnamed::InOrder || given.array.may_stand_for(&parameters[number].1)),
        };
        let Some(number) = number else {
            return Err(InputError::Extra {
                found: given.array.describe(),
                origin: given.origin,
                takes: list(parameters),
            });
        };
        let second = given.origin.clone();
        if let Some(first) = slots[number].replace(given) {
            return Err(InputError::Twice { parameter: describe(parameters, number), first: first.origin, second });
        }
    }
    Ok(slots)
}

/// Every way to name each parameter, the later ways winning. An ambiguous name maps to `None`.
fn numbers_by_name(parameters: &[(String, Shape)]) -> HashMap<String, Option<usize>> {
    let mut numbers = HashMap::new();
    for (number, (name, _)) in parameters.iter().enumerate() {
        let stem = name.rsplit_once('.').map_or(&**name, |(stem, _)| stem);
        numbers.entry(stem.into()).and_modify(|earlier| *earlier = None).or_insert(Some(number));
    }
    numbers.extend((0..parameters.len()).map(|number| (format!("arr_{number}"), Some(number))));
    numbers.extend(parameters.iter().enumerate().map(|(number, (name, _))| (name.clone(), Some(number))));
    numbers.extend((0..parameters.len()).map(|number| (number.to_string(), Some(number))));
    numbers
}

fn describe(parameters: &[(String, Shape)], number: usize) -> String {
    format!("parameter {number} (`{}`)", parameters[number].0)
}

fn list(parameters: &[(String, Shape)]) -> String {
    const SHOWN: usize = 8;
    let shown = parameters.iter().take(SHOWN).enumerate();
    let shown: Vec<String> = shown.map(|(number, (name, shape))| format!("{number} (`{name}`, {shape})")).collect();
    match parameters.len() {
        0 => "no parameters".into(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}

/// A file may hold any byte for true, but a tensor holds 1.
fn with_plain_booleans(tensor: &Tensor) -> Tensor {
    if tensor.shape().element == ElementType::Pred && tensor.bytes().iter().any(|&byte| byte > 1) {
        return Tensor::from_bits(tensor.shape().clone(), |index| (tensor.bytes()[index] != 0).into());
    }
    tensor.clone()
}
