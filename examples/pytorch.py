"""Embeds sentences with a pretrained PyTorch model on the simulated chip, through torchax, beside PyTorch's own result.

It needs torch 2.10, torchax 0.0.13 and transformers. The model is downloaded from Hugging Face, unless it is a folder.
"""

# mypy: disable-error-code="import-not-found"

from __future__ import annotations

import argparse
import os
from typing import Any

os.environ.setdefault("JAX_PLATFORMS", "tpuc")
os.environ.setdefault("TPUC_TARGET", "v5e")

import torch
import torchax
import tpuc
from torchax.interop import JittableModule
from transformers import AutoModel, AutoTokenizer

SENTENCES = ["A cat sleeps on the sofa.", "The kitten is napping on the couch.", "Interest rates rose in March."]
LEAST_COSINE = 0.999


def embed(model: Any, tokens: dict[str, Any]) -> Any:
    """The mean of each sentence's last states, as a unit vector."""
    states = model(**tokens, return_dict=False)[0].to("cpu")
    mask = tokens["attention_mask"].to("cpu")[..., None]
    return torch.nn.functional.normalize((states * mask).sum(1), dim=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    options = parser.parse_args()

    model = AutoModel.from_pretrained(options.model, attn_implementation="eager").eval().requires_grad_(False)
    tokens = dict(AutoTokenizer.from_pretrained(options.model)(options.sentences, padding=True, return_tensors="pt"))
    theirs = embed(model, tokens)

    torchax.enable_globally()
    jitted = JittableModule(model.to("jax"), extra_jit_args={"static_argnames": ["return_dict"]})
    with tpuc.record() as recording:
        ours = embed(jitted, {name: ids.to("jax") for name, ids in tokens.items()})
    torchax.disable_globally()

    print("Likeness to the first sentence:\n  tpuc  PyTorch")
    for sentence, our, their in zip(options.sentences, ours @ ours[0], theirs @ theirs[0], strict=True):
        print(f"{our:6.3f}  {their:7.3f}  {sentence}")
    print(f"\n{recording}\n")
    cosine = float((ours * theirs).sum(1).min())
    if not cosine >= LEAST_COSINE:
        raise SystemExit(f"An embedding differs from PyTorch's: their cosine is {cosine:.5f}")
    print(f"Each embedding agrees with PyTorch's, with a cosine of at least {cosine:.5f}")


if __name__ == "__main__":
    main()
