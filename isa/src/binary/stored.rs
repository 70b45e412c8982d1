//! How each part of a program is laid out in the file. One list of fields serves writing and reading.
//!
//! From format 2 on, a record ends in an *extension*: a length, and further fields. A reader gives a field that is
//! not there its default, and skips those that it does not know, so a field can be added without a new format.

use tpuc_tensor::{ElementType, Shape};

use super::BinaryError;
use crate::descriptor::Space;
use crate::machine::Figure;
use crate::validate::check_room;
use crate::{
    Array, BrokenLink, Buffer, Bundle, BundleShape, ConditionalTraffic, Constant, Format, Indices, Kernel, Loop, Note,
    Pod, Program, Slice, Source, Stage, Step, Target, Work,
};

type Result<T> = std::result::Result<T, BinaryError>;

fn corrupt(problem: impl ToString) -> BinaryError {
    BinaryError::Corrupt(problem.to_string())
}

pub(super) struct Writer {
    pub bytes: Vec<u8>,
    pub format: Format,
    pub shape: BundleShape,
}

impl Writer {
    fn extension(&mut self, write_fields: impl FnOnce(&mut Writer)) {
        if self.format > Format::One {
            let mut fields = Writer { bytes: Vec::new(), ..*self };
            write_fields(&mut fields);
            fields.bytes.write(self);
        }
    }
}

pub(super) struct Reader<'a> {
    /// Those that are still to be read.
    pub bytes: &'a [u8],
    pub format: Format,
    /// That of the target, which comes before any bundle.
    shape: BundleShape,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8], format: Format) -> Reader<'a> {
        Reader { bytes, format, shape: BundleShape::WIDEST }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.bytes.split_off(..count).ok_or_else(|| corrupt("a part of it runs past its end"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|index| bytes[index]))
    }

    fn extension(&mut self) -> Result<Reader<'a>> {
        let length = if self.format > Format::One { usize::read(self)? } else { 0 };
        Ok(Reader { bytes: self.take(length)?, ..*self })
    }

    /// The next field of an extension.
    fn or_default<T: Stored + Default>(&mut self) -> Result<T> {
        if self.bytes.is_empty() { Ok(T::default()) } else { T::read(self) }
    }
}

pub(super) trait Stored: Sized {
    fn write(&self, out: &mut Writer);
    fn read(reader: &mut Reader) -> Result<Self>;

    fn write_list(items: &[Self], out: &mut Writer) {
        items.len().write(out);
        items.iter().for_each(|item| item.write(out));
    }

    /// Grows as it reads, so that a false count cannot claim memory.
    fn read_list(reader: &mut Reader) -> Result<Vec<Self>> {
        (0..usize::read(reader)?).map(|_| Self::read(reader)).collect()
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Stored for $type {
            fn write(&self, out: &mut Writer) {
                out.bytes.extend(self.to_le_bytes());
            }

            fn read(reader: &mut Reader) -> Result<Self> {
                reader.array().map(Self::from_le_bytes)
            }
        }
    )*};
}

/// Each record lists its fields, then after a `+` those of its extension, and last any that are not stored in it.
macro_rules! records {
    ($($type:ident { $($field:ident),* } + { $($added:ident),* } $(but $absent:ident)?;)*) => {$(
        impl Stored for $type {
            fn write(&self, out: &mut Writer) {
                $(self.$field.write(out);)*
                out.extension(|_out| { $(self.$added.write(_out);)* });
            }

            fn read(reader: &mut Reader) -> Result<Self> {
                $(let $field = Stored::read(reader)?;)*
                let _extension = &mut reader.extension()?;
                Ok($type { $($field,)* $($added: _extension.or_default()?,)* $($absent: Default::default())? })
            }
        }
    )*};
}

numbers!(u32, u64, f64);

records! {
    Program {
        target, name, parameters, results, constants, hbm_bytes, useful_flops, least_hbm_bytes, kernels, steps, loops,
        notes, boot_bundles, code
    } + { conditional_traffic, pod } but format;
    Buffer { name, shape, hbm_address } + { index_limit, is_dense };
    Shape { element, dims } + {};
    Constant { hbm_address, bytes } + {};
    Kernel { name, start, length, description } + { stages };
    Stage { offset, length, purpose, steers } + {};
    Array { name, space, address, words } + { sources };
    Source { hlo_name, hlo_line, python } + { op_name };
    Loop { start, length, trips, initiation_interval, limiter } + {};
    Indices { source, space, address, axes, limit, multiple } + {};
    ConditionalTraffic { bytes, steps } + { parts };
    Pod { slice, devices, alike_along, stray_cycles } + {};
    Slice { shape, is_twisted, broken_links, count } + {};
    BrokenLink { chip, axis } + {};
}

/// Format 1 could only say that all of a step's matrix work is on int8.
impl Stored for Step {
    fn write(&self, out: &mut Writer) {
        let Work { flops, int8_flops, fp8_flops, vector_operations, eup_operations } = self.work;
        self.name.write(out);
        self.kernel.write(out);
        (self.start, self.length).write(out);
        self.sources.write(out);
        flops.write(out);
        match out.format {
            Format::One => (int8_flops > 0 || self.is_int8_without_flops).write(out),
            Format::Two => int8_flops.write(out),
        }
        (self.hbm_live_bytes, self.vmem_live_bytes).write(out);
        out.extension(|out| {
            (vector_operations, eup_operations).write(out);
            self.counted_by.write(out);
            self.steers.write(out);
            self.indices.write(out);
            self.main_source.write(out);
            self.stage_sources.write(out);
            self.arrays.write(out);
            fp8_flops.write(out);
            self.helps.write(out);
            self.is_pallas.write(out);
        });
    }

    fn read(reader: &mut Reader) -> Result<Step> {
        let (name, kernel) = Stored::read(reader)?;
        let (start, length) = Stored::read(reader)?;
        let (sources, flops) = Stored::read(reader)?;
        let (int8_flops, is_int8_without_flops) = match reader.format {
            Format::One => bool::read(reader).map(|is_int8| (flops * u64::from(is_int8), is_int8 && flops == 0))?,
            Format::Two => (u64::read(reader)?, false),
        };
        let (hbm_live_bytes, vmem_live_bytes) = Stored::read(reader)?;
        let mut extension = reader.extension()?;
        let (vector_operations, eup_operations) = extension.or_default()?;
        let counted_by = extension.or_default()?;
        let steers = extension.or_default()?;
        let indices = extension.or_default()?;
        let main_source = extension.or_default()?;
        let stage_sources = extension.or_default()?;
        let arrays = extension.or_default()?;
        let fp8_flops = extension.or_default()?;
        let helps = extension.or_default()?;
        let is_pallas = extension.or_default()?;
        Ok(Step {
            name,
            kernel,
            start,
            length,
            sources,
            work: Work { flops, int8_flops, fp8_flops, vector_operations, eup_operations },
            is_int8_without_flops,
            counted_by,
            helps,
            hbm_live_bytes,
            vmem_live_bytes,
            steers,
            indices,
            main_source,
            stage_sources,
            arrays,
            is_pallas,
        })
    }
}

impl<A: Stored, B: Stored> Stored for (A, B) {
    fn write(&self, out: &mut Writer) {
        self.0.write(out);
        self.1.write(out);
    }

    fn read(reader: &mut Reader) -> Result<(A, B)> {
        Ok((A::read(reader)?, B::read(reader)?))
    }
}

impl Stored for Space {
    fn write(&self, out: &mut Writer) {
        self.name().to_owned().write(out);
    }

    fn read(reader: &mut Reader) -> Result<Space> {
        let name = String::read(reader)?;
        Space::from_name(&name).ok_or_else(|| corrupt(format!("{name:?} is not a memory")))
    }
}

impl Stored for u8 {
    fn write(&self, out: &mut Writer) {
        out.bytes.push(*self);
    }

    fn read(reader: &mut Reader) -> Result<u8> {
        reader.array().map(u8::from_le_bytes)
    }

    fn write_list(items: &[u8], out: &mut Writer) {
        items.len().write(out);
        out.bytes.extend_from_slice(items);
    }

    fn read_list(reader: &mut Reader) -> Result<Vec<u8>> {
        let count = usize::read(reader)?;
        reader.take(count).map(<[u8]>::to_vec)
    }
}

impl Stored for usize {
    fn write(&self, out: &mut Writer) {
        (*self as u64).write(out);
    }

    fn read(reader: &mut Reader) -> Result<usize> {
        u64::read(reader)?.try_into().map_err(corrupt)
    }
}

impl Stored for bool {
    fn write(&self, out: &mut Writer) {
        out.bytes.push(u8::from(*self));
    }

    fn read(reader: &mut Reader) -> Result<bool> {
        u8::read(reader)?.try_into().map_err(|_| corrupt("a truth value is neither 0 nor 1"))
    }
}

impl Stored for String {
    fn write(&self, out: &mut Writer) {
        u8::write_list(self.as_bytes(), out);
    }

    fn read(reader: &mut Reader) -> Result<String> {
        String::from_utf8(u8::read_list(reader)?).map_err(|_| corrupt("a name is not UTF-8"))
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn write(&self, out: &mut Writer) {
        T::write_list(self, out);
    }

    fn read(reader: &mut Reader) -> Result<Vec<T>> {
        T::read_list(reader)
    }
}

impl<T: Stored> Stored for Option<T> {
    fn write(&self, out: &mut Writer) {
        self.is_some().write(out);
        self.iter().for_each(|value| value.write(out));
    }

    fn read(reader: &mut Reader) -> Result<Option<T>> {
        bool::read(reader)?.then(|| T::read(reader)).transpose()
    }
}

impl Stored for ElementType {
    fn write(&self, out: &mut Writer) {
        self.name().to_owned().write(out);
    }

    fn read(reader: &mut Reader) -> Result<ElementType> {
        let name = String::read(reader)?;
        ElementType::from_name(&name).ok_or_else(|| corrupt(format!("{name:?} is not an element type")))
    }
}

/// Figures go by name, so that a file keeps opening when targets gain one.
impl Stored for Target {
    fn write(&self, out: &mut Writer) {
        self.name.write(out);
        Figure::all_in(out.format).count().write(out);
        for figure in Figure::all_in(out.format) {
            figure.name.to_owned().write(out);
            (figure.get)(self).write(out);
        }
    }

    fn read(reader: &mut Reader) -> Result<Target> {
        let mut target = Target { name: String::read(reader)?, ..Target::default().into_format_1() };
        for _ in 0..usize::read(reader)? {
            target.set(&String::read(reader)?, f64::read(reader)?).map_err(corrupt)?;
        }
        target.validate().map_err(corrupt)?;
        reader.shape = target.shape();
        Ok(target)
    }
}

impl Stored for Note {
    fn write(&self, out: &mut Writer) {
        self.address.write(out);
        self.text.write(out);
    }

    fn read(reader: &mut Reader) -> Result<Note> {
        Ok(Note { address: u32::read(reader)?, text: String::read(reader)? })
    }

    /// In address order, the only order that a listing can show.
    fn write_list(notes: &[Note], out: &mut Writer) {
        let mut notes: Vec<&Note> = notes.iter().collect();
        notes.sort_by_key(|note| note.address);
        notes.len().write(out);
        notes.iter().for_each(|note| note.write(out));
    }
}

impl Stored for Bundle {
    fn write(&self, out: &mut Writer) {
        self.encode(out.shape, &mut out.bytes);
    }

    fn read(reader: &mut Reader) -> Result<Bundle> {
        let shape = reader.shape;
        Bundle::decode(reader.take(shape.bytes())?, shape).map_err(|error| BinaryError::Bundle { address: 0, error })
    }

    fn read_list(reader: &mut Reader) -> Result<Vec<Bundle>> {
        let place = |address, error| match error {
            BinaryError::Bundle { error, .. } => BinaryError::Bundle { address, error },
            other => other,
        };
        let count = usize::read(reader)?;
        let present = count.min(reader.bytes.len() / reader.shape.bytes());
        check_room(present, present * reader.shape.all_slots()).map_err(BinaryError::Invalid)?;
        (0..count).map(|address| Bundle::read(reader).map_err(|error| place(address, error))).collect()
    }
}
