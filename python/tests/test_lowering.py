"""What JAX writes for a TPU runs, and gives what JAX gives on the CPU."""

import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax
from jax.ad_checkpoint import checkpoint_name

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-0.9, 0.9, (6, 600)).astype("f")


def assert_as_jax(function: Callable[..., Any], *args: Any, tolerance: float = 2e-5) -> None:
    found, expected = tpuc.jit(function, "v5e", matmul_precision="highest")(*args), jax.jit(function)(*args)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=tolerance, atol=tolerance, strict=True)


def test_the_branch_for_a_tpu_is_taken() -> None:
    def function(x: Any) -> Any:
        return lax.platform_dependent(x, tpu=lambda x: x + 1, default=lambda x: x + 2)

    assert tpuc.jit(function)(0.0) == 1


def test_bytes_of_mixed_signs_stay_on_the_mxu() -> None:
    def product(x: Any, w: Any) -> Any:
        return lax.dot(x, w, preferred_element_type=jnp.int32)

    x, w = RANDOM.integers(0, 256, (256, 256), np.uint8), RANDOM.integers(-128, 128, (256, 256), np.int8)
    assert_as_jax(product, x, w, tolerance=0)
    assert tpuc.jit(product).compile(x, w).report.cycles == tpuc.jit(product).compile(w, w).report.cycles


def offloaded(x: Any) -> Any:
    policy = jax.checkpoint_policies.save_and_offload_only_these_names(
        names_which_can_be_saved=[], names_which_can_be_offloaded=["y"], offload_src="device", offload_dst="pinned_host"
    )
    return jax.grad(jax.checkpoint(lambda x: jnp.sin(checkpoint_name(jnp.sin(x), "y")).sum(), policy=policy))(x)


FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    "sort": lambda x: (jnp.sort(x), jnp.argsort(-x, axis=0)),
    "top_k": lambda x: lax.top_k(x, 5),
    "approx_max_k": lambda x: lax.approx_max_k(x, 3),
    "approx_min_k": lambda x: lax.approx_min_k(x.T, 3, reduction_dimension=0),
    "cumulative": lambda x: (jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True), lax.cumlogsumexp(x, 1)),
    "scan": lambda x: lax.scan(lambda carry, row: (carry + row, carry * row), x[0], x),
    "offloading": offloaded,
    "normal": lambda x: x + jax.random.normal(jax.random.key(0), x.shape),
    "rbg": lambda x: x + jax.random.uniform(jax.random.key(0, impl="rbg"), x.shape),
    "gelu": lambda x: jax.nn.gelu(4 * x, approximate=False),
    "base two": lambda x: (jnp.exp2(x), jnp.log2(x + 1)),
    "hyperbolic": lambda x: (jnp.sinh(x), jnp.cosh(x), jnp.arcsinh(x), jnp.arccosh(x + 2), jnp.arctanh(x)),
    "inverse": lambda x: (jnp.arcsin(x), jnp.arccos(x), jnp.arctan(x)),
    "special": lambda x: (lax.lgamma(x + 2), lax.digamma(x + 2), lax.erf_inv(x), lax.bessel_i0e(x)),
    "composite": lax.composite(lambda x: x * x + 1, "my.square"),
    "mixed dot": lambda x: lax.dot(x.astype(jnp.bfloat16), (x.T * 9).astype(jnp.int8), preferred_element_type="f"),
    "pooling's tangent": lambda x: jax.jvp(
        lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 3), (2, 3), "VALID"), (x,), (x * x,)
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name: str) -> None:
    assert_as_jax(FUNCTIONS[name], X)


# The shapes of lhs, rhs and the sizes; the contracting and batch dimensions; the ragged one; and rhs's groups.
RAGGED = {
    "rows": ((20, 9), (3, 9, 5), (3,), (([1], [1]), ([], [])), 0, [0]),
    "rows, with the groups last": ((9, 20), (5, 9, 3), (3,), (([0], [1]), ([], [])), 1, [2]),
    "rows in batches": ((2, 20, 9), (3, 2, 9, 5), (2, 3), (([2], [2]), ([0], [1])), 1, [0]),
    "inner rows": ((2, 20, 9), (3, 9, 5), (2, 3), (([2], [1]), ([], [])), 1, [0]),
    "contracting": ((9, 20), (20, 5), (3,), (([1], [0]), ([], [])), 1, []),
    "contracting in batches": ((2, 9, 20), (20, 2, 5), (2, 3), (([2], [0]), ([0], [1])), 2, []),
    "contracting with shared sizes": ((2, 9, 20), (2, 20, 5), (3,), (([2], [1]), ([0], [0])), 2, []),
    "batch": ((20, 4, 9), (20, 9, 5), (3,), (([2], [1]), ([0], [0])), 0, []),
}


@pytest.mark.parametrize("name", RAGGED)
def test_ragged_dots(name: str) -> None:
    lhs, rhs, sizes, dimensions, ragged, groups = RAGGED[name]
    numbers = lax.RaggedDotDimensionNumbers(dimensions, [ragged], groups)
    # One group is empty, and the first row of sizes leaves some positions over.
    group_sizes = np.array([[7, 0, 10], [1, 14, 5]], np.int32)[: np.prod(sizes) // 3].reshape(sizes)
    arrays = RANDOM.normal(size=lhs).astype("f"), RANDOM.normal(size=rhs).astype("f"), group_sizes

    def product(x: Any, w: Any, sizes: Any) -> Any:
        return lax.ragged_dot_general(x, w, sizes, numbers)

    assert_as_jax(product, *arrays)
    hlo = tpuc.jit(product).compile(*arrays).hlo
    assert " ragged-dot(" in hlo or name == "batch"
    np.testing.assert_allclose(tpuc.evaluate(hlo, *arrays)[0], product(*arrays), rtol=1e-5, atol=1e-5)


def test_gradients_of_a_ragged_dot() -> None:
    gradients = jax.grad(lambda x, w, sizes: jnp.sin(lax.ragged_dot(x, w, sizes)).sum(), (0, 1))
    x, w = RANDOM.normal(size=(300, 140)).astype("f") / 9, RANDOM.normal(size=(4, 140, 130)).astype("f")
    assert_as_jax(gradients, x, w, np.array([100, 0, 170, 30]), tolerance=1e-4)


def test_the_export_recipe_works_and_is_the_same_everywhere() -> None:
    with pytest.raises(tpuc.Error) as refusal:
        tpuc.compile("// no module\n")
    [recipe] = re.findall(r"`(jax\.jit.*)`", str(refusal.value))
    assert recipe in (Path(__file__).parents[2] / "docs/hlo.md").read_text()

    def function(unused: Any, x: Any) -> Any:
        return lax.platform_dependent(x, tpu=jnp.sort, default=jnp.negative)

    text = eval(recipe, {"jax": jax, "f": function, "args": (X, X)})
    program = tpuc.compile(text)
    np.testing.assert_array_equal(program(X, X)[0], np.sort(X))
    assert "test_lowering.py" in text


def test_the_command_line_gives_the_recipe_and_times_no_sharded_program(tmp_path: Path) -> None:
    def command(*arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, "-m", "tpuc", *arguments], capture_output=True, text=True, check=False)

    [recipe] = re.findall(r"jax\.jit.*", command("--help").stdout)
    assert f"text = {recipe}\n" in (Path(__file__).parents[2] / "docs/hlo.md").read_text()

    path = tmp_path / "sharded.hlo"
    path.write_text("ENTRY main { x = f32[8] parameter(0), sharding={devices=[8]<=[8]} }")
    timed = command("run", str(path), "--timing-only")
    assert (timed.returncode, "sharded over 8 devices" in timed.stderr) == (1, True)
    compiled = command("compile", str(path), "-o", str(tmp_path / "sharded.tpu"))
    assert (compiled.returncode, "one core does the work of all" in compiled.stderr) == (0, True)
