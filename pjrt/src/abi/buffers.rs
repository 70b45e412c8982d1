//! Buffers, and copies to and from the host.

use std::ffi::c_void;
use std::sync::Arc;

use tpuc::internal::Tiled;

use super::client::Client;
use super::devices::{Device, Memory};
use super::elements;
use super::errors::{Event, PjrtError, READY, guarded};
use super::values::{Both, Given, Handle, Header, Lent, List, Uncounted};
use crate::buffer::Buffer;
use crate::error::{Code, Result};

/// `PJRT_Buffer`: a buffer, with the answers that the caller may borrow from it.
pub struct PjrtBuffer {
    pub buffer: Buffer,
    device: &'static Device,
    element: i32,
    dims: Vec<i64>,
    minor_to_major: Vec<i64>,
}

impl PjrtBuffer {
    pub fn new(buffer: Buffer, device: &'static Device, element: i32) -> Box<PjrtBuffer> {
        let is_a_token = element == elements::number_of("token");
        let dims: Vec<i64> = buffer.shape.dims().iter().filter(|_| !is_a_token).map(|&size| size as i64).collect();
        let minor_to_major = (0..dims.len() as i64).rev().collect();
        Box::new(PjrtBuffer { buffer, device, element, dims, minor_to_major })
    }

    fn copied_to(&self, device: &'static Device) -> Result<Box<PjrtBuffer>> {
        Ok(PjrtBuffer::new(self.buffer.copied_to(&device.hbm)?, device, self.element))
    }
}

/// `PJRT_Buffer_MemoryLayout`. Tiles are the device's own affair, so every buffer is said to be row-major.
#[repr(C)]
struct Layout<Order> {
    header: Header,
    header_of_tiles: Header,
    minor_to_major: Order,
    tiles: [usize; 3],
    has_strides: i32,
}

/// Copies elements that lie at any strides, in row-major order.
///
/// # Safety
/// Each of the elements must be readable.
unsafe fn gather(first: *const u8, dims: &[i64], strides: &[i64], into: &mut [u8]) {
    if into.is_empty() {
        return;
    }
    let element_bytes = into.len() as i64 / dims.iter().product::<i64>();
    let runs_on = |run: i64, (&size, &stride): (&i64, &i64)| (size == 1 || stride == run).then_some(run * size);
    let is_contiguous = dims.iter().zip(strides).rev().try_fold(element_bytes, runs_on).is_some();
    if is_contiguous {
        return into.copy_from_slice(unsafe { std::slice::from_raw_parts(first, into.len()) });
    }
    for (index, part) in (0..).zip(into.chunks_exact_mut(into.len() / dims[0] as usize)) {
        unsafe { gather(first.offset((index * strides[0]) as isize), &dims[1..], &strides[1..], part) };
    }
}

fn place(device: Option<&'static Device>, memory: Option<&'static Memory>) -> Result<&'static Device> {
    memory
        .map(|memory| memory.device)
        .or(device)
        .ok_or_else(|| Code::InvalidArgument.because("a buffer needs a device"))
}

entry! {
    #[allow(clippy::too_many_arguments, reason = "they are the interface's")]
    fn from_host(
        _client: Handle<Client>,
        data: Uncounted<u8>,
        element: i32,
        dims: Given<i64>,
        strides: Given<i64>,
        _host_buffer_semantics: i32,
        device: Option<&'static Device>,
        memory: Option<&'static Memory>,
        _layout: usize,
    ) -> Both<&'static Event, Box<PjrtBuffer>> {
        let device = place(device, memory)?;
        // SAFETY: the caller has described its array. With no strides, it is row-major.
        let fill = |bytes: &mut [u8]| unsafe { gather(data.as_ptr(), &dims, &strides, bytes) };
        let buffer = Buffer::filled(elements::shape(element, &dims)?, &device.hbm, fill)?;
        Ok(Both(READY, PjrtBuffer::new(buffer, device, element)))
    }

    fn uninitialised(
        _client: Handle<Client>,
        dims: Given<i64>,
        element: i32,
        _layout: usize,
        device: Option<&'static Device>,
        memory: Option<&'static Memory>,
    ) -> Box<PjrtBuffer> {
        let device = place(device, memory)?;
        let buffer = Buffer::filled(elements::shape(element, &dims)?, &device.hbm, |_| ())?;
        Ok(PjrtBuffer::new(buffer, device, element))
    }

    fn destroy(_buffer: Option<Box<PjrtBuffer>>) -> () {
        Ok(())
    }

    fn element(buffer: Handle<PjrtBuffer>) -> i32 {
        Ok(buffer.element)
    }

    fn dims(buffer: Handle<PjrtBuffer>) -> List<i64> {
        Ok(List::of(&buffer.dims))
    }

    fn dynamic_dims(_buffer: Handle<PjrtBuffer>) -> List<usize> {
        Ok(List::of(&[]))
    }

    fn layout(buffer: Handle<PjrtBuffer>) -> Layout<List<i64>> {
        let [header, header_of_tiles] = [Header::of::<Layout<List<i64>>>(), Header::of::<(Header, List<i64>, [usize; 3])>()];
        Ok(Layout { header, header_of_tiles, minor_to_major: List::of(&buffer.minor_to_major), tiles: [0; 3], has_strides: 0 })
    }

    fn bytes_on_device(buffer: Handle<PjrtBuffer>) -> usize {
        Ok(Tiled::bytes_of(&buffer.buffer.shape) as usize)
    }

    fn device(buffer: Handle<PjrtBuffer>) -> &'static Device {
        Ok(buffer.device)
    }

    fn memory(buffer: Handle<PjrtBuffer>) -> &'static Memory {
        Ok(buffer.device.memory())
    }

    fn delete(buffer: Handle<PjrtBuffer>) -> () {
        buffer.buffer.delete();
        Ok(())
    }

    fn is_deleted(buffer: Handle<PjrtBuffer>) -> bool {
        Ok(buffer.buffer.array().is_err())
    }

    fn is_on_cpu(_buffer: Handle<PjrtBuffer>) -> bool {
        Ok(false)
    }

    fn ready_event(buffer: Handle<PjrtBuffer>) -> &'static Event {
        buffer.buffer.array().map(|_| READY)
    }

    /// It only tells arrays apart. Nothing can be read through it.
    fn address(buffer: Handle<PjrtBuffer>) -> usize {
        Ok(Arc::as_ptr(&buffer.buffer.array()?).addr())
    }

    fn copy_to_device(buffer: Handle<PjrtBuffer>, device: &'static Device) -> Box<PjrtBuffer> {
        buffer.copied_to(device)
    }

    fn copy_to_memory(buffer: Handle<PjrtBuffer>, memory: &'static Memory) -> Box<PjrtBuffer> {
        buffer.copied_to(memory.device)
    }
}

/// Without a destination, it only gives the size that one must have. So that field is both an input and an output.
pub unsafe extern "C" fn to_host(arguments: *mut c_void) -> Option<Box<PjrtError>> {
    #[repr(C)]
    struct Arguments {
        header: Header,
        buffer: Handle<PjrtBuffer>,
        layout: Option<Handle<Layout<Given<i64>>>>,
        destination: *mut u8,
        bytes: usize,
        event: Lent<Event>,
    }
    // SAFETY: the caller passes this function's structure.
    let Arguments { buffer, layout, destination, bytes, event, .. } = unsafe { &mut *arguments.cast::<Arguments>() };
    guarded(|| {
        if let Some(layout) = layout
            && (layout.has_strides != 0 || *layout.minor_to_major != buffer.minor_to_major)
        {
            return Err(Code::Unimplemented.because("an array can be copied to the host only in row-major order"));
        }
        let tensor = buffer.buffer.array()?.tiled.tensor().map_err(|error| Code::ResourceExhausted.because(error))?;
        if destination.is_null() {
            (*bytes, *event) = (tensor.bytes().len(), Lent::NULL);
            return Ok(());
        }
        if *bytes < tensor.bytes().len() {
            return Err(Code::InvalidArgument.because(format!("{} does not fit {bytes} bytes", tensor.shape())));
        }
        // SAFETY: it has so many bytes.
        unsafe { destination.copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len()) };
        *event = Lent::first_of(std::slice::from_ref(READY));
        Ok(())
    })
}
