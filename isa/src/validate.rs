//! The checks that every loaded or assembled program has passed, so that its users can trust its ranges.

use tpuc_tensor::ensure_memory;

use crate::{Buffer, Bundle, Format, Indices, Instruction, Kernel, MxuFamily, Program, ROW_BYTES, Step};

/// The most dimensions that a parameter or result may have.
const MAX_RANK: usize = 256;
const MAX_BUNDLES: usize = 1 << 24;
/// The most kernels, steps or loops that may hold one bundle.
pub(crate) const MAX_NESTING: usize = 256;

/// A program whose parts do not fit each other or its target.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct InvalidProgram {
    /// The code address of the bundle to blame, if there is one.
    pub address: Option<u32>,
    pub message: String,
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<(), InvalidProgram> {
    if holds { Ok(()) } else { Err(InvalidProgram { address: None, message: message() }) }
}

fn check_length(bundles: usize) -> Result<(), InvalidProgram> {
    require(bundles <= MAX_BUNDLES, || format!("the program is too large: the limit is {MAX_BUNDLES} bundles"))
}

/// Whether a program of so many bundles and instructions may be loaded, and the host has the memory for it.
pub(crate) fn check_room(bundles: usize, instructions: usize) -> Result<(), InvalidProgram> {
    check_length(bundles)?;
    ensure_memory(bundles * size_of::<Bundle>() + instructions * size_of::<Instruction>())
        .map_err(|error| InvalidProgram { address: None, message: format!("the program is {error}") })
}

fn has_orderly_stages(kernel: &Kernel) -> bool {
    let ends = kernel.stages.iter().flat_map(|stage| [stage.offset, stage.offset.saturating_add(stage.length)]);
    ends.chain([kernel.length]).is_sorted()
}

impl Program {
    /// Checks that the target is valid and has every slot and unit that the code uses, that all data lies in HBM, and
    /// that the source map lies in the code. Timing is left to [`verify`](crate::verify()).
    pub fn validate(&self) -> Result<(), InvalidProgram> {
        self.target.validate().map_err(|error| InvalidProgram { address: None, message: error.message })?;
        if let Some(pod) = &self.pod {
            pod.topology(&self.target).map_err(|error| InvalidProgram { address: None, message: error.to_string() })?;
        }
        self.validate_data()?;
        self.validate_code()?;
        self.validate_source_map()?;
        require(self.format > Format::One || self.fits_format_1(), || {
            "the program has fields that format 1 has no room for, so it needs `.format 2`".to_owned()
        })
    }

    fn fits_format_1(&self) -> bool {
        let step_fits = |step: &Step| {
            [0, step.work.flops].contains(&step.work.int8_flops)
                && (step.work.fp8_flops, step.work.vector_operations, step.work.eup_operations) == (0, 0, 0)
                && step.counted_by.is_none()
                && step.helps.is_none()
                && !step.steers
                && !step.is_pallas
                && step.indices.is_empty()
                && step.main_source.is_none()
                && step.stage_sources.is_empty()
                && step.arrays.is_empty()
                && step.sources.iter().all(|source| source.op_name.is_none())
        };
        let buffer_fits = |buffer: &Buffer| buffer.index_limit.is_none() && !buffer.is_dense;
        self.target == self.target.clone().into_format_1()
            && self.conditional_traffic.is_empty()
            && self.pod.is_none()
            && self.parameters.iter().chain(&self.results).all(buffer_fits)
            && self.kernels.iter().all(|kernel| kernel.stages.is_empty())
            && self.steps.iter().all(step_fits)
    }

    fn validate_data(&self) -> Result<(), InvalidProgram> {
        let (used, capacity) = (self.hbm_bytes, self.target.hbm_bytes() * self.cores_per_device() as u64);
        require(used <= capacity, || format!("the program uses {used} bytes of HBM, and its target has {capacity}"))?;
        let placed = |what: &str, address: u64, bytes: usize, alignment: u64| {
            require(address.is_multiple_of(alignment), || {
                format!("{what} is at address {address}, which is not a multiple of {alignment}")
            })?;
            require(address.saturating_add(bytes as u64) <= used, || {
                format!("{what}, {bytes} bytes at address {address}, lies outside the program's {used} bytes of HBM")
            })
        };
        for (kind, buffers) in [("parameter", &self.parameters), ("result", &self.results)] {
            for (index, buffer) in buffers.iter().enumerate() {
                let what = format!("{kind} {index}");
                require(buffer.shape.rank() <= MAX_RANK, || format!("{what} has more than {MAX_RANK} dimensions"))?;
                placed(&what, buffer.hbm_address, buffer.layout().bytes, ROW_BYTES as u64)?;
            }
        }
        for (index, constant) in self.constants.iter().enumerate() {
            placed(&format!("constant {index}"), constant.hbm_address, constant.bytes.len(), 4)?;
        }
        Ok(())
    }

    fn validate_code(&self) -> Result<(), InvalidProgram> {
        let (length, boot, imem) = (self.code.len(), self.boot_bundles, self.target.imem_bundles);
        require(length > 0, || "the program has no bundles".to_owned())?;
        check_length(length)?;
        require(boot as usize <= length && boot <= imem, || {
            format!("{boot} bundles are to be loaded at the start, but the code has {length} and IMEM holds {imem}")
        })?;
        for (address, bundle) in (0..).zip(&self.code) {
            self.validate_bundle(bundle).map_err(|problem| InvalidProgram {
                address: Some(address),
                message: format!("bundle {address:#06x} {problem}"),
            })?;
        }
        Ok(())
    }

    fn validate_bundle(&self, bundle: &Bundle) -> Result<(), String> {
        bundle.fit(self.target.shape()).map_err(|error| format!("does not fit: {error}"))?;
        for instruction in bundle.instructions() {
            if let Some(unit) = instruction.opcode.numbered_unit()
                && u32::from(instruction.unit) >= self.target.units(unit)
            {
                let (count, name) = (self.target.units(unit), unit.name().to_uppercase());
                return Err(format!("has `{instruction}`, but the target has {count} {name}(s)"));
            }
            if instruction.opcode.needs_a_slice() && self.pod.is_none() {
                return Err(format!("has `{instruction}`, but the program has no `.slice`"));
            }
            let takes_fp8 = instruction.opcode.mxu_input().is_some_and(|input| input.family() == MxuFamily::Fp8);
            if takes_fp8 && !self.target.multiplies_fp8() {
                return Err(format!("has `{instruction}`, but the target's MXUs take no fp8"));
            }
        }
        Ok(())
    }

    fn validate_source_map(&self) -> Result<(), InvalidProgram> {
        self.validate_ranges("kernel", self.kernels.iter().map(|each| (each.start, each.length)))?;
        self.validate_ranges("step", self.steps.iter().map(|each| (each.start, each.length)))?;
        self.validate_ranges("loop", self.loops.iter().map(|each| (each.start, each.length)))?;
        for (index, kernel) in self.kernels.iter().enumerate() {
            require(has_orderly_stages(kernel), || {
                format!("kernel {index} has stages that overlap, are out of order, or lie outside it")
            })?;
        }
        for (index, step) in self.steps.iter().enumerate() {
            self.validate_step(index, step)?;
        }
        let mut named_steps = self.conditional_traffic.iter().flat_map(|traffic| &traffic.steps);
        require(named_steps.all(|&step| step < self.steps.len()), || {
            "conditional traffic names a step that the program does not have".to_owned()
        })?;
        self.notes.iter().enumerate().try_for_each(|(index, note)| self.validate_range("note", index, note.address, 1))
    }

    fn validate_step(&self, index: usize, step: &Step) -> Result<(), InvalidProgram> {
        let of_arrays = step.arrays.iter().flat_map(|array| &array.sources);
        let mut named_sources = step.main_source.iter().chain(step.stage_sources.iter().flatten()).chain(of_arrays);
        require(named_sources.all(|&source| source < step.sources.len()), || {
            format!("step {index} names a source that it does not have")
        })?;
        require(step.kernel.is_none_or(|kernel| kernel < self.kernels.len()), || {
            format!("step {index} names a kernel that the program does not have")
        })?;
        require(step.helps.is_none_or(|other| other < self.steps.len()), || {
            format!("step {index} helps a step that the program does not have")
        })?;
        require(step.counted_by.is_none_or(|other| other < self.steps.len()), || {
            format!("step {index} counts its work by a step that the program does not have")
        })?;
        let beyond_int8 = step.work.flops.checked_sub(step.work.int8_flops);
        require(beyond_int8.is_some_and(|rest| step.work.fp8_flops <= rest), || {
            format!("step {index} has more FLOPs on int8 and fp8 than it has in all")
        })?;
        require(step.indices.iter().all(|indices| self.holds(indices) && indices.multiple > 0), || {
            format!("step {index} has indices that overlap, lie outside their memory, or are multiples of 0")
        })
    }

    /// Whether the indices lie in their memory, with each dimension stepping over all of those within it.
    fn holds(&self, indices: &Indices) -> bool {
        let mut span = 1u64;
        for &(count, stride) in indices.axes.iter().rev() {
            if count == 0 || stride < span {
                return false;
            }
            span = span.saturating_add(stride.saturating_mul(u64::from(count) - 1));
        }
        indices.axes.len() <= MAX_RANK && indices.address.saturating_add(span) <= self.words_of(indices.space)
    }

    fn validate_range(&self, what: &str, index: usize, start: u32, length: u32) -> Result<(), InvalidProgram> {
        require(u64::from(start) + u64::from(length) <= self.code.len() as u64, || {
            format!("{what} {index}, {length} bundle(s) at {start:#06x}, lies outside the code")
        })
    }

    fn validate_ranges(&self, what: &str, ranges: impl Iterator<Item = (u32, u32)>) -> Result<(), InvalidProgram> {
        let (mut starts, mut ends) = (Vec::new(), Vec::new());
        for (index, (start, length)) in ranges.enumerate() {
            self.validate_range(what, index, start, length)?;
            starts.push(start);
            ends.push(start + length);
        }
        starts.sort_unstable();
        ends.sort_unstable();
        // By the time that a range starts, all but a few of the earlier ones must have ended.
        let is_shallow = starts.iter().skip(MAX_NESTING).zip(ends).all(|(&start, end)| end <= start);
        require(is_shallow, || format!("{what}s are nested too deeply: the limit is {MAX_NESTING}"))
    }
}
