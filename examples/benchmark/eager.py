"""Times small eager operations on JAX's default device, new and repeated, and watches the process's memory."""

from __future__ import annotations

import resource
import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

OPERATIONS = (jnp.sin, lambda x: x + x, lambda x: x.sum(0), lambda x: jnp.inner(x, x), lambda x: x[1:], jnp.argmax)
ROUNDS, REPEATS = 4, 25_000


def main() -> None:
    seconds = []
    # Each shape is new, so each operation is traced, lowered and compiled.
    for rows in range(3, 33):
        x = jax.device_put(np.ones((rows, 5), "f"))
        for operation in OPERATIONS:
            start = time.perf_counter()
            operation(x).block_until_ready()
            seconds.append(time.perf_counter() - start)
    median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=10)[-1]
    print(f"a new operation: {1e3 * median:.1f} ms, and {1e3 * slow:.1f} ms at the 90th percentile")

    for number in range(1, ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(REPEATS):
            (x + x).block_until_ready()
        each, peak = (time.perf_counter() - start) / REPEATS, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"after {number * REPEATS:,} repeated ones: {1e3 * each:.3f} ms each, and a peak of {peak >> 10} MiB")


if __name__ == "__main__":
    main()
