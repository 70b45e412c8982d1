"""Sweeps the blocks of JAX's flash attention on v5e, and plots its time beside that of plain attention."""

from __future__ import annotations

import argparse
import itertools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import tpuc
from jax.experimental.pallas.ops.tpu import flash_attention
from matplotlib.figure import Figure

HEADS = jax.ShapeDtypeStruct((1, 8, 4096, 128), jnp.bfloat16)
QUERIES = [128, 256, 512, 1024, 2048]
KEYS = [128, 256, 512, 1024, 2048, 4096]


def flash(q: Any, k: Any, v: Any, queries: int, keys: int) -> Any:
    sizes = flash_attention.BlockSizes(block_q=queries, block_k_major=keys, block_k=keys, block_b=1)
    return flash_attention.flash_attention(q, k, v, block_sizes=sizes)


def plain(q: Any, k: Any, v: Any) -> Any:
    scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
    return jax.nn.softmax(scores).astype(v.dtype) @ v


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("pallas_attention.png"))
    options = parser.parse_args()

    arguments = {f"{q}x{k}": (HEADS, HEADS, HEADS, q, k) for q, k in itertools.product(QUERIES, KEYS)}
    table = tpuc.sweep(flash, arguments, targets="v5e", static_argnums=(3, 4))
    times = {row["arguments"]: 1e3 * row["seconds"] for row in table if row["error"] is None}
    own = 1e3 * tpuc.jit(plain, "v5e").compile(HEADS, HEADS, HEADS).report.seconds
    best = min(times, key=times.__getitem__)
    print(f"best blocks: {best}, {times[best]:.3f} ms, which is {times[best] / own:.2f} times plain attention")

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for queries in QUERIES:
        line = [times.get(f"{queries}x{keys}", float("nan")) for keys in KEYS]
        axes.plot(KEYS, line, marker="o", label=f"{queries} queries")
    axes.axhline(own, color="black", linestyle="--", label="plain attention")
    axes.set_xscale("log", base=2)
    axes.set_xticks(KEYS, map(str, KEYS))
    axes.set(
        title="Flash attention on v5e: 8 heads of 4,096 x 128", xlabel="keys in a block", ylabel="time (ms)", ylim=0
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(options.plot, dpi=110)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
