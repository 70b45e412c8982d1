"""`tpuc.jit` beside `jax.jit`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc

RANDOM = np.random.default_rng(0)
LAYER = {"w": RANDOM.normal(size=(40, 24)).astype("f"), "b": RANDOM.normal(size=24).astype("f")}
X = RANDOM.normal(size=(10, 40)).astype("f")


def dense(layer: dict[str, Any], x: Any) -> jax.Array:
    return jax.nn.relu(x @ layer["w"] + layer["b"])


def assert_as_jax(function: Callable[..., Any], *args: Any, options: Any = None, **kwargs: Any) -> None:
    found = tpuc.jit(function, "v5e", matmul_precision="highest", **options or {})(*args, **kwargs)
    expected = jax.jit(function, **options or {})(*args, **kwargs)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=1e-4, atol=1e-4, strict=True)


def test_pytrees_keywords_scalars_and_unused_arguments() -> None:
    def function(layer: dict[str, Any], unused: object, *, x: jax.Array, scale: float) -> dict[str, Any]:
        return {"y": dense(layer, x) * scale, "more": (None, x.argmax(axis=1))}

    assert_as_jax(function, LAYER, [np.zeros(3), None], x=X.astype(float), scale=2.5)


def test_gradients_and_closed_over_arrays() -> None:
    assert_as_jax(jax.value_and_grad(lambda layer: dense(layer, X).mean()), LAYER)


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "how"}, {"static_argnums": -1}])
def test_static_arguments(options: dict[str, Any]) -> None:
    def reduce(x: jax.Array, how: str) -> Any:
        return getattr(jnp, how)(x, axis=0)

    assert_as_jax(reduce, X, "max", options=options)
    if options.get("static_argnums") != -1:
        assert_as_jax(reduce, X, how="min", options=options)
    with pytest.raises(tpuc.Error, match="static arguments"):
        tpuc.jit(reduce, **options).compile(X, "max")(X, "min")


def test_decorates_with_options() -> None:
    @tpuc.jit(target="v4", static_argnames="power")
    def raised(x: jax.Array, power: int) -> jax.Array:
        return x**power

    assert (raised(3, power=2), raised.report["target"], raised.__name__) == (9, "v4", "raised")


def test_random_keys_go_in_and_come_out() -> None:
    def draw(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        key, other = jax.random.split(key)
        return key, jax.random.bits(other, (4,))

    (key, bits), (expected_key, expected_bits) = tpuc.jit(draw)(jax.random.key(3)), draw(jax.random.key(3))
    assert key == expected_key
    np.testing.assert_array_equal(bits, expected_bits)


def test_compiles_once_for_each_set_of_shapes() -> None:
    function = tpuc.jit(dense)
    assert function.compile(LAYER, X) is function.compile(tpuc.device_put(LAYER), jnp.asarray(X))
    assert function.compile(LAYER, X) is not function.compile(LAYER, X[:5])


def test_shapes_alone_give_the_cycles_of_a_run() -> None:
    shapes = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), (LAYER, X))
    timed, run = tpuc.jit(dense).compile(*shapes), tpuc.jit(dense)
    run(LAYER, X)
    assert timed.report == run.report
    assert timed.report.cycles == sum(step["cycles"] for step in timed.report["steps"])
    assert f"test_jit.py:{dense.__code__.co_firstlineno + 1}" in timed.report.profile()
    assert " dot(" in timed.hlo
    with pytest.raises(tpuc.Error, match="needs arrays"):
        timed(*shapes)


def test_one_pass_rounds_as_a_real_tpu_does() -> None:
    a = np.array([[0.3744, 0.1656], [0.4707, 0.1663]], "f")
    b = np.array([[0.3946, 0.1186], [0.1569, 0.3145]], "f")
    expected = np.array([[0.17405128, 0.09669876], [0.21180916, 0.10805416]], "f")
    np.testing.assert_allclose(tpuc.jit(jnp.matmul)(a, b), expected, rtol=1e-7)


def test_check_names_the_python_line() -> None:
    compiled = tpuc.jit(dense).compile(LAYER, X)
    assert "agrees" in compiled.check(LAYER, X)
    with pytest.raises(tpuc.Mismatch, match=r"\(dot, line \d+, from .*test_jit.py"):
        compiled.check(LAYER, X, tolerance=1e-6)


def test_what_is_not_supported_is_named() -> None:
    with pytest.raises(tpuc.Error, match="opcode `rng`"):
        tpuc.jit(lambda x: jax.lax.rng_uniform(x, 2 * x, (3,)))(1.0)
    with pytest.raises(tpuc.Error, match=r"for a TPU: .*eig"):
        tpuc.jit(jnp.linalg.eig)(X[:, :10])
    with pytest.raises(tpuc.Error, match="jit outermost"):
        jax.grad(tpuc.jit(jnp.sum))(X)
