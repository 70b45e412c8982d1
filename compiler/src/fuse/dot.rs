//! The kernel graph, in Graphviz's language.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use super::{Names, Step, TiledProgram};
use crate::graph::{Interface, SourceId};
use crate::nest::{Buffer, BufferId, Home};
use crate::tile::Binding;

/// The HLO instructions that a node's label lists.
const MOST_NAMES: usize = 4;

impl TiledProgram {
    /// A node for each step, parameter and result, and an edge from the last writer of each buffer to its readers.
    pub fn to_dot(&self, interface: &Interface) -> String {
        let mut lines = vec!["node [shape=box];".to_owned()];
        let mut writers: SecondaryMap<BufferId, Option<String>> = SecondaryMap::new();
        for (index, (name, _)) in interface.parameters.iter().enumerate() {
            lines.push(format!("parameter{index} [shape=ellipse, label={}];", quoted(name)));
        }
        for (id, buffer) in &self.buffers {
            if let Home::Parameter(port) = buffer.home {
                writers[id] = Some(format!("parameter{}", port.index));
            }
        }
        let titles = Names::of(self, interface).steps;
        for (index, (title, step)) in titles.iter().zip(self.steps()).enumerate() {
            let (node, (reads, writes)) = (format!("step{index}"), operands(step));
            let sources = match step {
                Step::Launch(launch) => &launch.sources,
                Step::Scalar(nest) => &nest.sources,
            };
            lines.push(format!("{node} [label={}];", quoted(&label(title, sources, interface))));
            for buffer in reads {
                lines.extend(writers[buffer].as_ref().map(|writer| edge(writer, &node, &self.buffers[buffer])));
            }
            writes.into_iter().for_each(|buffer| writers[buffer] = Some(node.clone()));
        }
        for index in 0..interface.results.len() {
            lines.push(format!("result{index} [shape=ellipse, label=\"result {index}\"];"));
        }
        for (id, buffer) in &self.buffers {
            if let (Some(result), Some(writer)) = (result_in(buffer, interface), &writers[id]) {
                lines.push(edge(writer, &format!("result{result}"), buffer));
            }
        }
        format!("digraph {} {{\n  {}\n}}\n", quoted(&interface.name), lines.join("\n  "))
    }
}

/// What a step reads, and what it writes.
fn operands(step: &Step) -> (Vec<BufferId>, Vec<BufferId>) {
    match step {
        Step::Launch(launch) => {
            let buffers = |is_wanted: fn(&&Binding) -> bool| {
                launch.bindings.values().filter(is_wanted).map(|binding| binding.buffer).collect()
            };
            (buffers(|binding| binding.is_read), buffers(|binding| binding.is_written))
        }
        Step::Scalar(nest) => (nest.reads().collect(), nest.writes().collect()),
    }
}

/// The result that a buffer holds at the end.
fn result_in(buffer: &Buffer, interface: &Interface) -> Option<usize> {
    match buffer.home {
        Home::Result(port) => Some(port.index),
        Home::Parameter(port) => {
            let alias = interface.aliases.iter().find(|&&(_, parameter)| parameter == port.index);
            alias.map(|&(result, _)| result)
        }
        Home::Table(_) | Home::Temporary | Home::Scalar | Home::Reference | Home::Scratch => None,
    }
}

fn label(title: &str, sources: &[SourceId], interface: &Interface) -> String {
    let sources = interface.with_calls(sources);
    let mut lines = vec![title.to_owned()];
    lines.extend(sources.iter().take(MOST_NAMES).map(|source| source.hlo_name.clone()));
    if sources.len() > MOST_NAMES {
        lines.push(format!("and {} more", sources.len() - MOST_NAMES));
    }
    lines.join("\n")
}

fn edge(from: &str, to: &str, buffer: &Buffer) -> String {
    format!("{from} -> {to} [label=\"{}[{}]\"];", buffer.ty, buffer.dims.iter().format(","))
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
