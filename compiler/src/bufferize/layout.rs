//! Gives each buffer its layout.
//!
//! Parameters and results have the host's tiled layout. The compiler's own buffers are row-major, with rows padded to
//! whole VMEM rows, so that any affine map is a strided DMA. They are packed unless some access would have to take a
//! word apart. An access that the host's layout cannot serve goes through a copy.

use tpuc_isa::SUBLANES;
use tpuc_tensor::DeviceLayout;

use super::stand_ins;
use crate::graph::{FEW_VREGS, Interface, Placement, packing, vregs};
use crate::nest::{Buffer, Home, Layout, NestProgram};

fn serves(buffer: &Buffer, placement: &Placement, sizes: &[usize], is_store: bool) -> bool {
    buffer.layout.serves(&buffer.dims, placement, sizes, is_store)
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
    stand_ins::insert(program, serves);
    let NestProgram { buffers, statements } = program;
    for statement in statements {
        statement.for_each_step(&mut |nest| {
            for (access, is_store) in nest.accesses() {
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
        stand_ins::insert(&mut self, |buffer, _, _, _| buffer.layout.packing == 1);
        for buffer in self.buffers.values_mut().filter(|buffer| buffer.home == Home::Temporary) {
            buffer.layout = Layout::row_major(&buffer.dims, 1);
        }
        self
    }
}
