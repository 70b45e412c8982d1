"""Arrays, programs and errors on one device. `test_device.py` runs these."""

import gc
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax


@pytest.mark.parametrize("dtype", ["bool", "int4", "uint8", "float8_e4m3fn", "bfloat16", "int32", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5000,), (300, 3), (2, 9, 130)])
def test_an_array_comes_back_as_it_went(dtype, shape):
    host = (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5).astype(jnp.dtype(dtype))
    for view in (host, host.T, host[..., ::-2] if shape else host):
        moved = jax.device_put(jax.device_put(view), jax.devices()[3])
        assert (moved.dtype, moved.device.id) == (view.dtype, 3)
        np.testing.assert_array_equal(np.asarray(moved), view)


def test_hbm_is_counted_and_freed():
    device = jax.devices()[6]
    gc.collect()
    before = device.memory_stats()["bytes_in_use"]
    x = jax.device_put(np.zeros((64, 100), "f"), device)
    y = x + 1
    statistics = device.memory_stats()
    assert statistics["bytes_in_use"] == before + 2 * 64 * 128 * 4
    assert statistics["bytes_limit"] == 16 << 30
    assert all(-1 <= value <= 16 << 30 for value in statistics.values()), statistics
    del x, y
    gc.collect()
    assert device.memory_stats()["bytes_in_use"] == before


def test_a_donated_array_is_used_up_and_no_other():
    step = jax.jit(lambda x, y: x + y, donate_argnums=0)
    x, y = jnp.ones(300) + 0, jnp.arange(300.0)
    for _ in range(3):
        old, x = x, step(x, y)
        assert old.is_deleted()
    np.testing.assert_array_equal(x, 1 + 3 * np.arange(300))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="donated"):
        step(y, y)
    np.testing.assert_array_equal(y, np.arange(300))


def test_a_compiled_function_describes_itself():
    compiled = jax.jit(lambda x: x @ x).lower(jnp.ones((256, 256))).compile()
    assert " dot(" in compiled.as_text()
    assert compiled.cost_analysis()["flops"] == 2 * 256**3
    memory = compiled.memory_analysis()
    assert (memory.argument_size_in_bytes, memory.output_size_in_bytes) == (4 * 256**2,) * 2


def test_threads_share_a_device_and_a_program():
    double = jax.jit(lambda x: 2 * x)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda at: float(double(jnp.full(at % 3 + 1, at, "float32"))[0]), range(200)))
    assert results == list(range(0, 400, 2))


def test_ctrl_c_ends_a_run_and_the_device_goes_on():
    def endless(x):
        jax.debug.callback(lambda: threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start())
        return lax.while_loop(lambda x: x[0] > 0, jnp.sqrt, x)

    # A shell starts a background job with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x = jnp.full(3, 2.0)
    with pytest.raises(KeyboardInterrupt):
        jax.jit(endless)(x)
    assert x.sum() == 6


def test_what_is_refused_leaves_the_device_working():
    with jax.enable_x64(), pytest.raises(jax.errors.JaxRuntimeError, match="TPUs have no f64"):
        jnp.ones(3) + 1
    with pytest.raises(NotImplementedError, match="eig"):
        jnp.linalg.eig(jnp.eye(3))
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.jit(lambda x: jax.pure_callback(lambda _: 1 / 0, x, x))(1.0)
    assert jnp.ones(3).sum() == 3


def test_jax_takes_the_branches_and_exports_of_a_tpu():
    choose = jax.jit(lambda x: lax.platform_dependent(x, tpu=jnp.negative, default=jnp.abs))
    exported = jax.export.export(choose)(2.0)
    assert (choose(2.0), exported.platforms, exported.call(3.0)) == (-2, ("tpu",), -3)
    assert jax.devices("tpu") == jax.devices()
    assert choose(jax.device_put(2.0, jax.devices("cpu")[0])) == 2


def test_a_run_takes_the_cycles_that_tpuc_jit_gives():
    def layer(x):
        return jnp.tanh(x @ x)

    x = jnp.ones((300, 300))
    with tpuc.record() as recording:
        jax.jit(layer)(x)
    assert [report.cycles for report in recording.reports] == [tpuc.jit(layer, "v5e").compile(x).report.cycles]
