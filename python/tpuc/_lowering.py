"""From a traced JAX function to the HLO that a TPU would get. It takes JAX's private interfaces.

Arrays that the function closes over are written into the text while they are small together, so that the compiler
knows their values and the binary needs nothing more. Beyond that, they become parameters ahead of the function's own.
JAX 0.12 makes parameters of all but the tiniest, and JAX 0.10 of none, so each is steered the other way.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tpuc._native import Error

MOST_EMBEDDED_BYTES = 32 << 20
MOST_FRAMES = 100


@dataclass(frozen=True)
class Lowering:
    """The program takes `constants`, then the leaves of the arguments, and then `references`."""

    hlo: str
    # JAX's own, from which a sharded function is partitioned.
    lowered: Any
    constants: Sequence[Any]
    references: Sequence[Any]
    # For each result, the parameter that it is the new value of, if that is a `jax.Ref`. Empty if none is.
    updates: Sequence[int | None]


def lower(traced: Any, leaves: Sequence[Any]) -> Lowering:
    """`leaves` are the arguments that `traced` was traced with, flattened, and without the static ones."""
    from jax._src.interpreters.mlir import LoweringParameters

    constants = []
    if _size(traced.jaxpr.consts) > MOST_EMBEDDED_BYTES:
        constants = traced.jaxpr.consts
        traced = _with_constants_as_arguments(traced, leaves)
    try:
        lowered = _for_the_tpu(traced)
    except NotImplementedError as error:
        raise Error(f"JAX cannot write this function for a TPU: {error}") from error
    if 0 < _size(lowered._lowering.const_args) <= MOST_EMBEDDED_BYTES:
        embedding = LoweringParameters(hoist_constants_as_args=False)
        lowered = _for_the_tpu(traced, _private_parameters=embedding)
    mutation = lowered._lowering.compile_args["mut"]
    return Lowering(
        hlo=lowered.as_text("hlo", debug_info=True),
        lowered=lowered,
        constants=[*lowered._lowering.const_args, *constants],
        references=mutation.in_mut if mutation else (),
        updates=mutation.out_mut if mutation else (),
    )


def _for_the_tpu(traced: Any, **parameters: Any) -> Any:
    from jax._src.config import traceback_in_locations_limit

    # JAX keeps the innermost 10 frames by default, and those may all be a library's.
    with traceback_in_locations_limit(MOST_FRAMES):
        return traced.lower(lowering_platforms=("tpu",), **parameters)


def _with_constants_as_arguments(traced: Any, leaves: Sequence[Any]) -> Any:
    import jax

    closed = traced.jaxpr
    count = len(closed.consts)

    def function(*arrays: Any) -> Any:
        return tuple(jax.core.eval_jaxpr(closed.jaxpr, arrays[:count], *arrays[count:]))

    function.__name__ = traced.fun_name
    jitted = jax.jit(
        function,
        in_shardings=(None,) * count + traced._params["in_shardings"],
        out_shardings=traced._params["out_shardings"],
        donate_argnums=[count + number for number in traced.donate_argnums],
        keep_unused=True,
    )
    return jitted.trace(*closed.consts, *leaves)


def _size(arrays: Iterable[Any]) -> int:
    return sum(getattr(array, "nbytes", 0) for array in arrays)
