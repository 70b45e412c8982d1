"""JAX with tpuc as its platform. That is chosen once in a process, so each of these starts its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "on_the_device"
DEVICES = "import jax; print([(device.platform, device.device_kind) for device in jax.devices()])"


def python(*arguments, cwd=None, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("JAX_", "TPUC_", "XLA_"))}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment | settings, cwd=cwd, capture_output=True, text=True, check=False)


def test_the_cases_on_eight_devices():
    files = sorted(CASES.glob("*.py"))
    done = python("-m", "pytest", "-q", *files, JAX_PLATFORMS="tpuc", TPUC_TARGET="v5e", TPUC_SLICE="4x2")
    assert done.returncode == 0, done.stdout + done.stderr


def test_installing_the_package_changes_nothing():
    untouched = "from jax._src.interpreters import mlir; assert not hasattr(mlir.lower_jaxpr_to_module, '__wrapped__')"
    done = python("-W", "error", "-c", f"{DEVICES}; {untouched}", TPUC_TARGET="nonsense")
    assert (done.returncode, done.stdout, done.stderr) == (0, "[('cpu', 'cpu')]\n", "")


@pytest.mark.parametrize(
    ("settings", "kind", "count"),
    [
        ({}, "TPU v3", 1),
        ({"TPUC_SLICE": "2x1"}, "TPU v3", 4),
        ({"TPUC_TARGET": "v4", "TPUC_SLICE": "2x2x1"}, "TPU v4", 4),
        ({"TPUC_TARGET": "v7", "TPUC_SLICE": "1x1x2"}, "TPU7x", 4),
    ],
)
def test_the_environment_chooses_the_machine(settings, kind, count):
    total = "jax.pmap(lambda x: jax.lax.psum(x, 'i'), 'i')(jax.numpy.ones(jax.device_count()) + 1)"
    done = python("-c", f"{DEVICES}; print({total}[0])", JAX_PLATFORMS="tpuc", **settings)
    assert (done.stdout, done.stderr) == (f"{[('tpuc', kind)] * count}\n{2.0 * count}\n", "")


@pytest.mark.parametrize(
    ("settings", "words"), [({"TPUC_TARGET": "v9"}, "TPUC_TARGET=v9"), ({"TPUC_SLICE": "2x2x2"}, "has no slice 2x2x2")]
)
def test_a_machine_that_cannot_exist_is_named(settings, words):
    done = python("-c", DEVICES, JAX_PLATFORMS="tpuc", **settings)
    assert done.returncode == 1
    assert words in done.stderr.split("Unable to initialize backend")[-1]


def test_a_full_hbm_is_the_usual_error_and_can_be_freed(tmp_path):
    (tmp_path / "small.toml").write_text('base = "v5e"\nhbm_gib = 1')
    script = """if True:
        import jax, jax.numpy as jnp, numpy as np, pytest
        third = np.zeros((10_000, 10_000), "f")
        kept = [jax.device_put(third) for _ in range(2)]
        for more in (lambda: jax.device_put(third), lambda: kept[0] + 1, lambda: jnp.zeros((20_000, 20_000))):
            with pytest.raises(jax.errors.JaxRuntimeError, match="^RESOURCE_EXHAUSTED: Out of memory"):
                more()
        kept[0] = jax.jit(lambda x: x.at[0, 0].add(1), donate_argnums=0)(kept[0])
        kept.pop().delete()
        kept.append(jax.device_put(third))
        print(kept[0][0, 0])"""
    done = python("-c", script, JAX_PLATFORMS="tpuc", TPUC_TARGET=str(tmp_path / "small.toml"))
    assert done.stdout == "1.0\n", done.stderr


def test_a_script_runs_unedited_and_its_cost_follows(tmp_path):
    (tmp_path / "beside.py").write_text("SIZE = 256")
    (tmp_path / "script.py").write_text(
        "import sys, jax, beside\n"
        "x = jax.numpy.ones((beside.SIZE,) * 2)\n"
        "print(__name__, sys.argv[1:], jax.device_count(), (x @ x)[0, 0])\n"
        "sys.exit(7)"
    )
    options = ["--target", "v5e", "--slice=2x2", "--trace", "trace.json", "--html", "page.html"]
    done = python("-m", "tpuc", *options, "script.py", "--trace", "own", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, "__main__ ['--trace', 'own'] 4 256.0\n")
    assert "jit_matmul" in done.stderr and done.stderr.splitlines()[-1].startswith("total")
    assert any(
        event["name"] == "jit_matmul" for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    )
    assert "jit_matmul" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["missing.py"], "no script"),
        (["--html", "no/page.html", "ok.py"], "cannot write"),
        (["--slice", "x", "ok.py"], "4x4"),
    ],
)
def test_a_script_does_not_start_with_bad_options(arguments, words, tmp_path):
    (tmp_path / "ok.py").write_text("print('ran')")
    done = python("-m", "tpuc", *arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
