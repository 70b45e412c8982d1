"""Sharded functions on slices, from abstract meshes, and sweeps over them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc


def mesh(**sizes: int) -> Any:
    return jax.sharding.AbstractMesh(tuple(sizes.values()), tuple(sizes), (jax.sharding.AxisType.Auto,) * len(sizes))


def shaped(shape: tuple[int, ...], on: Any, *axes: Any) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=jax.NamedSharding(on, jax.P(*axes)))


def mlp(x: Any, up: Any, down: Any) -> Any:
    return jax.nn.relu(x @ up) @ down


@pytest.mark.parametrize(
    ("target", "slice"),
    [("v5e", "2x4"), ("v3", "2x2"), ("v4", "2x2x2"), ("v7", None), ("v5e", tpuc.Slice("2x2", count=2))],
)
def test_a_gradient_on_two_axes_has_the_values_of_one_device(target: str, slice: Any) -> None:
    on, random = mesh(data=2, model=4), np.random.default_rng(0)
    arrays = [random.integers(-1, 2, shape).astype("f") for shape in ((16, 32), (32, 64), (64, 32))]
    shardings = [jax.NamedSharding(on, jax.P(*axes)) for axes in (("data",), ("data", "model"), ("model", "data"))]
    gradient = jax.grad(lambda *all: mlp(*all).sum(), (0, 1, 2))
    function = tpuc.jit(gradient, target, slice=slice, in_shardings=shardings)
    for given in (arrays, jax.device_put(arrays), tpuc.device_put(arrays)):
        np.testing.assert_equal(function(*given), jax.device_get(gradient(*arrays)))
    assert function.report["slice"]["devices"] == 8
    assert "agrees" in function.compile(*arrays).check(*arrays)


def test_each_device_knows_its_place_in_the_mesh_wherever_it_lies() -> None:
    def own(x: Any) -> Any:
        passed = jax.lax.ppermute(x, "b", [(number, (number + 1) % 4) for number in range(4)])
        return passed + 1000 * jax.lax.axis_index("a") + 100 * jax.lax.axis_index("b")

    on, x = mesh(a=2, b=4), np.arange(8, dtype="i").reshape(2, 4)
    mapped = jax.shard_map(own, mesh=on, in_specs=jax.P("a", "b"), out_specs=jax.P("a", "b"))
    function = tpuc.jit(mapped, "v5e", slice="2x4", in_shardings=jax.NamedSharding(on, jax.P("a", "b")))
    assert function(x).tolist() == [[3, 100, 201, 302], [1007, 1104, 1205, 1306]]


def test_a_mesh_axis_lies_along_the_slices_axis_of_its_length() -> None:
    on = mesh(a=4, b=16)
    gather = tpuc.jit(lambda x: x, "v5p", slice="4x4x4", out_shardings=jax.NamedSharding(on, jax.P(None, "b")))
    links = gather.compile(shaped((4096, 16384), on, "a", "b")).report["slice"]["links"]
    assert len({link["direction"][1] for link in links}) == 1
    on = mesh(a=2, b=8)
    gather = tpuc.jit(lambda x: x, "v5e", slice="2x8", out_shardings=jax.NamedSharding(on, jax.P("a")))
    links = gather.compile(shaped((4096, 16384), on, "a", "b")).report["slice"]["links"]
    assert {link["direction"] for link in links} == {"+y", "-y"}


def test_shapes_are_enough_for_a_large_slice() -> None:
    on = mesh(data=256)
    shapes = [shaped(shape, on, "data") for shape in ((1 << 18, 4096), (4096, 16384), (16384, 4096))]
    report = tpuc.jit(mlp, "v6e", slice="16x16").compile(*shapes).report
    assert (report["slice"]["devices"], report["slice"]["simulated_cores"]) == (256, 1)
    assert report["useful_flops"] == 4 * 1024 * 4096 * 16384


def test_a_slice_that_does_not_suit_the_mesh_is_refused() -> None:
    with pytest.raises(tpuc.Error, match="2x4"):
        tpuc.jit(lambda x: x + 1, "v5e", slice="4x4").compile(shaped((8,), mesh(data=8), "data"))
    with pytest.raises(tpuc.Error, match="the shape of a slice"):
        tpuc.jit(mlp, slice="four")


def by_data(devices: int) -> list[Any]:
    on = mesh(data=devices)
    return [shaped((4096, 1024), on, "data"), shaped((1024, 4096), on), shaped((4096, 1024), on)]


def by_features(devices: int) -> list[Any]:
    on = mesh(model=devices)
    return [shaped((4096, 1024), on), shaped((1024, 4096), on, None, "model"), shaped((4096, 1024), on, "model")]


def check_sweep(executor: Any) -> None:
    table = tpuc.sweep(
        mlp, {"data": by_data, "tensor": by_features}, targets="v5e", slices=["2x2", "2x4", "2x2x2"], executor=executor
    )
    assert [(row["arguments"], row["devices"]) for row in table] == [
        (name, n) for name in ("data", "tensor") for n in (4, 8, 8)
    ]
    assert table[4]["cycles"] == tpuc.jit(mlp, "v5e", slice="2x4").compile(*by_features(8)).report.cycles
    assert table[0]["link_use"] == 0 < table[3]["link_use"]
    assert [row["error"] is None for row in table] == [True, True, False] * 2
    assert len(repr(table).splitlines()) == 7


def test_a_sweep_on_local_processes() -> None:
    check_sweep(None)


def test_a_sweep_on_a_cluster() -> None:
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2, host="127.0.0.1", dashboard_address=None, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        check_sweep(client.get_executor())
