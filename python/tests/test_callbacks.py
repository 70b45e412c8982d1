"""Callbacks under `tpuc.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax
from jax.experimental import io_callback


def test_prints_come_in_order_from_loops_and_branches(capsys):
    def step(trip, x):
        lax.cond(trip == 1, lambda: jax.debug.print("middle", ordered=True), lambda: None)
        jax.debug.print("{} {}", trip, x, ordered=True)
        return 2 * x

    assert tpuc.jit(lambda x: lax.fori_loop(0, 3, step, x))(1.5) == 12
    assert capsys.readouterr().out == "0 1.5\nmiddle\n1 3.0\n2 6.0\n"


@pytest.mark.parametrize("dtype", ["bool", "int4", "int8", "float8_e5m2", "bfloat16", "float16", "complex64"])
def test_each_type_goes_to_the_host_and_back(dtype):
    def flipped(*arrays):
        return jax.pure_callback(lambda *arrays: [np.flip(np.asarray(x)) for x in arrays], arrays, *arrays)

    arrays = [(np.arange(np.prod(shape, dtype=int)) % 7 - 3).reshape(shape) for shape in [(), (0, 2), (3, 130)]]
    arrays = [x.astype(jnp.dtype(dtype)) for x in arrays]
    for found, given in zip(tpuc.jit(flipped)(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(found, np.flip(given))


def test_effects_and_references_keep_their_places():
    total, seen = jax.new_ref(jnp.zeros(2)), []

    def add(x):
        total[...] += x
        io_callback(lambda value: seen.append(value.tolist()), None, total[...], ordered=True)
        return -x

    assert tpuc.jit(add)(np.array([1, 2], "f")).tolist() == [-1, -2]
    assert (seen, total[...].tolist()) == ([[1, 2]], [1, 2])


def test_a_callback_may_run_its_own_program():
    def host(n):
        return np.int32(1) if n == 0 else np.int32(n) * factorial(np.int32(n) - 1)

    factorial = tpuc.jit(lambda n: jax.pure_callback(host, n, n))
    assert factorial(np.int32(4)) == 24


def test_an_exception_in_a_callback_reaches_the_caller():
    with pytest.raises(KeyError, match="lost"):
        tpuc.jit(lambda x: jax.pure_callback(lambda _: {}["lost"], x, x))(1.0)


def test_without_its_python_a_program_can_only_be_timed(tmp_path):
    compiled = tpuc.jit(lambda x: jax.pure_callback(np.sin, x, x)).compile(1.0)
    compiled.save(tmp_path / "program.tpu")
    loaded = tpuc.load(tmp_path / "program.tpu")
    assert loaded.time().cycles == compiled.report.cycles
    with pytest.raises(tpuc.Error, match="calls back into the Python function"):
        loaded(1.0)
