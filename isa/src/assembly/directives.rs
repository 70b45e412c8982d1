//! The directives, which carry all of a program but its bundles.

use std::collections::BTreeMap;

use tpuc_tensor::{ElementType, Shape};

use super::cursor::{Cursor, Result, excerpt};
use super::target_lines::TargetLines;
use crate::descriptor::Space;
use crate::validate::MAX_NESTING;
use crate::{
    Array, Buffer, ConditionalTraffic, Constant, Format, Indices, Kernel, Loop, Pod, Program, ROW_BYTES, Slice, Source,
    Stage, Step, Work,
};

/// A program that is being assembled.
#[derive(Default)]
pub(super) struct Builder {
    pub program: Program,
    kernels: Ranges<Kernel>,
    steps: Ranges<Step>,
    loops: Ranges<Loop>,
    target: TargetLines,
    hbm_bytes: Option<u64>,
    boot_bundles: Option<u32>,
    /// The first HBM address above all the data so far.
    data_end: u64,
}

impl Builder {
    pub fn directive(&mut self, cursor: &mut Cursor) -> Result<()> {
        let here = self.program.code.len() as u32;
        match cursor.parsed("a directive", Some)? {
            ".format" => self.program.format = parse_format(cursor)?,
            ".name" => self.program.name = cursor.text()?,
            ".target" => self.target.name_base(cursor)?,
            ".set" => self.target.set(cursor)?,
            ".slice" => self.program.pod = Some(parse_pod(cursor)?),
            ".broken" => {
                let pod = self.program.pod.as_mut().ok_or("`.broken` must follow a `.slice`")?;
                pod.slice.broken_links.push(cursor.text()?.parse().map_err(|error| format!("{error}"))?);
            }
            ".hbm" => self.hbm_bytes = Some(cursor.number()?),
            ".boot" => self.boot_bundles = Some(cursor.number()?),
            ".roofline" => {
                self.program.useful_flops = cursor.keyed_number("flops")?.unwrap_or(0);
                self.program.least_hbm_bytes = cursor.keyed_number("hbm_bytes")?.unwrap_or(0);
            }
            ".traffic" => self.program.conditional_traffic.push(parse_traffic(cursor)?),
            ".parameter" => self.buffer(cursor).map(|buffer| self.program.parameters.push(buffer))?,
            ".result" => self.buffer(cursor).map(|buffer| self.program.results.push(buffer))?,
            ".constant" => {
                self.program.constants.push(Constant { hbm_address: cursor.number()?, bytes: Vec::new() });
                self.constant_bytes(cursor)?;
            }
            ".bytes" => self.constant_bytes(cursor)?,
            ".kernel" => self.kernels.open(Kernel { name: cursor.text()?, ..Kernel::default() }, here, cursor)?,
            ".describe" => self.kernels.innermost()?.description.push(cursor.text()?),
            ".stage" => self.kernels.innermost()?.stages.push(parse_stage(cursor)?),
            ".endkernel" => self.kernels.close(here, cursor)?,
            ".step" => self.steps.open(parse_step(cursor)?, here, cursor)?,
            ".source" => self.steps.innermost()?.sources.push(parse_source(cursor)?),
            ".indices" => self.steps.innermost()?.indices.push(parse_indices(cursor)?),
            ".stagesources" => self.steps.innermost()?.stage_sources.push(parse_numbers(cursor)?),
            ".array" => self.steps.innermost()?.arrays.push(parse_array(cursor)?),
            ".endstep" => self.steps.close(here, cursor)?,
            ".loop" => self.loops.open(parse_loop(cursor)?, here, cursor)?,
            ".endloop" => self.loops.close(here, cursor)?,
            other => return Err(format!("there is no directive `{}`", excerpt(other))),
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Program> {
        let mut program = self.program;
        program.target = self.target.finish(program.format)?;
        if let Some(pod) = program.pod.as_mut().filter(|pod| pod.devices == 0) {
            pod.devices = pod.slice.chips().saturating_mul(program.target.devices_per_chip());
        }
        program.kernels = self.kernels.finish()?;
        program.steps = self.steps.finish()?;
        program.steps.iter_mut().for_each(|step| step.is_int8_without_flops &= program.format == Format::One);
        program.loops = self.loops.finish()?;
        program.hbm_bytes = self.hbm_bytes.unwrap_or(self.data_end);
        program.boot_bundles = self.boot_bundles.unwrap_or(program.target.imem_bundles.min(program.code.len() as u32));
        Ok(program)
    }

    fn buffer(&mut self, cursor: &mut Cursor) -> Result<Buffer> {
        let (name, shape) = (cursor.text()?, parse_shape(cursor)?);
        let hbm_address = cursor.keyed_number("at")?.unwrap_or(self.data_end);
        let index_limit = cursor.keyed_number("limit")?;
        let buffer = Buffer { name, shape, hbm_address, index_limit, is_dense: cursor.key("dense") };
        self.occupy(hbm_address, buffer.layout().bytes);
        Ok(buffer)
    }

    fn constant_bytes(&mut self, cursor: &mut Cursor) -> Result<()> {
        let constant = self.program.constants.last_mut().ok_or("`.bytes` must follow a `.constant`")?;
        while cursor.peek().is_some() {
            constant
                .bytes
                .extend(hex::decode(cursor.text()?).map_err(|_| "expected two hexadecimal digits for each byte")?);
        }
        let (address, bytes) = (constant.hbm_address, constant.bytes.len());
        self.occupy(address, bytes);
        Ok(())
    }

    fn occupy(&mut self, address: u64, bytes: usize) {
        let end = address.saturating_add(bytes as u64).checked_next_multiple_of(ROW_BYTES as u64);
        self.data_end = self.data_end.max(end.unwrap_or(u64::MAX));
    }
}

fn parse_format(cursor: &mut Cursor) -> Result<Format> {
    let (number, newest) = (cursor.number()?, Format::NEWEST as u32);
    Format::numbered(number)
        .ok_or_else(|| format!("the listing has format {number}, and this tpuc reads formats 1 to {newest}"))
}

/// Without `devices=` the count is 0, for which [`Builder::finish`] takes all that the slice has on the target.
fn parse_pod(cursor: &mut Cursor) -> Result<Pod> {
    let mut slice: Slice = cursor.text()?.parse().map_err(|error| format!("{error}"))?;
    slice.is_twisted = cursor.key("twisted");
    slice.count = cursor.keyed_number("slices")?.unwrap_or(1);
    let devices = cursor.keyed_number("devices")?.unwrap_or(0);
    let mut pod = Pod { slice, devices, alike_along: Vec::new(), stray_cycles: 0 };
    while let Some(axis) = cursor.keyed_number("alike")? {
        pod.alike_along.push(axis);
    }
    pod.stray_cycles = cursor.keyed_number("stray")?.unwrap_or(0);
    Ok(pod)
}

fn parse_traffic(cursor: &mut Cursor) -> Result<ConditionalTraffic> {
    let (bytes, parts) = (cursor.number()?, cursor.keyed_number("parts")?);
    let mut traffic = ConditionalTraffic { bytes, steps: Vec::new(), parts };
    while let Some(step) = cursor.keyed_number("step")? {
        traffic.steps.push(step);
    }
    Ok(traffic)
}

fn parse_shape(cursor: &mut Cursor) -> Result<Shape> {
    let element = cursor.parsed("a shape such as `f32[8,128]`", ElementType::from_name)?;
    cursor.expect("[")?;
    let mut dims = Vec::new();
    while !cursor.eat("]") {
        if !dims.is_empty() {
            cursor.expect(",")?;
        }
        dims.push(cursor.number()?);
    }
    Ok(Shape { element, dims })
}

fn parse_space(cursor: &mut Cursor) -> Result<Space> {
    cursor.parsed("`hbm`, `cmem`, `vmem` or `smem`", Space::from_name)
}

fn parse_step(cursor: &mut Cursor) -> Result<Step> {
    let (name, kernel) = (cursor.text()?, cursor.keyed_number("kernel")?);
    let (flops, is_int8) = (cursor.keyed_number("flops")?.unwrap_or(0), cursor.key("int8"));
    let work = Work {
        flops,
        int8_flops: if is_int8 { flops } else { cursor.keyed_number("int8_flops")?.unwrap_or(0) },
        fp8_flops: cursor.keyed_number("fp8_flops")?.unwrap_or(0),
        vector_operations: cursor.keyed_number("vector")?.unwrap_or(0),
        eup_operations: cursor.keyed_number("eup")?.unwrap_or(0),
    };
    Ok(Step {
        name,
        kernel,
        work,
        is_int8_without_flops: is_int8 && flops == 0,
        counted_by: cursor.keyed_number("per")?,
        helps: cursor.keyed_number("helps")?,
        hbm_live_bytes: cursor.keyed_number("hbm_live")?.unwrap_or(0),
        vmem_live_bytes: cursor.keyed_number("vmem_live")?.unwrap_or(0),
        main_source: cursor.keyed_number("main_source")?,
        is_pallas: cursor.key("pallas"),
        steers: cursor.key("steers"),
        ..Step::default()
    })
}

fn parse_indices(cursor: &mut Cursor) -> Result<Indices> {
    let space = parse_space(cursor)?;
    let address = cursor.number()?;
    let mut axes = Vec::new();
    while let Some(count) = cursor.keyed_number("count")? {
        axes.push((count, cursor.keyed_number("stride")?.unwrap_or(1)));
    }
    let limit = cursor.keyed_number("limit")?.ok_or_else(|| cursor.expected("`limit=`"))?;
    let multiple = cursor.keyed_number("multiple")?.unwrap_or(1);
    Ok(Indices { source: parse_source(cursor)?, space, address, axes, limit, multiple })
}

fn parse_source(cursor: &mut Cursor) -> Result<Source> {
    Ok(Source {
        hlo_name: cursor.text()?,
        hlo_line: cursor.keyed_number("line")?.unwrap_or(0),
        python: cursor.keyed_text("python")?,
        op_name: cursor.keyed_text("op")?,
    })
}

fn parse_stage(cursor: &mut Cursor) -> Result<Stage> {
    Ok(Stage {
        purpose: cursor.text()?,
        offset: cursor.keyed_number("offset")?.unwrap_or(0),
        length: cursor.keyed_number("length")?.unwrap_or(0),
        steers: cursor.key("steers"),
    })
}

fn parse_numbers(cursor: &mut Cursor) -> Result<Vec<usize>> {
    let mut numbers = Vec::new();
    while cursor.peek().is_some() {
        numbers.push(cursor.number()?);
    }
    Ok(numbers)
}

fn parse_array(cursor: &mut Cursor) -> Result<Array> {
    Ok(Array {
        name: cursor.text()?,
        space: parse_space(cursor)?,
        address: cursor.number()?,
        words: cursor.keyed_number("words")?.unwrap_or(0),
        sources: parse_numbers(cursor)?,
    })
}

fn parse_loop(cursor: &mut Cursor) -> Result<Loop> {
    Ok(Loop {
        trips: cursor.keyed_number("trips")?.unwrap_or(0),
        initiation_interval: cursor.keyed_number("interval")?.unwrap_or(0),
        limiter: cursor.keyed_text("limiter")?.unwrap_or_default(),
        ..Loop::default()
    })
}

/// A part of the source map that covers a range of the code.
pub(super) trait CodeRange {
    /// The directive that opens it, without the dot.
    const KIND: &'static str;
    fn range(&self) -> (u32, u32);
    fn set_range(&mut self, start: u32, end: u32);
}

macro_rules! code_ranges {
    ($($type:ty => $kind:literal),*) => {$(
        impl CodeRange for $type {
            const KIND: &'static str = $kind;

            fn range(&self) -> (u32, u32) {
                (self.start, self.start.saturating_add(self.length))
            }

            fn set_range(&mut self, start: u32, end: u32) {
                (self.start, self.length) = (start, end - start);
            }
        }
    )*};
}

code_ranges!(Kernel => "kernel", Step => "step", Loop => "loop");

/// The kernels, steps or loops met so far, by their index in the program.
#[derive(Default)]
struct Ranges<T> {
    items: BTreeMap<usize, T>,
    open: Vec<usize>,
}

impl<T: CodeRange> Ranges<T> {
    fn open(&mut self, mut item: T, here: u32, cursor: &mut Cursor) -> Result<()> {
        let index = cursor.keyed_number("index")?.unwrap_or(self.items.len());
        // One level more is let through, as an empty range holds no bundle. `Program::validate` has the exact test.
        if self.open.len() > MAX_NESTING {
            return Err(format!("{}s are nested too deeply: the limit is {MAX_NESTING}", T::KIND));
        }
        item.set_range(here, here);
        self.open.push(index);
        self.items.insert(index, item).map_or(Ok(()), |_| Err(format!("there is a {} {index} already", T::KIND)))
    }

    fn innermost(&mut self) -> Result<&mut T> {
        self.open.last().and_then(|index| self.items.get_mut(index)).ok_or_else(|| format!("no `.{}` is open", T::KIND))
    }

    fn close(&mut self, here: u32, cursor: &mut Cursor) -> Result<()> {
        if let Some(index) = cursor.keyed_number::<usize>("index")? {
            let position = self.open.iter().rposition(|&open| open == index);
            let position = position.ok_or_else(|| format!("{} {index} is not open", T::KIND))?;
            self.open[position..].rotate_left(1);
        }
        let item = self.innermost()?;
        item.set_range(item.range().0, here);
        self.open.pop();
        Ok(())
    }

    fn finish(self) -> Result<Vec<T>> {
        if let Some(index) = self.open.last() {
            return Err(format!("{0} {index} has no `.end{0}`", T::KIND));
        }
        match (0..self.items.len()).find(|index| !self.items.contains_key(index)) {
            Some(missing) => Err(format!("there is no {} with index {missing}, though higher ones are used", T::KIND)),
            None => Ok(self.items.into_values().collect()),
        }
    }
}
