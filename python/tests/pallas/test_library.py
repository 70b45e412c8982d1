"""The kernels that come with JAX, against plain JAX on the CPU."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_gives, normal, numbers
from jax.experimental.pallas.ops.tpu import flash_attention, megablox, paged_attention, ragged_paged_attention
from jax.experimental.pallas.ops.tpu.splash_attention import splash_attention_kernel, splash_attention_mask


def attention(q, k, v, mask):
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32)
    return jax.nn.softmax(jnp.where(mask, scores, -jnp.inf)) @ v.astype(jnp.float32)


def with_gradients(function):
    def both(*arrays):
        result, backward = jax.vjp(function, *arrays)
        return result, backward(jnp.ones_like(result))

    return both


def queries_keys_and_values(*shape):
    return [normal(*shape, dtype="bfloat16", seed=seed) * jnp.bfloat16(0.3) for seed in range(3)]


@pytest.mark.parametrize("size", [64, 128])
def test_flash_attention_and_its_gradients(size):
    arrays, ids = queries_keys_and_values(1, 2, 256, size), np.int32([np.arange(256) // 100])
    expected = with_gradients(functools.partial(attention, mask=np.tri(256, dtype=bool) & (ids == ids.T)))(*arrays)
    flash = functools.partial(
        flash_attention.flash_attention, causal=True, segment_ids=flash_attention.SegmentIds(ids, ids)
    )
    assert_gives(expected, with_gradients(flash), *arrays, tolerance=0.02)


def test_splash_attention_and_its_gradients():
    arrays, local = queries_keys_and_values(2, 384, 128), splash_attention_mask.LocalMask((384, 384), (100, 0), 0)
    splash = splash_attention_kernel.make_splash_mha_single_device(splash_attention_mask.MultiHeadMask([local] * 2))
    expected = with_gradients(functools.partial(attention, mask=local[:, :]))(*arrays)
    assert_gives(expected, with_gradients(splash), *arrays, tolerance=0.02)


def test_paged_attention():
    q, (_, keys, values) = normal(2, 8, 128, dtype="bfloat16"), queries_keys_and_values(2, 16, 16, 128)
    pages, lengths = np.random.default_rng(0).permutation(16).reshape(2, 8).astype(np.int32), np.int32([100, 37])
    in_order = [array[:, pages].reshape(2, 2, 128, 128).swapaxes(0, 1) for array in (keys, values)]
    expected = attention(q.reshape(2, 2, 4, 128), *in_order, np.arange(128) < lengths[:, None, None, None])
    paged = functools.partial(paged_attention.paged_attention, pages_per_compute_block=2)
    assert_gives(expected.reshape(q.shape), paged, q, keys, values, lengths, pages, tolerance=0.02)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_ragged_paged_attention(dtype):
    q, cache = normal(32, 8, 128, dtype=dtype), normal(8, 16, 4, 128, dtype=dtype, seed=1)
    tables = np.int32([40, 21]), np.int32([[3, 1, 6, 0], [2, 7, 0, 0]]), np.int32([0, 20, 32]), np.int32([2])
    expected = ragged_paged_attention.ref_ragged_paged_attention(*map(jnp.asarray, (q, cache, *tables)), sm_scale=0.1)
    blocks = {"num_kv_pages_per_block": 2, "num_queries_per_block": 16}
    ragged = functools.partial(ragged_paged_attention.ragged_paged_attention, sm_scale=0.1, **blocks)
    assert_gives(expected, ragged, q, cache, *tables, tolerance=0.03)


def test_a_grouped_matmul_and_its_gradients():
    x, weights, sizes = numbers(256, 128), numbers(3, 128, 256, seed=1), np.int32([100, 0, 156])
    expected = with_gradients(lambda x, weights: jax.lax.ragged_dot(x, weights, sizes))(x, weights)
    assert_gives(expected, with_gradients(lambda x, weights: megablox.gmm(x, weights, sizes)), x, weights)


def test_splash_attention_with_shared_keys_segments_and_a_fused_backward_pass():
    (q, k, v), ids = queries_keys_and_values(2, 256, 64), np.arange(256, dtype=np.int32) // 90
    mask = np.tri(256, dtype=bool) & (np.random.default_rng(0).random((256, 256)) < 0.8) | np.eye(256, dtype=bool)
    sizes = splash_attention_kernel.BlockSizes(128, 256, 128, 128, 256, 128, use_fused_bwd_kernel=True)
    splash = splash_attention_kernel.make_splash_mqa_single_device(np.stack([mask, mask]), block_sizes=sizes)
    splash = functools.partial(splash, segment_ids=splash_attention_kernel.SegmentIds(ids, ids))
    expected = with_gradients(functools.partial(attention, mask=mask & (ids == ids[:, None])))(q, k[0], v[0])
    assert_gives(expected, with_gradients(splash), q, k[0], v[0], tolerance=0.03)


@pytest.mark.parametrize("mode", ["batch", "kv_head"])
def test_paged_attention_on_a_megacore_with_quantised_pages(mode):
    q, (_, *pages) = normal(2, 4, 128, dtype="bfloat16"), queries_keys_and_values(2, 8, 32, 128)
    pages = [paged_attention.quantization_utils.quantize_to_int8(array) for array in pages]
    table, lengths = np.int32([[3, 0, 6, 1], [2, 7, 4, 5]]), np.int32([128, 70])
    plain = [paged_attention.quantization_utils.unquantize_from_int8(array) for array in pages]
    in_order = [array[:, table].reshape(2, 2, 128, 128).swapaxes(0, 1) for array in plain]
    expected = attention(q.reshape(2, 2, 2, 128), *in_order, np.arange(128) < lengths[:, None, None, None])
    paged = functools.partial(paged_attention.paged_attention, pages_per_compute_block=2, megacore_mode=mode)
    assert_gives(
        expected.reshape(q.shape), paged, q, *pages, lengths, table, tolerance=0.02, target="v4", slice="1x1x1"
    )
