"""The arguments that `static_argnums` and `static_argnames` name."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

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


def _parameters(function: Callable[..., Any]) -> Iterable[inspect.Parameter]:
    try:
        return inspect.signature(function).parameters.values()
    except ValueError:
        # Some built-in functions have no signature.
        return ()
