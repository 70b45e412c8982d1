//! Gives each buffer its layout.
//!
//! Parameters and results have the host's tiled layout. The compiler's own buffers are row-major, with rows padded to
//! whole VMEM rows, so that any affine map is a strided DMA. They are packed unless some access would have to take a
//! word apart. Those that are to lie in HBM go without the padding where there would be much of it. An access that the
//! host's layout cannot serve goes through a copy.

use std::collections::BTreeSet;

use tpuc_isa::SUBLANES;
use tpuc_tensor::DeviceLayout;

use super::stand_ins;
use crate::graph::{FEW_VREGS, Interface, packing, vregs};
use crate::nest::{Access, Buffer, Buffers, Home, Layout, Nest, NestProgram};

/// Whether its buffer's layout serves an access. An exchange depends on the layouts at both its ends, so it is left to
/// [`suit_exchanges`]. A Pallas kernel's reference is only ever given accesses that it serves.
fn serves(buffers: &Buffers, nest: &Nest, access: &Access, is_store: bool) -> bool {
    let buffer = &buffers[access.array];
    nest.as_remote().is_some()
        || buffer.home == Home::Reference
        || buffer.layout.serves(&buffer.dims, &access.placement, &nest.sizes, is_store)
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
            Home::Reference | Home::Scratch => continue,
            Home::Temporary | Home::Table(_) if is_worth_packing(&buffer.dims) => own(buffer, packing(buffer.ty)),
            Home::Temporary | Home::Table(_) | Home::Scalar => own(buffer, 1),
        };
    }
    insert_stand_ins(program, &serves, &own);
    loop {
        unpack_the_unserved(program, &own);
        if !suit_exchanges(program, &own) {
            return;
        }
    }
}

/// The layout of one of the compiler's own buffers, with some packing.
type OwnLayout<'a> = &'a dyn Fn(&Buffer, usize) -> Layout;

fn insert_stand_ins(program: &mut NestProgram, serves: stand_ins::Serves, own: OwnLayout) {
    let first_stand_in = program.buffers.len();
    stand_ins::insert(program, serves);
    for stand_in in program.buffers.values_mut().skip(first_stand_in) {
        stand_in.layout = own(stand_in, stand_in.layout.packing);
    }
}

fn unpack_the_unserved(NestProgram { buffers, statements }: &mut NestProgram, own: OwnLayout) {
    for statement in statements {
        statement.for_each_step(&mut |nest| {
            for (access, is_store) in nest.accesses() {
                if !serves(buffers, nest, access, is_store) {
                    buffers[access.array].layout = own(&buffers[access.array], 1);
                }
            }
        });
    }
}

/// Takes the next step towards layouts that allow every transfer, and says whether one was needed. Parameters and
/// results first get stand-ins, and only if that is not enough are both ends unpacked.
fn suit_exchanges(program: &mut NestProgram, own: OwnLayout) -> bool {
    let mut unsuited = BTreeSet::new();
    for statement in &program.statements {
        statement.for_each_step(&mut |nest| unsuited.extend(nest.unsuited_ends(&program.buffers)));
    }
    if unsuited.iter().any(|&end| matches!(program.buffers[end].home, Home::Parameter(_) | Home::Result(_))) {
        insert_stand_ins(
            program,
            &|_, nest, access, _| nest.as_remote().is_none() || !unsuited.contains(&access.array),
            own,
        );
    } else {
        unsuited.iter().for_each(|&end| program.buffers[end].layout = own(&program.buffers[end], 1));
    }
    !unsuited.is_empty()
}

impl NestProgram {
    /// With one element to a word in all but plain copies. That is slower, but blocks can be up to four times as
    /// short along each packed axis, which a small VMEM may need.
    pub fn unpacked(mut self) -> NestProgram {
        stand_ins::insert(&mut self, &|buffers, _, access, _| buffers[access.array].layout.packing == 1);
        for buffer in self.buffers.values_mut().filter(|buffer| matches!(buffer.home, Home::Temporary | Home::Table(_)))
        {
            buffer.layout = Layout::row_major(&buffer.dims, 1);
        }
        self
    }
}
