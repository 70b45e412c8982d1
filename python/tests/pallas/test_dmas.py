"""DMAs and semaphores by hand, within a core and between cores. `assert_gives` also takes each wait out."""

import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from helpers import DEVICES, IN_HBM, IN_SMEM, assert_gives, mesh_of_cores, neighbours, numbers, on_a_ring, shaped
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from waits import Waits

DMA, REGULAR = pltpu.SemaphoreType.DMA, pltpu.SemaphoreType.REGULAR


def double_buffering():
    def kernel(x, out, buffers, flags):
        def copy(i):
            return pltpu.make_async_copy(x.at[pl.ds(i * 8, 8)], buffers.at[i % 2], flags.at[i % 2])

        copy(0).start()
        out[...] = jnp.zeros_like(out)

        @pl.loop(0, 8)
        def _(i):
            @pl.when(i < 7)
            def _():
                copy(i + 1).start()

            copy(i).wait()
            out[...] += buffers[i % 2]

    x, scratch = numbers(64, 128), [pltpu.VMEM((2, 8, 128), jnp.float32), DMA((2,))]
    return (
        x.reshape(8, 8, 128).sum(0),
        pl.pallas_call(kernel, shaped(8, 128), in_specs=[IN_HBM], scratch_shapes=scratch),
        x,
    )


def there_and_back():
    def kernel(x, out, block, arrived, left):
        @pl.loop(0, 3)
        def _(i):
            inward = pltpu.make_async_copy(x.at[:, pl.ds(i * 128, 128)], block, arrived)
            inward.start()
            inward.wait()
            block[...] += 1
            outward = pltpu.make_async_copy(block, out.at[2 - i], left)
            outward.start()
            outward.wait()

    x, scratch = numbers(32, 384, dtype="bfloat16"), [pltpu.VMEM((32, 128), jnp.bfloat16), DMA, DMA]
    call = pl.pallas_call(
        kernel, shaped(3, 32, 128, dtype="bfloat16"), in_specs=[IN_HBM], out_specs=IN_HBM, scratch_shapes=scratch
    )
    return np.stack(np.split(x + 1, 3, axis=1))[::-1], call, x


def rows_gathered_with_one_wait():
    def kernel(ids, table, out, in_smem, flags):
        of_ids = pltpu.make_async_copy(ids, in_smem, flags.at[0])
        of_ids.start()
        of_ids.wait()

        @pl.loop(0, 16)
        def _(i):
            pltpu.make_async_copy(table.at[pl.ds(in_smem[i], 1)], out.at[pl.ds(i, 1)], flags.at[1]).start()

        pltpu.make_async_copy(out, out, flags.at[1]).wait()
        out[...] *= 2

    ids, table = abs(numbers(16, dtype="int32")) * 5, numbers(40, 256)
    call = pl.pallas_call(
        kernel, shaped(16, 256), in_specs=[IN_HBM] * 2, scratch_shapes=[pltpu.SMEM((16,), jnp.int32), DMA((2,))]
    )
    return 2 * table[ids], call, ids, table


def an_update_of_dynamic_size():
    def kernel(place, rows, _, cache, flag):
        copy = pltpu.make_async_copy(rows.at[pl.ds(0, place[1])], cache.at[pl.ds(place[0], place[1])], flag)
        copy.start()
        copy.wait()

    rows, cache = numbers(8, 2, 128), numbers(32, 2, 128, seed=1)
    specs = {"in_specs": [IN_SMEM, IN_HBM, IN_HBM], "out_specs": IN_HBM, "input_output_aliases": {2: 0}}
    call = pl.pallas_call(kernel, shaped(32, 2, 128), scratch_shapes=[DMA], **specs)
    return np.concatenate([cache[:11], rows[:5], cache[16:]]), call, np.int32([11, 5]), rows, cache


def a_permute():
    def kernel(x, out, sent, received):
        (left, _, right), barrier = neighbours(), pltpu.get_barrier_semaphore()
        pl.semaphore_signal(barrier, device_id=(left,))
        pl.semaphore_wait(barrier, 1)
        copy = pltpu.make_async_remote_copy(x, out, sent, received, device_id=(right,))
        copy.start()
        copy.wait_send()
        copy.wait_recv()

    x, options = numbers(8 * DEVICES, 128), {"compiler_params": pltpu.CompilerParams(collective_id=0)}
    call = pl.pallas_call(
        kernel, shaped(8, 128), in_specs=[IN_HBM], out_specs=IN_HBM, scratch_shapes=[DMA] * 2, **options
    )
    return np.roll(x, 8, axis=0), on_a_ring(call), x


def an_all_gather():
    def kernel(x, out, local, sent, received):
        step, (_, here, right) = pl.program_id(0), neighbours()

        @pl.when(step == 0)
        def _():
            own = pltpu.make_async_copy(x, out.at[here], local)
            own.start()
            own.wait()

        piece = out.at[(here + DEVICES - step) % DEVICES]
        copy = pltpu.make_async_remote_copy(piece, piece, sent, received.at[step], right, pl.DeviceIdType.LOGICAL)
        copy.start()
        copy.wait()

    x, scratch = numbers(8 * DEVICES, 128), [DMA, DMA, DMA((DEVICES - 1,))]
    call = pl.pallas_call(
        kernel, shaped(DEVICES, 8, 128), grid=DEVICES - 1, in_specs=[IN_HBM], out_specs=IN_HBM, scratch_shapes=scratch
    )
    return np.tile(x.reshape(DEVICES, 8, 128), (DEVICES, 1, 1)), on_a_ring(call), x


def an_all_reduce():
    def kernel(x, out, slots, sent, received, room):
        left, _, right = neighbours()
        out[...] = slots[0] = x[...]
        for step in range(DEVICES - 1):
            if step > 0:
                pl.semaphore_signal(room, device_id=(left,))
                pl.semaphore_wait(room, 1)
            coming = 1 - step % 2
            copy = pltpu.make_async_remote_copy(
                slots.at[step % 2], slots.at[coming], sent, received.at[coming], (right,)
            )
            copy.start()
            copy.wait_send()
            copy.wait_recv()
            out[...] += slots[coming]

    x, scratch = numbers(8 * DEVICES, 128), [pltpu.VMEM((2, 8, 128), jnp.float32), DMA, DMA((2,)), REGULAR]
    call = pl.pallas_call(kernel, shaped(8, 128), scratch_shapes=scratch)
    return np.tile(x.reshape(DEVICES, 8, 128).sum(0), (DEVICES, 1)), on_a_ring(call), x


# With the number of waits in each.
ON_ONE_CORE = {double_buffering: 1, there_and_back: 2, rows_gathered_with_one_wait: 2, an_update_of_dynamic_size: 1}
ON_A_RING = {a_permute: 3, an_all_gather: 3, an_all_reduce: 8}


@pytest.mark.parametrize("example", ON_ONE_CORE)
@pytest.mark.parametrize("target", ["v3", "v5e"])
def test_values_on_one_core(example, target):
    assert_gives(*example(), target=target)


@pytest.mark.parametrize("example", ON_A_RING)
@pytest.mark.parametrize(("target", "slice"), [("v5e", "2x2"), ("v3", "2x1"), ("v4", "2x2x1")])
def test_values_on_a_ring(example, target, slice):
    assert_gives(*example(), target=target, slice=slice)


@pytest.mark.parametrize(("example", "count"), (ON_ONE_CORE | ON_A_RING).items())
def test_no_wait_escapes_being_taken_out(example, count):
    _, function, *arguments = example()
    with Waits().watching() as seen:
        tpuc.jit(function, "v5e", slice="2x2" if example in ON_A_RING else None).compile(*arguments)
    assert len(seen.waits) == count


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_dmas_of_single_rows_of_a_narrow_type(dtype):
    def kernel(x, out):
        @pl.loop(0, 32)
        def _(i):
            pltpu.sync_copy(x.at[pl.ds(i, 1)], out.at[pl.ds(31 - i, 1)])

    x = numbers(32, 256, dtype=dtype)
    assert_gives(x[::-1], pl.pallas_call(kernel, shaped(32, 256, dtype=dtype), in_specs=[IN_HBM]), x)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_copies_between_vmem_and_smem(dtype):
    def kernel(x, out, scalars):
        pltpu.sync_copy(x.at[pl.ds(3, 2)], scalars)
        scalars[1, 5] += scalars[0, 200]
        pltpu.sync_copy(scalars, out)

    x = numbers(8, 256, dtype=dtype)
    expected = x[3:5].copy()
    expected[1, 5] += x[3, 200]
    call = pl.pallas_call(kernel, shaped(2, 256, dtype=dtype), scratch_shapes=[pltpu.SMEM((2, 256), x.dtype)])
    assert_gives(expected, call, x)


def test_two_hundred_semaphores():
    def kernel(x, out, flags):
        pl.loop(0, 200)(lambda i: pltpu.make_async_copy(x.at[i], out.at[199 - i], flags.at[i]).start())
        pl.loop(0, 200)(lambda i: pltpu.make_async_copy(x.at[i], out.at[199 - i], flags.at[i]).wait())

    x = numbers(200, 8, 128)
    assert_gives(
        x[::-1],
        pl.pallas_call(kernel, shaped(*x.shape), in_specs=[IN_HBM], scratch_shapes=[DMA((200,))]),
        x,
        target="v2",
    )


def test_a_semaphore_is_signalled_read_and_waited_for():
    def kernel(out, flags):
        pl.semaphore_signal(flags.at[1], 3)
        pl.semaphore_wait(flags.at[1], 1)
        out[0] = pl.semaphore_read(flags.at[1])
        pl.semaphore_wait(flags.at[1], 2)

    assert_gives(
        np.int32([2]),
        pl.pallas_call(kernel, shaped(1, dtype="int32"), out_specs=IN_SMEM, scratch_shapes=[REGULAR((2,))]),
    )


@pytest.mark.parametrize("buffers", [2, 3])
@pytest.mark.parametrize("rows", [64, 60])
def test_a_pipeline_within_a_kernel(buffers, rows):
    def add(x, y, out):
        out[...] = x[...] + y[...]

    def kernel(x, y, out):
        block = pl.BlockSpec((16, 128), lambda i, j: (i, j))
        ahead = pl.BlockSpec((16, 128), lambda i, j: (i, j), pipeline_mode=pl.Buffered(buffers))
        pltpu.emit_pipeline(add, grid=(4, 2), in_specs=[ahead, block], out_specs=block)(x, y, out)

    x, y = numbers(rows, 256), numbers(rows, 256, seed=1)
    assert_gives(x + y, pl.pallas_call(kernel, shaped(rows, 256), in_specs=[IN_HBM] * 2, out_specs=IN_HBM), x, y)


@pytest.mark.parametrize(("target", "slice", "cores"), [("v5e", None, 1), ("v4", "1x1x1", 2)])
def test_a_kernel_for_each_core(target, slice, cores):
    def kernel(x, out):
        def add(x, out):
            out[...] = x[...] + lax.axis_index("core")

        block = pl.BlockSpec((8, 128), lambda i: (i, 0))
        options = {"core_axis_name": "core", "dimension_semantics": (pltpu.PARALLEL,)}
        pltpu.emit_pipeline(add, grid=(4,), in_specs=[block], out_specs=[block], **options)(x, out)

    def compute(x):
        return pl.kernel(kernel, shaped(32, 128), mesh=mesh_of_cores(cores))(x)

    x = numbers(32, 128)
    assert_gives(x + (np.arange(32) * cores // 32)[:, None], compute, x, target=target, slice=slice)
