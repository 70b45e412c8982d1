"""Grids, blocks and Pallas's pipeline, and kernels among other operations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from helpers import IN_HBM, IN_SMEM, assert_gives, numbers, shaped
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu


def copy(x, out):
    out[...] = x[...]


def matmul(x, y, blocks=(128, 128, 128), semantics=("parallel", "parallel", "arbitrary")):
    def kernel(x, y, out, total):
        @pl.when(pl.program_id(2) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += jnp.dot(x[...], y[...], preferred_element_type=jnp.float32)

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            out[...] = total[...]

    (m, k), n, (rows, columns, depth) = x.shape, y.shape[1], blocks
    return pl.pallas_call(
        kernel,
        shaped(m, n),
        grid=(m // rows, n // columns, k // depth),
        in_specs=[
            pl.BlockSpec((rows, depth), lambda i, j, k: (i, k)),
            pl.BlockSpec((depth, columns), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((rows, columns), lambda i, j, k: (i, j)),
        scratch_shapes=[pltpu.VMEM((rows, columns), jnp.float32)],
        compiler_params=pltpu.CompilerParams(dimension_semantics=semantics),
    )(x, y)


@pytest.mark.parametrize("target", ["v2", "v3", "v4", "v5e", "v5p", "v6e", "v7"])
@pytest.mark.parametrize("opt_level", [0, 2])
def test_a_matmul_on_every_target(target, opt_level):
    x, y = numbers(256, 384, dtype="bfloat16"), numbers(384, 256, dtype="bfloat16", seed=1)
    assert_gives(x.astype("f") @ y.astype("f"), matmul, x, y, target=target, opt_level=opt_level)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize(
    ("shape", "block"),
    [
        ((100, 300), (32, 128)),
        ((67, 130), (32, 256)),
        ((3, 50, 70), (2, 32, 70)),
        ((2, 3, 40, 128), (None, 2, 32, 128)),
        ((4096,), (1024,)),
        ((1000,), (512,)),
        ((96, 1), (32, 1)),
        ((5, 1, 256), (1, 1, 128)),
    ],
)
def test_blocks_with_ragged_edges(shape, block, dtype):
    grid = tuple(pl.cdiv(size, part or 1) for size, part in zip(shape, block, strict=True))
    x, spec = numbers(*shape, dtype=dtype), pl.BlockSpec(block, lambda *step: step)
    assert_gives(x, pl.pallas_call(copy, shaped(*shape, dtype=dtype), grid=grid, in_specs=[spec], out_specs=spec), x)


def test_an_output_block_stays_while_it_is_summed_into():
    def kernel(x, bias, out):
        @pl.when(pl.program_id(1) == 0)
        def _():
            out[...] = jnp.broadcast_to(bias[...], out.shape)

        out[...] += x[...]

    x, bias = numbers(5, 32, 128), numbers(1, 128)
    blocks = [pl.BlockSpec((None, 8, 128), lambda i, k: (k, i, 0)), pl.BlockSpec((1, 128), lambda *_: (0, 0))]
    call = pl.pallas_call(
        kernel, shaped(32, 128), grid=(4, 5), in_specs=blocks, out_specs=pl.BlockSpec((8, 128), lambda i, _: (i, 0))
    )
    assert_gives(x.sum(0) + bias, call, x, bias)


def test_a_block_that_stays_is_not_fetched_again():
    x, y = shaped(512, 256, dtype="bfloat16"), shaped(256, 512, dtype="bfloat16")
    report = tpuc.jit(functools.partial(matmul, blocks=(128, 128, 256)), "v5e").compile(x, y).report
    data = 2 * (512 * 256 + 4 * 256 * 512)
    assert data <= report["hbm_read_bytes"] < 1.05 * data
    assert report["hbm_write_bytes"] == 4 * 512 * 512
    assert report["useful_flops"] == 2 * 512 * 512 * 256


def test_blocks_that_overlap_by_element_offsets():
    def kernel(x, out):
        out[...] = x[:8] + x[8:]

    x, windows = numbers(40, 128), pl.BlockSpec((pl.Element(16), pl.Element(128)), lambda i: (8 * i, 0))
    call = pl.pallas_call(
        kernel, shaped(32, 128), grid=4, in_specs=[windows], out_specs=pl.BlockSpec((8, 128), lambda i: (i, 0))
    )
    assert_gives(x[:32] + x[8:], call, x)


@pytest.mark.parametrize("steps", [0, 1, 3])
def test_a_dynamic_grid_with_an_aliased_output(steps):
    def kernel(x, out):
        out[...] = x[...] + pl.num_programs(0)

    def add(steps, x):
        block = pl.BlockSpec((8, 128), lambda i: (i, 0))
        return pl.pallas_call(
            kernel, shaped(32, 128), grid=(steps,), in_specs=[block], out_specs=block, input_output_aliases={0: 0}
        )(x), x

    x = numbers(32, 128)
    assert_gives((x + steps * (np.arange(32) < 8 * steps)[:, None], x), add, np.int32(steps), x)


def test_prefetched_scalars_choose_the_blocks_of_a_sparse_product():
    def kernel(rows, _, block, y, zeros, out):
        step = pl.program_id(0)

        @pl.when((step == 0) | (rows[step] != rows[jnp.maximum(step - 1, 0)]))
        def _():
            out[...] = jnp.zeros_like(out)

        out[...] += jnp.dot(block[...], y[...])

    rows, columns, blocks, y = (
        np.int32([0, 0, 2, 3, 3]),
        np.int32([1, 2, 0, 0, 2]),
        numbers(5, 16, 128),
        numbers(384, 128),
    )
    expected = np.zeros((4, 16, 128))
    np.add.at(expected, rows, blocks @ y.reshape(3, 128, 128)[columns])
    of_y = pl.BlockSpec((128, 128), lambda i, _, columns: (columns[i], 0))
    grid = pltpu.PrefetchScalarGridSpec(
        num_scalar_prefetch=2,
        grid=(5,),
        in_specs=[pl.BlockSpec((None, 16, 128), lambda i, *_: (i, 0, 0)), of_y, IN_HBM],
        out_specs=pl.BlockSpec((16, 128), lambda i, rows, _: (rows[i], 0)),
    )
    call = pl.pallas_call(kernel, shaped(64, 128), grid_spec=grid, input_output_aliases={4: 0})
    assert_gives(expected.reshape(64, 128), call, rows, columns, blocks, y, np.zeros((64, 128), "f"))


def test_blocks_in_smem_and_single_buffers():
    def kernel(scales, x, out):
        out[...] = x[...] * scales[0, 1]

    scales, x = numbers(3, 1, 2), numbers(24, 128)
    block = pl.BlockSpec((8, 128), lambda i: (i, 0), pipeline_mode=pl.Buffered(1))
    of_scales = pl.BlockSpec((None, 1, 2), lambda i: (i, 0, 0), memory_space=pltpu.SMEM)
    call = pl.pallas_call(kernel, shaped(24, 128), grid=3, in_specs=[of_scales, block], out_specs=block)
    assert_gives(x * np.repeat(scales[:, :, 1], 8, axis=0), call, scales, x)


def test_kernels_among_other_operations_in_loops_and_under_vmap():
    def network(product, x, weights):
        def layer(x, weight):
            return lax.cond(weight[0, 0] > 0, lambda: product(x, weight) % 3, lambda: x + 1), x.sum()

        return jax.vmap(lambda x: lax.scan(layer, x.T % 2, weights))(x)

    x, weights = numbers(2, 128, 128), numbers(4, 128, 128, seed=1)
    assert_gives(network(jnp.dot, x, weights), functools.partial(network, matmul), x, weights)


def test_an_operand_may_be_a_constant_a_scalar_or_given_twice():
    def kernel(scale, x, y, z, out, unused):
        out[...] = x[...] * scale[0] + y[...] - 2 * z[...]
        unused[...] = x[...]

    def compute(x):
        call = pl.pallas_call(kernel, [shaped(8, 128)] * 2, in_specs=[IN_SMEM, *[pl.BlockSpec()] * 3])
        return call(x.max()[None], x, x, jnp.ones((8, 128)))[0]

    x = numbers(8, 128)
    assert_gives(x * x.max() + x - 2, compute, x)


@pytest.mark.parametrize("rows", [384, 512])
def test_the_cores_of_a_megacore_share_a_parallel_dimension(rows):
    x, y = numbers(rows, 1024, dtype="bfloat16"), numbers(1024, 128, dtype="bfloat16", seed=1)
    assert_gives(x.astype("f") @ y.astype("f"), matmul, x, y, target="v4", slice="1x1x1")


def test_a_megacore_is_nearly_twice_as_fast_only_if_the_grid_is_parallel():
    def report(first):
        function = functools.partial(matmul, blocks=(512, 512, 2048), semantics=(first, "arbitrary", "arbitrary"))
        return tpuc.jit(function, "v5p", slice="1x1x1").compile(*[shaped(2048, 2048, dtype="bfloat16")] * 2).report

    shared, alone = report("parallel"), report("arbitrary")
    assert 1.8 < alone["cycles"] / shared["cycles"] < 2
    assert shared["useful_flops"] == alone["useful_flops"] == 2 * 2048**3


def test_saved_hlo_and_stablehlo_compile(tmp_path):
    x, y = numbers(128, 256), numbers(256, 128, seed=1)
    lowered = jax.jit(matmul).trace(x, y).lower(lowering_platforms=("tpu",))
    for text in (lowered.as_text("hlo"), lowered.as_text(), tpuc.jit(matmul, "v5e").compile(x, y).hlo):
        (tmp_path / "saved").write_text(text)
        np.testing.assert_array_equal(tpuc.compile(tmp_path / "saved", "v5e")(x, y)[0], x @ y)


def test_pallas_sees_the_target():
    def kernel(out):
        out[...] = jnp.full(out.shape, pltpu.get_tpu_info().generation)

    call = pl.pallas_call(kernel, shaped(8, 128, dtype="int32"))
    assert [tpuc.jit(call, target)()[0, 0] for target in ("v4", "v6e")] == [4, 6]
