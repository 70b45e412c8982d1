//! Executables. PJRT tells one that is loaded on devices from one that is not, and here one object is both.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tpuc::Shape;
use tpuc::internal::Tiled;

use super::buffers;
use super::client::Client;
use super::devices::{Device, MEMORY_KIND};
use super::elements;
use super::errors::{Event, READY};
use super::values::{
    Both, CountFirst, Given, Handle, Header, Lent, List, NamedValue, NothingToFree, StringTable, Strings, Uncounted,
};
use crate::error::{Code, Result};
use crate::executable::Executable;
use crate::{Attribute, Compiled, host};

/// `PJRT_Executable` and `PJRT_LoadedExecutable`: an executable, with the answers that the caller may borrow from it.
pub struct PjrtExecutable {
    executable: Executable,
    devices: Vec<&'static Device>,
    /// The replica and the partition of each device.
    logical_ids: Vec<[i32; 2]>,
    is_deleted: AtomicBool,
    fingerprint: String,
    result_elements: Vec<i32>,
    /// Those of all the results in one list, and how many each has.
    result_dims: Vec<i64>,
    result_ranks: Vec<usize>,
    /// Of the parameters and of the results.
    memory_kinds: [StringTable; 2],
    shardings: [StringTable; 2],
    costs: Vec<NamedValue>,
}

type Shared = Arc<PjrtExecutable>;

impl PjrtExecutable {
    fn new(compiled: Compiled, client: &Client, fingerprint: String) -> Result<PjrtExecutable> {
        let executable = Executable::new(compiled);
        let Executable { compiled, footprint, .. } = &executable;
        let devices: Vec<_> = compiled.devices.iter().map(|&id| client.device(id)).collect::<Result<_>>()?;
        let partitions = (devices.len() / compiled.replicas) as i32;
        let described = |(number, shape): (usize, &Shape)| match compiled.tokens.contains(&number) {
            true => (elements::number_of("token"), Vec::new()),
            false => (elements::number_of(shape.element()), shape.dims().iter().map(|&size| size as i64).collect()),
        };
        let (result_elements, dims): (Vec<i32>, Vec<Vec<i64>>) =
            footprint.results.iter().enumerate().map(described).unzip();
        let kinds = |shapes: &Vec<Shape>| StringTable::of(shapes.iter().map(|_| MEMORY_KIND.as_bytes()));
        let costs = footprint.costs.iter().map(|&(name, cost)| NamedValue::of(name, &Attribute::Float(cost as f32)));
        let shardings = [&compiled.parameter_shardings, &compiled.result_shardings];
        Ok(PjrtExecutable {
            logical_ids: (0..devices.len() as i32).map(|number| [number / partitions, number % partitions]).collect(),
            devices,
            is_deleted: AtomicBool::new(false),
            fingerprint,
            result_elements,
            result_dims: dims.concat(),
            result_ranks: dims.iter().map(Vec::len).collect(),
            memory_kinds: [&footprint.parameters, &footprint.results].map(kinds),
            shardings: shardings.map(|all| StringTable::of(all.iter().map(Vec::as_slice))),
            costs: costs.collect(),
            executable,
        })
    }
}

/// A `PJRT_Program` to compile.
#[repr(C)]
struct Source {
    header: Header,
    code: Given<u8>,
    format: Given<u8>,
}

/// A `PJRT_Program` to fill. Its code is the caller's to allocate, once it has been told the size.
#[repr(C)]
struct Printed {
    header: Header,
    code: Uncounted<u8>,
    bytes: usize,
    format: List<u8>,
}

/// The first fields of `PJRT_ExecuteOptions`.
#[repr(C)]
struct Options {
    header: Header,
    host_transfers: [usize; 4],
    launch_id: i32,
    not_to_be_donated: Given<i64>,
}

#[repr(C)]
#[derive(Default)]
struct Sizes {
    code: u64,
    arguments: u64,
    results: u64,
    aliased: u64,
    temporaries: u64,
}

entry! {
    fn compile(client: Handle<Client>, source: Handle<Source>, options: Given<u8>) -> Box<Shared> {
        if *source.format != *b"mlir" {
            return Err(Code::Unimplemented.because("tpuc's devices take MLIR. For HLO, use `tpuc.compile`"));
        }
        let mut hasher = DefaultHasher::new();
        (&*source.code, &*options).hash(&mut hasher);
        let compiled = host().compile(&source.code, &options)?;
        Ok(Box::new(Arc::new(PjrtExecutable::new(compiled, &client, format!("{:016x}", hasher.finish()))?)))
    }

    fn destroy(_executable: Option<Box<Shared>>) -> () {
        Ok(())
    }

    fn share(executable: Handle<Shared>) -> Box<Shared> {
        Ok(Box::new(Arc::clone(&executable)))
    }

    fn name(it: Handle<Shared>) -> List<u8> {
        Ok(List::text(&it.executable.compiled.name))
    }

    fn replicas(it: Handle<Shared>) -> usize {
        Ok(it.executable.compiled.replicas)
    }

    fn partitions(it: Handle<Shared>) -> usize {
        Ok(it.devices.len() / it.executable.compiled.replicas)
    }

    fn devices(it: Handle<Shared>) -> List<&'static Device> {
        Ok(List::of(&it.devices))
    }

    fn logical_ids(it: Handle<Shared>) -> List<[i32; 2]> {
        Ok(List::of(&it.logical_ids))
    }

    fn assignment(it: Handle<Shared>) -> Both<List<u8>, NothingToFree> {
        Ok(Both(List::of(&it.executable.compiled.assignment), NothingToFree::NEW))
    }

    fn fingerprint(it: Handle<Shared>) -> List<u8> {
        Ok(List::text(&it.fingerprint))
    }

    fn result_count(it: Handle<Shared>) -> usize {
        Ok(it.result_elements.len())
    }

    fn result_elements(it: Handle<Shared>) -> List<i32> {
        Ok(List::of(&it.result_elements))
    }

    fn result_dims(it: Handle<Shared>) -> Both<CountFirst<i64>, Lent<usize>> {
        Ok(Both(CountFirst::new(it.result_ranks.len(), &it.result_dims), Lent::first_of(&it.result_ranks)))
    }

    fn parameter_memory_kinds(it: Handle<Shared>) -> Strings {
        Ok(it.memory_kinds[0].lent())
    }

    fn result_memory_kinds(it: Handle<Shared>) -> Strings {
        Ok(it.memory_kinds[1].lent())
    }

    fn parameter_shardings(it: Handle<Shared>) -> Strings {
        Ok(it.shardings[0].lent())
    }

    fn result_shardings(it: Handle<Shared>) -> Strings {
        Ok(it.shardings[1].lent())
    }

    fn costs(it: Handle<Shared>) -> CountFirst<NamedValue> {
        Ok(CountFirst::of(&it.costs))
    }

    fn code_bytes(it: Handle<Shared>) -> u64 {
        Ok(it.executable.footprint.code_bytes)
    }

    /// The device's sizes, the host's, and the peak.
    fn sizes(it: Handle<Shared>) -> Both<[Sizes; 2], u64> {
        let footprint = &it.executable.footprint;
        let bytes = |shapes: &[Shape]| shapes.iter().map(Tiled::bytes_of).sum::<u64>();
        let (arguments, results) = (bytes(&footprint.parameters), bytes(&footprint.results));
        let overwritten = footprint.parameters.iter().zip(&footprint.is_overwritten).filter(|(_, is_overwritten)| **is_overwritten);
        let aliased: u64 = overwritten.map(|(shape, _)| Tiled::bytes_of(shape)).sum();
        let temporaries = (footprint.hbm_bytes + aliased).saturating_sub(arguments + results);
        let on_the_device = Sizes { code: footprint.code_bytes, arguments, results, aliased, temporaries };
        Ok(Both([on_the_device, Sizes::default()], footprint.hbm_bytes))
    }

    fn print(it: Handle<Shared>, printed: &'static mut Printed) -> () {
        let module = &it.executable.compiled.module;
        if !printed.code.is_null() && printed.bytes >= module.len() {
            // SAFETY: it has so much room.
            unsafe { printed.code.fill(module.iter().copied()) };
        }
        (printed.bytes, printed.format) = (module.len(), List::text("hlo_with_config"));
        Ok(())
    }

    fn delete(it: Handle<Shared>) -> () {
        it.is_deleted.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn is_deleted(it: Handle<Shared>) -> bool {
        Ok(it.is_deleted.load(Ordering::Relaxed))
    }

    #[allow(clippy::too_many_arguments, reason = "they are the interface's")]
    fn execute(
        it: Handle<Shared>,
        options: Handle<Options>,
        arguments: Given<Uncounted<Handle<buffers::PjrtBuffer>>>,
        argument_count: usize,
        results: Uncounted<Uncounted<Box<buffers::PjrtBuffer>>>,
        events: Uncounted<&'static Event>,
        only_device: Option<&'static Device>,
    ) -> () {
        let devices = only_device.map_or(it.devices.clone(), |device| vec![device]);
        if [devices.len(), arguments.len()] != [it.devices.len(); 2] {
            return Err(Code::InvalidArgument.because(format!("the program runs on {} devices together", it.devices.len())));
        }
        // SAFETY: each device has so many arguments.
        let arguments = arguments.iter().map(|own| unsafe { own.first(argument_count) });
        let arguments: Vec<Vec<_>> = arguments.map(|own| own.iter().map(|described| &described.buffer).collect()).collect();
        let hbms: Vec<_> = devices.iter().map(|device| &device.hbm).collect();
        let kept: Vec<usize> = options.not_to_be_donated.iter().map(|&parameter| parameter as usize).collect();
        let made = it.executable.run(&hbms, &arguments, &kept)?;

        // SAFETY: there is a list for each device, with room for its results. There is room for an event for each, or for none.
        unsafe {
            for ((list, own), &device) in results.first(devices.len()).iter().zip(made).zip(&devices) {
                let described = |(buffer, &element)| buffers::PjrtBuffer::new(buffer, device, element);
                list.fill(own.into_iter().zip(&it.result_elements).map(described));
            }
            events.fill(devices.iter().filter(|_| !events.is_null()).map(|_| READY));
        }
        Ok(())
    }
}
