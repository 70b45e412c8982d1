"""HLO text with NumPy arrays."""

import json
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest
import tpuc
from tpuc import _arrays

ADD = """HloModule add
ENTRY main {
  x = f32[2,3] parameter(0)
  y = f32[2,3] parameter(1)
  ROOT sum = f32[2,3] add(x, y)
}"""
ENDLESS = Path(__file__).parents[2] / "tests" / "cli" / "endless.hlo"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_works_without_jax() -> None:
    script = f"""
import sys
sys.modules["jax"] = None
import numpy as np, tpuc
x = tpuc.device_put({{"x": [np.ones((2, 3), "f")]}})["x"][0]
print(tpuc.compile({ADD!r})(x, x)[0].sum())
try:
    tpuc.jit(abs)
except tpuc.Error as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("12.0\ntpuc.jit needs JAX")


@pytest.mark.parametrize("element", _arrays.DTYPES)
def test_every_type_comes_back(element: str) -> None:
    hlo = (
        f"HloModule m\nENTRY e {{ x = {element}[5] parameter(0)\n ROOT y = {element}[5] reverse(x), dimensions={{0}} }}"
    )
    x = np.array([0, 1, 1, 7, 100]).astype(_arrays.DTYPES[element])
    for (y,) in (tpuc.compile(hlo)(x), tpuc.evaluate(hlo, x)):
        assert y.dtype == x.dtype
        assert y.tobytes() == x[::-1].tobytes()


def test_any_memory_order_gives_the_same_result() -> None:
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    for same in (np.asfortranarray(X), X.astype(">f4"), strided, X.tolist()):
        np.testing.assert_array_equal(tpuc.compile(ADD)(same, X)[0], 2 * X)
    with pytest.warns(UserWarning, match="converted from f64 to f32"):
        np.testing.assert_array_equal(tpuc.compile(ADD)(X.astype(float), X)[0], 2 * X)


def test_wrong_inputs_name_the_parameter() -> None:
    add = tpuc.compile(ADD)
    with pytest.raises(tpuc.Error, match=r"parameter 1 \(`y`\) is f32\[2,3\], but the input is f32\[3,2\]"):
        add(X, X.T)
    with pytest.raises(tpuc.Error, match=r"but the input is bf16\[2,3\]"):
        add(X, X.astype(ml_dtypes.bfloat16))
    with pytest.raises(tpuc.Error, match=r"no input was given for parameter 1"):
        add(X)
    with pytest.raises(tpuc.Error, match=r"takes 2 inputs, but 3"):
        add(X, X, X)


def test_errors_are_those_of_the_command_line(tmp_path: Path) -> None:
    path = tmp_path / "typo.hlo"
    path.write_text(ADD.replace("add(x, y)", "add(x, z)"))
    with pytest.raises(tpuc.Error) as raised:
        tpuc.compile(path)
    done = subprocess.run([sys.executable, "-m", "tpuc", path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, f"error: {raised.value}\n")


def test_bad_options_list_the_choices() -> None:
    cases: dict[str, Any] = {"v5e": {"target": "v9"}, "0, 1, 2": {"opt_level": 3}, "high": {"matmul_precision": ""}}
    for choices, options in cases.items():
        with pytest.raises(tpuc.Error, match=choices):
            tpuc.compile(ADD, **options)
    with pytest.raises(tpuc.Error, match="did you mean `vmem_mib`"):
        tpuc.Target("v5e", vmem_mb=4)


def test_only_immutable_arrays_stay_on_the_device(monkeypatch: pytest.MonkeyPatch) -> None:
    writes = Mock(wraps=_arrays.to_parameter)
    monkeypatch.setattr(_arrays, "to_parameter", writes)
    add, source, y = tpuc.compile(ADD), X.copy(), X.copy()
    x = tpuc.device_put(source)
    add(x, y)
    source += 100
    y += 1
    np.testing.assert_array_equal(add(x, y)[0], 2 * X + 1)
    assert [write.args[1] for write in writes.call_args_list] == [0, 1, 1]


def test_a_parameter_that_is_updated_in_place_is_written_again() -> None:
    add = tpuc.compile(ADD.replace("add\n", "add, input_output_alias={ {}: (0, {}, may-alias) }\n", 1))
    x = tpuc.device_put(X)
    for _ in range(2):
        np.testing.assert_array_equal(add(x, x)[0], 2 * X)


def test_a_changed_chip_is_timed_saved_and_loaded(tmp_path: Path) -> None:
    slow = tpuc.Target("v5e", dma_latency_ns=5000)
    assert (slow.name, slow.figures["dma_latency_ns"], slow.figures["mxus"]) == ("v5e-custom", 5000, 4)
    program = tpuc.compile(ADD, slow)
    assert program.report.cycles > tpuc.compile(ADD, "v5e").report.cycles
    program.save(tmp_path / "add.tpu")
    loaded = tpuc.load(tmp_path / "add.tpu")
    np.testing.assert_array_equal(loaded(X, X)[0], 2 * X)
    assert (loaded.report, loaded.listing()) == (program.report, program.emit("bundles"))


def test_the_trace_has_a_track_for_each_unit(tmp_path: Path) -> None:
    tpuc.compile(ADD).report.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
    assert {"Kernels", "MXU 0", "MXU 1", "Vector ALU", "XLU", "DMA", "wait.dma"} <= tracks


def test_an_endless_loop_needs_inputs_and_obeys_a_limit() -> None:
    program = tpuc.compile(ENDLESS, max_cycles=20_000)
    with pytest.raises(tpuc.NeedsInputs, match="call it with arrays"):
        _ = program.report
    with pytest.raises(tpuc.Error, match="20000 cycles"):
        program(1)
    assert program(-5) == [-5]


@pytest.mark.parametrize("run", [lambda: tpuc.compile(ENDLESS)(1), lambda: tpuc.evaluate(ENDLESS, 1)])
def test_ctrl_c_ends_a_run(run: Callable[[], object]) -> None:
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)
    try:
        with pytest.raises(KeyboardInterrupt):
            run()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
