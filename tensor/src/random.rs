//! Made-up inputs, the same on every host.

use crate::{ElementType, Float8, OutOfMemory, Shape, Tensor, ensure_memory};

/// The greatest integer that is drawn where no limit is known. Every integer type holds it.
const GREATEST_INTEGER: u64 = 7;

/// A parameter to make an input up for.
#[derive(Clone, Debug)]
pub struct RandomInput {
    pub shape: Shape,
    /// For indices, the greatest that is in range.
    pub index_limit: Option<u64>,
}

/// Values chosen to keep a typical model finite, whichever of its parameters are the weights:
///
/// - float scalars and vectors, and floats that have no sign, lie in [0.25, 1), so they can serve as variances and scales;
/// - other floats lie evenly around 0, with a variance of one over the elements per last-dimension column;
/// - each part of a complex number is drawn as a float is;
/// - integers are 0 to 7, and preds are true half of the time.
pub fn random_inputs(parameters: &[(String, Shape)], seed: u64) -> Result<Vec<Tensor>, OutOfMemory> {
    let plain = parameters.iter().map(|(_, shape)| Some(RandomInput { shape: shape.clone(), index_limit: None }));
    Ok(some_random_inputs(&plain.collect::<Vec<_>>(), seed)?.into_iter().flatten().collect())
}

/// As [`random_inputs`], but indices lie evenly over their range. A parameter that is `None` gets no input, and the
/// others get the same as if it did.
pub fn some_random_inputs(parameters: &[Option<RandomInput>], seed: u64) -> Result<Vec<Option<Tensor>>, OutOfMemory> {
    ensure_memory(parameters.iter().flatten().map(|input| input.shape.bytes()).fold(0, usize::saturating_add))?;
    let mut seeds = SplitMix(seed);
    let draw = |input: &Option<RandomInput>| {
        let random = SplitMix(seeds.next());
        input.clone().map(|input| random_tensor(input, random))
    };
    Ok(parameters.iter().map(draw).collect())
}

fn random_tensor(RandomInput { shape, index_limit }: RandomInput, mut random: SplitMix) -> Tensor {
    let (low, high) = match shape.dims[..] {
        _ if shape.element == ElementType::Pred => return Tensor::from_bits(shape, |_| random.up_to(1)),
        _ if shape.element.is_integer() => {
            return Tensor::from_bits(shape, |_| random.up_to(index_limit.unwrap_or(GREATEST_INTEGER)));
        }
        _ if shape.element == ElementType::F8(Float8::E8M0Fnu) => (0.25, 1.0),
        [] | [_] => (0.25, 1.0),
        [.., columns] => {
            let bound = (3.0 * columns as f64 / shape.element_count().max(1) as f64).sqrt();
            (-bound, bound)
        }
    };
    // The top 24 bits, as many as an f32 holds, make a fraction in [0, 1).
    let mut draw = || low + (high - low) * (random.next() >> 40) as f64 / f64::from(1 << 24);
    if shape.element == ElementType::C64 {
        let mut part = || ElementType::F32.nearest_bits(draw());
        return Tensor::from_bits(shape, |_| part() | part() << 32);
    }
    Tensor::from_f64(shape, |_| draw())
}

/// Steele, Lea and Flood's SplitMix64. Ours, so that a seed means the same in every release.
#[derive(Default)]
pub struct SplitMix(u64);

impl SplitMix {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Evenly from `0..=limit`.
    pub fn up_to(&mut self, limit: u64) -> u64 {
        ((u128::from(self.next()) * (u128::from(limit) + 1)) >> 64) as u64
    }
}
