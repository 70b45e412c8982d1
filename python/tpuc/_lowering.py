"""From a traced JAX function to the StableHLO that a TPU would get.

Arrays that the function closes over are written into the text while they are small together, so that the compiler
knows their values and the binary needs nothing more. Beyond that, they become parameters ahead of the function's own.
JAX 0.12 makes parameters of all but the tiniest, and JAX 0.10 of none, so each is steered the other way.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpuc import _callbacks, _jax_internals
from tpuc._native import Error

MOST_EMBEDDED_BYTES = 32 << 20


@dataclass(frozen=True)
class Lowering:
    """The program takes `constants`, then the leaves of the arguments, and then `references`."""

    # JAX's own.
    lowered: Any
    # So many of the first constants and of the first results are empty, and only stand for effects.
    tokens: int
    constants: Sequence[Any]
    references: Sequence[Any]
    # For each further result, the parameter that it is the new value of, if that is a `jax.Ref`. Empty if none is.
    updates: Sequence[int | None]


def lower(traced: Any, leaves: Sequence[Any]) -> Lowering:
    """`leaves` are the arguments that `traced` was traced with, flattened, and without the static ones."""
    _jax_internals.number_callbacks(_callbacks.register)
    constants = []
    if _size(traced.jaxpr.consts) > MOST_EMBEDDED_BYTES:
        constants = traced.jaxpr.consts
        traced = _with_constants_as_arguments(traced, leaves)
    try:
        lowered = _jax_internals.lower(traced)
    except NotImplementedError as error:
        raise Error(f"JAX cannot write this function for a TPU: {error}") from error
    tokens, hoisted, mutation = _jax_internals.hidden_arguments(lowered)
    if 0 < _size(hoisted) <= MOST_EMBEDDED_BYTES:
        lowered = _jax_internals.lower(traced, embeds_constants=True)
        tokens, hoisted, mutation = _jax_internals.hidden_arguments(lowered)
    return Lowering(
        lowered=lowered,
        tokens=tokens,
        constants=[*[np.zeros(0, np.bool_)] * tokens, *hoisted, *constants],
        references=mutation.in_mut if mutation else (),
        updates=[at if at is None else tokens + at for at in mutation.out_mut] if mutation else (),
    )


def _with_constants_as_arguments(traced: Any, leaves: Sequence[Any]) -> Any:
    import jax

    closed = traced.jaxpr
    count = len(closed.consts)

    def function(*arrays: Any) -> Any:
        return tuple(jax.core.eval_jaxpr(closed.jaxpr, arrays[:count], *arrays[count:]))

    function.__name__ = traced.fun_name
    in_shardings, out_shardings = _jax_internals.shardings_given_to_jit(traced)
    jitted = jax.jit(
        function,
        in_shardings=(None,) * count + in_shardings,
        out_shardings=out_shardings,
        donate_argnums=[count + number for number in traced.donate_argnums],
        keep_unused=True,
    )
    return jitted.trace(*closed.consts, *leaves)


def _size(arrays: Iterable[Any]) -> int:
    return sum(getattr(array, "nbytes", 0) for array in arrays)
