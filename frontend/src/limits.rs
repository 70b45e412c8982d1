//! The largest input that is accepted. Each limit lies well above real use, and bounds the time, memory or stack
//! that any text can cost.

/// The bytes of HLO text.
pub const FILE_BYTES: usize = 512 << 20;
/// The tokens of a module. A constant's value counts as one.
pub const TOKENS: usize = 10_000_000;
/// The bytes of all constants together, with each element taking at least four, as it does in the compiler.
pub const CONSTANT_BYTES: usize = 512 << 20;
/// How deep brackets may nest, as in a tuple of tuples.
pub const NESTING: usize = 64;
/// How deep computations may call each other, loops and reducers included.
pub const CALL_DEPTH: usize = 100;
/// The instructions of a computation, once each callee is written out wherever it is called.
pub const INLINED_INSTRUCTIONS: usize = 1_000_000;
/// The devices of a program: its replicas times its partitions.
pub const DEVICES: usize = 1 << 16;
/// The devices that all of a module's different replica groups name together.
pub const GROUP_MEMBERS: usize = 1 << 25;
/// The dimensions of an array.
pub const RANK: usize = 32;
/// The elements of an array, padded or dilated, with empty dimensions counting as 1. Also bounds integer attributes.
pub const ELEMENTS: usize = 1 << 48;
/// How deep brackets may nest in a Pallas kernel's MLIR. A loop or a branch takes two. The limits above on tokens,
/// dimensions and elements hold for each kernel too.
pub const MLIR_NESTING: usize = 96;
/// The elements of a value or of a scratch buffer in a Pallas kernel, and the rows and the columns of an operand.
pub const KERNEL_ELEMENTS: usize = 1 << 30;
/// The instructions and statements that a Pallas kernel comes to.
pub const KERNEL_OPERATIONS: usize = 1_000_000;
