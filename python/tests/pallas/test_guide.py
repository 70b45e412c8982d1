"""The further patterns that Pallas's TPU guide teaches, and the rest of its interface."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from helpers import (
    DEVICES,
    IN_HBM,
    IN_SMEM,
    assert_gives,
    line_of,
    mesh_of_cores,
    neighbours,
    normal,
    numbers,
    on_a_ring,
    shaped,
)
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import all_gather
from jax.experimental.pallas.ops.tpu.random import philox, threefry

DMA, REGULAR = pltpu.SemaphoreType.DMA, pltpu.SemaphoreType.REGULAR


def add(x, y, out):
    out[...] = x[...] + y[...]


def test_a_reduce_scatter_that_adds_in_a_pipeline_of_its_own():
    def kernel(x, out, slots, sent, received):
        (left, here, right), step = neighbours(), pl.program_id(0)
        block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
        accumulate = pltpu.emit_pipeline(add, grid=(2, 2), in_specs=[block, block], out_specs=block)
        piece = x.at[(here + 2 * DEVICES - step - 1) % DEVICES]

        @pl.when(step == 0)
        def _():
            barrier = pltpu.get_barrier_semaphore()
            for neighbour in (left, right):
                pl.semaphore_signal(barrier, device_id={"x": neighbour})
            pl.semaphore_wait(barrier, 2)
            pltpu.sync_copy(piece, slots.at[0])

        pl.when((step > 0) & (step < DEVICES - 1))(lambda: accumulate(piece, slots.at[step], slots.at[step]))
        pl.when(step == DEVICES - 1)(lambda: accumulate(piece, slots.at[step], out))

        @pl.when(step < DEVICES - 1)
        def _():
            pltpu.async_remote_copy(slots.at[step], slots.at[step + 1], sent, received.at[step], (right,)).wait()

    call = pl.pallas_call(
        kernel,
        [shaped(16, 256), shaped(DEVICES, 16, 256)],
        grid=DEVICES,
        in_specs=[IN_HBM],
        out_specs=[IN_HBM, IN_HBM],
        scratch_shapes=[DMA, DMA((DEVICES,))],
        compiler_params=pltpu.CompilerParams(collective_id=1),
    )
    x = numbers(DEVICES * DEVICES, 16, 256)
    twice = on_a_ring(lambda x: call(x)[0] + call(2 * x)[0])
    assert_gives(3 * x.reshape(DEVICES, DEVICES * 16, 256).sum(0), twice, x, slice="2x2")


def test_jaxs_all_gather_counts_on_the_order_of_dmas_once_it_takes_a_second_round():
    mesh = jax.sharding.AbstractMesh((4, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)
    x, gather = numbers(128, 256, dtype="bfloat16"), functools.partial(all_gather.all_gather, mesh=mesh)
    assert_gives(x, functools.partial(gather, axis_name="y"), x, slice="2x4")
    with pytest.raises(tpuc.MachineFault, match=r"hazard\[race\]"):
        tpuc.jit(functools.partial(gather, axis_name="x"), "v5e", slice="2x4")(x)


def test_blocks_of_dynamic_size():
    def kernel(bounds, x, out):
        def place(i):
            return pl.ds(pl.multiple_of(bounds[i], 8), pl.multiple_of(bounds[i + 1] - bounds[i], 8)), 0

        block = pl.BlockSpec((pl.BoundedSlice(32), 128), place)
        pltpu.emit_pipeline(add, grid=(3,), in_specs=[block, block], out_specs=block)(x, x, out)

    x, call = numbers(64, 128), pl.pallas_call(kernel, shaped(64, 128), in_specs=[IN_SMEM, IN_HBM], out_specs=IN_HBM)
    assert_gives(2 * x, call, np.int32([0, 8, 40, 64]), x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_pipeline_that_looks_ahead_over_ragged_edges(dtype):
    def kernel(x, y, out):
        def body(x, y, out):
            out[...] = (x[...].astype(jnp.float32) + y[...].astype(jnp.float32)).astype(out.dtype)

        ahead = pl.BlockSpec((32, 256), lambda i, j: (i, 0), pipeline_mode=pl.Buffered(3, use_lookahead=True))
        block = pl.BlockSpec((32, 256), lambda i, j: (i, j))
        pltpu.emit_pipeline(body, grid=(3, 2), in_specs=[ahead, block], out_specs=block)(x, y, out)

    x, y = numbers(77, 256, dtype=dtype), numbers(77, 300, dtype=dtype, seed=1)
    call = pl.pallas_call(kernel, shaped(77, 300, dtype=dtype), in_specs=[IN_HBM] * 2, out_specs=IN_HBM)
    assert_gives(np.tile(x, 2)[:, :300] + y, call, x, y)


def test_two_cores_meet_and_swap_halves():
    def compute(x):
        given, result = jax.new_ref(x), jax.new_ref(jnp.zeros_like(x))

        def swap(own, others, flags, barrier):
            core = lax.axis_index("core")
            pltpu.sync_copy(given.at[core], own)
            pltpu.core_barrier(barrier, core_axis_name="core")
            pltpu.async_remote_copy(own, others, flags.at[0], flags.at[1], {"core": 1 - core}).wait()
            pltpu.sync_copy(others, result.at[core])

        @pl.core_map(mesh_of_cores(2))
        def _():
            pl.run_scoped(swap, *[pltpu.VMEM((8, 128), jnp.float32)] * 2, DMA((2,)), REGULAR)

        return result[...]

    x = numbers(2, 8, 128)
    assert_gives(x[::-1], compute, x, target="v5p", slice="1x1x1")


def test_block_sparse_masks_in_blocks_and_batched_scalars():
    def kernel(keeps, x, out):
        out[...] = lax.cond(keeps[pl.program_id(0)] > 0, lambda: x[...], lambda: jnp.zeros_like(out))

    block = pl.BlockSpec((8, 128), lambda i, _: (i, 0))
    grid = pltpu.PrefetchScalarGridSpec(num_scalar_prefetch=1, grid=(3,), in_specs=[block], out_specs=block)
    keeps, x = np.int8([[1, 0, 1], [0, 0, 1]]), numbers(2, 24, 128)
    expected = x * np.repeat(keeps, 8, axis=1)[..., None]
    assert_gives(expected, jax.vmap(pl.pallas_call(kernel, shaped(24, 128), grid_spec=grid)), keeps, x)


@pytest.mark.parametrize("implementation", [philox.plphilox_prng_impl, threefry.plthreefry_prng_impl])
def test_jaxs_kernels_for_random_bits(implementation):
    def draw(seed):
        return jax.random.bits(jax.random.key(seed, impl=implementation.name), (16, 256))

    with pltpu.force_tpu_interpret_mode():
        expected = draw(np.int32(7))
    assert_gives(expected, draw, np.int32(7))


def test_sampled_blocks_do_not_depend_on_their_size():
    def draw(rows, key):
        def kernel(key, out):
            sizes = {"block_size": out.shape, "tile_size": (16, 128), "total_size": (64, 256)}
            out[...] = pltpu.sample_block(jax.random.normal, key[...], block_index=(pl.program_id(0), 0), **sizes)

        block = pl.BlockSpec((rows, 256), lambda i: (i, 0))
        return pl.pallas_call(kernel, shaped(64, 256), grid=64 // rows, in_specs=[IN_SMEM], out_specs=block)(
            pltpu.to_pallas_key(key)
        )

    small, large = (np.asarray(tpuc.jit(functools.partial(draw, rows), "v5e")(jax.random.key(0))) for rows in (16, 32))
    np.testing.assert_array_equal(small, large)
    assert abs(small.mean()) < 0.03 and abs(small.std() - 1) < 0.03


def test_stochastic_rounding_is_right_on_average():
    def kernel(x, out):
        pltpu.prng_seed(5)
        out[...] = pltpu.stochastic_round(x[...], pltpu.stateful_bits(x.shape), target_dtype=out.dtype)

    x = np.full((64, 128), 1 + 2**-9, "f")
    rounded = np.asarray(tpuc.jit(pl.pallas_call(kernel, shaped(64, 128, dtype="bfloat16")), "v6e")(x)).astype("f")
    assert set(rounded.flat) == {1, 1 + 2**-7} and abs(rounded.mean() - x[0, 0]) < 2**-12


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "float8_e4m3b11fnuz"])
@pytest.mark.parametrize("is_subnormal", [False, True])
def test_stochastic_rounding_to_fp8_picks_a_neighbour_by_its_nearness(dtype, is_subnormal):
    limits = jnp.finfo(dtype)
    below, step = (float(limits.smallest_subnormal),) * 2 if is_subnormal else (1.0, float(limits.eps))
    x = np.full((64, 128), -(below + step / 4), "f")
    bits = np.random.default_rng(0).integers(0, 2**32, x.shape, np.uint32)

    def kernel(x, bits, out):
        out[...] = pltpu.stochastic_round(x[...], bits[...], target_dtype=out.dtype)

    rounded = np.asarray(tpuc.jit(pl.pallas_call(kernel, shaped(64, 128, dtype=dtype)), "v6e")(x, bits)).astype("f")
    assert set(rounded.flat) == {-below, -below - step} and abs(rounded.mean() - x[0, 0]) < step / 32


@pytest.mark.parametrize(
    "types", [("bfloat16", "int8"), ("float32", "int8"), ("int8", "bfloat16"), ("bfloat16", "int4")]
)
def test_a_product_of_floats_and_integers(types):
    def kernel(x, weights, out):
        out[...] = lax.dot(x[...], weights[...], preferred_element_type=jnp.float32)

    x, weights = numbers(32, 256, dtype=types[0]), numbers(256, 128, dtype=types[1], seed=1)
    assert_gives(x.astype("f") @ weights.astype("f"), pl.pallas_call(kernel, shaped(32, 128)), x, weights)


def test_a_check_that_fails_names_its_line():
    def kernel(x, out):
        pl.debug_check(x[0] > 0, "not positive")
        out[0] = x[0]

    with pl.enable_debug_checks(True):
        run = tpuc.jit(pl.pallas_call(kernel, shaped(1, dtype="int32"), in_specs=[IN_SMEM], out_specs=IN_SMEM), "v5e")
        assert run(np.int32([3]))[0] == 3
        with pytest.raises(tpuc.Error, match="not positive") as raised:
            run(np.int32([0]))
    assert line_of(kernel, "debug_check") in str(raised.value)


def test_a_delay_takes_its_time():
    def cycles(nanoseconds):
        def kernel(out):
            pl.delay(nanoseconds)
            out[...] = jnp.zeros_like(out)

        return tpuc.jit(pl.pallas_call(kernel, shaped(8, 128)), "v5e").compile().report["cycles"]

    assert cycles(11_000) - cycles(1_000) == 10_000 * tpuc.Target("v5e").figures["clock_ghz"]


def test_a_quantised_matmul_with_the_weights_transposed():
    def kernel(x, weights, scales, out):
        product = lax.dot_general(
            x[...], weights[...].astype(x.dtype), (((1,), (1,)), ((), ())), preferred_element_type=jnp.float32
        )
        out[...] = jax.nn.relu(product * scales[...] * pl.reciprocal(jnp.full(out.shape, 4.0), approx=True))

    x, weights, scales = numbers(16, 256, dtype="bfloat16"), numbers(128, 256, dtype="int4"), numbers(1, 128)
    expected = np.maximum(x.astype("f") @ weights.astype("f").T * scales / 4, 0)
    assert_gives(expected, pl.pallas_call(kernel, shaped(16, 128)), x, weights, scales)


def test_operands_that_are_asked_to_lie_in_a_memory():
    def compute(x):
        call = pl.pallas_call(add, pltpu.VMEM((8, 128), jnp.float32), input_output_aliases={1: 0})
        return call(pltpu.with_memory_space_constraint(x, pltpu.VMEM), x + 1)

    x = numbers(8, 128)
    assert_gives(2 * x + 1, compute, x)


def test_an_empty_array_is_filled_in_parts():
    def kernel(start, x, _, out):
        pltpu.sync_copy(x, out.at[pl.ds(start[0], 8)])

    def compute(x):
        specs = {"in_specs": [IN_SMEM, IN_HBM, IN_HBM], "out_specs": IN_HBM, "input_output_aliases": {2: 0}}
        put = pl.pallas_call(kernel, shaped(24, 128), **specs)
        return lax.fori_loop(0, 3, lambda i, whole: put(8 * i[None], x + i, whole), pl.empty((24, 128), jnp.float32))

    x = numbers(8, 128)
    assert_gives(np.concatenate([x, x + 1, x + 2]), compute, x)


def test_einshape_and_rarer_functions():
    def kernel(x, moved, out):
        moved[...] = pltpu.einshape("a(bc)->bac", x[...], b=2)
        small = jnp.tanh(x[...])
        out[...] = lax.erf_inv(small / 2) + lax.erf(small) + jnp.nextafter(small, 2.0) + jnp.isfinite(small)

    x = normal(8, 256)
    small = jnp.tanh(x)
    expected = x.reshape(8, 2, 128).swapaxes(0, 1), lax.erf_inv(small / 2) + lax.erf(small) + small + 1
    assert_gives(expected, pl.pallas_call(kernel, [shaped(2, 8, 128), shaped(8, 256)]), x, tolerance=1e-5)


def test_a_kernel_with_a_side_effect_runs_though_nothing_reads_it():
    def compute(x):
        options = pltpu.CompilerParams(has_side_effects=True)
        pl.pallas_call(lambda: pl.delay(100_000), [], compiler_params=options)()
        return x

    assert tpuc.jit(compute, "v5e").compile(shaped(8)).report["seconds"] > 1e-4
