"""Small copies of the kinds of program in the performance guide, beside JAX on the CPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax

RANDOM = np.random.default_rng(0)
IMAGES = ("NHWC", "HWIO", "NHWC")


def normal(*dims: int, scale: float = 1.0) -> np.ndarray:
    return RANDOM.normal(0, scale, dims).astype("f")


def matrix(*dims: int) -> np.ndarray:
    return normal(*dims, scale=dims[-2] ** -0.5)


def ids(limit: int, *dims: int) -> np.ndarray:
    return RANDOM.integers(0, limit, dims).astype("i")


@pytest.fixture(params=["v3", "v6e"])
def assert_as_jax(request: pytest.FixtureRequest) -> Callable[..., Any]:
    def compare(function: Callable[..., Any], *args: Any, tolerance: float = 1e-4, **options: Any) -> Any:
        ours = tpuc.jit(function, request.param, matmul_precision="highest", **options)
        found, expected = ours(*args), jax.jit(function)(*args)
        for got, want in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
            scale = np.abs(want).max() if want.dtype == np.float32 else 0
            np.testing.assert_allclose(got, np.asarray(want), rtol=0, atol=tolerance * scale, strict=True)
        return ours.report

    return compare


def normalised(x: Any) -> Any:
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)


def block_weights(layers: int, width: int) -> dict[str, Any]:
    shapes = {"q": (1, 1), "k": (1, 0.5), "v": (1, 0.5), "out": (1, 1), "up": (1, 3), "down": (3, 1)}
    return {name: matrix(layers, int(rows * width), int(columns * width)) for name, (rows, columns) in shapes.items()}


def block(x: Any, own: dict[str, Any], attend: Callable[..., Any], activation: Callable[..., Any]) -> Any:
    q, k, v = ((normalised(x) @ own[name]).reshape(*x.shape[:2], -1, 32) for name in "qkv")
    x += attend(q, k, v).reshape(x.shape) @ own["out"]
    return x + activation(normalised(x) @ own["up"]) @ own["down"]


def stack(x: Any, weights: dict[str, Any], activation: Callable[..., Any], **mask: Any) -> Any:
    layer = jax.checkpoint(partial(block, attend=partial(jax.nn.dot_product_attention, **mask), activation=activation))
    return lax.scan(lambda x, own: (layer(x, own), None), x, weights)[0]


@pytest.mark.parametrize(("batch", "is_quantized"), [(1, False), (4, False), (4, True)])
def test_a_decoding_step(assert_as_jax: Any, batch: int, is_quantized: bool) -> None:
    def step(weights: Any, cache: Any, x: Any, position: Any) -> Any:
        def layer(x: Any, slabs: Any) -> Any:
            own, (keys, values) = slabs

            def attend(q: Any, k: Any, v: Any) -> Any:
                nonlocal keys, values
                keys = lax.dynamic_update_slice_in_dim(keys, k, position, axis=1)
                values = lax.dynamic_update_slice_in_dim(values, v, position, axis=1)
                return jax.nn.dot_product_attention(q, keys, values, mask=(jnp.arange(600) <= position)[None])

            if is_quantized:
                own = {name: numbers.astype(jnp.float32) / 256 for name, numbers in own.items()}
            return block(x, own, attend, jax.nn.silu), (keys, values)

        return lax.scan(layer, x, (weights, cache))

    weights = block_weights(3, 128)
    if is_quantized:
        weights = {name: np.clip(256 * numbers, -127, 127).astype(np.int8) for name, numbers in weights.items()}
    cache = normal(3, batch, 600, 2, 32), normal(3, batch, 600, 2, 32)
    report = assert_as_jax(step, weights, cache, normal(batch, 1, 128), np.int32(77), donate_argnums=1)
    assert report["hbm_write_bytes"] < cache[0].nbytes


def test_a_prefill(assert_as_jax: Any) -> None:
    prefill = partial(stack, activation=jax.nn.silu, is_causal=True)
    assert_as_jax(prefill, normal(2, 640, 128), block_weights(2, 128))


def test_a_language_models_training_step(assert_as_jax: Any) -> None:
    def loss(weights: Any, tokens: Any) -> Any:
        x = stack(weights["table"][tokens], weights["layers"], jax.nn.silu, is_causal=True)
        chances = jax.nn.log_softmax(normalised(x) @ weights["table"].T)
        return -jnp.take_along_axis(chances[:, :-1], tokens[:, 1:, None], axis=2).mean()

    weights = {"table": normal(500, 128, scale=0.1), "layers": block_weights(2, 128)}
    assert_as_jax(jax.value_and_grad(loss), weights, ids(500, 2, 640))


def test_an_encoder_with_padding(assert_as_jax: Any) -> None:
    def encode(table: Any, weights: Any, tokens: Any, lengths: Any) -> Any:
        visible = (jnp.arange(96) < lengths[:, None])[:, None, None]
        return stack(table[tokens], weights, partial(jax.nn.gelu, approximate=False), mask=visible)

    assert_as_jax(encode, normal(300, 128), block_weights(2, 128), ids(300, 3, 96), np.array([96, 5, 40], "i"))


def test_a_vision_transformer(assert_as_jax: Any) -> None:
    def classify(images: Any, kernel: Any, first: Any, weights: Any) -> Any:
        patches = lax.conv_general_dilated(images, kernel, (8, 8), "VALID", dimension_numbers=IMAGES)
        x = jnp.concatenate([first, patches.reshape(2, -1, 128)], axis=1)
        return stack(x, weights, jax.nn.gelu)[:, 0]

    kernel = normal(8, 8, 3, 128, scale=0.07)
    assert_as_jax(classify, normal(2, 56, 56, 3), kernel, normal(2, 1, 128), block_weights(2, 128))


@pytest.mark.parametrize("window", [None, (199, 0)])
def test_attention_and_its_gradient(assert_as_jax: Any, window: Any) -> None:
    def both(q: Any, k: Any, v: Any, given: Any) -> Any:
        attend = partial(jax.nn.dot_product_attention, is_causal=True, local_window_size=window)
        result, pull_back = jax.vjp(attend, q, k, v)
        return result, pull_back(given)

    assert_as_jax(both, *(normal(1, 1280, 2, 32) for _ in range(4)))


def test_a_residual_networks_training_step(assert_as_jax: Any) -> None:
    def convolved(x: Any, kernel: Any, stride: int) -> Any:
        y = lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", dimension_numbers=IMAGES)
        return (y - y.mean((0, 1, 2))) * lax.rsqrt(y.var((0, 1, 2)) + 1e-5)

    # A smooth activation, as a ReLU's gradient jumps where two implementations round to either side of 0.
    def loss(kernels: Any, images: Any, labels: Any) -> Any:
        x = jax.nn.silu(convolved(images, kernels[0], 2))
        x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")
        narrow = jax.nn.silu(convolved(jax.nn.silu(convolved(x, kernels[1], 1)), kernels[2], 2))
        x = jax.nn.silu(convolved(narrow, kernels[3], 1) + convolved(x, kernels[4], 2))
        return -jnp.take_along_axis(jax.nn.log_softmax(x.mean((1, 2))), labels[:, None], axis=1).mean()

    shapes = [(7, 7, 3, 16), (1, 1, 16, 8), (3, 3, 8, 8), (1, 1, 8, 32), (1, 1, 16, 32)]
    kernels = [normal(*dims, scale=0.2) for dims in shapes]
    assert_as_jax(jax.value_and_grad(loss), kernels, normal(4, 32, 32, 3), ids(32, 4), tolerance=1e-3)


def test_an_image_decoder(assert_as_jax: Any) -> None:
    def decode(x: Any, kernels: Any) -> Any:
        for widening, smoothing in kernels:
            x = lax.conv_transpose(x, widening, (2, 2), "SAME", dimension_numbers=IMAGES)
            x = jax.nn.silu(lax.conv_general_dilated(x, smoothing, (1, 1), "SAME", dimension_numbers=IMAGES))
        return x

    kernels = [(matrix(4, 4, 2 * width, width), matrix(3, 3, width, width)) for width in (72, 36)]
    assert_as_jax(decode, normal(2, 6, 6, 144), kernels)


def test_ragged_experts_and_their_gradients(assert_as_jax: Any) -> None:
    def loss(x: Any, up: Any, down: Any, choices: Any) -> Any:
        order, sizes = jnp.argsort(choices), jnp.bincount(choices, length=5)
        y = lax.ragged_dot(jax.nn.silu(lax.ragged_dot(x[order], up, sizes)), down, sizes)
        return jnp.sin(y[jnp.argsort(order)] + x).sum()

    gradients = jax.grad(loss, argnums=(0, 1, 2))
    assert_as_jax(gradients, normal(700, 64), matrix(5, 64, 96), matrix(5, 96, 64), ids(4, 700))


def test_an_embeddings_update(assert_as_jax: Any) -> None:
    def update(table: Any, rows: Any, gradients: Any) -> Any:
        return table.at[rows].add(-0.1 * gradients)

    table = normal(20_000, 128)
    report = assert_as_jax(update, table, ids(20_000, 600) // 40 * 40, normal(600, 128), donate_argnums=0)
    assert report["hbm_write_bytes"] < table.nbytes / 10


def test_message_passing(assert_as_jax: Any) -> None:
    def gather_messages(nodes: Any, weights: Any, senders: Any, receivers: Any) -> Any:
        degrees = jax.ops.segment_sum(jnp.ones(len(senders)), receivers, len(nodes))
        return jax.ops.segment_sum((nodes @ weights)[senders], receivers, len(nodes)) / (1 + degrees[:, None])

    assert_as_jax(gather_messages, normal(900, 64), matrix(64, 64), ids(900, 5000), ids(900, 5000))


def test_top_k(assert_as_jax: Any) -> None:
    # Rounded, so that there are ties.
    assert_as_jax(partial(lax.top_k, k=50), np.round(normal(4, 30_000), 2), tolerance=0)


def test_approximate_top_k_is_exact(assert_as_jax: Any) -> None:
    x = normal(4, 5000)
    np.testing.assert_array_equal(tpuc.jit(partial(lax.approx_max_k, k=10))(x), lax.top_k(x, 10))


def test_top_p(assert_as_jax: Any) -> None:
    def ranked_mass(logits: Any) -> Any:
        order = jnp.argsort(-logits)
        return order, jnp.cumsum(jax.nn.softmax(jnp.take_along_axis(logits, order, axis=1)), axis=1)

    assert_as_jax(ranked_mass, normal(3, 9000, scale=3))


def test_a_stencil(assert_as_jax: Any) -> None:
    def sweep(_: Any, x: Any) -> Any:
        inner, below, above = slice(1, -1), slice(None, -2), slice(2, None)
        total = x[below, inner, inner] + x[above, inner, inner] + x[inner, below, inner] + x[inner, above, inner]
        return x.at[inner, inner, inner].set((total + x[inner, inner, below] + x[inner, inner, above]) / 6)

    assert_as_jax(partial(lax.fori_loop, 0, 3, sweep), normal(20, 34, 140))


def test_an_ode(assert_as_jax: Any) -> None:
    def slope(state: Any) -> Any:
        x, y, z = state
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    def step(state: Any, _: None) -> Any:
        state += 0.005 * slope(state + 0.0025 * slope(state))
        return state, state

    report = assert_as_jax(lambda start: lax.scan(step, start, length=50), normal(3, 64))
    assert report.cycles < 50 * 1000


def test_an_lstm(assert_as_jax: Any) -> None:
    def run(weights: Any, inputs: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            hidden, cell = state
            forget, let_in, let_out, new = jnp.split(jnp.concatenate([x, hidden], axis=1) @ weights, 4, axis=1)
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(let_in) * jnp.tanh(new)
            hidden = jax.nn.sigmoid(let_out) * jnp.tanh(cell)
            return (hidden, cell), hidden

        return lax.scan(step, (jnp.zeros((8, 128)),) * 2, inputs)

    weights = matrix(256, 512)
    report = assert_as_jax(run, weights, normal(20, 8, 128))
    assert report["hbm_read_bytes"] < 5 * weights.nbytes
