//! The layout of a DMA descriptor in SMEM. Addresses, counts and strides are in 4-byte words.

/// The words in a descriptor.
pub const WORDS: usize = 16;
/// Where the source address starts: its low word, then its high word.
pub const SOURCE: usize = 0;
/// Where the destination address starts.
pub const DESTINATION: usize = 2;
/// The dimensions of a transfer; the first is the innermost.
pub const DIMENSIONS: usize = 4;
/// The position of the four bits in an address's high word that give its [`Space`].
pub const SPACE_SHIFT: u32 = 28;

/// The word that holds a dimension's count.
pub const fn count(dimension: usize) -> usize {
    4 + 3 * dimension
}

/// The word that holds a dimension's signed source stride.
pub const fn source_stride(dimension: usize) -> usize {
    count(dimension) + 1
}

/// The word that holds a dimension's signed destination stride.
pub const fn destination_stride(dimension: usize) -> usize {
    count(dimension) + 2
}

/// A memory that a DMA can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    Hbm = 0,
    Vmem = 1,
    Smem = 2,
    Cmem = 3,
}

/// The low and high words of an address.
pub const fn encode_address(space: Space, word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32 | (space as u32) << SPACE_SHIFT]
}

/// The space and word that an address names, unless its top four bits name no space.
pub const fn decode_address([low, high]: [u32; 2]) -> Option<(Space, u64)> {
    let space = match high >> SPACE_SHIFT {
        0 => Space::Hbm,
        1 => Space::Vmem,
        2 => Space::Smem,
        3 => Space::Cmem,
        _ => return None,
    };
    Some((space, ((high & ((1 << SPACE_SHIFT) - 1)) as u64) << 32 | low as u64))
}

impl Space {
    pub const ALL: [Space; 4] = [Space::Hbm, Space::Vmem, Space::Smem, Space::Cmem];

    /// As binaries and listings spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Space::Hbm => "hbm",
            Space::Vmem => "vmem",
            Space::Smem => "smem",
            Space::Cmem => "cmem",
        }
    }

    pub fn from_name(name: &str) -> Option<Space> {
        Space::ALL.into_iter().find(|space| space.name() == name)
    }
}
