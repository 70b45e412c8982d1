"""What `tpuc.record` gathers, and its table, trace and page."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax

X = np.ones((256, 256), "f")


def square(x):
    return x @ x


def test_a_recording_has_each_run_within_it_and_no_other():
    small, large = tpuc.jit(jnp.negative), tpuc.jit(square)
    small(X)
    with tpuc.record() as outer:
        small(1.0)
        with tpuc.record() as inner:
            for _ in range(3):
                large(X)
        large.compile(X[:100, :100])
    small(X)
    assert [(cost.name, cost.devices, cost.runs) for cost in outer.programs] == [
        ("jit_square", 1, 3),
        ("jit_negative", 1, 1),
    ]
    large(X)
    assert inner.seconds == pytest.approx(3 * large.report.seconds)
    assert outer.seconds == pytest.approx(inner.seconds + outer.reports[0].seconds)
    assert [line.split()[0] for line in str(outer).splitlines()] == ["program", "jit_square", "jit_negative", "total"]


def test_runs_of_one_program_keep_their_own_times():
    count = tpuc.jit(lambda n: lax.fori_loop(0, n, lambda _, x: jnp.sin(x), jnp.ones(200)))
    with tpuc.record() as recording:
        for trips in (1, 50, 1):
            count(trips)
    first, second, third = (report.cycles for report in recording.reports)
    assert first == third < second == recording.programs[0].report.cycles


def test_the_trace_puts_the_runs_one_after_another(tmp_path):
    large = tpuc.jit(square)
    with tpuc.record() as recording:
        for _ in range(5):
            large(X)
    recording.write_trace(tmp_path / "trace.json")
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    runs = [span for span in spans if span["name"] == "jit_square"]
    assert [run["ts"] for run in runs] == pytest.approx(np.arange(5) * large.report.seconds * 1e6, abs=1e-3)
    kernels = [span for span in spans if span["name"].startswith("matmul")]
    assert len(kernels) == 3
    assert all(run["ts"] <= kernel["ts"] < run["ts"] + run["dur"] for run, kernel in zip(runs, kernels, strict=False))


def test_an_empty_recording_has_a_table_and_a_page(tmp_path):
    with tpuc.record() as recording:
        pass
    recording.write_html(tmp_path / "page.html")
    assert (recording.seconds, str(recording).splitlines()[-1].split()[:2]) == (0, ["total", "0"])
    assert "total" in (tmp_path / "page.html").read_text()
