"""StableHLO, for `tpuc.compile` and for the command."""

import io
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

X = np.array([[3, 0], [4, 5]], "f")
FUNCTION = jax.jit(lambda x: jnp.abs(jnp.linalg.qr(x)[1]) + 1)


def forms():
    lowered = FUNCTION.trace(X).lower(lowering_platforms=("tpu",))
    exported, bytecode = jax.export.export(FUNCTION, platforms=["tpu"])(X), io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(bytecode)
    return {
        "text": lowered.as_text(debug_info=True),
        "windows": lowered.as_text().replace("\n", "\r\n").encode("utf-16"),
        "bytecode": bytecode.getvalue(),
        "portable": exported.mlir_module_serialized,
        "exported": exported,
        "serialized": exported.serialize(),
    }


@pytest.mark.parametrize("form", ["text", "windows", "bytecode", "portable", "exported", "serialized"])
def test_each_form_compiles(form):
    np.testing.assert_allclose(tpuc.compile(forms()[form])(X), [[[6, 5], [1, 4]]], rtol=1e-5)


def test_the_command_reads_a_file_and_names_a_damaged_one(tmp_path):
    def run(name, contents):
        (tmp_path / name).write_bytes(contents)
        command = [sys.executable, "-m", "tpuc", "run", name, "--timing-only"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    serialized = forms()["serialized"]
    assert "cycles" in run("whole", serialized).stdout
    for name, contents in [("cut", serialized[: len(serialized) // 2]), ("odd.mlir", b"module @m { nonsense }")]:
        done = run(name, contents)
        assert (done.returncode, done.stderr.startswith(f"error: {name}: ")) == (1, True), done.stderr


def test_a_sharded_module_is_partitioned():
    sharding = NamedSharding(AbstractMesh((4,), ("x",), (AxisType.Auto,)), PartitionSpec("x"))
    exported = jax.export.export(jax.jit(jnp.sum), platforms=["tpu"])(
        jax.ShapeDtypeStruct((8,), "f", sharding=sharding)
    )
    [sums] = tpuc.compile(exported, "v5e")(np.arange(8, dtype="f").reshape(4, 2))
    assert sums.tolist() == [28] * 4


def test_what_cannot_be_compiled_says_how_to_export():
    sine = jax.jit(jnp.sin)
    with pytest.raises(tpuc.Error, match="fixed sizes"):
        tpuc.compile(
            jax.export.export(sine, platforms=["tpu"])(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f"))
        )
    with pytest.raises(tpuc.Error, match=r'platforms=\["tpu"\]'):
        tpuc.compile(jax.export.export(sine, platforms=["cpu", "tpu"])(X))
    with pytest.raises(tpuc.Error, match="not int"):
        tpuc.compile(3)
