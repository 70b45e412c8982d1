"""What the tests of Pallas kernels share."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import tpuc
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from waits import Waits, assert_each_is_needed

DEVICES = 4
IN_HBM = pl.BlockSpec(memory_space=pl.ANY)
IN_SMEM = pl.BlockSpec(memory_space=pltpu.SMEM)


def shaped(*shape, dtype="float32"):
    return jax.ShapeDtypeStruct(shape, jnp.dtype(dtype))


def numbers(*shape, dtype="float32", seed=0):
    """Small integers, which every type holds and every sum keeps exact."""
    least = 0 if jnp.issubdtype(dtype, jnp.unsignedinteger) else -7
    return np.random.default_rng(seed).integers(least, 8, shape).astype(jnp.dtype(dtype))


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(jnp.dtype(dtype))


def assert_gives(expected, function, *arguments, tolerance=0.0, target="v5e", is_reached=None, **options):
    """Also takes out each wait by hand, but for those whose number `is_reached` says that the run never comes to."""

    def run():
        return tpuc.jit(function, target, **options)(*arguments)

    with Waits().watching() as seen:
        results = run()
    for result, wanted in zip(jax.tree.leaves(results), jax.tree.leaves(expected), strict=True):
        assert result.shape == np.shape(wanted)
        result, wanted = (np.asarray(array).astype(np.float64) for array in (result, wanted))
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)
    assert_each_is_needed(run, [number for number in range(len(seen.waits)) if not is_reached or is_reached(number)])


def on_whole_arrays(function, *arguments, **options):
    """A kernel that loads all its inputs, applies a function, and stores what that gives."""

    def kernel(*references):
        references[-1][...] = function(*(reference[...] for reference in references[:-1]))

    result = jax.eval_shape(options.pop("like", function), *arguments)
    return pl.pallas_call(kernel, shaped(*result.shape, dtype=result.dtype), **options)


def line_of(function, text):
    """`file:line` of the one line in a function's source that holds a text."""
    lines, first = inspect.getsourcelines(function)
    (number,) = [first + offset for offset, line in enumerate(lines) if text in line and "line_of" not in line]
    return f"{inspect.getsourcefile(function)}:{number}"


def on_a_ring(call):
    mesh = jax.sharding.AbstractMesh((DEVICES,), ("x",), (jax.sharding.AxisType.Auto,))
    return jax.shard_map(call, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False)


def neighbours():
    here = jax.lax.axis_index("x")
    return (here + DEVICES - 1) % DEVICES, here, (here + 1) % DEVICES


def mesh_of_cores(count):
    if hasattr(pltpu, "TensorCoreMesh"):
        return pltpu.TensorCoreMesh(axis_name="core", num_cores=count)
    return pltpu.create_tensorcore_mesh("core", num_cores=count)
