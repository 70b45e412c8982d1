"""Loads, stores, scalars and control flow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import IN_SMEM, assert_gives, normal, numbers, shaped
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

TYPES = ["float32", "bfloat16", "int8"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("start", "size"), [(0, 8), (8, 16), (3, 1), (5, 7), (17, 15)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_rows_are_loaded_and_stored_anywhere(dtype, start, size, is_dynamic):
    def kernel(given, x, y, out):
        rows = pl.ds(given[0] if is_dynamic else start, size)
        out[...] = y[...]
        out[rows] = x[:size]
        out[pl.ds(32, size)] = x[rows]

    x, y = numbers(32, 256, dtype=dtype), numbers(64, 256, dtype=dtype, seed=1)
    expected = y.copy()
    expected[start : start + size], expected[32 : 32 + size] = x[:size], x[start : start + size]
    call = pl.pallas_call(kernel, shaped(64, 256, dtype=dtype), in_specs=[IN_SMEM, pl.BlockSpec(), pl.BlockSpec()])
    assert_gives(expected, call, np.int32([start]), x, y)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("start", "size"), [(128, 128), (0, 1), (64, 64), (100, 200)])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_columns_are_loaded_and_stored_anywhere(dtype, start, size, is_dynamic):
    def kernel(given, x, out):
        columns = pl.ds(given[0] if is_dynamic else start, size)
        out[...] = jnp.zeros_like(out)
        out[:32, columns] = x[:, :size]
        out[32:, :size] = x[:, columns]

    x, expected = numbers(32, 384, dtype=dtype), np.zeros((64, 384))
    expected[:32, start : start + size], expected[32:, :size] = x[:, :size], x[:, start : start + size]
    call = pl.pallas_call(kernel, shaped(64, 384, dtype=dtype), in_specs=[IN_SMEM, pl.BlockSpec()])
    assert_gives(expected, call, np.int32([start]), x)


@pytest.mark.parametrize("stride", [2, 3, 8])
def test_strided_rows(stride):
    def kernel(x, out):
        out[...] = jnp.zeros_like(out)
        out[pl.ds(0, 8, stride)] = x[pl.ds(1, 8, stride)]

    x, expected = normal(64, 128), np.zeros((64, 128))
    expected[: 8 * stride : stride] = x[1 : 1 + 8 * stride : stride]
    assert_gives(expected, pl.pallas_call(kernel, shaped(64, 128)), x)


def test_a_stride_of_zero_repeats_a_row():
    x = normal(16, 128)
    assert_gives(np.tile(x[3], (8, 1)), pl.pallas_call(lambda x, out: out.set(x[pl.ds(3, 8, 0)]), shaped(8, 128)), x)


@pytest.mark.skipif(not hasattr(pltpu, "has_memory_space"), reason="it is new in JAX 0.12")
def test_a_kernel_asks_where_an_operand_lies():
    def kernel(x, out):
        for number, space in enumerate([pltpu.HBM, pltpu.VMEM]):
            out[number] = jnp.int32(pltpu.has_memory_space(x, space))

    in_any = pl.BlockSpec(memory_space=pl.ANY)
    call = pl.pallas_call(kernel, shaped(2, dtype="int32"), in_specs=[in_any], out_specs=IN_SMEM)
    assert_gives(np.int32([1, 0]), call, normal(8, 128))


@pytest.mark.parametrize("dtype", TYPES)
def test_indices_along_every_dimension_and_references_of_references(dtype):
    def kernel(x, out):
        @pl.loop(0, 3)
        def _(i):
            out.at[2 - i].at[:, 0][...] = x[i, :, 1]
            out[2 - i, :, 1] = x.at[i][:, 0, :]

    x = numbers(3, 5, 2, 128, dtype=dtype)
    assert_gives(x[::-1, :, ::-1], pl.pallas_call(kernel, shaped(*x.shape, dtype=dtype)), x)


def test_a_masked_store_and_a_swap():
    def kernel(x, out, old):
        out[...] = -x[...]
        pltpu.store(out, x[...], mask=x[...] > 0)
        old[...] = jax.ref.swap(out, ..., out[...] * 2)

    x = normal(16, 128)
    assert_gives((2 * abs(x), abs(x)), pl.pallas_call(kernel, [shaped(16, 128)] * 2), x)


def test_a_store_that_overlaps_its_load():
    def kernel(x, out):
        out[...] = x[...]
        out[1:] = out[:-1] + out[1:]
        out[...] = out[...].T

    x = numbers(128, 128)
    assert_gives(np.concatenate([x[:1], x[:-1] + x[1:]]).T, pl.pallas_call(kernel, shaped(128, 128)), x)


def test_a_reshaped_and_a_bitcast_reference():
    def kernel(x, flat, words):
        flat[...] = x.reshape(64, 128)[...]
        words[...] = x.bitcast(jnp.int32)[1, pl.ds(0, 8, 2)]

    x = numbers(2, 32, 128, dtype="int16")
    words = x[1].reshape(16, 2, 128).swapaxes(1, 2).copy().view(np.int32)[::2, :, 0]
    call = pl.pallas_call(kernel, [shaped(64, 128, dtype="int16"), shaped(8, 128, dtype="int32")])
    assert_gives((x.reshape(64, 128), words), call, x)


@pytest.mark.parametrize("dtype", ["int16", "int8"])
def test_blocks_that_are_only_seen_as_words(dtype):
    def kernel(x, out):
        given, result = x.bitcast(jnp.int32), out.bitcast(jnp.int32)
        for first in (0, 1):
            result[pl.ds(first, 8, 2)] = ~given[pl.ds(1 - first, 8, 2)]

    per_word = 4 // jnp.dtype(dtype).itemsize
    x, block = numbers(48 * per_word, 256, dtype=dtype), pl.BlockSpec((16 * per_word, 256), lambda i: (i, 0))
    expected = ~x.reshape(24, 2, per_word, 256)[:, ::-1].reshape(x.shape)
    assert_gives(
        expected, pl.pallas_call(kernel, shaped(*x.shape, dtype=dtype), grid=3, in_specs=[block], out_specs=block), x
    )


def test_scalars_in_smem():
    def kernel(counts, scale, sums, scaled, scratch):
        def add(i, total):
            scratch[i] = total + counts[i // 3, i % 3]
            return scratch[i]

        lax.fori_loop(0, 6, add, 0)
        for i in range(6):
            sums[5 - i] = scratch[i]
        scaled[0] = jnp.maximum(scale[0] * 2.5, scale[1]) + sums[0].astype(jnp.float32)

    counts, specs = numbers(2, 3, dtype="int32"), {"in_specs": [IN_SMEM] * 2, "out_specs": [IN_SMEM] * 2}
    call = pl.pallas_call(
        kernel, [shaped(6, dtype="int32"), shaped(1)], scratch_shapes=[pltpu.SMEM((6,), jnp.int32)], **specs
    )
    assert_gives((counts.cumsum()[::-1], np.float32([5 + counts.sum()])), call, counts, np.float32([2, 3]))


def test_vector_work_steers_the_scalar_unit():
    def kernel(x, out, largest):
        out[...] = x[...]
        largest[0] = x[...].max()

        @pl.when(x[...].sum() < 0)
        def _():
            out[...] = -out[...]

        out[pl.ds(largest[0], 1)] = jnp.zeros((1, 128), jnp.int32) + x[2, 3]

    x = numbers(8, 128, dtype="int32") - 1
    expected = -x
    expected[x.max()] = x[2, 3]
    call = pl.pallas_call(
        kernel, [shaped(8, 128, dtype="int32"), shaped(1, dtype="int32")], out_specs=[pl.BlockSpec(), IN_SMEM]
    )
    assert_gives((expected, np.int32([x.max()])), call, x)


@pytest.mark.parametrize("trips", [0, 1, 5])
def test_loops_carry_vectors_and_scalars(trips):
    def compute(count, x):
        def turn(i, carried):
            a, b, scale = carried
            return b, a + b * scale + i, -scale

        a, b, _ = lax.fori_loop(0, count, turn, (x, x + 1, 1.0))
        _, halved = lax.while_loop(lambda it: it[0] < count, lambda it: (it[0] + 2, it[1] / 2), (0, a))
        grown = lax.while_loop(lambda it: jnp.max(it) < 100, lambda it: 2 * it, abs(b) + 1)
        return lax.fori_loop(0, 3, lambda i, it: it + i, halved + grown, unroll=True)

    def kernel(count, x, out):
        out[...] = compute(count[0], x[...])

    x = numbers(16, 128)
    call = pl.pallas_call(kernel, shaped(16, 128), in_specs=[IN_SMEM, pl.BlockSpec()])
    assert_gives(compute(trips, jnp.asarray(x)), call, np.int32([trips]), x)


@pytest.mark.parametrize("choice", [0, 1, 2])
def test_branches_give_values(choice):
    def compute(number, x):
        x, scale = lax.cond(number > 0, lambda: (x + 1, 2), lambda: (x * x, 3))
        return lax.switch(number, [jnp.negative, lambda x: x * scale, jnp.zeros_like], x) + x

    def kernel(number, x, out):
        out[...] = compute(number[0], x[...])

    x = numbers(8, 128)
    call = pl.pallas_call(kernel, shaped(8, 128), in_specs=[IN_SMEM, pl.BlockSpec()])
    assert_gives(compute(choice, jnp.asarray(x)), call, np.int32([choice]), x)


def test_scoped_memory_and_named_scopes():
    def kernel(x, out):
        def reverse(rows, order):
            order[0] = 7
            rows[...] = x[...]

            @pl.loop(0, 8)
            def _(i):
                out[pl.ds(i, 1)] = rows[pl.ds(order[0] - i, 1)]

        with jax.named_scope("reverse"):
            pl.run_scoped(reverse, pltpu.VMEM((8, 128), jnp.float32), pltpu.SMEM((1,), jnp.int32))
        pl.debug_print("done {}", 1)

    x = normal(8, 128)
    assert_gives(x[::-1], pl.pallas_call(kernel, shaped(8, 128)), x)
