"""The chips that a program runs on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from tpuc import _native


@dataclass(frozen=True)
class Slice:
    """A box of chips, as on the command line: `Slice("4x4x8", twisted=True)`. `count` joins several over DCN."""

    shape: str
    _: KW_ONLY
    twisted: bool = False
    broken_links: Sequence[str] = ()
    count: int = 1

    def __post_init__(self) -> None:
        links = (self.broken_links,) if isinstance(self.broken_links, str) else tuple(self.broken_links)
        object.__setattr__(self, "broken_links", links)
        if not 0 < self.count < 2**32:
            raise _native.Error(f"there cannot be {self.count} slices")
        self._to_native()

    @staticmethod
    def _of(given: SliceLike) -> Slice | None:
        return Slice(given) if isinstance(given, str) else given

    def _to_native(self) -> _native.Slice:
        return _native.Slice(self.shape, self.twisted, self.broken_links, self.count)

    @property
    def chips(self) -> int:
        return self.count * math.prod(int(side) for side in self.shape.lower().split("x"))

    def __str__(self) -> str:
        return str(self._to_native())


SliceLike: TypeAlias = Slice | str | None
