//! Arrays that stay in HBM from one program to the next, and what a program needs there.

use std::sync::Arc;

use tpuc_runtime::POISON;
use tpuc_tensor::{DeviceLayout, ensure_memory};

use crate::error::Result;
use crate::{Device, Error, Program, Shape, Tensor};

/// One device's array, in the layout that it has there. Clones share the words.
#[derive(Clone)]
pub struct Tiled {
    layout: DeviceLayout,
    words: Arc<[u32]>,
}

/// Fails, where an allocation would abort, if the host cannot hold so many bytes for an array.
fn ensure_room(bytes: usize, layout: &DeviceLayout) -> Result<()> {
    ensure_memory(bytes).map_err(|error| Error::input(format!("{} is {error}", layout.shape)))
}

impl Tiled {
    /// The HBM that an array of this shape takes, with its padding.
    pub fn bytes_of(shape: &Shape) -> u64 {
        DeviceLayout::of(&shape.0).bytes as u64
    }

    pub fn of(tensor: &Tensor) -> Result<Tiled> {
        let layout = DeviceLayout::of(tensor.0.shape());
        ensure_room(layout.bytes, &layout)?;
        let mut words: Arc<[u32]> = std::iter::repeat_n(POISON, layout.words()).collect();
        layout.write_words(&tensor.0, Arc::make_mut(&mut words));
        Ok(Tiled { layout, words })
    }

    pub fn shape(&self) -> Shape {
        Shape(self.layout.shape.clone())
    }

    pub fn tensor(&self) -> Result<Tensor> {
        ensure_room(self.layout.shape.bytes(), &self.layout)?;
        Ok(Tensor(self.layout.read_words(&self.words)))
    }

    /// Copies it into a parameter, which must have its shape, on one of a program's devices.
    pub fn write(&self, simulator: &mut Device, parameter: usize, device: usize) {
        simulator.core.parameter_words(parameter, device).copy_from_slice(&self.words);
    }

    /// The results that the last run has left on one of a program's devices.
    pub fn results(simulator: &mut Device, device: usize) -> Result<Vec<Tiled>> {
        let count = simulator.core.program().results.len();
        let result = |index: usize| {
            let layout = simulator.core.program().results[index].layout();
            ensure_room(layout.bytes, &layout)?;
            Ok(Tiled { layout, words: simulator.core.result_words(index, device).into() })
        };
        (0..count).map(result).collect()
    }
}

/// What a program takes and gives on each of its devices.
pub struct Footprint {
    pub parameters: Vec<Shape>,
    pub results: Vec<Shape>,
    /// For each parameter, whether a result takes its memory.
    pub is_overwritten: Vec<bool>,
    pub hbm_bytes: u64,
    pub code_bytes: u64,
    /// By the names of XLA's cost analysis. As there, a loop's body counts once.
    pub costs: Vec<(&'static str, u64)>,
}

impl Footprint {
    pub fn of(program: &Program) -> Footprint {
        let code = &program.code;
        let shapes = |buffers: &[tpuc_isa::Buffer]| buffers.iter().map(|buffer| Shape(buffer.shape.clone())).collect();
        let work = code.steps.iter().fold(tpuc_isa::Work::default(), |sum, step| sum.saturating_add(step.work));
        Footprint {
            parameters: shapes(&code.parameters),
            results: shapes(&code.results),
            is_overwritten: (0..code.parameters.len()).map(|parameter| program.overwrites(parameter)).collect(),
            hbm_bytes: code.hbm_bytes,
            code_bytes: (code.code.len() * code.target.shape().bytes()) as u64,
            costs: vec![
                ("flops", work.flops.saturating_add(work.vector_operations - work.eup_operations)),
                ("transcendentals", work.eup_operations),
                ("bytes accessed", code.least_hbm_bytes),
            ],
        }
    }
}
