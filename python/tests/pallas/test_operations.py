"""What a kernel can compute, against the same function outside a kernel on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from helpers import IN_SMEM, assert_gives, normal, numbers, on_whole_arrays, shaped
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def iota(x, axis):
    return lax.broadcasted_iota(jnp.int32, x.shape, axis)


OF_FLOATS = {
    "arithmetic": lambda x: (x * x - x) / (2 + x * x) + jnp.maximum(x, 0.5) - jnp.minimum(-x, 0.25),
    "exponentials": lambda x: jnp.exp(x) + jnp.exp2(x) + jnp.log(1 + x * x) + jnp.log1p(abs(x)),
    "roots": lambda x: jnp.sqrt(abs(x)) + lax.rsqrt(1 + x * x) + abs(x) ** 1.5 + x**3,
    "activations": lambda x: jnp.tanh(x) + jax.nn.sigmoid(x) + jax.nn.gelu(x) + jax.nn.softplus(x),
    "circular": lambda x: jnp.sin(x) + jnp.cos(x) + jnp.tan(x / 4),
    "rounding": lambda x: jnp.floor(x) + 2 * jnp.ceil(x) + 4 * jnp.round(3 * x) + jnp.sign(x),
    "masks": lambda x: jnp.where((iota(x, 0) >= iota(x, 1)) & ~(x < 0) | (x > 1), x, jnp.clip(x, -0.5, 0.5)),
    "conversions": lambda x: (x * 9).astype(jnp.int32).astype(x.dtype) + x.astype(jnp.bfloat16) + (x > 0),
    "softmax": lambda x: jax.nn.softmax(x, axis=-1),
    "softmax down columns": lambda x: jax.nn.softmax(x, axis=0),
    "layer norm": lambda x: (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5),
    "whole sum": lambda x: x - x.sum() / x.size + x.max(),
    "any and all": lambda x: x * jnp.any(x > 2, axis=1, keepdims=True) + jnp.all(x > -2, axis=0, keepdims=True),
    "argmax": lambda x: jnp.argmax(x, axis=1, keepdims=True) + jnp.argmin(x, axis=0, keepdims=True),
}

OF_INTEGERS = {
    "arithmetic": lambda x: x * x - x // 3 + x % 5 + abs(x) + jnp.maximum(x, 1) - lax.rem(x, 3),
    "powers of two": lambda x: (
        x // 4 + 9 * (x % 2) + 81 * lax.div(x, 2) + 729 * lax.rem(x, 4) + lax.div(x << 29, 2**30)
    ),
    "bits": lambda x: (x << 3) ^ (x >> 1) | (~x & 12) + lax.shift_right_logical(x, 28),
    "counts of bits": lambda x: lax.population_count(x) + lax.clz(x),
    "unsigned": lambda x: (x.astype(jnp.uint32) > 3).astype(jnp.int32) + (x.astype(jnp.uint32) >> 30).astype(jnp.int32),
    "narrowing": lambda x: (x * 50).astype(jnp.int8).astype(jnp.int32) + (x * 9999).astype(jnp.int16),
    "sums": lambda x: x.sum(0, keepdims=True) + x.max(1, keepdims=True),
}

MOVES = {
    "transpose": lambda x: x.T,
    "slices": lambda x: x[8:24, 128:] + x[1:17, 3:131],
    "one row and one column": lambda x: x + x[5:6] * x[:, 7:8],
    "concatenation": lambda x: jnp.concatenate([jnp.concatenate([x[:, :40], x], 1)] * 2 + [jnp.tile(x[:3, :148], 2)]),
    "a tile repeated": lambda x: x - jnp.tile(x[:, :128] + 1, 2),
    "a repeated tile sliced and transposed": lambda x: (
        jnp.tile(x[:, 128:], 4)[:, 100:356] + jnp.tile(x[:, :128], 2).T.sum(1)
    ),
    "a product of repeated tiles": lambda x: jnp.dot(jnp.tile(x[:, :128], 2), x.T, preferred_element_type=jnp.float32),
    "rows into slabs": lambda x: x.reshape(4, 8, 256).sum(0),
    "columns into rows": lambda x: x.reshape(64, 128),
    "rows into columns": lambda x: x.reshape(16, 512) + 1,
    "slabs swapped": lambda x: jnp.swapaxes(x.reshape(4, 8, 256), 0, 1),
    "broadcast": lambda x: jnp.broadcast_to(x[None], (3, 32, 256)) + jnp.broadcast_to(x[0], (3, 32, 256)),
    "split and stack": lambda x: jnp.stack(jnp.split(x, 2, axis=1)),
    "padding": lambda x: jnp.pad(x, ((1, 7), (0, 128))),
}


@pytest.mark.parametrize("name", OF_FLOATS)
def test_functions_of_floats(name):
    function, x = OF_FLOATS[name], normal(24, 200)
    assert_gives(function(jnp.asarray(x)), on_whole_arrays(function, x), x, tolerance=2e-5)


@pytest.mark.parametrize("name", OF_INTEGERS)
def test_functions_of_integers(name):
    function, x = OF_INTEGERS[name], numbers(16, 128, dtype="int32")
    assert_gives(function(jnp.asarray(x)), on_whole_arrays(function, x), x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", MOVES)
def test_moves(name, dtype):
    function, x = MOVES[name], numbers(32, 256, dtype=dtype)
    assert_gives(function(jnp.asarray(x)), on_whole_arrays(function, x), x)


@pytest.mark.parametrize("dtype", ["bfloat16", "int16", "uint16", "int8", "uint8", "int4", "float8_e4m3fn", "uint32"])
@pytest.mark.parametrize("shape", [(64, 256), (3, 5, 130), (300,), (1, 128)])
def test_types_and_shapes(dtype, shape):
    x = numbers(*shape, dtype=dtype)
    through = "float32" if jnp.issubdtype(dtype, jnp.floating) else "int32"
    assert_gives(abs(x.astype(through)), on_whole_arrays(lambda x: abs(x.astype(through)).astype(dtype), x), x)


def test_booleans_go_in_and_out():
    x = numbers(16, 128) > 0
    assert_gives(~x, on_whole_arrays(jnp.logical_not, x), x)


@pytest.mark.parametrize(
    ("subscripts", "left", "right"),
    [
        ("mk,kn->mn", (40, 200), (200, 130)),
        ("mk,nk->mn", (128, 256), (384, 256)),
        ("km,kn->mn", (256, 128), (256, 128)),
        ("bmk,bkn->bmn", (3, 16, 128), (3, 128, 128)),
        ("bmk,bnk->bmn", (2, 8, 64), (2, 32, 64)),
        ("mk,kn->mn", (1, 128), (128, 256)),
    ],
)
@pytest.mark.parametrize(("dtype", "result"), [("bfloat16", "float32"), ("float32", "float32"), ("int8", "int32")])
def test_products(subscripts, left, right, dtype, result):
    x, y = numbers(*left, dtype=dtype), numbers(*right, dtype=dtype, seed=1)
    kernel = on_whole_arrays(lambda x, y: jnp.einsum(subscripts, x, y, preferred_element_type=result), x, y)
    assert_gives(np.einsum(subscripts, x.astype(float), y.astype(float)), kernel, x, y)


def test_a_product_at_the_highest_precision():
    x, y = normal(16, 128), normal(128, 128, seed=1)
    assert_gives(x @ y, on_whole_arrays(lambda x, y: jnp.dot(x, y, precision="highest"), x, y), x, y, tolerance=2e-5)


@pytest.mark.parametrize(("shift", "axis"), [(1, 0), (11, 0), (1, 1), (128, 1), (200, 1)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_rolls(shift, axis, is_dynamic):
    def kernel(amount, x, out):
        out[...] = pltpu.roll(x[...], amount[0] if is_dynamic else shift, axis)

    x = normal(16, 256)
    call = pl.pallas_call(kernel, shaped(16, 256), in_specs=[IN_SMEM, pl.BlockSpec()])
    assert_gives(np.roll(x, shift, axis), call, np.int32([shift]), x)


def test_a_roll_with_a_stride():
    x = normal(8, 128)
    kernel = on_whole_arrays(lambda x: pltpu.roll(x, 2, 1, stride=3, stride_axis=0), x)
    assert_gives(np.stack([np.roll(row, 2 + 3 * number) for number, row in enumerate(x)]), kernel, x)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_gather_within_a_value(axis):
    x = normal(8, 128)
    indices = np.random.default_rng(0).integers(0, x.shape[axis], x.shape, np.int32)
    kernel = on_whole_arrays(lambda x, indices: jnp.take_along_axis(x, indices, axis), x, indices)
    assert_gives(np.take_along_axis(x, indices, axis), kernel, x, indices)


def test_a_bitcast_packs_neighbouring_rows():
    x = numbers(32, 128, dtype="int8")
    words = x.reshape(8, 4, 128).swapaxes(1, 2).copy().view(np.int32)[..., 0]
    assert_gives(words, on_whole_arrays(lambda x: pltpu.bitcast(x, jnp.int32), x), x)
    assert_gives(x, on_whole_arrays(lambda x: pltpu.bitcast(x, jnp.int8), words), words)


def test_random_bits_follow_their_seed_and_look_random():
    def kernel(seed, out):
        pltpu.prng_seed(seed[0])
        out[0], out[1] = (pltpu.prng_random_bits((64, 128)).astype(jnp.int32) for _ in range(2))

    draw = tpuc.jit(pl.pallas_call(kernel, shaped(2, 64, 128, dtype="int32"), in_specs=[IN_SMEM]), "v5e")
    first, again, other = (np.asarray(draw(np.int32([seed]))) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) > 0.999 * 2 * first.size
    assert all(abs((first >> bit & 1).mean() - 0.5) < 0.02 for bit in range(32))


def test_a_pallas_key_gives_uniform_numbers():
    def kernel(key, out):
        out[...] = jax.random.uniform(key[...], out.shape)

    def draw(key):
        return pl.pallas_call(kernel, shaped(64, 128), in_specs=[IN_SMEM])(pltpu.to_pallas_key(key))

    drawn = np.asarray(tpuc.jit(draw, "v5e")(jax.random.key(3)))
    assert 0 <= drawn.min() < 0.01 and 0.99 < drawn.max() < 1 and abs(drawn.mean() - 0.5) < 0.02


def test_threefry_gives_what_it_does_outside():
    def kernel(key, out):
        out[...] = jax.random.uniform(key[...], out.shape)

    key = jax.random.key(3, impl="threefry2x32")
    assert_gives(jax.random.uniform(key, (8, 128)), pl.pallas_call(kernel, shaped(8, 128)), key)
