"""The Python functions that programs call while they run. The HLO knows each by a number."""

from __future__ import annotations

import itertools
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

import numpy as np

from tpuc import _arrays, _native

if TYPE_CHECKING:
    from tpuc._native import Given, Returned

JAX_TARGET = re.compile(r'custom_call_target="xla_ffi(_partitioned)?_python_cpu_callback"')

# JAX's lowering keeps each alive, and after that the programs that call it.
_functions: weakref.WeakValueDictionary[int, Callable[..., Any]] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def register(function: Callable[..., Any]) -> int:
    number = next(_numbers)
    _functions[number] = function
    return number


def claim(hlo: str) -> str:
    """Renames the custom calls of a module that this process has lowered. Any other's numbers would mean nothing."""
    return JAX_TARGET.sub('custom_call_target="tpuc.callback"', hlo)


def of(module: _native.Module) -> _native.Callbacks | None:
    functions = {number: _functions.get(number) for number in module.callback_numbers()}

    def answer(number: int, operands: list[Returned]) -> list[Given]:
        if (function := functions[number]) is None:
            raise _native.Error("the program has a callback that was not lowered in this process")
        results = _on_another_thread(function, _arrays.from_native(operands))
        return [_arrays.to_native(np.asarray(result)) for result in results]

    return _native.Callbacks(module, answer) if functions else None


def _on_another_thread(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """As on a real device, a callback must not see its caller's mesh, default device or other settings."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=call, name="tpuc callback", daemon=True).start()
    return outcome.result()
