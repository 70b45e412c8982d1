"""Complex numbers, transforms and decompositions, against NumPy in double precision."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc


def normal(dtype, *shape):
    parts = np.random.default_rng(0).normal(size=(2, *shape))
    return (parts[0] + 1j * parts[1] if dtype == "complex64" else parts[0]).astype(dtype)


def assert_near(found, expected, share=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def doubled(x):
    return x.astype(np.result_type(x, np.float64))


@pytest.mark.parametrize(
    ("name", "dtype", "shape"),
    [
        ("fft", "complex64", (2, 50_021)),
        ("ifft", "complex64", (1 << 17,)),
        ("fftn", "complex64", (5, 12, 300)),
        ("rfft2", "float32", (3, 64, 45)),
        ("irfft2", "complex64", (6, 513)),
    ],
)
def test_transforms(name, dtype, shape):
    x = normal(dtype, *shape)
    assert_near(tpuc.jit(getattr(jnp.fft, name), "v5e")(x), getattr(np.fft, name)(doubled(x)), 2e-6)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_decompositions(dtype):
    def decompose(a, b):
        hermitian = a @ a.conj().T + 20 * jnp.eye(20)
        factors = jnp.linalg.cholesky(hermitian), jnp.linalg.solve(a, b), jnp.linalg.eigvalsh(hermitian)
        return hermitian, factors, jnp.linalg.qr(a), jnp.linalg.svd(b, compute_uv=False)

    a, b = normal(dtype, 20, 20), normal(dtype, 20, 3)
    with jax.default_matmul_precision("highest"):
        hermitian, (factor, solution, eigenvalues), (q, r), singular_values = tpuc.jit(decompose, "v5e")(a, b)
    assert_near(factor, np.linalg.cholesky(doubled(hermitian)))
    assert_near(solution, np.linalg.solve(doubled(a), b), 1e-4)
    assert_near(eigenvalues, np.linalg.eigvalsh(doubled(hermitian)))
    assert_near(q @ np.triu(r), a)
    assert_near(singular_values, np.linalg.svd(doubled(b), compute_uv=False))


def test_loops_that_share_a_computation_survive_the_expanders():
    solution = tpuc.jit(lambda a, b: jnp.linalg.lstsq(a, b)[0])(np.zeros((2, 1), "f"), np.ones(2, "f"))
    assert solution.tolist() == [0]


def test_the_gradient_of_a_complex_convolution():
    def loss(x, taps):
        return jnp.abs(jnp.convolve(x, taps, precision="highest")).sum()

    x, taps = normal("complex64", 200), normal("complex64", 9)
    assert_near(tpuc.jit(jax.grad(loss, 1))(x, taps), jax.grad(loss, 1)(x, taps))
