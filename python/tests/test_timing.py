"""Timing from shapes, and the figures in the report."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tpuc
from jax import lax


def shape(*dims, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(dims, dtype)


def made_up(report):
    return [source["op_name"].rsplit("/", 1)[-1] for source in report["made_up_indices"]]


def test_a_language_model_is_timed_from_its_shapes_or_with_just_the_token_ids():
    def generate(table, cache, ids, position):
        def step(state, _):
            cache, ids, position = state
            x = table[ids]
            cache = lax.dynamic_update_slice(cache, x[None], (position, 0, 0))
            ids = jnp.argmax(cache.mean(0) @ table.T, -1)
            return (cache, ids, position + 1), ids

        return lax.scan(step, (cache, ids, position), length=3)[1]

    f, table, cache = tpuc.jit(generate), shape(1000, 128), shape(16, 8, 128)
    from_shapes = f.compile(table, cache, shape(8, dtype="int32"), shape(dtype="int32")).report
    assert sorted(made_up(from_shapes)) == ["dynamic_update_slice", "gather"]
    # The sampled tokens still depend on the weights.
    assert made_up(f.compile(table, cache, np.arange(8), np.int32(5)).report) == ["gather"]

    random = np.random.default_rng(0)
    arrays = [random.normal(size=each.shape).astype(each.dtype) for each in (table, cache)]
    known = f.compile(*arrays, np.arange(8), np.int32(5)).report
    f(*arrays, np.arange(8), np.int32(5))
    assert dict(known) == dict(f.report)
    assert from_shapes.cycles == f.report.cycles


def test_each_compile_keeps_the_trip_count_that_it_was_given():
    f = tpuc.jit(lambda x, counts: lax.fori_loop(0, counts.sum(), lambda _, y: y @ x, x))
    counts = np.array([1, 2], "int32")
    short = f.compile(shape(128, 128), counts)
    counts[0] = 8
    long = f.compile(shape(128, 128), counts)
    assert [each.report["useful_flops"] // (2 * 128**3) for each in (short, long)] == [3, 10]
    with pytest.raises(tpuc.NeedsInputs, match="give the arrays that it depends on"):
        _ = f.compile(shape(128, 128), shape(2, dtype="int32")).report


def test_a_large_array_is_used_where_a_branch_needs_it():
    f = tpuc.jit(lambda x, w: lax.cond(x.sum() > 0, lambda: w @ w, lambda: w))
    reports = [f.compile(np.full((300, 300), sign, "f"), shape(128, 128)).report for sign in (1, -1)]
    assert [report["useful_flops"] for report in reports] == [2 * 128**3, 0]


def test_closed_over_ids_are_known():
    ids = np.random.default_rng(0).integers(0, 5000, 512)
    report = tpuc.jit(lambda table: table[ids]).compile(shape(5000, 256)).report
    assert made_up(report) == []
    assert report["least_hbm_bytes"] == (len(set(ids)) + 512) * 256 * 2 + 512 * 4


def test_hlo_is_timed_with_any_of_its_inputs():
    hlo = tpuc.jit(lambda table, ids: table[ids]).compile(shape(500, 128), shape(16, dtype="int32")).hlo
    program = tpuc.compile(hlo)
    assert made_up(program.time()) == ["gather"]
    assert made_up(program.time(None, np.arange(16))) == []
    with pytest.raises(tpuc.Error, match="takes 2 inputs, but 3 were given"):
        program.time(None, None, None)
    with pytest.raises(tpuc.Error, match=r"is s32\[16\], but the input is s64\[3\]"):
        program.time(None, np.arange(3))


def test_a_window_counts_its_band_in_the_gradient_too():
    length, width, features = 1024, 100, 64

    def attend(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(width - 1, 0))

    def gradient(q, k, v, cotangent):
        return jax.vjp(attend, q, k, v)[1](cotangent)

    x, band = shape(1, length, 2, features), sum(min(row + 1, width) for row in range(length))
    product = 2 * 2 * features * band
    assert tpuc.jit(attend).compile(x, x, x).report["useful_flops"] == 2 * product
    # The scores once more, and four products for the gradients. Nothing uses the forward result.
    assert tpuc.jit(gradient).compile(x, x, x, x).report["useful_flops"] == 5 * product


def test_the_profile_groups_its_rows_by_scope():
    def model(x, w):
        for layer in range(3):
            with jax.named_scope(f"layer_{layer}"):
                x = jax.nn.softmax(x @ w).T
        return x

    report = tpuc.jit(model, opt_level=1).compile(shape(256, 256), shape(256, 256)).report
    names = {line.split()[0] for line in report.profile(by="scope").splitlines()}
    assert {"scope", "layer_0", "layer_1", "layer_2", "total"} <= names
    with pytest.raises(tpuc.Error, match="by must be one of kernel, scope, line"):
        report.profile(by="layer")


def test_the_line_is_the_users_under_a_deep_stack_of_library_frames():
    library = {}
    code = "def apply(x, depth):\n    return apply(x, depth - 1) if depth else x @ x"
    exec(compile(code, "/lib/python3/site-packages/layers.py", "exec"), library)
    report = tpuc.jit(lambda x: library["apply"](x, 30)).compile(shape(128, 128)).report
    assert "test_timing.py:" in report["steps"][0]["python"]
