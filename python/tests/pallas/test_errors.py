"""What goes wrong in a kernel is told by its Python lines."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from helpers import DEVICES, IN_HBM, IN_SMEM, line_of, neighbours, numbers, on_a_ring, shaped
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from waits import assert_each_is_needed

DMA = pltpu.SemaphoreType.DMA


def message_of(function, *arguments, **options):
    with pytest.raises(tpuc.Error) as raised:
        tpuc.jit(function, "v5e", **options)(*arguments)
    return str(raised.value)


def test_a_load_before_its_wait_names_the_load_and_the_start():
    def kernel(x, y, out, block, flag):
        copy = pltpu.make_async_copy(x, block, flag)
        copy.start()
        other = y[...] * 2
        early = block[...]
        out[...] = early + other
        copy.wait()

    scratch = [pltpu.VMEM((8, 128), jnp.float32), DMA]
    call = pl.pallas_call(kernel, shaped(8, 128), in_specs=[IN_HBM, pl.BlockSpec()], scratch_shapes=scratch)
    message = message_of(call, numbers(8, 128), numbers(8, 128))
    assert "hazard[memory]" in message
    assert f"at {line_of(kernel, 'block[...]')}, bundle" in message
    assert f"the other party is {line_of(kernel, 'copy.start')}, bundle" in message


def test_a_race_between_devices_names_both_lines_and_both_cores():
    def kernel(x, out, sent, received):
        copy = pltpu.make_async_remote_copy(x, out, sent, received, (neighbours()[2],))
        out[...] = jnp.zeros_like(out)
        copy.start()
        copy.wait()

    call = on_a_ring(pl.pallas_call(kernel, shaped(8, 128), scratch_shapes=[DMA, DMA]))
    message = message_of(call, numbers(8 * DEVICES, 128), slice="2x2")
    assert "hazard[race]" in message
    assert f"{line_of(kernel, 'zeros_like')}, core" in message
    assert f"{line_of(kernel, 'copy.start')}, core" in message


def test_a_deadlock_lists_where_each_device_waits():
    def kernel(x, out, flag):
        @pl.when(neighbours()[1] == 0)
        def _():
            pl.semaphore_wait(flag, 2)

        pl.semaphore_wait(flag, 1)
        pl.semaphore_signal(flag, device_id=(neighbours()[2],))
        out[...] = x[...]

    call = on_a_ring(pl.pallas_call(kernel, shaped(8, 128), scratch_shapes=[pltpu.SemaphoreType.REGULAR]))
    message = message_of(call, numbers(8 * DEVICES, 128), slice="2x2")
    assert "hazard[deadlock]" in message
    assert f"core 0: waits at {line_of(kernel, 'flag, 2')}" in message
    assert f"core 1, 2, 3: waits at {line_of(kernel, 'flag, 1')}" in message


def test_a_wait_for_a_dma_that_never_started():
    def kernel(x, out, flag):
        pltpu.make_async_copy(x, out, flag).wait()

    message = message_of(
        pl.pallas_call(kernel, shaped(8, 128), in_specs=[IN_HBM], scratch_shapes=[DMA]), numbers(8, 128)
    )
    assert "hazard[deadlock]" in message and line_of(kernel, ".wait()") in message


def test_a_signal_that_nothing_waits_for():
    def kernel(out, flag):
        pl.semaphore_signal(flag, 3)
        out[...] = jnp.zeros_like(out)

    message = message_of(pl.pallas_call(kernel, shaped(8, 128), scratch_shapes=[pltpu.SemaphoreType.REGULAR]))
    assert "nothing has waited for a count of 3" in message and line_of(kernel, "signal(") in message
    assert f"at {line_of(message_of, 'tpuc.jit')}, bundle" in message


@pytest.mark.parametrize(
    ("places", "text", "said"),
    [
        ([9, 0, 0, 0], "x[pl.ds(at[0]", "is 9, and must be from 0 to 8"),
        ([-1, 0, 0, 0], "x[pl.ds(at[0]", "is -1, and must be from 0 to 8"),
        ([0, 4, 0, 0], "at[at[1]]", "is 4, and must be from 0 to 3"),
        ([0, 0, 60, 0], "sync_copy", "is 60, and must be from 0 to 56"),
        ([0, 0, 0, 4], "multiple_of", "promised to be a multiple of 8 is 4"),
    ],
)
def test_an_access_out_of_range(places, text, said):
    def kernel(at, x, far, out):
        out[...] = x[pl.ds(at[0], 8)]
        out[...] += at[at[1]].astype(jnp.float32)
        pltpu.sync_copy(far.at[pl.ds(at[2], 8)], out)
        out[...] += x[pl.ds(pl.multiple_of(at[3], 8), 8)]

    call = pl.pallas_call(kernel, shaped(8, 128), in_specs=[IN_SMEM, pl.BlockSpec(), IN_HBM])
    message = message_of(call, np.int32(places), numbers(16, 128), numbers(64, 128))
    assert "fault[range]" in message and said in message and line_of(kernel, text) in message
    in_range = np.int32([0, 0, 0, 0]), numbers(16, 128), numbers(64, 128)
    assert_each_is_needed(lambda: tpuc.jit(call, "v5e")(*in_range), [0])


def test_an_index_map_that_leaves_its_array():
    def function(x):
        block = pl.BlockSpec((8, 128), lambda i: (i, 0))
        call = pl.pallas_call(
            lambda x, out: out.set(x[...]), shaped(24, 128), grid=3, in_specs=[block], out_specs=block
        )
        return call(x)

    message = message_of(function, numbers(16, 128))
    assert "gives for dimension 0 is 2, and must be from 0 to 1" in message and line_of(function, "call(x)") in message


@pytest.mark.parametrize(
    ("rows", "limit", "said"),
    [
        (8192, None, "take 128.0 MiB of VMEM, and v5e has room for 127"),
        (512, 2**20, "`vmem_limit_bytes` allows 1.0 MiB"),
    ],
)
def test_blocks_too_large_for_vmem(rows, limit, said):
    def function(x):
        block, options = pl.BlockSpec((rows, 1024), lambda i: (i, 0)), pltpu.CompilerParams(vmem_limit_bytes=limit)
        specs = {"in_specs": [block], "out_specs": block, "compiler_params": options}
        return pl.pallas_call(lambda x, out: out.set(x[...]), x, grid=2, **specs)(x)

    with pytest.raises(tpuc.Error) as raised:
        tpuc.jit(function, "v5e").compile(shaped(2 * rows, 1024))
    assert said in str(raised.value) and line_of(function, "pallas_call") in str(raised.value)


def test_values_too_large_for_vmem():
    def kernel(x, out):
        outer = jnp.dot(x[...], x[...].T)
        out[...] = jnp.dot(jnp.dot(outer, outer.T), x[...])

    with pytest.raises(tpuc.Error, match="MiB of VMEM") as raised:
        tpuc.jit(pl.pallas_call(kernel, shaped(16384, 128)), "v5e").compile(shaped(16384, 128))
    assert "test_errors.py:" in str(raised.value)


def test_an_operation_that_is_not_supported_is_refused_by_name_and_line():
    def kernel(x, out, flag):
        out[...] = x[...] + pl.semaphore_read(flag)

    call = pl.pallas_call(kernel, shaped(8, 128), scratch_shapes=[DMA])
    message = message_of(call, numbers(8, 128))
    assert f"at {line_of(kernel, 'read(')}: `semaphore_read` (tpu.sem_read): reading a semaphore that DMAs" in message


def test_the_evaluator_says_that_it_runs_no_kernels():
    x, call = numbers(8, 128), pl.pallas_call(lambda x, out: out.set(x[...]), shaped(8, 128))
    with pytest.raises(tpuc.Error, match="Pallas"):
        tpuc.jit(call, "v5e").compile(x).check(x)


def test_memory_that_nothing_has_written_does_not_pass_for_zeros():
    call = pl.pallas_call(
        lambda out, scratch: out.set(scratch[...]), shaped(8, 128), scratch_shapes=[pltpu.VMEM((8, 128), jnp.float32)]
    )
    assert jax.numpy.isnan(np.asarray(tpuc.jit(call, "v5e")())).all()
