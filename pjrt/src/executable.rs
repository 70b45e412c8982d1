//! A program for some of the devices, and its runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tpuc::internal::{Footprint, Tiled};
use tpuc::{Observer, Program, Report, RunOptions, Shape};

use crate::buffer::{Array, Buffer};
use crate::error::{Code, Result};
use crate::loaded::{self, Loaded};
use crate::machine::{Allocation, Hbm};

/// The host's part in the runs of one program.
pub trait Watcher: Send + Sync {
    /// Calls `run` with an observer that hears an interrupt and answers callbacks, and takes note of the report.
    /// With [`Code::Cancelled`], it has seen to it that the caller is interrupted as soon as the run returns.
    fn watch(&self, run: &mut dyn FnMut(&mut dyn Observer) -> std::result::Result<Report, tpuc::Error>) -> Result<()>;
}

/// What a [`Host`](crate::Host) makes of a module.
pub struct Compiled {
    pub name: String,
    pub program: Program,
    pub watcher: Box<dyn Watcher>,
    pub replicas: usize,
    /// For each replica and each of its partitions, the id of the machine's device.
    pub devices: Vec<usize>,
    /// For each of those, its number among the program's devices.
    pub places: Vec<usize>,
    /// The parameters whose arrays a run uses up.
    pub donated: Vec<usize>,
    /// The results that only order effects.
    pub tokens: Vec<usize>,
    /// XLA's protocol buffers: a `DeviceAssignmentProto`, an `HloModuleProtoWithConfig`, and for a partitioned
    /// program an `OpSharding` for each parameter and result.
    pub assignment: Vec<u8>,
    pub module: Vec<u8>,
    pub parameter_shardings: Vec<Vec<u8>>,
    pub result_shardings: Vec<Vec<u8>>,
}

pub struct Executable {
    pub compiled: Compiled,
    pub footprint: Footprint,
    serial: u64,
}

impl Executable {
    pub fn new(compiled: Compiled) -> Executable {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (footprint, serial) = (Footprint::of(&compiled.program), SERIALS.fetch_add(1, Ordering::Relaxed));
        Executable { compiled, footprint, serial }
    }

    /// Takes the arguments of each device, and gives its results. A run that fails uses up none of the arguments.
    ///
    /// `kept` are the parameters that this run may not use up, even if the program has them donated.
    pub fn run(&self, hbms: &[&'static Hbm], arguments: &[Vec<&Buffer>], kept: &[usize]) -> Result<Vec<Vec<Buffer>>> {
        let arrays: Vec<_> =
            hbms.iter().zip(arguments).map(|(hbm, own)| self.checked(own, hbm)).collect::<Result<_>>()?;
        let donated = self.compiled.donated.iter().copied().filter(|parameter| !kept.contains(parameter));
        let donated: Vec<usize> = donated.collect();
        self.refuse_a_second_use(&arrays, &donated)?;
        let rooms: Vec<Allocation> = hbms.iter().map(|hbm| self.room(hbm, &donated)).collect::<Result<_>>()?;

        let mut loaded = self.loaded_with(&arrays)?;
        match self.compiled.watcher.watch(&mut |observer| loaded.simulator.run(&RunOptions::default(), observer)) {
            Err(error) if error.code == Code::Cancelled => {
                return Ok(hbms.iter().map(|hbm| self.no_results(hbm)).collect());
            }
            outcome => outcome?,
        }

        let results = self.compiled.places.iter().map(|&place| Tiled::results(&mut loaded.simulator, place));
        let results: Vec<Vec<Tiled>> = results.collect::<std::result::Result<_, _>>()?;
        loaded::keep(loaded);
        drop((arrays, rooms));
        arguments.iter().for_each(|own| donated.iter().for_each(|&parameter| own[parameter].delete()));
        hbms.iter().zip(results).map(|(hbm, results)| self.as_buffers(results, hbm)).collect()
    }

    fn checked(&self, arguments: &[&Buffer], hbm: &Hbm) -> Result<Vec<Arc<Array>>> {
        let (name, parameters) = (&self.compiled.name, &self.footprint.parameters);
        if arguments.len() != parameters.len() {
            let counts = format!("{name} takes {} arguments, but was given {}", parameters.len(), arguments.len());
            return Err(Code::InvalidArgument.because(counts));
        }
        let check = |(number, (buffer, shape)): (usize, (&&Buffer, &Shape))| {
            if (&buffer.shape, buffer.hbm.device) == (shape, hbm.device) {
                return buffer.array();
            }
            Err(Code::InvalidArgument.because(format!(
                "parameter {number} of {name} is {shape} on device {}, but the argument is {} on device {}",
                hbm.device, buffer.shape, buffer.hbm.device
            )))
        };
        arguments.iter().zip(parameters).enumerate().map(check).collect()
    }

    /// A chip would overwrite the array while it is read, so XLA refuses this.
    fn refuse_a_second_use(&self, arrays: &[Vec<Arc<Array>>], donated: &[usize]) -> Result<()> {
        for own in arrays {
            let mut serials: Vec<u64> = own.iter().map(|array| array.serial).collect();
            serials.sort_unstable();
            for &parameter in donated {
                let first = serials.partition_point(|&serial| serial < own[parameter].serial);
                if serials.get(first + 1) == Some(&own[parameter].serial) {
                    let message = format!(
                        "argument {parameter} of {} is donated, and also passed as another",
                        self.compiled.name
                    );
                    return Err(Code::InvalidArgument.because(message));
                }
            }
        }
        Ok(())
    }

    /// Allocates the HBM that a run needs beside its arguments. That includes a copy of each argument that it
    /// overwrites and that is not donated.
    fn room(&self, hbm: &'static Hbm, donated: &[usize]) -> Result<Allocation> {
        let is_used_where_it_lies =
            |&number: &usize| !self.footprint.is_overwritten[number] || donated.contains(&number);
        let in_place = (0..self.footprint.parameters.len()).filter(is_used_where_it_lies);
        let bytes: u64 = in_place.map(|number| Tiled::bytes_of(&self.footprint.parameters[number])).sum();
        hbm.allocate(self.footprint.hbm_bytes - bytes, || format!("running {}", self.compiled.name))
    }

    /// A program has its parameters at fixed addresses, so the arrays are mapped there. That takes no cycles.
    fn loaded_with(&self, arrays: &[Vec<Arc<Array>>]) -> Result<Loaded> {
        let mut loaded = match loaded::take(self.serial) {
            Some(loaded) => loaded,
            None => Loaded {
                owner: self.serial,
                simulator: self.compiled.program.load().map_err(|error| Code::ResourceExhausted.because(error))?,
                bytes: self.footprint.hbm_bytes * arrays.len() as u64,
                arguments: vec![vec![None; self.footprint.parameters.len()]; arrays.len()],
            },
        };
        for ((own, present), &place) in arrays.iter().zip(&mut loaded.arguments).zip(&self.compiled.places) {
            for (parameter, (array, present)) in own.iter().zip(present).enumerate() {
                if *present != Some(array.serial) {
                    array.tiled.write(&mut loaded.simulator, parameter, place);
                    *present = (!self.footprint.is_overwritten[parameter]).then_some(array.serial);
                }
            }
        }
        Ok(loaded)
    }

    /// After Ctrl-C, the call itself must succeed, so that the exception which the user sees is the interrupt.
    fn no_results(&self, hbm: &'static Hbm) -> Vec<Buffer> {
        self.footprint.results.iter().map(|shape| Buffer::deleted(shape.clone(), hbm)).collect()
    }

    fn as_buffers(&self, results: Vec<Tiled>, hbm: &'static Hbm) -> Result<Vec<Buffer>> {
        let bytes = |result: &Tiled| Tiled::bytes_of(&result.shape());
        let mut all =
            hbm.allocate(results.iter().map(bytes).sum(), || format!("the result of {}", self.compiled.name))?;
        let buffer = |result: Tiled| {
            let own = all.split_off(bytes(&result));
            Buffer::new(result, own)
        };
        Ok(results.into_iter().map(buffer).collect())
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        while loaded::take(self.serial).is_some() {}
    }
}
