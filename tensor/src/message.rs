//! How arrays lie in the words that a program and a callback of the host exchange.
//!
//! The first row of words is the program's own, and comes back unchanged. Then each array follows in row-major order, with an
//! element in the low bits of each word, and filled up to a whole row. A 64-bit type takes two such runs, the low halves first.

use crate::{ElementType, Shape, Tensor};

pub const ROW_WORDS: usize = 128;

/// The words of one run.
pub fn run_words(shape: &Shape) -> usize {
    shape.element_count().next_multiple_of(ROW_WORDS)
}

/// Where each array begins, and then where the last one ends.
pub fn starts(shapes: &[Shape]) -> Vec<usize> {
    let mut starts = vec![ROW_WORDS];
    for shape in shapes {
        starts.push(starts[starts.len() - 1] + shape.element.bytes().div_ceil(4) * run_words(shape));
    }
    starts
}

/// # Panics
/// If there are too few words.
pub fn read(shapes: &[Shape], words: &[u32]) -> Vec<Tensor> {
    let array = |(shape, start): (&Shape, usize)| {
        let word = |at: usize| u64::from(words[start + at]);
        Tensor::from_bits(shape.clone(), |index| match shape.element.bytes() {
            8 => word(index) | word(run_words(shape) + index) << 32,
            _ if shape.element == ElementType::Pred => u64::from(word(index) != 0),
            _ => word(index),
        })
    };
    shapes.iter().zip(starts(shapes)).map(array).collect()
}

/// # Panics
/// If there are too few words.
pub fn write(arrays: &[Tensor], words: &mut [u32]) {
    let shapes: Vec<Shape> = arrays.iter().map(|array| array.shape().clone()).collect();
    for ((array, shape), start) in arrays.iter().zip(&shapes).zip(starts(&shapes)) {
        for index in 0..shape.element_count() {
            words[start + index] = array.bits_at(index) as u32;
            if shape.element.bytes() == 8 {
                words[start + run_words(shape) + index] = (array.bits_at(index) >> 32) as u32;
            }
        }
    }
}
