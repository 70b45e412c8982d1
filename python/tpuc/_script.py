"""`python -m tpuc script.py`: runs a script on the simulated chips, and says what it has cost."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from tpuc._machine import Machine
from tpuc._native import Error
from tpuc._recording import Recording, record


def is_named(arguments: Sequence[str]) -> bool:
    """Whether the first argument that is no option, and no option's value, is a Python file."""
    at = 0
    while at < len(arguments) and arguments[at].startswith("--"):
        at += 1 if "=" in arguments[at] or arguments[at] == "--help" else 2
    return at < len(arguments) and arguments[at].endswith(".py")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m tpuc", description="Runs a JAX script on simulated chips.")
    parser.add_argument("--target", help="a name or a file, in place of TPUC_TARGET")
    parser.add_argument("--slice", help="such as 4x2, in place of TPUC_SLICE")
    parser.add_argument("--trace", type=Path, metavar="FILE", help="writes a trace that ui.perfetto.dev opens")
    parser.add_argument("--html", type=Path, metavar="FILE", help="writes a page")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")
    return parser


def run(arguments: Sequence[str]) -> int:
    """The script's own exit, or its exception, passes through after the table."""
    parser = _parser()
    options = parser.parse_args(arguments)
    settings = {"JAX_PLATFORMS": "tpuc", "TPUC_TARGET": options.target, "TPUC_SLICE": options.slice}
    os.environ.update({name: value for name, value in settings.items() if value})
    # The script may change the working directory.
    trace, html = (path and path.absolute() for path in (options.trace, options.html))
    if not options.script.is_file():
        parser.error(f"there is no script {options.script}")
    for path in (trace, html):
        if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
            parser.error(f"cannot write {path}")
    try:
        Machine.of_the_environment()
    except Error as error:
        parser.error(str(error))
    sys.argv = [str(options.script), *options.arguments]
    sys.path[0] = str(options.script.resolve().parent)
    with record() as recording:
        try:
            runpy.run_path(str(options.script), run_name="__main__")
        finally:
            _tell(recording, trace, html)
    return 0


def _tell(recording: Recording, trace: Path | None, html: Path | None) -> None:
    sys.stdout.flush()
    print(f"\n{recording}", file=sys.stderr)
    if trace:
        recording.write_trace(trace)
    if html:
        recording.write_html(html)
