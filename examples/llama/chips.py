"""Times a model of Llama 3 8B's shape on one core of each chip, with no weights."""

from __future__ import annotations

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import tpuc
from network import Llama, Quantized, Weights

LLAMA_8B = Llama(layers=32, width=4096, hidden=14336, heads=32, key_heads=8, vocabulary=128256, rope_base=500_000)


def weight_shapes(model: Llama, is_quantized: bool) -> Weights:
    def array(*dims: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(dims, jnp.bfloat16)

    def matrix(*dims: int) -> Any:
        scales = array(*dims[:-2], dims[-1])
        return Quantized(jax.ShapeDtypeStruct(dims, jnp.int8), scales) if is_quantized else array(*dims)

    layers = {name: matrix(model.layers, *dims) for name, dims in model.matrices().items()}
    layers["input_layernorm"] = layers["post_attention_layernorm"] = array(model.layers, model.width)
    embedding, head = matrix(model.vocabulary, model.width), matrix(model.width, model.vocabulary)
    return {"embedding": embedding, "head": head, "norm": array(model.width), "layers": layers}


def timed(model: Llama, target: str, is_quantized: bool, prompt: int, positions: int) -> str:
    weights, cache = weight_shapes(model, is_quantized), (model.cache_shape(positions, jnp.bfloat16),) * 2
    tokens, token, start = (jax.ShapeDtypeStruct(dims, jnp.int32) for dims in [(prompt,), (1,), ()])
    try:
        prefill = tpuc.jit(model.prefill, target, donate_argnames="cache").compile(weights, cache, tokens)
        step = tpuc.jit(model.step, target, donate_argnames="cache").compile(weights, cache, token, start)
    except tpuc.Error as error:
        if "HBM" not in str(error):
            raise
        return f"{'does not fit in HBM':>22}"
    return f"{1000 * prefill.report.seconds:12,.1f}{1 / step.report.seconds:10,.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=tpuc.targets())
    parser.add_argument("--prompt", type=int, default=1024, help="the tokens that the prefill reads")
    parser.add_argument("--positions", type=int, default=2048, help="the length of the cache")
    options = parser.parse_args()
    if not 1 <= options.prompt < options.positions:
        parser.error("--prompt must be 1 or more, and less than --positions")

    print(f"One sequence, with a prompt of {options.prompt:,} tokens and a cache of {options.positions:,}.")
    print(f"{'':6}{'bf16 weights':>22}{'int8 weights':>22}\ntarget" + 2 * f"{'prefill ms':>12}{'tokens/s':>10}")
    for target in options.targets:
        columns = [timed(LLAMA_8B, target, kind, options.prompt, options.positions) for kind in (False, True)]
        print(f"{target:6}{''.join(columns)}", flush=True)


if __name__ == "__main__":
    main()
