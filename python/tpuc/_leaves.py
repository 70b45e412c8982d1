"""The leaves of a JAX function's arguments and results, as JAX traces them and as a program takes and gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tpuc import _native
from tpuc._arrays import DeviceArray
from tpuc._program import FEW_ELEMENTS


def abstract(leaf: Any) -> Any:
    import jax

    if isinstance(leaf, jax.core.Tracer):
        raise _native.Error(
            "a tpuc.jit function cannot be transformed; write tpuc.jit(jax.grad(f)), with jit outermost"
        )
    if isinstance(leaf, DeviceArray):
        return jax.ShapeDtypeStruct(leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), weak_type=leaf._weak_type)
    # That an array lies on one CPU says nothing of the slice, and JAX would hold it against an abstract mesh.
    if isinstance(leaf, jax.Array) and leaf.sharding.num_devices == 1 and not hasattr(leaf.sharding, "mesh"):
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=jax.typeof(leaf).weak_type)
    return leaf


def spread(leaf: Any) -> Any:
    """The sharding of an argument that lies on several devices. The jaxpr need not show it, but the HLO does."""
    sharding = getattr(leaf, "sharding", None)
    return sharding if getattr(sharding, "num_devices", 1) > 1 else None


def arrays(leaves: Sequence[Any]) -> list[Any]:
    return [_array(leaf) for leaf in leaves]


def _array(leaf: Any) -> Any:
    """An argument as the program takes it. NumPy's 64-bit types are narrowed silently, as JAX does."""
    import jax

    if isinstance(leaf, jax.ShapeDtypeStruct):
        raise _native.Error("a call needs arrays; to time a function from shapes, use `.compile(shapes).report`")
    if isinstance(leaf, jax.Ref):
        leaf = leaf[...]
    if not hasattr(leaf, "dtype"):
        return leaf
    if _is_key(leaf.dtype):
        return jax.random.key_data(leaf)
    if leaf.dtype == jax.dtypes.float0:
        return np.zeros(leaf.shape, np.bool_)
    dtype = jax.dtypes.canonicalize_dtype(leaf.dtype)
    if isinstance(leaf, DeviceArray):
        return leaf._as_type(dtype)
    return np.asarray(leaf).astype(dtype, copy=False) if isinstance(leaf, np.ndarray | np.generic) else leaf


def snapshot(leaf: Any) -> Any:
    """A report is made when it is first read, and by then the caller may have changed a small array in place."""
    array = _array(leaf)
    return array.copy() if isinstance(array, np.ndarray) and array.size <= FEW_ELEMENTS else array


def result(array: Any, dtype: Any) -> Any:
    """HLO holds a key as its words, and float0, the type of an integer's gradient, as pred."""
    import jax

    if _is_key(dtype):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), dtype=dtype)
    return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else array


def with_words_of_keys(shape: Sequence[int], piece: Sequence[int]) -> list[int]:
    """An array of keys has one more dimension in HLO, which is never sharded."""
    return [*shape, *piece[len(shape) :]]


def _is_key(dtype: Any) -> bool:
    import jax

    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))
