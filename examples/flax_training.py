"""Trains a small classifier with Flax, with the batch dealt out over all of JAX's devices. It has no word of tpuc."""

# mypy: disable-error-code="no-untyped-call,import-untyped"

from __future__ import annotations

from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import AxisType, NamedSharding, PartitionSpec

BATCH, FEATURES, HIDDEN, CLASSES, STEPS = 1024, 256, 512, 10, 30


@nnx.jit
def step(model: nnx.Sequential, optimiser: nnx.Optimizer[Any], x: jax.Array, labels: jax.Array) -> Any:
    def loss_of(model: nnx.Sequential) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(model(x), labels).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(model)
    optimiser.update(model, gradients)
    return loss


def main() -> None:
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(nnx.Linear(FEATURES, HIDDEN, rngs=rngs), nnx.relu, nnx.Linear(HIDDEN, CLASSES, rngs=rngs))
    optimiser = nnx.Optimizer(model, optax.adam(1e-2), wrt=nnx.Param)
    state = nnx.state((model, optimiser))
    nnx.update((model, optimiser), jax.device_put(state, NamedSharding(mesh, PartitionSpec())))

    random = np.random.default_rng(0)
    for number in range(STEPS + 1):
        x = random.normal(size=(BATCH, FEATURES)).astype("f")
        batch = jax.device_put((x, x[:, :CLASSES].argmax(1)), NamedSharding(mesh, PartitionSpec("batch")))
        loss = step(model, optimiser, *batch)
        if number % 15 == 0:
            print(f"step {number} on {mesh.size} devices: loss {loss:.3f}")


if __name__ == "__main__":
    main()
