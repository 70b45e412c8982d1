"""Generates text with GPT-2 on the simulated TPU, compares it with JAX's on the CPU, and times each target."""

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
from model import Cache, Gpt2, Weights
from safetensors.numpy import load_file
from tokenizers import CompiledTokenizer, Tokenizer

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
CACHE_ARGUMENT = 3


def load(name_or_folder: str) -> tuple[Gpt2, Weights, CompiledTokenizer]:
    folder = Path(name_or_folder)
    if not folder.is_dir():
        from huggingface_hub import snapshot_download

        folder = Path(snapshot_download(name_or_folder, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"error: {folder} has no {' or '.join(missing)}")
    config = json.loads((folder / "config.json").read_text())
    model = Gpt2(config["n_layer"], config["n_head"], config["n_embd"], config["layer_norm_epsilon"])
    stored = load_file(folder / "model.safetensors")
    # `attn.bias` is the causal mask, which the model makes for itself.
    weights = {
        name.removeprefix("transformer."): jax.device_put(array)
        for name, array in stored.items()
        if not name.endswith(".attn.bias")
    }
    return model, weights, Tokenizer.from_file(folder / "tokenizer.json").compile()


def tensor_parallel(weights: Weights, cache: Cache, devices: int) -> tuple[Any, Any]:
    """The shardings of a step's arguments and results, with the heads and the hidden features dealt out."""
    mesh = jax.sharding.AbstractMesh((devices,), ("model",), (jax.sharding.AxisType.Auto,))
    whole, by_rows, by_columns = (jax.NamedSharding(mesh, jax.P(*axes)) for axes in ((), ("model",), (None, "model")))
    of_matrices = {"c_attn.weight": by_columns, "c_fc.weight": by_columns, "c_proj.weight": by_rows}
    of_weights = {name: of_matrices.get(".".join(name.split(".")[-2:]), whole) for name in weights}
    of_cache = jax.tree.map(lambda _: by_rows, cache)
    return (of_weights, whole, whole, of_cache), (whole, of_cache)


def greedy(step: Callable[..., Any], weights: Weights, cache: Cache, prompt: list[int], count: int) -> Iterator[int]:
    tokens, position = np.array(prompt, np.int32), 0
    for _ in range(count):
        following, cache = step(weights, tokens, np.int32(position), cache)
        tokens, position = np.asarray(following), position + len(tokens)
        yield int(tokens[0])


def time_each_target(model: Gpt2, weights: Weights, cache: Cache, token: int) -> None:
    print("One core at a TPU's default precision, with f32 weights:\ntarget  cycles/token  tokens/s  bound")
    for target in tpuc.targets():
        # Addresses depend on the token and the position, so timing takes a run with values.
        step = tpuc.jit(model.step, target, donate_argnums=CACHE_ARGUMENT)
        next(greedy(step, weights, cache, [token], 1))
        print(f"{target:6}{step.report.cycles:14,}{1 / step.report.seconds:10,.0f}  {step.report['bound']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Alan Turing theorized that computers would one day become")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=20)
    parser.add_argument("--target", default="v5e", help="the chip that generates the text")
    parser.add_argument("--precision", default="highest", choices=["default", "high", "highest"])
    parser.add_argument("--devices", type=int, default=1, help="shard the model over so many")
    options = parser.parse_args()

    model, weights, tokenizer = load(options.model)
    prompt = list(tokenizer.encode(options.prompt).ids)
    positions, most = len(prompt) + options.tokens, len(weights["wpe.weight"])
    if not prompt or options.tokens < 1 or positions > most:
        parser.error(f"the prompt and --tokens must each be one token or more, and together at most {most}")
    cache = model.empty_cache(positions)
    if options.devices < 1 or model.heads % options.devices:
        parser.error(f"--devices must divide the model's {model.heads} heads")
    ins, outs = tensor_parallel(weights, cache, options.devices) if options.devices > 1 else (None, None)
    step = tpuc.jit(
        model.step,
        options.target,
        in_shardings=ins,
        out_shardings=outs,
        matmul_precision=options.precision,
        donate_argnums=CACHE_ARGUMENT,
    )

    print(options.prompt, end="", flush=True)
    simulated, text = [], tokenizer.decode_stream(prompt)
    for token in greedy(step, weights, cache, prompt, options.tokens):
        simulated.append(token)
        print(text.step(token) or "", end="", flush=True)

    expected = list(greedy(jax.jit(model.step), weights, cache, prompt, options.tokens))
    if simulated == expected:
        print(f"\n\nAll {len(expected)} tokens equal those of JAX on the CPU.")
    else:
        print(f"\n\nJAX on the CPU differs: {options.prompt}{tokenizer.decode(expected)}")
    print(f"The last took {step.report.cycles:,} cycles on {options.target}, at {options.precision} precision.\n")
    if options.devices == 1:
        time_each_target(model, weights, cache, prompt[0])
    sys.exit(simulated != expected and options.precision == "highest")


if __name__ == "__main__":
    main()
