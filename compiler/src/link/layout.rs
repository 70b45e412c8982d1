//! Lays fragments out as the program's code, and fills in their addresses.
//!
//! A driver that outgrows its part of IMEM is cut into pages. Code cannot overwrite itself, so a jump to another page
//! goes in two hops: the page fetches a stub and jumps to it, and the stub fetches the other page.

use std::ops::Range;

use cranelift_entity::EntityRef;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use tpuc_isa::{Instruction, Loop, Note, Opcode, Operand, Target};

use crate::abi::flags;
use crate::schedule::Fragment;
use crate::vector::ir::{Label, Symbol};

#[derive(Default)]
pub struct Image {
    pub bundles: Vec<Vec<Instruction>>,
    pub loops: Vec<Loop>,
    pub notes: Vec<Note>,
    pub boot_bundles: usize,
    pub items: Vec<Range<usize>>,
    pub kernels: Vec<Range<usize>>,
    /// For each kernel, the length of each of its fragments.
    pub fragment_lengths: Vec<Vec<usize>>,
    /// And whether each [continues](Fragment::continues) the one before it.
    pub continuations: Vec<Vec<bool>>,
}

/// An operand to fill in: its bundle, instruction and position.
type Hole = (usize, usize, usize);

/// A part of the driver that is in IMEM at one time.
struct Page {
    bundles: Range<usize>,
    /// Where its own code ends, and its hops to other pages begin.
    first_hop: usize,
}

/// The labels that some code defines, and the symbols that it uses.
#[derive(Default)]
struct Symbols {
    labels: FxHashMap<Label, usize>,
    holes: Vec<(Hole, Symbol)>,
}

pub fn length(fragments: &[Fragment]) -> usize {
    fragments.iter().map(|fragment| fragment.bundles.len()).sum()
}

/// A fetch, a wait, a jump and its delay bundles.
fn hop_bundles(target: &Target) -> usize {
    3 + target.branch_delay_bundles as usize
}

impl Image {
    /// With a page size of `usize::MAX` the driver is one piece, and the kernels follow it in IMEM.
    pub fn of(items: Vec<Vec<Fragment>>, kernels: Vec<Vec<Fragment>>, page_bundles: usize, target: &Target) -> Image {
        let (mut image, hop) = (Image::default(), hop_bundles(target));
        let mut driver = Symbols::default();
        // Each page is followed by room for a hop onwards, and for one from each of its branches.
        let mut pages = Vec::new();
        let (mut start, mut hops) = (0, 1);
        for item in items {
            let branches = item
                .iter()
                .flat_map(|fragment| &fragment.references)
                .filter(|reference| matches!(reference.symbol, Symbol::Label(_)))
                .count();
            if image.bundles.len() - start + length(&item) + (hops + branches) * hop > page_bundles {
                (start, hops) = (image.end_page(&mut pages, start, hops * hop), 1);
            }
            hops += branches;
            let range = image.append(item, &mut driver);
            image.items.push(range);
        }
        image.end_page(&mut pages, start, if start == 0 { 0 } else { hops * hop });
        for kernel in kernels {
            image.fragment_lengths.push(kernel.iter().map(|fragment| fragment.bundles.len()).collect());
            image.continuations.push(kernel.iter().map(|fragment| fragment.continues).collect());
            let mut own = Symbols::default();
            let range = image.append(kernel, &mut own);
            image.kernels.push(range);
            for (hole, symbol) in own.holes {
                image.fill(hole, image.resolve(symbol, &own.labels, hole.0));
            }
        }
        image.boot_bundles = if page_bundles == usize::MAX { image.bundles.len() } else { pages[0].bundles.end };
        image.connect(&driver, &pages, page_bundles, hop);
        image
    }

    /// Leaves room for the page's hops, and gives the next page's start.
    fn end_page(&mut self, pages: &mut Vec<Page>, start: usize, hop_room: usize) -> usize {
        let first_hop = self.bundles.len();
        self.bundles.resize(first_hop + hop_room, Vec::new());
        pages.push(Page { bundles: start..self.bundles.len(), first_hop });
        self.bundles.len()
    }

    fn append(&mut self, fragments: Vec<Fragment>, symbols: &mut Symbols) -> Range<usize> {
        let first = self.bundles.len();
        for Fragment { label, bundles, references, inner_loop, notes, .. } in fragments {
            let at = self.bundles.len();
            symbols.labels.extend(label.map(|label| (label, at)));
            symbols.holes.extend(references.iter().map(|it| ((at + it.bundle, it.instruction, it.operand), it.symbol)));
            self.loops.extend(inner_loop.map(|inner| Loop { start: inner.start + at as u32, ..inner }));
            let notes = notes.into_iter().filter(|&(offset, _)| offset < bundles.len());
            self.notes.extend(notes.map(|(offset, text)| Note { address: (at + offset) as u32, text }));
            self.bundles.extend(bundles);
        }
        first..self.bundles.len()
    }

    /// A label is relative to the bundle that uses it.
    fn resolve(&self, symbol: Symbol, labels: &FxHashMap<Label, usize>, from: usize) -> usize {
        match symbol {
            Symbol::Label(label) => labels[&label].wrapping_sub(from),
            Symbol::Kernel(kernel) => self.kernels[kernel.index()].start,
        }
    }

    fn fill(&mut self, (bundle, instruction, operand): Hole, value: usize) {
        self.bundles[bundle][instruction].operands[operand] = Operand::Immediate(value as u32);
    }

    /// Fills in the driver's symbols. A branch to another page goes to a hop instead, and from there through a stub.
    fn connect(&mut self, driver: &Symbols, pages: &[Page], stub_address: usize, hop: usize) {
        let page_of = |address: usize| pages.partition_point(|page| page.bundles.end <= address);
        // For each page, the addresses elsewhere that it goes to, in the order of its hops.
        let mut exits: Vec<Vec<usize>> =
            (1..pages.len()).map(|next| vec![pages[next].bundles.start]).chain([Vec::new()]).collect();
        for &(hole, symbol) in &driver.holes {
            let (page, mut value) = (page_of(hole.0), self.resolve(symbol, &driver.labels, hole.0));
            if matches!(symbol, Symbol::Label(_)) && page_of(hole.0.wrapping_add(value)) != page {
                exits[page].push(hole.0.wrapping_add(value));
                value = pages[page].first_hop + (exits[page].len() - 1) * hop - hole.0;
            }
            self.fill(hole, value);
        }
        let mut stubs: IndexMap<usize, usize> = IndexMap::new();
        for (page, exits) in pages.iter().zip(exits) {
            for (number, destination) in exits.into_iter().enumerate() {
                let stub = *stubs.entry(destination).or_insert_with(|| {
                    let (stub, page) = (self.bundles.len(), &pages[page_of(destination)].bundles);
                    self.bundles.resize(stub + hop, Vec::new());
                    self.write_hop(stub, page.clone(), 0, destination - page.start);
                    stub
                });
                self.write_hop(page.first_hop + number * hop, stub..stub + hop, stub_address, stub_address);
            }
        }
    }

    /// Fetches `code` to an IMEM address, and jumps to another. The return address is discarded, so that no write is
    /// pending on arrival.
    fn write_hop(&mut self, at: usize, code: Range<usize>, imem_address: usize, entry: usize) {
        let immediates =
            |values: &[usize]| values.iter().map(|&value| Operand::Immediate(value as u32)).collect::<Vec<_>>();
        self.bundles[at].push(Instruction::new(
            Opcode::Fetch,
            None,
            &immediates(&[flags::DRIVER_PAGE, imem_address, code.start, code.len()]),
        ));
        self.bundles[at + 1].push(Instruction::new(Opcode::WaitDma, None, &immediates(&[flags::DRIVER_PAGE, 1])));
        self.bundles[at + 2].push(Instruction::new(Opcode::Call, Some(Operand::Scalar(0)), &immediates(&[entry])));
        self.notes.push(Note { address: at as u32 + 1, text: "the next page of the driver".to_owned() });
    }
}
