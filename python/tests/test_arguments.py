"""`tpuc.jit` takes what `jax.jit` takes, and gives the same types."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from tpuc import _lowering

# This must come before JAX first uses a device, and pytest imports every module before it runs a test.
jax.config.update("jax_num_cpu_devices", 4)

X = np.arange(64, dtype="f").reshape(8, 8)


def rows(devices: int, kind: Any = jax.sharding.AxisType.Auto) -> jax.NamedSharding:
    return jax.NamedSharding(jax.make_mesh((devices,), ("d",), (kind,)), jax.P("d"))


def doubled(x: Any) -> Any:
    return x * 2


def mapped(devices: int) -> Any:
    return jax.shard_map(
        lambda a, b: (a + b, a * b), mesh=rows(devices).mesh, in_specs=jax.P("d"), out_specs=jax.P("d")
    )


# Each takes the module, `jax` or `tpuc`.
TRIALS: dict[str, Callable[[Any], Any]] = {
    "no static arguments": lambda m: m.jit(doubled, static_argnums=None, static_argnames=None)(X),
    "a NumPy static number": lambda m: m.jit(lambda x, n: x[:n], static_argnums=np.int64(1))(X, 3),
    "a set of static names": lambda m: m.jit(lambda x, n: x[:n], static_argnames={"n"})(X, 3),
    "donation": lambda m: m.jit(lambda x, y: x + y, donate_argnames="y")(X, jnp.array(X)),
    "options for XLA": lambda m: m.jit(doubled, keep_unused=True, inline=True, compiler_options={})(X),
    "a keyword called self": lambda m: m.jit(lambda self: self + 1)(self=X),
    "weak numbers": lambda m: m.jit(lambda x, a, b: (x * a, x * b))(X.astype(jnp.bfloat16), 2.5, 3),
    "weak numbers on the device": lambda m: m.jit(lambda x, a: x * a)(X.astype(np.int8), m.device_put(2)),
    "a weak JAX array": lambda m: m.jit(lambda x, a: x * a)(X.astype(jnp.bfloat16), jnp.asarray(2.0)),
    "a NumPy scalar is not weak": lambda m: m.jit(lambda x, a: x * a)(X.astype(jnp.bfloat16), np.float64(2)),
    "a bool": lambda m: m.jit(jnp.logical_not)(True),
    "64-bit scalars": lambda m: m.jit(lambda *all: all)(np.uint64(5), np.int64(-(2**40) - 5), np.float64(0.1)),
    "64-bit arrays": lambda m: m.jit(doubled)(np.array([1, 2**33 + 1])),
    "64-bit arrays on the device": lambda m: m.jit(doubled)(m.device_put(np.array([1, 2**33 + 1], "uint64"))),
    "float0 out": lambda m: m.jit(jax.grad(lambda i, x: x[i].sum(), (0, 1), allow_int=True))(np.array([1, 2]), X),
    "float0 in": lambda m: m.jit(lambda zero, x: (zero, x))(np.zeros(3, jax.dtypes.float0), X),
    "no results": lambda m: m.jit(lambda x: None)(X),
    "an empty array": lambda m: m.jit(doubled)(X[:0]),
    "thousands of arguments": lambda m: m.jit(lambda all: all[7] + all[-1])([X[0] + n for n in range(2100)]),
    "a mesh of one": lambda m: m.jit(doubled)(jax.device_put(X, rows(1))),
    "an explicit mesh of one": lambda m: m.jit(doubled)(jax.device_put(X, rows(1, jax.sharding.AxisType.Explicit))),
    "shardings over one": lambda m: m.jit(doubled, in_shardings=rows(1), out_shardings=rows(1))(X),
    "shard_map over one": lambda m: m.jit(mapped(1))(X, X),
    "replicas": lambda m: m.jit(doubled)(jax.device_put(X, rows(4).update(spec=jax.P()))),
}


def assert_same(found: Any, expected: Any) -> None:
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


@pytest.mark.parametrize("name", TRIALS)
def test_arguments(name: str) -> None:
    assert_same(TRIALS[name](tpuc), TRIALS[name](jax))


def test_has_every_keyword_of_jax() -> None:
    assert set(inspect.signature(jax.jit).parameters) - set(inspect.signature(tpuc.jit).parameters) == {"fun"}


def test_references_are_updated() -> None:
    closed_over, given = jax.new_ref(jnp.ones(3)), jax.new_ref(jnp.ones(2))

    @tpuc.jit
    def step(reference: Any, by: Any) -> Any:
        closed_over[...] += by
        reference[...] *= by
        return closed_over[0] + reference[0]

    assert [step(given, 3.0), step(given, 2.0)] == [7, 12]
    assert (closed_over[...].tolist(), given[...].tolist()) == ([6, 6, 6], [6, 6])


@pytest.mark.parametrize(("most_bytes", "parameters"), [(1 << 20, 2), (1 << 12, 4)])
def test_closed_over_arrays(most_bytes: int, parameters: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_lowering, "MOST_EMBEDDED_BYTES", most_bytes)
    table, other = np.arange(4096.0).reshape(8, 512), jnp.arange(512)

    def function(x: Any, scale: int, *, y: Any) -> Any:
        return {"sum": x[:, :1] * table * scale + other, "y": y + 1}

    compiled = tpuc.jit(function, static_argnums=1, donate_argnames="y").compile(X, 2, y=X)
    assert compiled.hlo.split("ENTRY")[1].count(" parameter(") == parameters
    for x in (X, -X):
        np.testing.assert_equal(compiled(x, 2, y=X), jax.device_get(function(x, 2, y=X)))


SHARDED: dict[str, Callable[[Any], Any]] = {
    "an array": lambda m: m.jit(doubled)(jax.device_put(X, rows(4))),
    "an explicit mesh": lambda m: m.jit(doubled)(jax.device_put(X, rows(4, jax.sharding.AxisType.Explicit))),
    "in_shardings": lambda m: m.jit(doubled, in_shardings=rows(4))(X),
    "out_shardings": lambda m: m.jit(doubled, out_shardings=rows(2))(X),
    "a constraint": lambda m: m.jit(lambda x: jax.lax.with_sharding_constraint(x * 2, rows(4)) + 1)(X),
    "shard_map": lambda m: m.jit(mapped(4))(X, X),
    "weak numbers": lambda m: m.jit(lambda x, a, b: (x * a, b))(jax.device_put(X, rows(4)), 2.5, 3),
    "an unused argument": lambda m: m.jit(lambda _, x: x.sum(0))(X[0], jax.device_put(X, rows(4))),
    "donation": lambda m: m.jit(doubled, donate_argnums=0)(jax.device_put(X, rows(4))),
    "a result that does not divide": lambda m: m.jit(lambda x: x[:7] + x[1:])(jax.device_put(X, rows(4))),
    "keys": lambda m: m.jit(jax.vmap(jax.random.bits))(jax.device_put(jax.random.split(jax.random.key(0), 8), rows(4))),
    "no results": lambda m: m.jit(lambda x: None)(jax.device_put(X, rows(4))),
}


@pytest.mark.parametrize("name", SHARDED)
def test_sharded_arguments(name: str) -> None:
    assert_same(SHARDED[name](tpuc), SHARDED[name](jax))


def test_a_sharded_call_does_not_reuse_the_replicated_program() -> None:
    function = tpuc.jit(doubled)
    function(jax.device_put(X, rows(4).update(spec=jax.P())))
    assert function.report.get("slice") is None
    function(jax.device_put(X, rows(4)))
    assert function.report["slice"]["devices"] == 4
