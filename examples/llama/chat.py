"""Has SmolLM2 answer a question on the simulated TPU, and compares its tokens with JAX's on the CPU."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tpuc
from network import Llama, Weights
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
CONVERSATION = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
NORMS = ["input_layernorm", "post_attention_layernorm"]


def load(name_or_folder: str) -> tuple[Llama, Weights, CompiledTokenizer, int]:
    """Also gives the token that ends an answer."""
    folder = Path(name_or_folder)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(name_or_folder, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"error: {folder} has no {' or '.join(missing)}")
    config = json.loads((folder / "config.json").read_text())
    if config.get("model_type") != "llama" or config.get("rope_scaling") or config.get("attention_bias"):
        sys.exit(f"error: {folder / 'config.json'} is not that of a Llama without biases or rope scaling")
    model = Llama(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        hidden=config["intermediate_size"],
        heads=config["num_attention_heads"],
        key_heads=config["num_key_value_heads"],
        vocabulary=config["vocab_size"],
        rope_base=config["rope_theta"],
        epsilon=config["rms_norm_eps"],
    )
    stored = load_file(folder / "model.safetensors")
    layers = {
        name: np.stack([stored[f"model.layers.{layer}.{name}.weight"].T for layer in range(model.layers)])
        for name in [*model.matrices(), *NORMS]
    }
    weights = {"embedding": stored["model.embed_tokens.weight"], "norm": stored["model.norm.weight"], "layers": layers}
    if "lm_head.weight" in stored:
        weights["head"] = stored["lm_head.weight"].T
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
    return model, jax.device_put(weights), tokenizer, config["eos_token_id"]


def greedy(
    step: Callable[..., Any], model: Llama, weights: Weights, prompt: list[int], most: int, end: int
) -> Iterator[int]:
    # In bf16, two correct implementations may break a near tie differently.
    empty = np.zeros(model.cache_shape(len(prompt) + most, np.float32).shape, np.float32)
    cache, tokens, position = (empty, empty), np.array(prompt, np.int32), 0
    for _ in range(most):
        following, cache = step(weights, cache, tokens, np.int32(position))
        tokens, position = np.asarray(following), position + len(tokens)
        if tokens[0] == end:
            return
        yield int(tokens[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What does a compiler do?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=24, help="the most that the answer may have")
    parser.add_argument("--target", default="v5e")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be 1 or more")

    model, weights, tokenizer, end = load(options.model)
    prompt = list(tokenizer.encode(CONVERSATION.format(options.question)).ids)
    step = tpuc.jit(model.step, options.target, matmul_precision="highest", donate_argnames="cache")
    simulated, text = [], tokenizer.decode_stream(prompt)
    for token in greedy(step, model, weights, prompt, options.tokens, end):
        simulated.append(token)
        print(text.step(token) or "", end="", flush=True)

    expected = list(greedy(jax.jit(model.step), model, weights, prompt, options.tokens, end))
    if simulated != expected:
        sys.exit(f"\n\nJAX on the CPU differs: {tokenizer.decode(expected)}")
    print(f"\n\nAll {len(expected)} tokens equal those of JAX on the CPU.")
    print(f"The last took {step.report.cycles:,} cycles on {options.target}, in f32 at highest precision.")


if __name__ == "__main__":
    main()
