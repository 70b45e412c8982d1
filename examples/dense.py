"""Prints the HLO of the tutorial's program, a dense layer. `dense.hlo` is its output."""

import jax
import jax.numpy as jnp


def dense(x: jax.Array, w: jax.Array, b: jax.Array) -> jax.Array:
    return jax.nn.relu(x @ w / 8 + b)


shapes = [jax.ShapeDtypeStruct(dims, jnp.bfloat16) for dims in [(1024, 512), (512, 256), (256,)]]
lowered = jax.jit(dense, keep_unused=True).trace(*shapes).lower(lowering_platforms=("tpu",))
print(lowered.as_text("hlo").strip())
