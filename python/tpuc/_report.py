"""What a run says about where its time went."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from os import PathLike
from typing import Any

from tpuc import _native


class Report(Mapping[str, Any]):
    """Prints as a summary, and maps the keys of `tpuc run --report` to their values."""

    def __init__(self, native: _native.Report) -> None:
        self._native = native

    @cached_property
    def _keys(self) -> dict[str, Any]:
        return dict(json.loads(self._native.json()))

    def __getitem__(self, key: str) -> Any:
        return self._keys[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return self._native.summary().rstrip()

    @property
    def cycles(self) -> int:
        return int(self["cycles"])

    @property
    def seconds(self) -> float:
        """The time on the chip."""
        return float(self["seconds"])

    def profile(self, by: str | None = None) -> str:
        """A table of the kernels, the slowest first. With `by`, a row is a "kernel", a "scope" or a "line"."""
        return self._native.profile(by).rstrip()

    def write_trace(self, path: str | PathLike[str]) -> None:
        """Writes a trace that ui.perfetto.dev opens."""
        _native.write_file(path, self._native.trace())

    def write_html(self, path: str | PathLike[str]) -> None:
        """Writes one page with the roofline, timeline, memory and bundles."""
        _native.write_file(path, self._native.html().encode())
