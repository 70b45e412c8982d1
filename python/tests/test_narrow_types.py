"""fp8 and 4-bit integers, against JAX on the CPU."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import tpuc

KINDS = ["e4m3fn", "e5m2", "e4m3", "e3m4", "e4m3fnuz", "e5m2fnuz", "e4m3b11fnuz", "e8m0fnu"]
FP8 = [getattr(ml_dtypes, f"float8_{kind}") for kind in KINDS]


def assert_as_jax(f, *arguments, target="v3"):
    found, expected = tpuc.jit(f, target=target)(*arguments), jax.jit(f)(*arguments)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(np.asarray(ours).astype("f"), np.asarray(theirs).astype("f"))


@pytest.mark.parametrize("dtype", FP8)
def test_every_normal_bf16_and_the_f32_beside_it_narrow_as_in_jax(dtype):
    bits = np.arange(1 << 16, dtype=np.uint32) << 16
    values = np.concatenate([bits, bits + 1]).view(np.float32)
    is_normal = (values.view(np.uint32) & 0x7F800000 != 0) | (values.view(np.uint32) << 1 == 0)
    assert_as_jax(lambda x: x.astype(dtype), values[is_normal])


@pytest.mark.parametrize("dtype", FP8)
def test_every_fp8_widens_as_in_jax(dtype):
    assert_as_jax(lambda x: x.astype(jnp.float32), np.arange(1, 256, dtype=np.uint8).view(dtype))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_4_bit_integers_wrap_and_saturate_as_in_jax(dtype):
    def f(x, numbers):
        narrow = numbers.astype(dtype), (numbers * 0.75).astype(dtype)
        return x.astype(jnp.int32), narrow, jax.lax.bitcast_convert_type(numbers.astype(jnp.int8), dtype)

    assert_as_jax(f, np.arange(16).astype(dtype), np.arange(-40, 40, dtype=np.int32))


@pytest.mark.parametrize("target", ["v3", "v7"])
@pytest.mark.parametrize("types", [(FP8[0], FP8[0]), (FP8[1], FP8[0]), (FP8[4], FP8[4])])
def test_products_of_fp8(target, types):
    random = np.random.default_rng(0)
    x, w = (
        random.integers(-4, 5, shape).astype(dtype) for shape, dtype in zip([(70, 600), (600, 300)], types, strict=True)
    )

    def f(x, w):
        return jax.lax.dot(x.astype(jnp.bfloat16), w.astype(jnp.bfloat16), preferred_element_type=jnp.float32)

    assert_as_jax(f, x, w, target=target)


@pytest.mark.parametrize("dtype", [*FP8, ml_dtypes.int4, ml_dtypes.uint4])
def test_an_array_that_numpy_saved_goes_through_the_command_and_back(dtype, tmp_path):
    x = np.array([1, 2, 4, -2 if dtype == ml_dtypes.int4 else 8]).astype(dtype)
    np.save(tmp_path / "x.npy", x)
    (tmp_path / "flip.hlo").write_text(jax.jit(jnp.flip).lower(x).as_text(dialect="hlo"))

    def run(given, written):
        arguments = ["run", "flip.hlo", "--inputs", given, "--outputs", written]
        command = [sys.executable, "-m", "tpuc", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    run("x.npy", "once.safetensors")
    shown = run("once.safetensors", "twice.safetensors").split("= [")[1].split("]")[0]
    assert [float(number) for number in shown.split(",")] == x.astype("f").tolist()
