"""JAX functions on the simulator. JAX is imported only when `jit` is called."""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypedDict, Unpack, overload

import numpy as np

from tpuc import _callbacks, _jax_internals, _lowering, _native
from tpuc._arrays import DTYPES, DeviceArray, to_parameter
from tpuc._export import export
from tpuc._program import FEW_ELEMENTS, Executable, Settings, Source
from tpuc._report import Report
from tpuc._slice import SliceLike
from tpuc._target import TargetLike

Numbers = SupportsIndex | Iterable[SupportsIndex] | None
Names = str | Iterable[str] | None


@dataclass(frozen=True)
class Static:
    """The arguments that are compiled in, whether they are given by position or by name."""

    numbers: tuple[int, ...]
    names: tuple[str, ...]

    @staticmethod
    def of(function: Callable[..., Any], given_numbers: Numbers, given_names: Names) -> Static:
        if isinstance(given_numbers, Iterable):
            numbers = tuple(map(operator.index, given_numbers))
        else:
            numbers = () if given_numbers is None else (operator.index(given_numbers),)
        names = (given_names,) if isinstance(given_names, str) else tuple(given_names or ())
        # As in JAX, either list implies the other, unless both are given.
        if bool(numbers) != bool(names):
            for number, parameter in enumerate(_parameters(function)):
                if parameter.kind is parameter.POSITIONAL_OR_KEYWORD and (number in numbers or parameter.name in names):
                    numbers, names = tuple({*numbers, number}), tuple({*names, parameter.name})
        return Static(numbers, names)

    def map_others(
        self, change: Callable[[Any], Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        return (
            [arg if self._holds(number, args) else change(arg) for number, arg in enumerate(args)],
            {name: arg if name in self.names else change(arg) for name, arg in kwargs.items()},
        )

    def split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        """The static arguments, and the others."""
        static = {number: arg for number, arg in enumerate(args) if self._holds(number, args)}
        named = {name: arg for name, arg in kwargs.items() if name in self.names}
        others = tuple(arg for number, arg in enumerate(args) if number not in static)
        return (static, named), (others, {name: arg for name, arg in kwargs.items() if name not in named})

    def _holds(self, number: int, args: Sequence[Any]) -> bool:
        return number in self.numbers or number - len(args) in self.numbers


class Compiled(Executable):
    """A JAX function compiled for certain shapes. Made by `Jitted.compile`."""

    def __init__(
        self, traced: Any, static: Static, arguments: tuple[Any, Any], settings: Settings, max_cycles: int | None
    ) -> None:
        import jax

        self._traced = traced
        self._static = static
        self._static_values, others = arguments
        self._lowering = _lowering.lower(traced, jax.tree.leaves(others))
        # Like any immutable argument, these are copied into HBM only once.
        self._constants = [
            DeviceArray(constant) if isinstance(constant, np.ndarray) else constant
            for constant in self._lowering.constants
        ]
        self._export = export(self._lowering, traced.fun_name, settings)
        source = Source(self._export.module, settings)
        super().__init__(source.compile(), source, max_cycles)
        self._callbacks = _callbacks.of(source.module)
        self._known = dict(enumerate(_arrays(self._constants)))
        leaves = [*self._constants, *jax.tree.leaves(traced.in_avals), *self._lowering.references]
        self._whole_shapes = [np.shape(leaf) for leaf in leaves]

    @property
    def hlo(self) -> str:
        """The HLO that JAX exported, partitioned if it is sharded. Messages and the profile refer to its lines."""
        return self._export.hlo

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of the function, and gives its results as NumPy arrays."""
        import jax

        leaves = self._leaves(args, kwargs)
        shapes, structure = jax.tree.flatten(self._traced.out_info)
        results: list[Any] = []
        tokens = self._lowering.tokens
        arrays = itertools.zip_longest(self._run(_arrays(leaves))[tokens:], self._lowering.updates)
        for number, (array, update) in enumerate(arrays, tokens):
            if update is None:
                results.append(self._whole_result(number, array, shapes[len(results)]))
            else:
                leaves[update][...] = self._whole_result(number, array, leaves[update])
        return jax.tree.unflatten(structure, results)

    def _whole_result(self, number: int, array: Any, like: Any) -> Any:
        if placement := self._export.placement:
            array = placement.join(number, array, _with_words_of_keys(like.shape, array.shape[1:]))
        return _result(array, like.dtype)

    def _given(self, number: int, value: Any) -> _native.Given:
        if placement := self._export.placement:
            name, element, (_, *piece) = self._parameters[number]
            shape = _with_words_of_keys(self._whole_shapes[number], piece)
            _, _, data = to_parameter(value, number, (name, element, shape))
            value = placement.split(number, data.view(DTYPES[element]).reshape(shape), piece)
        return super()._given(number, value)

    def check(self, /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> str:
        """Runs it, and raises `Mismatch` with the first kernel at fault unless the evaluator agrees."""
        return self._check(_arrays(self._leaves(args, kwargs)), tolerance)

    def _knowing(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Compiled:
        """The same program, with a report of its own that takes account of the arguments that are not mere shapes."""
        import jax

        if not self._native.timing_may_use_inputs():
            return self
        leaves = enumerate(self._leaves(args, kwargs))
        known = {number: _snapshot(leaf) for number, leaf in leaves if not isinstance(leaf, jax.ShapeDtypeStruct)}
        if len(known) == len(self._constants):
            return self
        twin = self._twin()
        twin._known = known
        return twin

    def _leaves(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        """What stands for each of the program's parameters."""
        import jax

        static, others = self._static.split(args, kwargs)
        leaves, structure = jax.tree.flatten(others)
        if static != self._static_values:
            raise _native.Error(f"this was compiled for the static arguments {self._static_values}, not {static}")
        if structure != self._traced.in_tree:
            raise _native.Error(f"this was compiled for the arguments {self._traced.in_tree}, not {structure}")
        return [*self._constants, *leaves, *self._lowering.references]


class Jitted:
    """A JAX function that runs on the simulator, compiled once for each set of shapes. Made by `jit`."""

    __name__: str

    def __init__(
        self,
        function: Callable[..., Any],
        static: Static,
        jax_options: dict[str, Any],
        settings: Settings,
        max_cycles: int | None,
    ) -> None:
        try:
            import jax
        except ImportError as error:
            raise _native.Error("tpuc.jit needs JAX: `pip install jax`. tpuc.compile takes HLO without it") from error
        functools.update_wrapper(self, function, updated=())
        self._jitted = jax.jit(
            function, static_argnums=static.numbers, static_argnames=static.names, keep_unused=True, **jax_options
        )
        self._static = static
        self._settings = settings
        self._max_cycles = max_cycles
        self._compiled: dict[Any, Compiled] = {}
        self._last: Compiled | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self._last = compiled = self._compiled_for(args, kwargs)
        return compiled(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def compile(self, /, *args: Any, **kwargs: Any) -> Compiled:
        """As JAX's `.lower(*args).compile()`. Any argument may be a `jax.ShapeDtypeStruct`.

        The result's `report` works out indices and trip counts from those that are arrays.
        """
        self._last = compiled = self._compiled_for(args, kwargs)._knowing(args, kwargs)
        return compiled

    def _trace(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, Any]]:
        """Also gives the static arguments, and the others."""
        import jax

        abstract, named = self._static.map_others(lambda arg: jax.tree.map(_abstract, arg), args, kwargs)
        return self._jitted.trace(*abstract, **named), self._static.split(abstract, named)

    def _compiled_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Compiled:
        import jax

        with _jax_internals.pallas_seeing(self._settings.device):
            traced, arguments = self._trace(args, kwargs)
            # JAX gives the same jaxpr for the same shapes, static arguments and configuration.
            key = (traced.jaxpr, traced.in_tree, tuple(map(_spread, jax.tree.leaves(arguments[1]))))
            if key not in self._compiled:
                self._compiled[key] = Compiled(traced, self._static, arguments, self._settings, self._max_cycles)
        return self._compiled[key]

    @property
    def report(self) -> Report:
        """The report of the last call or `compile`."""
        if self._last is None:
            raise _native.Error("there is no report before the function has been called or compiled")
        return self._last.report


class JitOptions(TypedDict, total=False):
    slice: SliceLike
    in_shardings: Any
    out_shardings: Any
    static_argnums: Numbers
    static_argnames: Names
    donate_argnums: Numbers
    donate_argnames: Names
    keep_unused: bool
    device: Any
    backend: str | None
    inline: Any
    compiler_options: dict[str, Any] | None
    opt_level: int
    matmul_precision: str
    disable: Sequence[str]
    max_cycles: int | None


@overload
def jit(function: Callable[..., Any], target: TargetLike = ..., **options: Unpack[JitOptions]) -> Jitted: ...
@overload
def jit(*, target: TargetLike = ..., **options: Unpack[JitOptions]) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    target: TargetLike = "v3",
    *,
    slice: SliceLike = None,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: Numbers = None,
    static_argnames: Names = None,
    donate_argnums: Numbers = None,
    donate_argnames: Names = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: Any = False,
    compiler_options: dict[str, Any] | None = None,
    opt_level: int = 2,
    matmul_precision: str = "default",
    disable: Sequence[str] = (),
    max_cycles: int | None = None,
) -> Jitted | Callable[[Callable[..., Any]], Jitted]:
    """As `jax.jit`, on a simulated TPU, and with no function a decorator. The other options are the command line's.

    `keep_unused`, `device`, `backend`, `inline` and `compiler_options` speak to XLA, and change nothing.
    """
    settings = Settings.of(target, slice, opt_level, matmul_precision, disable)
    given = {
        "in_shardings": in_shardings,
        "out_shardings": out_shardings,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    jax_options = {name: value for name, value in given.items() if value is not None}

    def decorate(function: Callable[..., Any]) -> Jitted:
        return Jitted(function, Static.of(function, static_argnums, static_argnames), jax_options, settings, max_cycles)

    return decorate if function is None else decorate(function)


def _parameters(function: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    try:
        return inspect.signature(function).parameters.values()
    except ValueError:
        # Some built-in functions have no signature.
        return ()


def _abstract(leaf: Any) -> Any:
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


def _spread(leaf: Any) -> Any:
    """The sharding of an argument that lies on several devices. The jaxpr need not show it, but the HLO does."""
    sharding = getattr(leaf, "sharding", None)
    return sharding if getattr(sharding, "num_devices", 1) > 1 else None


def _arrays(leaves: Sequence[Any]) -> list[Any]:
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


def _snapshot(leaf: Any) -> Any:
    """A report is made when it is first read, and by then the caller may have changed a small array in place."""
    array = _array(leaf)
    return array.copy() if isinstance(array, np.ndarray) and array.size <= FEW_ELEMENTS else array


def _result(array: Any, dtype: Any) -> Any:
    """HLO holds a key as its words, and float0, the type of an integer's gradient, as pred."""
    import jax

    if _is_key(dtype):
        return jax.random.wrap_key_data(jax.numpy.asarray(array), dtype=dtype)
    return np.zeros(array.shape, dtype) if dtype == jax.dtypes.float0 else array


def _with_words_of_keys(shape: Sequence[int], piece: Sequence[int]) -> list[int]:
    """An array of keys has one more dimension in HLO, which is never sharded."""
    return [*shape, *piece[len(shape) :]]


def _is_key(dtype: Any) -> bool:
    import jax

    return bool(jax.numpy.issubdtype(dtype, jax.dtypes.prng_key))
