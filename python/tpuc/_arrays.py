"""Arrays on their way to and from the device."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from tpuc._native import Error

if TYPE_CHECKING:
    from tpuc._native import Given, Returned, Signature

FP8_KINDS = ("e4m3fn", "e5m2", "e4m3", "e3m4", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz", "e8m0fnu")
DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(np.bool_),
    **{f"s{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    "s4": np.dtype(ml_dtypes.int4),
    "u4": np.dtype(ml_dtypes.uint4),
    **{f"f8{kind}": np.dtype(getattr(ml_dtypes, f"float8_{kind}")) for kind in FP8_KINDS},
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "c64": np.dtype(np.complex64),
}
HLO_NAMES = {dtype.name: name for name, dtype in DTYPES.items()} | {"float64": "f64", "complex128": "c128"}
FLOATS = ("f16", "bf16", "f32", *(f"f8{kind}" for kind in FP8_KINDS))


class DeviceArray:
    """An array that cannot change, so that a program need copy it into HBM only once. Made by `device_put`."""

    def __init__(self, values: ArrayLike) -> None:
        self._values = np.array(values, order="C")
        self._values.flags.writeable = False
        self.shape: tuple[int, ...] = self._values.shape
        self.dtype: np.dtype[Any] = self._values.dtype
        # As in JAX, a Python number takes the type of the array that it meets.
        self._weak_type: bool = type(values) in (int, float, complex) or getattr(values, "_weak_type", False)
        self._converted: dict[np.dtype[Any], DeviceArray] = {}

    def _as_type(self, dtype: np.dtype[Any]) -> DeviceArray:
        """The same object each time, so that a program knows that it has it already."""
        if dtype == self.dtype:
            return self
        if dtype not in self._converted:
            self._converted[dtype] = DeviceArray(self._values.astype(dtype))
        return self._converted[dtype]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values.view(), dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return f"DeviceArray({self._values!r})"


def device_put(tree: Any) -> Any:
    """Marks an array, or each array of a pytree, to stay on the device from one call to the next.

    A `jax.Array` stays there anyway. Without JAX, the pytree may be made of dicts, lists and tuples.
    """
    if jax := sys.modules.get("jax"):
        return jax.tree.map(lambda leaf: leaf if is_immutable(leaf) else DeviceArray(leaf), tree)
    if isinstance(tree, dict):
        return {key: device_put(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        items = [device_put(item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return tree if is_immutable(tree) else DeviceArray(tree)


def is_immutable(value: object) -> bool:
    jax = sys.modules.get("jax")
    return isinstance(value, DeviceArray) or (jax is not None and isinstance(value, jax.Array))


def check_count(parameters: Sequence[Signature], count: int) -> None:
    if count < len(parameters):
        name, element, dims = parameters[count]
        raise Error(f"no input was given for parameter {count} (`{name}`), which is {_shape(element, dims)}")
    if count > len(parameters):
        raise Error(f"the program takes {len(parameters)} inputs, but {count} were given")


def to_parameter(value: ArrayLike, number: int, parameter: Signature) -> Given:
    """NumPy's default types, those of 64-bit numbers, are narrowed to the parameter's. Any other must be the same."""
    name, element, dims = parameter
    array = np.asarray(value)
    given = HLO_NAMES.get(array.dtype.name, array.dtype.name)
    fits = given == element or (element in FLOATS and (given == "f64" or type(value) is int))
    fits = fits or (element, given) == ("c64", "c128")
    if given == "s64" and element.startswith(("s", "u")):
        limits = ml_dtypes.iinfo(DTYPES[element])  # type: ignore[no-untyped-call]
        fits = array.size == 0 or limits.min <= int(array.min()) <= int(array.max()) <= limits.max
    described = f"parameter {number} (`{name}`)"
    if not fits or list(array.shape) != dims:
        raise Error(f"{described} is {_shape(element, dims)}, but the input is {_shape(given, array.shape)}")
    if given in ("f64", "c128") and isinstance(value, np.ndarray):
        warnings.warn(f"the input for {described} was converted from {given} to {element}", stacklevel=3)
    return to_native(array.astype(DTYPES[element], copy=False))


def to_parameters(values: Sequence[ArrayLike], parameters: Sequence[Signature]) -> list[Given]:
    check_count(parameters, len(values))
    return [to_parameter(value, number, parameters[number]) for number, value in enumerate(values)]


def to_native(array: NDArray[Any]) -> Given:
    # A view can make a bool of any byte, and the machine's true is 1.
    flat = np.ravel(array.view(np.uint8) != 0 if array.dtype == np.bool_ else array)
    return HLO_NAMES[array.dtype.name], array.shape, flat.view(np.uint8)


def from_native(arrays: Sequence[Returned]) -> list[NDArray[Any]]:
    return [np.frombuffer(data, DTYPES[element]).reshape(dims) for element, dims, data in arrays]


def _shape(element: str, dims: Sequence[int]) -> str:
    return f"{element}[{','.join(map(str, dims))}]"
