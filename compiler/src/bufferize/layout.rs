//! Gives each buffer its layout.
//!
//! Parameters and results have the host's tiled layout. The compiler's own buffers are row-major, with rows padded to
//! whole VMEM rows, so that any affine map is a strided DMA. They are packed unless some access would have to take a
//! word apart. An access that the host's layout cannot serve goes through a copy.

use cranelift_entity::SecondaryMap;
use tpuc_isa::SUBLANES;
use tpuc_tensor::DeviceLayout;

use crate::graph::{FEW_VREGS, Interface, Placement, SourceId, packing, vregs};
use crate::nest::{Access, Buffer, BufferId, Home, Layout, Nest, NestProgram, Statement};

/// Whether a buffer will do for an access from a nest of some sizes, which may be a store.
type Serves = fn(&Buffer, &Placement, &[usize], bool) -> bool;

fn serves(buffer: &Buffer, placement: &Placement, sizes: &[usize], is_store: bool) -> bool {
    buffer.layout.serves(&buffer.dims, placement, sizes, is_store)
}

fn accesses(nest: &Nest) -> impl Iterator<Item = (&Access, bool)> {
    nest.loads.iter().map(|load| (load, false)).chain(nest.stores.iter().map(|store| (store, true)))
}

/// A block takes whole words, so packing a few rows would tie them together in every kernel that reads them.
fn is_worth_packing(dims: &[usize]) -> bool {
    matches!(*dims, [.., rows, _] if rows >= SUBLANES || vregs(dims) > FEW_VREGS)
}

pub fn assign(program: &mut NestProgram, interface: &Interface) {
    for buffer in program.buffers.values_mut() {
        let host = |shape| Layout::host(&DeviceLayout::of(shape), &buffer.dims, packing(buffer.ty));
        buffer.layout = match buffer.home {
            Home::Parameter(port) => host(&interface.parameters[port.index].1),
            Home::Result(port) => host(&interface.results[port.index]),
            Home::Temporary if is_worth_packing(&buffer.dims) => Layout::row_major(&buffer.dims, packing(buffer.ty)),
            Home::Temporary | Home::Table(_) | Home::Scalar => Layout::row_major(&buffer.dims, 1),
        };
    }
    detour_around_host_layouts(program, serves);
    let NestProgram { buffers, statements } = program;
    for statement in statements {
        statement.for_each_step(&mut |nest| {
            for (access, is_store) in accesses(nest) {
                if !serves(&buffers[access.array], &access.placement, &nest.sizes, is_store) {
                    buffers[access.array].layout = Layout::row_major(&buffers[access.array].dims, 1);
                }
            }
        });
    }
}

impl NestProgram {
    /// With one element to a word in all but plain copies. That is slower, but blocks can be up to four times as
    /// short along each packed axis, which a small VMEM may need.
    pub fn unpacked(mut self) -> NestProgram {
        detour_around_host_layouts(&mut self, |buffer, _, _, _| buffer.layout.packing == 1);
        for buffer in self.buffers.values_mut().filter(|buffer| buffer.home == Home::Temporary) {
            buffer.layout = Layout::row_major(&buffer.dims, 1);
        }
        self
    }
}

/// Gives each parameter or result that some access cannot reach a stand-in. One that is only read keeps its other
/// readers; one that is written is replaced throughout.
fn detour_around_host_layouts(program: &mut NestProgram, serves: Serves) {
    let NestProgram { buffers, statements } = program;
    let mut is_written: SecondaryMap<BufferId, bool> = SecondaryMap::new();
    let mut stand_ins: SecondaryMap<BufferId, Option<(BufferId, SourceId)>> = SecondaryMap::new();
    for statement in statements.iter() {
        statement.for_each_step(&mut |nest| {
            for (access, is_store) in accesses(nest) {
                let buffer = buffers[access.array].clone();
                is_written[access.array] |= is_store;
                if buffer.home != Home::Temporary
                    && stand_ins[access.array].is_none()
                    && !serves(&buffer, &access.placement, &nest.sizes, is_store)
                {
                    let layout = Layout::row_major(&buffer.dims, buffer.layout.packing);
                    stand_ins[access.array] =
                        Some((buffers.push(Buffer { home: Home::Temporary, layout, ..buffer }), nest.sources[0]));
                }
            }
        });
    }
    let mut is_filled: SecondaryMap<BufferId, bool> = SecondaryMap::new();
    for mut statement in std::mem::take(statements) {
        statement.for_each_step_mut(&mut |nest| {
            let sizes = &nest.sizes;
            for access in nest.loads.iter_mut().chain(&mut nest.stores) {
                let Access { array, placement, starts } = access;
                let is_served = serves(&buffers[*array], placement, sizes, false);
                for (buffer, is_served) in starts.iter_mut().map(|start| (start, true)).chain([(array, is_served)]) {
                    let Some((stand_in, source)) = stand_ins[*buffer].filter(|_| is_written[*buffer] || !is_served)
                    else {
                        continue;
                    };
                    if matches!(buffers[*buffer].home, Home::Parameter(_))
                        && !std::mem::replace(&mut is_filled[*buffer], true)
                    {
                        statements.push(Statement::Step(Nest::copy(*buffer, stand_in, buffers, source)));
                    }
                    *buffer = stand_in;
                }
            }
        });
        statements.push(statement);
    }
    for (buffer, stand_in) in stand_ins.iter().filter(|&(buffer, _)| is_written[buffer]) {
        statements
            .extend(stand_in.map(|(stand_in, source)| Statement::Step(Nest::copy(stand_in, buffer, buffers, source))));
    }
}
