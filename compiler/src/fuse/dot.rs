//! The kernel graph, in Graphviz's language.

use std::fmt::Write;

use cranelift_entity::SecondaryMap;
use itertools::Itertools;

use super::{Names, Step, TiledProgram};
use crate::graph::Interface;
use crate::nest::{BufferId, Home};

const MOST_NAMES: usize = 4;

fn quoted(lines: &[String]) -> String {
    format!("\"{}\"", lines.iter().map(|line| line.replace('\\', "\\\\").replace('"', "\\\"")).join("\\n"))
}

impl TiledProgram {
    /// A node for each step, parameter and result, and an edge from the last writer of each buffer to its readers.
    pub fn to_dot(&self, interface: &Interface) -> String {
        let mut text = format!("digraph {} {{\n  node [shape=box];\n", quoted(std::slice::from_ref(&interface.name)));
        let mut writers: SecondaryMap<BufferId, Option<String>> = SecondaryMap::new();
        let edge = |text: &mut String, from: &str, to: &str, buffer: BufferId| {
            let buffer = &self.buffers[buffer];
            _ = writeln!(text, "  {from} -> {to} [label=\"{}[{}]\"];", buffer.ty, buffer.dims.iter().format(","));
        };
        for (index, (name, _)) in interface.parameters.iter().enumerate() {
            _ = writeln!(text, "  parameter{index} [shape=ellipse, label={}];", quoted(std::slice::from_ref(name)));
        }
        for (id, buffer) in &self.buffers {
            writers[id] =
                if let Home::Parameter(port) = buffer.home { Some(format!("parameter{}", port.index)) } else { None };
        }
        for (index, (title, step)) in Names::of(self, interface).steps.into_iter().zip(self.steps()).enumerate() {
            let (sources, reads, writes) = match step {
                Step::Launch(launch) => {
                    let buffers = |is_write: bool| {
                        launch
                            .bindings
                            .values()
                            .filter(|it| if is_write { it.is_written } else { it.is_read })
                            .map(|it| it.buffer)
                            .collect_vec()
                    };
                    (&launch.sources, buffers(false), buffers(true))
                }
                Step::Scalar(nest) => (&nest.sources, nest.reads().collect(), nest.writes().collect()),
            };
            let sources = interface.with_calls(sources);
            let names = sources.iter().take(MOST_NAMES).map(|source| source.hlo_name.clone());
            let more = (sources.len() > MOST_NAMES).then(|| format!("and {} more", sources.len() - MOST_NAMES));
            let node = format!("step{index}");
            _ = writeln!(
                text,
                "  {node} [label={}];",
                quoted(&[title].into_iter().chain(names).chain(more).collect_vec())
            );
            for buffer in reads {
                writers[buffer].iter().for_each(|writer| edge(&mut text, writer, &node, buffer));
            }
            writes.into_iter().for_each(|buffer| writers[buffer] = Some(node.clone()));
        }
        for index in 0..interface.results.len() {
            _ = writeln!(text, "  result{index} [shape=ellipse, label=\"result {index}\"];");
        }
        for (id, buffer) in &self.buffers {
            let result = match buffer.home {
                Home::Result(port) => Some(port.index),
                Home::Parameter(port) => {
                    interface.aliases.iter().find(|alias| alias.1 == port.index).map(|alias| alias.0)
                }
                _ => None,
            };
            if let (Some(result), Some(writer)) = (result, &writers[id]) {
                edge(&mut text, writer, &format!("result{result}"), id);
            }
        }
        text + "}\n"
    }
}
