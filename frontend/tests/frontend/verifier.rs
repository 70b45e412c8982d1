//! One wrong instruction for each thing that the verifier promises.

use crate::{assert_refused, entry};

const PRELUDE: &str = "
add { a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  c = pred[] compare(a, b), direction=LT }
same { a = f32[] parameter(0) }
ENTRY main {
  s = f32[] parameter(0)  v = f32[3] parameter(1)  m = f32[2,3] parameter(2)  c = f32[2,3,4] parameter(3)
  i = s32[] parameter(4)  n = s32[2,1] parameter(5)  p = pred[] parameter(6)  t = (f32[]) parameter(7)
";

/// Each line is an instruction, and after `!` what its error must say.
const WRONG: &str = "
f32[2] iota(), iota_dimension=1 ! out of range
f32[] negate(s, s) ! expected 1 operand
f32[] negate(t) ! expected an array
s32[] sine(i) ! not defined on s32
f32[] is-finite(s) ! the operands give pred[]
f32[3] add(v, s) ! must be f32[3]
f32[] mulhi(s, s) ! integers of up to 32 bits
f32[] xor(s, s) ! not defined on f32
pred[] subtract(p, p) ! not defined on pred
pred[] compare(i, i), direction=LT, type=TOTALORDER ! not defined on s32
f32[3] select(v, v, v) ! the predicate must be pred[3]
f32[2,3] clamp(v, m, s) ! the lower bound
s32[2] convert(v) ! the operands give s32[3]
s64[] bitcast-convert(v) ! must be 2
pred[4] bitcast-convert(s) ! cannot be read as pred
f32[] reduce-precision(s), exponent_bits=0, mantissa_bits=1 ! at least 1
f32[3] map(v, m), to_apply=add ! the same dimensions
(f32[], u32[2]) rng-bit-generator(s), algorithm=rng_philox ! must be u64[2]
f32[3,2] broadcast(v), dimensions={1} ! must be f32[2]
f32[3,3] broadcast(v), dimensions={} ! has 1 dimensions
f32[5] reshape(m) ! differ in size
s8[24] bitcast(m) ! cannot be read as
f32[3,2]{1,0:T(8,128)} bitcast(m) ! tiled
f32[2,2] transpose(m), dimensions={0,0} ! named twice
f32[3] reverse(v), dimensions={1} ! out of range
f32[4] slice(v), slice={[0:4]} ! not a range
f32[3] slice(v), slice={[0:3:0]} ! at least 1
f32[5] concatenate(v, m), dimensions={0} ! may differ only
f32[0] pad(v, s), padding=-2_-2 ! cuts off more
f32[3] pad(v, i), padding=0_0 ! must be f32[]
f32[4] dynamic-slice(v, i), dynamic_slice_sizes={4} ! no part of
f32[1] dynamic-slice(v, i), dynamic_slice_sizes={2} ! differ from
f32[1] dynamic-slice(v, s), dynamic_slice_sizes={1} ! integer scalar
f32[2,3] dynamic-update-slice(m, m, i) ! has 2 dimensions
f32[2] gather(v, m), GATHER, slice_sizes={1} ! must be integers
f32[2] gather(v, n), GATHER, slice_sizes={2} ! must be 1
f32[2] gather(m, n), GATHER, slice_sizes={1,3} ! a window has 1 dimensions
f32[2] gather(m, n), GATHER, slice_sizes={1,1}, operand_batching_dims={1}, start_indices_batching_dims={0} ! differ
f32[3] scatter(v, n, v), SCATTER, to_apply=add ! one window for each
f32[3] scatter(v, n), SCATTER, to_apply=add ! N updates
f32[2,2] dot(m, m), lhs_contracting_dims={0}, rhs_contracting_dims={1} ! contracting dimensions
f32[3] dot(v, v), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={0} ! named twice
s32[3,3] dot(v, v) ! convert the operands
f32[2,2] convolution(m, m), dim_labels=bf_io->bf ! has 3 features
f32[2,2] convolution(m, m), dim_labels=bf_oi->bf, batch_group_count=0 ! group count
f32[2,2] convolution(m, m), dim_labels=bb_oi->bf ! labels such as
f32[2,2,1] convolution(c, c), window={size=3}, dim_labels=bf0_oi0->bf0 ! the window's size
f32[] reduce(v, s), dimensions={0}, to_apply=less ! must give f32[]
f32[] reduce(v, s), dimensions={0}, to_apply=same ! has 1 parameters
f32[] reduce(v, v), dimensions={0}, to_apply=add ! the initial value
f32[3] reduce-window(v, s), window={size=2}, to_apply=add ! the operands give f32[2]
f32[3] reduce-window(v, s), window={size=1 stride=0}, to_apply=add ! at least 1
f32[3] select-and-scatter(v, v, s), window={size=2}, select=less, scatter=add ! the source must be f32[2]
f32[3] sort(v), dimensions={0}, to_apply=add ! must give pred[]
(f32[4], s32[4]) topk(v), k=4 ! exceeds
f32[2,3] batch-norm-inference(m, v, v, v, v), epsilon=1, feature_index=0 ! must be f32[2]
(f32[], f32[]) tuple(s, i) ! element 1
f32[] get-tuple-element(t), index=1 ! has no element 1
f32[] call(i), to_apply=same ! is given s32[]
f32[] while(s), condition=same, body=same ! must give pred[]
f32[] conditional(p, s), branch_computations={same} ! the selector
f32[] conditional(i, s), branch_computations={same, same} ! one argument for each
f32[] scan(v, s), dimensions={1}, num_carries=1, to_apply=add ! out of range
f32[3] scan(v, s), dimensions={0}, num_carries=1, to_apply=less ! gives back pred[]
";

#[test]
fn wrong_instructions_are_refused_at_their_line() {
    let gather = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1";
    let scatter =
        "update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1";
    for line in WRONG.trim().replace("GATHER", gather).replace("SCATTER", scatter).lines() {
        let (instruction, words) = line.split_once(" ! ").unwrap();
        assert_eq!(assert_refused(&format!("{PRELUDE}  wrong = {instruction}\n}}"), words).line(), Some(8));
    }
}

#[test]
fn wrong_aliases_are_refused() {
    for (aliases, words) in [
        ("{0}: (9, {})", "does not have"),
        ("{}: (0, {})", "does not have"),
        ("{0}: (1, {})", "its alias `v` is f32[3]"),
        ("{0}: (0, {}), {1}: (0, {})", "`s` has two aliases"),
        ("{0}: (0, {}), {0}: (7, {0})", "result 0 has two aliases"),
    ] {
        let header = format!("HloModule m, input_output_alias={{ {aliases} }}");
        assert_refused(&format!("{header}{PRELUDE}  both = (f32[], f32[]) tuple(s, s)\n}}"), words);
    }
}

#[test]
fn complex_numbers_transforms_and_matrices_are_checked() {
    for (instruction, words) in [
        ("(c64[2,1], s32[2,1]) topk(z), k=1", "not defined on c64"),
        ("c64[2,3] remainder(z, z)", "not defined on c64"),
        ("c64[2,3] complex(z, z)", "the real part must be f32[2,3]"),
        ("f32[2,3] fft(z), fft_type=IRFFT, fft_length={3}", "the operand must be c64[2,2]"),
        ("c64[2,3] fft(z), fft_type=FFT, fft_length={1,2,3}", "fewer dimensions"),
        ("c64[2,3] cholesky(z)", "must make a square"),
        ("c64[2,3] triangular-solve(square, z)", "the second operand must be c64[2,2]"),
        ("c64[2,3] after-all()", "token[]"),
    ] {
        assert_refused(
            &entry(&format!("z = c64[2,3] parameter(0)\nsquare = c64[2,2] parameter(1)\ny = {instruction}")),
            words,
        );
    }
}
