"""Prints the HLO of a block of GPT-2's size, with its Python lines. `transformer_block.hlo` is its output."""

import jax
import jax.numpy as jnp

BATCH, POSITIONS, WIDTH, HEADS = 2, 512, 768, 12


def normalise(x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x.astype(jnp.float32), epsilon=1e-5).astype(x.dtype)


def transformer_block(w: dict[str, jax.Array], x: jax.Array) -> jax.Array:
    q, k, v = (jnp.einsum("btd,hde->bhte", normalise(x), w[name]) for name in "qkv")
    scores = jnp.einsum("bhte,bhse->bhts", q, k, preferred_element_type=jnp.float32) / q.shape[-1] ** 0.5
    attention = jax.nn.softmax(jnp.where(jnp.tri(POSITIONS, dtype=bool), scores, -1e30))
    mixed = jnp.einsum("bhts,bhse->bhte", attention.astype(x.dtype), v)
    x += jnp.einsum("bhte,hed->btd", mixed, w["out"])
    hidden = jax.nn.gelu(normalise(x) @ w["up"])
    return x + hidden @ w["down"]


def bf16(*dims: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(dims, jnp.bfloat16)


weights = {name: bf16(HEADS, WIDTH, WIDTH // HEADS) for name in "qkv"}
weights |= {"out": bf16(HEADS, WIDTH // HEADS, WIDTH), "up": bf16(WIDTH, 4 * WIDTH), "down": bf16(4 * WIDTH, WIDTH)}
# Keeps this computer's folders out of the file names.
jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
traced = jax.jit(transformer_block, keep_unused=True).trace(weights, bf16(BATCH, POSITIONS, WIDTH))
print(traced.lower(lowering_platforms=("tpu",)).as_text("hlo", debug_info=True).strip())
