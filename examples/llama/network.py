"""A language model of Llama's architecture in plain JAX, with its layers under a `scan`. Nothing here knows of tpuc."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

# `embedding`, `norm`, `head` unless that is the embedding, and `layers`, whose arrays have one slab for each layer.
Weights: TypeAlias = dict[str, Any]
# Keys and values, each of shape [layers, key heads, positions, head size].
Cache: TypeAlias = tuple[Any, Any]


class Quantized(NamedTuple):
    """A matrix of int8, with a scale for each column."""

    values: Any
    scales: Any


@dataclass(frozen=True)
class Llama:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    rope_base: float
    epsilon: float = 1e-5

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    def matrices(self) -> dict[str, tuple[int, int]]:
        """The inputs and the outputs of each matrix of a layer, by its name in a Hugging Face checkpoint."""
        key_width = self.key_heads * self.head_size
        return {
            "self_attn.q_proj": (self.width, self.width),
            "self_attn.k_proj": (self.width, key_width),
            "self_attn.v_proj": (self.width, key_width),
            "self_attn.o_proj": (self.width, self.width),
            "mlp.gate_proj": (self.width, self.hidden),
            "mlp.up_proj": (self.width, self.hidden),
            "mlp.down_proj": (self.hidden, self.width),
        }

    def cache_shape(self, positions: int, dtype: DTypeLike) -> jax.ShapeDtypeStruct:
        """The model computes in the type of its cache."""
        return jax.ShapeDtypeStruct((self.layers, self.key_heads, positions, self.head_size), dtype)

    def prefill(self, weights: Weights, cache: Cache, tokens: jax.Array) -> tuple[jax.Array, Cache]:
        return self.step(weights, cache, tokens, 0)

    def step(self, weights: Weights, cache: Cache, tokens: jax.Array, start: Any) -> tuple[jax.Array, Cache]:
        """Reads the tokens from position `start` on, and gives the likeliest next one."""

        def layer(x: jax.Array, slabs: tuple[Weights, Cache]) -> tuple[jax.Array, Cache]:
            own, own_cache = slabs
            attended, own_cache = self.attend(own, own_cache, self.normalise(x, own["input_layernorm"]), start)
            x += dense(attended, own["self_attn.o_proj"])
            normal = self.normalise(x, own["post_attention_layernorm"])
            gated = jax.nn.silu(dense(normal, own["mlp.gate_proj"])) * dense(normal, own["mlp.up_proj"])
            return x + dense(gated, own["mlp.down_proj"]), own_cache

        embedded = rows(weights["embedding"], tokens).astype(cache[0].dtype)
        x, cache = jax.lax.scan(layer, embedded, (weights["layers"], cache))
        head = weights["head"] if "head" in weights else weights["embedding"].T
        logits = dense(self.normalise(x[-1:], weights["norm"]), head)
        return jnp.argmax(logits, axis=1), cache

    def normalise(self, x: jax.Array, scale: jax.Array) -> jax.Array:
        wide = x.astype(jnp.float32)
        mean_square = jnp.square(wide).mean(axis=1, keepdims=True)
        return (wide * jax.lax.rsqrt(mean_square + self.epsilon) * scale).astype(x.dtype)

    def attend(self, own: Weights, cache: Cache, x: jax.Array, start: Any) -> tuple[jax.Array, Cache]:
        count, positions = len(x), start + jnp.arange(len(x))
        q, k, v = (dense(x, own[f"self_attn.{name}_proj"]).reshape(count, -1, self.head_size) for name in "qkv")
        q, k = self.rotate(q, positions), self.rotate(k, positions)
        keys = jax.lax.dynamic_update_slice_in_dim(cache[0], k.swapaxes(0, 1), start, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(cache[1], v.swapaxes(0, 1), start, axis=1)

        # Several heads of queries share each head of keys.
        q = q.reshape(count, self.key_heads, -1, self.head_size)
        scores = jnp.einsum("qhgd,hkd->hgqk", q, keys, preferred_element_type=jnp.float32) / self.head_size**0.5
        visible = jnp.arange(keys.shape[1]) <= positions[:, None]
        attention = jax.nn.softmax(jnp.where(visible, scores, -1e30)).astype(x.dtype)
        return jnp.einsum("hgqk,hkd->qhgd", attention, values).reshape(count, -1), (keys, values)

    def rotate(self, x: jax.Array, positions: jax.Array) -> jax.Array:
        half = self.head_size // 2
        angles = positions[:, None, None] * self.rope_base ** (-jnp.arange(half) / half)
        cos, sin, first, second = jnp.cos(angles), jnp.sin(angles), x[..., :half], x[..., half:]
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)


def dense(x: jax.Array, matrix: Any) -> jax.Array:
    if isinstance(matrix, Quantized):
        return jnp.multiply(dense(x, matrix.values), matrix.scales.astype(x.dtype))
    return jnp.matmul(x, matrix.astype(x.dtype))


def rows(matrix: Any, indices: jax.Array) -> Any:
    if isinstance(matrix, Quantized):
        return matrix.values[indices] * matrix.scales
    return matrix[indices]
