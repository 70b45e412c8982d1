"""JAX functions on the simulator. JAX is imported only when `jit` is called."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypedDict, Unpack, overload

import numpy as np

from tpuc import _callbacks, _jax_internals, _leaves, _lowering, _native
from tpuc._arrays import DTYPES, DeviceArray, to_parameter
from tpuc._export import export
from tpuc._program import Executable, Settings, Source
from tpuc._report import Report
from tpuc._slice import SliceLike
from tpuc._static import Names, Numbers, Static
from tpuc._target import TargetLike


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
        self._known = dict(enumerate(_leaves.arrays(self._constants)))
        leaves = [*self._constants, *jax.tree.leaves(traced.in_avals), *self._lowering.references]
        self._whole_shapes = [np.shape(leaf) for leaf in leaves]

    @property
    def hlo(self) -> str:
        """The HLO that JAX exported, partitioned if it is sharded. Messages and the profile refer to its lines."""
        return self._export.hlo

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Takes the arguments of the function, and gives its results as NumPy arrays."""
        import jax

        leaves = self._inputs(args, kwargs)
        shapes, structure = jax.tree.flatten(self._traced.out_info)
        results: list[Any] = []
        tokens = self._lowering.tokens
        arrays = itertools.zip_longest(self._run(_leaves.arrays(leaves))[tokens:], self._lowering.updates)
        for number, (array, update) in enumerate(arrays, tokens):
            if update is None:
                results.append(self._whole_result(number, array, shapes[len(results)]))
            else:
                leaves[update][...] = self._whole_result(number, array, leaves[update])
        return jax.tree.unflatten(structure, results)

    def _whole_result(self, number: int, array: Any, like: Any) -> Any:
        if placement := self._export.placement:
            array = placement.join(number, array, _leaves.with_words_of_keys(like.shape, array.shape[1:]))
        return _leaves.result(array, like.dtype)

    def _given(self, number: int, value: Any) -> _native.Given:
        if placement := self._export.placement:
            name, element, (_, *piece) = self._parameters[number]
            shape = _leaves.with_words_of_keys(self._whole_shapes[number], piece)
            _, _, data = to_parameter(value, number, (name, element, shape))
            value = placement.split(number, data.view(DTYPES[element]).reshape(shape), piece)
        return super()._given(number, value)

    def check(self, /, *args: Any, tolerance: float | None = None, **kwargs: Any) -> str:
        """Runs it, and raises `Mismatch` with the first kernel at fault unless the evaluator agrees."""
        return self._check(_leaves.arrays(self._inputs(args, kwargs)), tolerance)

    def _knowing(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Compiled:
        """The same program, with a report of its own that takes account of the arguments that are not mere shapes."""
        import jax

        if not self._native.timing_may_use_inputs():
            return self
        leaves = enumerate(self._inputs(args, kwargs))
        known = {
            number: _leaves.snapshot(leaf) for number, leaf in leaves if not isinstance(leaf, jax.ShapeDtypeStruct)
        }
        if len(known) == len(self._constants):
            return self
        twin = self._twin()
        twin._known = known
        return twin

    def _inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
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

        abstract, named = self._static.map_others(lambda arg: jax.tree.map(_leaves.abstract, arg), args, kwargs)
        return self._jitted.trace(*abstract, **named), self._static.split(abstract, named)

    def _compiled_for(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Compiled:
        import jax

        with _jax_internals.pallas_seeing(self._settings.device):
            traced, arguments = self._trace(args, kwargs)
            # JAX gives the same jaxpr for the same shapes, static arguments and configuration.
            key = (traced.jaxpr, traced.in_tree, tuple(map(_leaves.spread, jax.tree.leaves(arguments[1]))))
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
