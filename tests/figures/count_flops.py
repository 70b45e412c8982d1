"""Counts the useful FLOPs of HLO files by other means than tpuc's, and fails where its report differs.

    python tests/figures/count_flops.py target/release/tpuc examples/benchmark/*.hlo

It shares no code with tpuc. It reads the text with regular expressions, works masks out with NumPy, and visits every
tap of a convolution. It knows only what JAX prints for plain models: loops that count up by one, and no conditionals.
"""

from __future__ import annotations

import json
import math
import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

INSTRUCTION = re.compile(r"\s+(ROOT )?(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(,.*)?")
COMPARISONS = {"GE": np.greater_equal, "GT": np.greater, "LE": np.less_equal, "LT": np.less, "EQ": np.equal}
ELEMENTWISE: dict[str, Callable[..., NDArray[Any]]] = {
    "and": np.logical_and,
    "or": np.logical_or,
    "add": np.add,
    "subtract": np.subtract,
    "select": np.where,
    "convert": np.asarray,
}


@dataclass
class Instruction:
    dims: list[int]
    opcode: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return [] if self.opcode in ("constant", "parameter", "iota") else self.arguments.split(", ")

    def word(self, name: str) -> str:
        found = re.search(rf"\b{name}=([^ ,{{}}]+)", self.attributes)
        return found[1] if found else ""

    def numbers(self, name: str) -> list[int]:
        found = re.search(rf"\b{name}={{([\d,]*)}}", self.attributes)
        return integers(found[1]) if found else []


# Each has its root under the name "ROOT" too.
Computation = dict[str, Instruction]


def integers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def parse(text: str) -> dict[str, Computation]:
    computations: dict[str, Computation] = {}
    current: Computation = {}
    for line in re.sub(r"/\*.*?\*/|, metadata={.*", "", text).splitlines():
        if line.endswith(" {"):
            current = computations[line.split()[0]] = {}
        elif found := INSTRUCTION.fullmatch(line):
            is_root, name, shape, opcode, arguments, attributes = found.groups("")
            current[name] = Instruction(integers(shape.split("[")[-1].split("]")[0]), opcode, arguments, attributes)
            if is_root:
                current["ROOT"] = Instruction(current[name].dims, "copy", name, "")
    return computations


@dataclass(eq=False)
class Frame:
    """One place from which a computation is called."""

    module: dict[str, Computation]
    instructions: Computation
    caller: Value | None = None
    callees: dict[tuple[str, str], Frame] = field(default_factory=dict)

    def runs(self) -> int:
        if self.caller is None:
            return 1
        return self.caller.frame.runs() * (trips(self.caller) if self.caller.instruction.opcode == "while" else 1)


class Value(NamedTuple):
    """An instruction's result in one frame. `path` picks an element, if that is a tuple."""

    frame: Frame
    name: str
    path: tuple[int, ...] = ()

    @property
    def instruction(self) -> Instruction:
        return self.frame.instructions[self.name]

    def operand(self, number: int, path: tuple[int, ...] = ()) -> Value:
        return Value(self.frame, self.instruction.operands[number], path)

    def operands(self) -> list[Value]:
        return [Value(self.frame, name) for name in self.instruction.operands]

    def root_of(self, attribute: str, path: tuple[int, ...] = ()) -> Value:
        callee = Frame(self.frame.module, self.frame.module[self.instruction.word(attribute)], self._replace(path=()))
        return Value(self.frame.callees.setdefault((self.name, attribute), callee), "ROOT", path)

    def passed_from(self) -> Value | None:
        """The value that this only hands on. For a loop's state, that is its result."""
        instruction, caller = self.instruction, self.frame.caller
        match instruction.opcode:
            case "get-tuple-element":
                return self.operand(0, (int(instruction.word("index")), *self.path))
            case "tuple" if self.path:
                return self.operand(self.path[0], self.path[1:])
            case "copy" | "opt-barrier":
                return self.operand(0, self.path)
            case "call":
                return self.root_of("to_apply", self.path)
            case "parameter" if caller and caller.instruction.opcode == "while":
                return caller._replace(path=self.path)
            case "parameter" if caller:
                return caller.operand(int(instruction.arguments), self.path)
        return None

    def origin(self) -> Value:
        earlier = self.passed_from()
        return earlier.origin() if earlier else self


def live_values(root: Value) -> set[Value]:
    live: set[Value] = set()
    pending = [root]
    while pending:
        value = pending.pop()
        if value in live:
            continue
        live.add(value)
        if earlier := value.passed_from():
            pending.append(earlier)
        elif value.instruction.opcode == "while":
            pending += [value.operand(0, value.path), value.root_of("body", value.path), value.root_of("condition")]
        else:
            pending += value.operands()
    return live


def trips(loop: Value) -> int:
    counter, limit = (operand.origin() for operand in loop.root_of("condition").origin().operands())
    return int(known(limit).item() - known(loop.operand(0, counter.path)).item())


class UnknownError(Exception):
    """The value depends on a parameter, or on more than a mask is made of."""


def known(value: Value) -> NDArray[Any]:
    """Its elements. A dimension along which they only repeat may have size 1."""
    value = value.origin()
    instruction = value.instruction
    dims, opcode = instruction.dims, instruction.opcode
    if opcode == "while" and value.root_of("body", value.path).origin() == value:
        return known(value.operand(0, value.path))
    if opcode == "constant":
        words = re.findall(r"[^\s,{}]+", instruction.arguments.replace("true", "1").replace("false", "0"))
        return np.array(words, float).reshape(dims)
    if opcode == "iota":
        return spread(np.arange(dims[along := int(instruction.word("iota_dimension"))]), [along], len(dims))
    if opcode == "broadcast":
        return spread(known(value.operand(0)), instruction.numbers("dimensions"), len(dims))
    if opcode == "reshape" and long_sides(value.operand(0).instruction.dims) == long_sides(dims):
        operand, before = known(value.operand(0)), value.operand(0).instruction.dims
        kept = iter([held for held, size in zip(operand.shape, before, strict=True) if size > 1])
        return operand.reshape([next(kept) if size > 1 else 1 for size in dims])
    if opcode == "compare" and instruction.word("direction") in COMPARISONS:
        return np.asarray(COMPARISONS[instruction.word("direction")](*map(known, value.operands())))
    if opcode in ELEMENTWISE:
        return np.asarray(ELEMENTWISE[opcode](*map(known, value.operands())))
    raise UnknownError


def spread(array: NDArray[Any], axes: list[int], rank: int) -> NDArray[Any]:
    return np.expand_dims(array, [axis for axis in range(rank) if axis not in axes])


def long_sides(dims: list[int]) -> list[int]:
    return [size for size in dims if size > 1]


def visible_shares(live: set[Value]) -> dict[tuple[int, ...], float]:
    """For each shape of scores, with its sides sorted: the share that its mask leaves visible."""
    shares = {}
    for select in (value for value in live if value.instruction.opcode == "select"):
        try:
            if known(select.operand(2)).max() <= -0.999e30:
                mask = known(select.operand(0))
                shares[tuple(sorted(long_sides(select.instruction.dims)))] = np.count_nonzero(mask) / mask.size
        except UnknownError:
            pass
    return shares


def convolution_products(value: Value) -> int:
    instruction = value.instruction
    image_labels, kernel_labels, result_labels = re.split("_|->", instruction.word("dim_labels"))
    kernel = dict(zip(kernel_labels, value.operand(1).instruction.dims, strict=True))
    result = dict(zip(result_labels, instruction.dims, strict=True))
    products = result["b"] * result["f"] * kernel["i"]
    for axis in range(len(image_labels) - 2):
        stride, holes, gaps = (
            window_figure(instruction, name, axis) for name in ("stride", "lhs_dilate", "rhs_dilate")
        )
        starts = np.arange(result[str(axis)]) * stride - window_figure(instruction, "pad", axis, default=0)
        places = starts[:, None] + np.arange(kernel[str(axis)]) * gaps
        products *= int(np.count_nonzero(places % holes == 0))
    return products


def window_figure(instruction: Instruction, name: str, axis: int, default: int = 1) -> int:
    figures = instruction.word(name)
    return int(figures.split("x")[axis].split("_")[0]) if figures else default


def products(value: Value, shares: dict[tuple[int, ...], float]) -> float:
    instruction = value.instruction
    if instruction.opcode == "convolution":
        return convolution_products(value)
    lhs, rhs = (value.operand(number).instruction.dims for number in (0, 1))
    depth = math.prod(lhs[axis] for axis in instruction.numbers("lhs_contracting_dims"))
    share = min(shares.get(tuple(sorted(long_sides(dims))), 1) for dims in (lhs, rhs, instruction.dims))
    return math.prod(instruction.dims) * depth * share


def useful_flops(text: str) -> int:
    module = parse(text)
    live = live_values(Value(Frame(module, module["ENTRY"]), "ROOT"))
    shares = visible_shares(live)
    contractions = [value for value in live if value.instruction.opcode in ("dot", "ragged-dot", "convolution")]
    return sum(2 * round(products(value, shares)) * value.frame.runs() for value in contractions)


def report_of(tpuc: str, file: str) -> Any:
    run = subprocess.run([tpuc, "run", file, "--timing-only", "--report", "-"], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return json.loads(run.stdout)


def main(tpuc: str, files: list[str]) -> int:
    differing = 0
    for file in files:
        report = report_of(tpuc, file)
        counted, reported, share = (
            useful_flops(Path(file).read_text()),
            report["useful_flops"],
            report["roofline_share"],
        )
        agrees = counted == reported and share <= 1
        differing += not agrees
        print(f"{'ok' if agrees else 'FAIL':4} {Path(file).stem:24} {counted:>20,} {reported:>20,} {share:7.1%}")
    return differing


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]) > 0)
