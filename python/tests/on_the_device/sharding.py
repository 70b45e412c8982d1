"""Programs of several devices. `test_device.py` runs these."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

ROWS = np.arange(16 * 24, dtype="f").reshape(16, 24) % 7


def ring():
    return jax.make_mesh((8,), ("x",), (AxisType.Auto,))


def test_a_mesh_is_laid_along_the_links():
    places = np.array([device.coords for device in ring().devices])
    assert np.abs(places - np.roll(places, 1, axis=0)).sum(axis=1).tolist() == [1] * 8


def test_a_sharded_function_runs_on_the_whole_slice():
    mesh = jax.make_mesh((2, 4), ("rows", "columns"), (AxisType.Auto,) * 2)
    x = jax.device_put(ROWS, NamedSharding(mesh, P("rows", "columns")))
    with tpuc.record() as recording:
        product = jax.jit(lambda x: x @ x.T, out_shardings=NamedSharding(mesh, P("columns")))(x)
    np.testing.assert_array_equal(product, ROWS @ ROWS.T)
    assert product.sharding.spec == P("columns")
    assert [cost.devices for cost in recording.programs] == [8]


@pytest.mark.parametrize(
    ("ids", "shape"), [([1, 0], "2x1"), ([3, 7], "1x2"), ([6, 1, 2, 5], "2x2"), ([7, 2, 4], "3x1")]
)
def test_some_devices_make_a_slice_of_their_own(ids, shape):
    def exchange(x):
        return lax.all_gather(x, "i") * 10 + lax.axis_index("i")

    count = np.arange(len(ids))
    exchanged = jax.pmap(exchange, "i", devices=[jax.devices()[id] for id in ids])
    with tpuc.record() as recording:
        gathered = exchanged(count)
    np.testing.assert_array_equal(gathered, count * 10 + count[:, None])
    assert recording.reports[-1]["slice"]["shape"] == [*map(int, shape.split("x")), 1]


def test_a_sharded_argument_is_updated_in_place():
    x = jax.device_put(ROWS, NamedSharding(ring(), P("x")))
    compiled = jax.jit(lambda x: x + 1, donate_argnums=0).lower(x).compile()
    memory = compiled.memory_analysis()
    assert memory.alias_size_in_bytes == memory.argument_size_in_bytes > 0
    np.testing.assert_array_equal(compiled(x), ROWS + 1)
    assert x.is_deleted()


def test_callbacks_see_the_whole_array_or_each_shard():
    x, seen = jax.device_put(ROWS, NamedSharding(ring(), P("x"))), []
    with jax.set_mesh(ring()):
        flipped = jax.jit(lambda x: jax.pure_callback(jnp.flipud, x, x))(x)
        note = jax.shard_map(lambda x: jax.debug.callback(seen.append, x), in_specs=P("x"), out_specs=None)
        jax.jit(note)(x)
    np.testing.assert_array_equal(flipped, ROWS[::-1])
    assert sorted(np.asarray(shard).tolist() for shard in seen) == sorted(ROWS.reshape(8, 2, 24).tolist())


def test_each_shard_can_invert_a_matrix():
    matrices = np.eye(3, dtype="f") * np.arange(1, 9, dtype="f")[:, None, None]
    inverses = jax.jit(jax.shard_map(jnp.linalg.inv, mesh=ring(), in_specs=P("x"), out_specs=P("x")))(matrices)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), rtol=1e-6)
