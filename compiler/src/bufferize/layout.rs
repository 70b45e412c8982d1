//! Gives each buffer its layout.
//!
//! Parameters and results have the host's tiled layout. The compiler's own buffers are row-major, with rows padded to
//! whole VMEM rows, so that any affine map is a strided DMA. They are packed unless some access would have to take a
//! word apart, and lose that padding if they are to lie in HBM. An access that the host's layout cannot serve goes through a copy.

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
    match *dims {
        [.., rows, _] => rows >= SUBLANES || vregs(dims) > FEW_VREGS,
        _ => vregs(dims) > FEW_VREGS,
    }
}

/// `resident_words` is the size up to which a temporary is expected to stay in VMEM, where kernels need whole rows.
pub fn assign(program: &mut NestProgram, interface: &Interface, resident_words: usize) {
    let own = |buffer: &Buffer, packing: usize| {
        let padded = Layout::row_major(&buffer.dims, if buffer.dims.len() > 1 { packing } else { 1 });
        let may_stay_in_vmem = buffer.home == Home::Temporary && padded.words <= resident_words;
        if may_stay_in_vmem { padded } else { Layout::dense(&buffer.dims, packing) }
    };
    for buffer in program.buffers.values_mut() {
        let host = |shape| Layout::host(&DeviceLayout::of(shape), &buffer.dims, packing(buffer.ty));
        buffer.layout = match buffer.home {
            Home::Parameter(port) => host(&interface.parameters[port.index].1),
            Home::Result(port) => host(&interface.results[port.index]),
            Home::Temporary | Home::Table(_) if is_worth_packing(&buffer.dims) => own(buffer, packing(buffer.ty)),
            Home::Temporary | Home::Table(_) | Home::Scalar => own(buffer, 1),
        };
    }
    let first_stand_in = program.buffers.len();
    stand_ins::insert(program, serves);
    for stand_in in program.buffers.values_mut().skip(first_stand_in) {
        stand_in.layout = own(stand_in, stand_in.layout.packing);
    }
    let NestProgram { buffers, statements } = program;
    for statement in statements {
        statement.for_each_step(&mut |nest| {
            for (access, is_store) in nest.accesses() {
                if !serves(&buffers[access.array], &access.placement, &nest.sizes, is_store) {
                    buffers[access.array].layout = own(&buffers[access.array], 1);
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
        for buffer in self.buffers.values_mut().filter(|buffer| matches!(buffer.home, Home::Temporary | Home::Table(_)))
        {
            buffer.layout = Layout::row_major(&buffer.dims, 1);
        }
        self
    }
}
