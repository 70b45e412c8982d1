//! Helpers for writing programs and looking at what they did.

use tpuc_isa::descriptor::{self, Space};
use tpuc_isa::{Program, assemble};
use tpuc_runtime::{Device, Error, Fault, Observer, Report, RunOptions};
use tpuc_tensor::{ElementType, Shape, Tensor};

pub type Vreg = [[u32; 128]; 8];

/// The four delay bundles of a branch.
pub const NOPS: &str = "{ nop }\n{ nop }\n{ nop }\n{ nop }";

/// Assembles `text`, and ends it with a halt.
pub fn program(text: &str) -> Program {
    let text = format!("{text}\n{{ halt }}");
    assemble(&text).unwrap_or_else(|error| panic!("{error} in\n{text}"))
}

/// Bundles that write a descriptor at SMEM address `at`, using s30. Each axis is a count and the two strides.
pub fn describe(at: usize, from: (Space, u64), to: (Space, u64), axes: &[(u32, i32, i32)]) -> String {
    let mut words = [descriptor::encode_address(from.0, from.1), descriptor::encode_address(to.0, to.1)].concat();
    for (count, from, to) in axes.iter().copied().chain(std::iter::repeat((1, 0, 0))).take(descriptor::DIMENSIONS) {
        words.extend([count, from as u32, to as u32]);
    }
    words.iter().zip(at..).map(|(word, at)| format!("{{ s30 = smov {word:#x} }}\n{{ sst {at}, s30 }}\n")).collect()
}

/// The cycles that [`describe`] takes.
pub const DESCRIBE_CYCLES: u64 = 32;

/// Copies contiguous words, and waits for them.
pub fn copy(from: (Space, u64), to: (Space, u64), words: usize) -> String {
    describe(0, from, to, &[(words as u32, 1, 1)]) + "{ dma.start f0, 0, s0, s0 }\n{ wait.dma f0, 1 }\n"
}

pub fn options(change: impl FnOnce(&mut RunOptions)) -> RunOptions {
    let mut options = RunOptions::default();
    change(&mut options);
    options
}

/// Runs a program that has no parameters.
pub fn run(text: &str) -> Result<Report, Error> {
    Device::new(program(text))?.run(&RunOptions::default())
}

pub fn fault(text: &str) -> Fault {
    match run(text) {
        Err(Error::Fault(fault)) => *fault,
        other => panic!("no fault, but {:?} from\n{text}", other.map(|report| report.total.cycles)),
    }
}

/// Runs `body` with `inputs` at the start of VMEM, and gives the first `count` vregs from row 4096 on.
/// The fastest way to run it must agree with the portable path on one thread.
pub fn compute(target: &str, inputs: &[Vreg], body: &str, count: usize) -> Vec<Vreg> {
    let (rows_in, rows_out) = (8 * inputs.len(), 8 * count);
    let mut device = Device::new(program(&format!(
        ".target {target}\n.hbm 0x400000\n.parameter \"in\" u32[{rows_in},128] at 0\n\
         .result \"out\" u32[{rows_out},128] at 0x200000\n{}{body}\n{}",
        copy((Space::Hbm, 0), (Space::Vmem, 0), rows_in * 128),
        copy((Space::Vmem, 4096 * 128), (Space::Hbm, 0x80000), rows_out * 128),
    )))
    .unwrap();
    let words = inputs.as_flattened().as_flattened().to_vec();
    device.write_parameter(0, &Tensor::from_vec(Shape::new(ElementType::U32, [rows_in, 128]), words)).unwrap();
    let [fast, portable] = [false, true].map(|portable| {
        device
            .run(&options(|options| (options.portable, options.one_thread) = (portable, portable)))
            .unwrap_or_else(|error| panic!("{error}"));
        bytemuck::cast_slice::<u32, [u32; 128]>(device.read_result(0).unwrap().as_slice()).as_chunks().0.to_vec()
    });
    assert!(fast == portable, "the portable path differs on\n{body}");
    fast
}

pub fn vreg(mut word: impl FnMut(usize, usize) -> u32) -> Vreg {
    std::array::from_fn(|sublane| std::array::from_fn(|lane| word(sublane, lane)))
}

#[track_caller]
pub fn assert_words(found: &Vreg, what: &str, mut expected: impl FnMut(usize, usize) -> u32) {
    for (sublane, lane) in (0..8).flat_map(|sublane| (0..128).map(move |lane| (sublane, lane))) {
        let (found, expected) = (found[sublane][lane], expected(sublane, lane));
        assert!(found == expected, "{what}: word ({sublane}, {lane}) is {found:#x}, not {expected:#x}");
    }
}

/// Adds 1 to each word of a parameter of `blocks` vregs, in place, with the next block's DMA under this one's work.
/// The loop is the step "increment". `blocks` must be even.
pub fn increment(blocks: u32) -> Program {
    let shape = format!("u32[{},128] at 0", 8 * blocks);
    let half = |this: u32, other: u32| {
        let (row, words, other_words) = (8 * this, 1024 * this, 1024 * other);
        format!(
            "{{ wait.dma f{this}, 1 ;; s2 = sadd s1, 1024 ;; s3 = smov {other_words} }}\n{{ v0 = vld [s0 + {row}] }}\n\
             {{ dma.start f{other}, 0, s2, s3 ;; v0 = vadd v0, 1 ;; s3 = smov {words} }}\n{{ wait.dma f2, 1 }}\n\
             {{ vst v0, [s0 + {}] }}\n{{ dma.start f2, 16, s3, s1 ;; s1 = smov s2 }}\n",
            16 + row
        )
    };
    program(&format!(
        ".hbm {}\n.parameter \"x\" {shape}\n.result \"y\" {shape}\n.roofline flops=0 hbm_bytes={}\n{}{}\
         {{ dma.start f0, 0, s0, s0 ;; s1 = smov 0 }}\n{{ flag.set f2, 1 }}\n\
         .step \"increment\" hbm_live=7 vmem_live=16384\n.source \"add.1\" line=4 python=\"model.py:12\"\n\
         again: {}{}{{ p1 = slt.u32 s1, {} }}\n{{ br p1, again }}\n{NOPS}\n.endstep\n\
         {{ wait.dma f0, 1 }}\n{{ wait.dma f2, 1 }}",
        4096 * u64::from(blocks + 1),
        8192 * u64::from(blocks),
        describe(0, (Space::Hbm, 0), (Space::Vmem, 0), &[(1024, 1, 1)]),
        describe(16, (Space::Vmem, 2048), (Space::Hbm, 0), &[(1024, 1, 1)]),
        half(0, 1),
        half(1, 0),
        1024 * blocks,
    ))
}

/// A host whose callbacks add their own number to each word.
pub struct Adder;

impl Observer for Adder {
    fn call_back(&mut self, number: u32, words: &mut [u32]) -> Result<(), String> {
        words.iter_mut().for_each(|word| *word = word.wrapping_add(number));
        Ok(())
    }
}
