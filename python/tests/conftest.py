"""JAX runs on the CPU, with enough devices for the tests of sharding."""

import jax

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
