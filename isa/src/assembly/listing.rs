//! A program to text.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Write};
use std::ops::Range;

use super::cursor::Quoted;
use super::directives::CodeRange;
use super::syntax::{code_operand, write_bundle};
use crate::machine::FIGURES;
use crate::{Array, Format, Indices, Instruction, Pod, Program, Source, Stage, Step, Target};

const CONSTANT_BYTES_PER_LINE: usize = 48;

/// The whole program as text, from which [`assemble`](crate::assemble) rebuilds the same binary.
pub fn listing(program: &Program) -> String {
    written(|out| {
        write_header(out, program)?;
        Printer::new(program).write_code(out, 0..program.code.len() as u32)?;
        write_constants(out, program)
    })
}

/// The part of the listing that holds one kernel, for reading only.
///
/// `name` is the kernel's name or index, or the name of a step that calls it or of an HLO instruction in that step.
pub fn kernel_listing(program: &Program, name: &str) -> Option<String> {
    let has_source = |step: &&Step| step.sources.iter().any(|source| source.hlo_name == name);
    let index = (program.kernels.iter().position(|kernel| kernel.name == name))
        .or_else(|| program.steps.iter().filter(|step| step.name == name).find_map(|step| step.kernel))
        .or_else(|| program.steps.iter().filter(has_source).find_map(|step| step.kernel))
        .or_else(|| name.parse().ok())?;
    let (start, end) = program.kernels.get(index)?.range();
    Some(written(|out| Printer::new(program).write_code(out, start..end)).trim_start().to_owned())
}

fn written(write: impl FnOnce(&mut String) -> fmt::Result) -> String {
    let mut text = String::new();
    write(&mut text).expect("writing to a string cannot fail");
    text
}

fn write_header(out: &mut String, program: &Program) -> fmt::Result {
    writeln!(out, ".format {}\n.name {}", program.format as u32, Quoted(&program.name))?;
    write_target(out, &program.target, program.format)?;
    program.pod.iter().try_for_each(|pod| write_pod(out, pod))?;
    for (directive, buffers) in [("parameter", &program.parameters), ("result", &program.results)] {
        for buffer in buffers {
            write!(out, ".{directive} {} {} at {:#x}", Quoted(&buffer.name), buffer.shape, buffer.hbm_address)?;
            buffer.index_limit.iter().try_for_each(|limit| write!(out, " limit={limit}"))?;
            writeln!(out, "{}", if buffer.is_dense { " dense" } else { "" })?;
        }
    }
    writeln!(out, ".hbm {}\n.boot {}", program.hbm_bytes, program.boot_bundles)?;
    writeln!(out, ".roofline flops={} hbm_bytes={}", program.useful_flops, program.least_hbm_bytes)?;
    for traffic in &program.conditional_traffic {
        write!(out, ".traffic {}", traffic.bytes)?;
        traffic.parts.iter().try_for_each(|parts| write!(out, " parts={parts}"))?;
        traffic.steps.iter().try_for_each(|step| write!(out, " step={step}"))?;
        writeln!(out)?;
    }
    writeln!(out)
}

fn write_pod(out: &mut String, Pod { slice, devices, alike_along, stray_cycles }: &Pod) -> fmt::Result {
    write!(out, ".slice {}{}", slice.shape_name(), if slice.is_twisted { " twisted" } else { "" })?;
    write!(out, " slices={} devices={devices}", slice.count)?;
    alike_along.iter().try_for_each(|axis| write!(out, " alike={axis}"))?;
    if *stray_cycles > 0 {
        write!(out, " stray={stray_cycles}")?;
    }
    writeln!(out)?;
    slice.broken_links.iter().try_for_each(|link| writeln!(out, ".broken \"{link}\""))
}

/// Writes the nearest built-in target, and what differs from it.
fn write_target(out: &mut String, target: &Target, format: Format) -> fmt::Result {
    let changes = |base: &Target| -> Vec<_> { FIGURES.iter().filter(|f| (f.get)(base) != (f.get)(target)).collect() };
    let base = Target::bases(format).into_iter().min_by_key(|base| changes(base).len()).unwrap_or_default();
    writeln!(out, ".target {}", base.name)?;
    if base.name != target.name {
        writeln!(out, ".set name {}", Quoted(&target.name))?;
    }
    changes(&base).iter().try_for_each(|figure| writeln!(out, ".set {} {}", figure.name, (figure.get)(target)))
}

fn write_constants(out: &mut String, program: &Program) -> fmt::Result {
    for constant in &program.constants {
        writeln!(out, "\n.constant {:#x}  // {} bytes", constant.hbm_address, constant.bytes.len())?;
        for line in constant.bytes.chunks(CONSTANT_BYTES_PER_LINE) {
            writeln!(out, ".bytes \"{}\"", hex::encode(line))?;
        }
    }
    Ok(())
}

/// Which kernels, steps or loops open and close at each address, as the code is written from first to last.
struct Marks<'a, T> {
    items: &'a [T],
    /// Indices of those still to open, the next one last.
    waiting: Vec<usize>,
    open: Vec<usize>,
    /// The index that the assembler gives the next one unless it is told.
    opened: usize,
}

impl<'a, T: CodeRange> Marks<'a, T> {
    fn new(items: &'a [T], code: &Range<u32>) -> Self {
        let inside = |&index: &usize| code.start <= items[index].range().0 && items[index].range().1 <= code.end;
        let mut waiting: Vec<usize> = (0..items.len()).filter(inside).collect();
        waiting.sort_by_key(|&index| Reverse((items[index].range().0, index)));
        let opened = items.iter().filter(|item| item.range().0 < code.start).count();
        Marks { items, waiting, open: Vec::new(), opened }
    }

    fn close(&mut self, out: &mut String, address: u32) -> fmt::Result {
        while let Some(position) = self.open.iter().rposition(|&index| self.items[index].range().1 == address) {
            match self.open.remove(position) {
                _ if position == self.open.len() => writeln!(out, ".end{}", T::KIND)?,
                index => writeln!(out, ".end{} index={index}", T::KIND)?,
            }
        }
        Ok(())
    }

    /// Calls `header` for each one that starts here, with its index and the text that gives that index, if needed.
    fn open(
        &mut self,
        out: &mut String,
        address: u32,
        header: impl Fn(&mut String, usize, &str) -> fmt::Result,
    ) -> fmt::Result {
        while let Some(index) = self.waiting.pop_if(|index| self.items[*index].range().0 == address) {
            header(out, index, &if index == self.opened { String::new() } else { format!(" index={index}") })?;
            self.opened += 1;
            self.open.push(index);
            self.close(out, address)?;
        }
        Ok(())
    }
}

struct Printer<'a> {
    program: &'a Program,
    labels: HashMap<u32, String>,
    notes: HashMap<u32, Vec<&'a str>>,
    /// The steps that call each kernel.
    callers: HashMap<usize, Vec<&'a Step>>,
}

/// The code address that this operand of an instruction at `address` names.
fn destination(instruction: &Instruction, operand: usize, address: u32) -> Option<u32> {
    let (_, origin) = code_operand(instruction.opcode, address).filter(|&(index, _)| index == operand)?;
    Some(origin.wrapping_add(instruction.operands[operand].as_immediate()?))
}

impl<'a> Printer<'a> {
    fn new(program: &'a Program) -> Self {
        let mut labels = HashMap::new();
        labels.extend(program.loops.iter().enumerate().map(|(index, each)| (each.start, format!("loop.{index}"))));
        labels.extend(program.kernels.iter().enumerate().map(|(index, each)| (each.start, format!("kernel.{index}"))));
        for (address, bundle) in (0..).zip(&program.code) {
            for instruction in bundle.instructions() {
                if let Some((operand, _)) = code_operand(instruction.opcode, address)
                    && let Some(to) = destination(instruction, operand, address)
                    && to as usize <= program.code.len()
                {
                    labels.entry(to).or_insert_with(|| format!("L{to:04x}"));
                }
            }
        }
        let mut printer = Printer { program, labels, notes: HashMap::new(), callers: HashMap::new() };
        for note in &program.notes {
            printer.notes.entry(note.address).or_default().push(&note.text);
        }
        for (kernel, step) in program.steps.iter().filter_map(|step| Some((step.kernel?, step))) {
            printer.callers.entry(kernel).or_default().push(step);
        }
        printer
    }

    fn write_code(&self, out: &mut String, code: Range<u32>) -> fmt::Result {
        let mut kernels = Marks::new(&self.program.kernels, &code);
        let mut steps = Marks::new(&self.program.steps, &code);
        let mut loops = Marks::new(&self.program.loops, &code);
        for address in code.start..=code.end {
            loops.close(out, address)?;
            steps.close(out, address)?;
            kernels.close(out, address)?;
            kernels.open(out, address, |out, index, _| self.write_kernel_header(out, index))?;
            steps.open(out, address, |out, index, suffix| self.write_step_header(out, index, suffix))?;
            loops.open(out, address, |out, index, suffix| self.write_loop_header(out, index, suffix))?;
            let is_ours = address < code.end || address as usize == self.program.code.len();
            if let Some(label) = self.labels.get(&address).filter(|_| is_ours) {
                writeln!(out, "{label}:")?;
            }
            if address < code.end {
                self.write_bundle_line(out, address)?;
            }
        }
        Ok(())
    }

    fn write_bundle_line(&self, out: &mut String, address: u32) -> fmt::Result {
        let Some(bundle) = self.program.code.get(address as usize) else { return Ok(()) };
        write!(out, "  {address:#06x}  ")?;
        write_bundle(out, bundle, |instruction, operand| {
            self.labels.get(&destination(instruction, operand, address)?).map(String::as_str)
        })?;
        for note in self.notes.get(&address).into_iter().flatten() {
            write!(out, "  {}", Quoted(note))?;
        }
        out.write_char('\n')
    }

    fn write_kernel_header(&self, out: &mut String, index: usize) -> fmt::Result {
        let kernel = &self.program.kernels[index];
        let callers = self.callers.get(&index).map_or(&[][..], Vec::as_slice);
        write!(out, "\n.kernel {} index={index}", Quoted(&kernel.name))?;
        writeln!(out, "  // {} bundles, called from {} step(s)", kernel.length, callers.len())?;
        for source in callers.iter().take(1).flat_map(|step| &step.sources) {
            write_source(out, "// from", source)?;
        }
        kernel.description.iter().try_for_each(|line| writeln!(out, ".describe {}", Quoted(line)))?;
        for Stage { offset, length, purpose, steers } in &kernel.stages {
            let mark = if *steers { " steers" } else { "" };
            writeln!(out, ".stage {} offset={offset} length={length}{mark}", Quoted(purpose))?;
        }
        Ok(())
    }

    fn write_step_header(&self, out: &mut String, index: usize, suffix: &str) -> fmt::Result {
        let step = &self.program.steps[index];
        write!(out, "\n.step {}", Quoted(&step.name))?;
        if let Some(kernel) = step.kernel {
            write!(out, " kernel={kernel}")?;
        }
        write_work(out, step)?;
        step.counted_by.iter().try_for_each(|other| write!(out, " per={other}"))?;
        step.helps.iter().try_for_each(|other| write!(out, " helps={other}"))?;
        write!(out, " hbm_live={} vmem_live={}", step.hbm_live_bytes, step.vmem_live_bytes)?;
        step.main_source.iter().try_for_each(|source| write!(out, " main_source={source}"))?;
        out.write_str(if step.is_pallas { " pallas" } else { "" })?;
        writeln!(out, "{}{suffix}", if step.steers { " steers" } else { "" })?;
        step.sources.iter().try_for_each(|source| write_source(out, ".source", source))?;
        for sources in &step.stage_sources {
            out.write_str(".stagesources")?;
            sources.iter().try_for_each(|source| write!(out, " {source}"))?;
            writeln!(out)?;
        }
        for Array { name, space, address, words, sources } in &step.arrays {
            write!(out, ".array {} {} {address:#x} words={words}", Quoted(name), space.name())?;
            sources.iter().try_for_each(|source| write!(out, " {source}"))?;
            writeln!(out)?;
        }
        step.indices.iter().try_for_each(|indices| write_indices(out, indices))
    }

    fn write_loop_header(&self, out: &mut String, index: usize, suffix: &str) -> fmt::Result {
        let repeated = &self.program.loops[index];
        let (trips, interval) = (repeated.trips, repeated.initiation_interval);
        writeln!(out, ".loop trips={trips} interval={interval} limiter={}{suffix}", Quoted(&repeated.limiter))
    }
}

fn write_work(out: &mut String, step: &Step) -> fmt::Result {
    let work = step.work;
    write!(out, " flops={}", work.flops)?;
    match work.int8_flops {
        0 if !step.is_int8_without_flops => {}
        all if all == work.flops => out.write_str(" int8")?,
        part => write!(out, " int8_flops={part}")?,
    }
    let counts = [("fp8_flops", work.fp8_flops), ("vector", work.vector_operations), ("eup", work.eup_operations)];
    counts.into_iter().filter(|&(_, count)| count > 0).try_for_each(|(key, count)| write!(out, " {key}={count}"))
}

fn write_indices(out: &mut String, indices: &Indices) -> fmt::Result {
    write!(out, ".indices {} {:#x}", indices.space.name(), indices.address)?;
    indices.axes.iter().try_for_each(|(count, stride)| write!(out, " count={count} stride={stride}"))?;
    write_source(out, &format!(" limit={} multiple={}", indices.limit, indices.multiple), &indices.source)
}

fn write_source(out: &mut String, prefix: &str, source: &Source) -> fmt::Result {
    write!(out, "{prefix} {} line={}", Quoted(&source.hlo_name), source.hlo_line)?;
    if let Some(python) = &source.python {
        write!(out, " python={}", Quoted(python))?;
    }
    if let Some(op_name) = &source.op_name {
        write!(out, " op={}", Quoted(op_name))?;
    }
    out.write_char('\n')
}
