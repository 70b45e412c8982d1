//! The custom calls that mean something without code from outside the module: annotations, and operations that one
//! of XLA's back ends has no opcode for. Each is written out with ordinary instructions.

use tpuc_tensor::{ElementType, Shape};

use super::attributes::{Attributes, expected, words};
use super::build::decode_aliases;
use super::decode::{self, Callees};
use super::expand::{Expanded, Expansion};
use super::refusals;
use super::syntax::{Value, unescape, unsigned};
use crate::error::{Parsed, Problem};
use crate::ir::{Alias, BinaryOp, CALLBACK_TARGET, InstructionId, KERNEL_TARGET, Op, SliceDim, Type};
use crate::pallas;

impl<'t> Expansion<'_, 't> {
    pub fn custom_call(&mut self, attributes: &mut Attributes<'t>, callees: &Callees<'t>) -> Parsed<'t, Expanded> {
        let target = attributes.required("custom_call_target", Ok)?;
        match target.trim_matches('"') {
            "Sharding"
            | "xla.sdy.Sharding"
            | "xla.sdy.FuncResultSharding"
            | "xla.sdy.PropagationBarrier"
            | "LayoutConstraint"
            | "annotate_device_placement"
            | "MoveToHost"
            | "MoveToDevice"
            | "AssumeGatherIndicesInBound" => Ok(self.identity()),
            "xla.sdy.GlobalToLocalShape"
            | "xla.sdy.LocalToGlobalShape"
            | "SPMDFullToShardShape"
            | "SPMDShardToFullShape" => self.between_whole_and_shard(target),
            "xla.sdy.ShardingGroup" if self.whole.ty.array_count() == 0 => Ok((Op::Tuple, Vec::new())),
            "xla.sdy.ShardingGroup" => Ok(self.identity()),
            "AllocateBuffer" => Ok(self.zeros(&self.whole.ty)),
            "X64SplitLow" => Ok((Op::Convert, self.operands.clone())),
            "X64SplitHigh" => self.high_word(),
            "X64Combine" => self.joined_words(),
            "TopK" => {
                attributes.take("called_computations")?;
                let k = self.whole.ty.arrays().first().and_then(|values| values.shape.dims.last().copied());
                Ok((Op::TopK { k: k.unwrap_or(0), largest: true }, self.operands.clone()))
            }
            "PartialReduce" => self.partial_reduce(attributes, callees),
            CALLBACK_TARGET => Ok((
                Op::Callback { number: attributes.required("backend_config", callback_number)? },
                self.operands.clone(),
            )),
            KERNEL_TARGET => self.pallas_kernel(attributes),
            _ => Err(refusals::custom_call(target)),
        }
    }

    fn pallas_kernel(&self, attributes: &mut Attributes<'t>) -> Parsed<'t, Expanded> {
        let given = self.operands.iter().map(|&operand| self.type_of(operand).shape().cloned());
        let operands: Vec<Shape> = given
            .collect::<Option<_>>()
            .ok_or_else(|| Problem::new(self.opcode, "a Pallas kernel takes only arrays"))?;
        let results: Vec<Shape> = self.whole.ty.arrays().into_iter().map(|array| array.shape.clone()).collect();
        let mut aliases: Vec<(usize, usize)> = Vec::new();
        if let Some(text) = attributes.optional("output_to_operand_aliasing", Ok)? {
            for Alias { output_path, parameter: operand, .. } in decode_aliases(text)? {
                let is_new = |&result: &usize| aliases.iter().all(|other| other.0 != result && other.1 != operand);
                let result = self.whole.ty.array_position(&output_path).filter(is_new);
                let result = result.filter(|&result| operands.get(operand) == Some(&results[result]));
                aliases.push((
                    result.ok_or_else(|| expected("results and operands of one shape, each once", text))?,
                    operand,
                ));
            }
        }
        let has_side_effect = attributes.optional("custom_call_has_side_effect", Ok)? == Some("true");
        let devices = self.groups.devices.count();
        let call = pallas::Call { instruction: self.whole, operands, results, aliases, has_side_effect, devices };
        let configuration = attributes.required("backend_config", Ok)?;
        let is_quoted = configuration.len() > 1 && configuration.starts_with('"') && configuration.ends_with('"');
        let json = if is_quoted { unescape(configuration) } else { configuration.to_owned() };
        Ok((Op::Kernel(pallas::translate(&call, configuration, &json)?.into()), self.operands.clone()))
    }

    fn identity(&self) -> Expanded {
        let is_copy = matches!(self.operands[..], [only] if self.type_of(only).matches(&self.whole.ty));
        let op = if is_copy || self.whole.ty.shape().is_some() { Op::Copy } else { Op::Tuple };
        (op, self.operands.clone())
    }

    /// The edge of a `shard_map`. On one device, a shard is the whole.
    fn between_whole_and_shard(&self, target: &'t str) -> Parsed<'t, Expanded> {
        let given = self.operands.iter().flat_map(|&operand| self.type_of(operand).arrays());
        match given.zip(self.whole.ty.arrays()).find(|(from, to)| from.shape.dims != to.shape.dims) {
            Some((from, to)) => {
                Err(refusals::sharded(target, &format!("over several devices ({} becomes {})", from.shape, to.shape)))
            }
            None => Ok(self.identity()),
        }
    }

    fn high_word(&mut self) -> Parsed<'t, Expanded> {
        let [(wide, shape)] = self.arrays()?;
        let width = self.filled(&shape, 32);
        let shifted = self.part(Op::Binary(BinaryOp::ShiftRightLogical), vec![wide, width], shape);
        Ok((Op::Convert, vec![shifted]))
    }

    fn joined_words(&mut self) -> Parsed<'t, Expanded> {
        let [(low, shape), (high, _)] = self.arrays()?;
        let wide = shape.with_element(ElementType::U64);
        let [low, high] = [low, high].map(|word| self.part(Op::Convert, vec![word], wide.clone()));
        let width = self.filled(&wide, 32);
        let high = self.part(Op::Binary(BinaryOp::ShiftLeft), vec![high, width], wide.clone());
        Ok((Op::Convert, vec![self.part(Op::Binary(BinaryOp::Or), vec![low, high], wide)]))
    }

    /// The first step of `approx_max_k`, which keeps some candidates, and may miss some of the best. These miss none:
    /// they are the first of the arrays in sorted order. It takes N arrays and N initial values.
    fn partial_reduce(&mut self, attributes: &mut Attributes<'t>, callees: &Callees<'t>) -> Parsed<'t, Expanded> {
        let dimension = attributes.required("backend_config", reduction_dimension)?;
        let comparator = attributes.required("called_computations", |text| match words(text)?[..] {
            [name] => decode::resolve(name, callees),
            _ => Err(expected("one comparator", text)),
        })?;
        let arrays = self.operands[..self.operands.len() / 2].to_vec();
        let types: Vec<Type> = arrays.iter().map(|&array| self.type_of(array).clone()).collect();
        let kept: Vec<Shape> = self.whole.ty.arrays().into_iter().map(|array| array.shape.clone()).collect();
        if arrays.is_empty() || kept.len() != arrays.len() {
            return Err(Problem::new(
                self.opcode,
                "PartialReduce takes N arrays and N initial values, and gives N arrays",
            ));
        }
        let sort = Op::Sort { dimension, is_stable: true, comparator };
        let sorted: Vec<InstructionId> = if let [only] = &types[..] {
            vec![self.part(sort, arrays, only.clone())]
        } else {
            let all = self.part(sort, arrays, Type::Tuple(types.clone()));
            let element = |(index, ty)| self.part(Op::GetTupleElement { index }, vec![all], ty);
            types.into_iter().enumerate().map(element).collect()
        };
        let mut firsts = Vec::new();
        for (array, shape) in sorted.into_iter().zip(kept) {
            let ranges = shape.dims.iter().copied().map(SliceDim::first).collect();
            firsts.push(self.part(Op::Slice(ranges), vec![array], shape));
        }
        Ok((if self.whole.ty.shape().is_some() { Op::Copy } else { Op::Tuple }, firsts))
    }
}

/// `{index = 3 : ui64}`
fn callback_number(config: &str) -> Parsed<'_, u32> {
    let number = config.split_once("index = ").and_then(|(_, rest)| rest.split([' ', '}', ',']).next()?.parse().ok());
    number.ok_or_else(|| expected("the callback's number, as in {index = 3}", config))
}

/// `{"log2_reduction": 3, "reduction_dim": 1}`
fn reduction_dimension(config: &str) -> Parsed<'_, usize> {
    let value = super::value(config)?;
    let dimension = value.items().unwrap_or_default().chunks(2).find_map(|pair| match pair {
        [Value::String(r#""reduction_dim""#), Value::Word(dimension)] => Some(*dimension),
        _ => None,
    });
    unsigned(dimension.ok_or_else(|| expected("a configuration with \"reduction_dim\"", config))?)
}
