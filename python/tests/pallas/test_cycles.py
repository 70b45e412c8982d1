"""A kernel's cycles, and what the profile and the page say of them."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import test_dmas
import tpuc
from helpers import IN_HBM, IN_SMEM, line_of, normal, shaped
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import flash_attention, matmul
from waits import assert_each_is_needed


def cycles(function, *arguments):
    return tpuc.jit(function, "v5e").compile(*arguments).report["cycles"]


def test_blocks_decide_how_near_jaxs_matmul_comes_to_a_dot():
    x = shaped(4096, 4096, dtype="bfloat16")
    best, small = (
        cycles(functools.partial(matmul.matmul, block_shape=(size, size), block_k=depth), x, x)
        for size, depth in ((1024, 4096), (128, 128))
    )
    assert best <= 1.15 * cycles(jnp.dot, x, x) and small >= 2 * cycles(jnp.dot, x, x)


def test_jaxs_flash_attention_comes_near_attention():
    def attention(q, k, v):
        scores = jnp.einsum("bhqd,bhkd->bhqk", q, k, preferred_element_type=jnp.float32)
        return jax.nn.softmax(scores).astype(v.dtype) @ v

    arrays = [shaped(1, 8, 4096, 128, dtype="bfloat16")] * 3
    sizes = flash_attention.BlockSizes(block_q=2048, block_k_major=1024, block_k=1024, block_b=1)
    assert cycles(functools.partial(flash_attention.flash_attention, block_sizes=sizes), *arrays) <= 1.5 * cycles(
        attention, *arrays
    )


@pytest.mark.parametrize("example", test_dmas.ON_ONE_CORE | test_dmas.ON_A_RING)
def test_timing_alone_counts_the_cycles_of_a_run(example):
    _, function, *arguments = example()
    jitted = tpuc.jit(function, "v5e", slice="2x2" if example in test_dmas.ON_A_RING else None)
    timed = jitted.compile(*arguments).report["cycles"]
    jitted(*arguments)
    assert jitted.report["cycles"] == timed


@pytest.mark.parametrize("afterwards", [lambda results: results, lambda results: results[1].reshape(-1, 8, 128)])
def test_the_roofline_leaves_out_what_a_kernel_does_not_touch(afterwards):
    def kernel(x, first, second):
        first[...] = x[...]
        pltpu.sync_copy(x, second.at[pl.ds(0, 8)])

    whole, block = shaped(2**20, 128), pl.BlockSpec((8, 128), lambda i: (i, 0))
    call = pl.pallas_call(kernel, [whole, whole], grid=2, in_specs=[block], out_specs=[block, IN_HBM])

    def time():
        return tpuc.jit(lambda x: afterwards(call(x)), "v5e").compile(whole).report

    report = time()
    assert 16 * 512 <= report["least_hbm_bytes"] <= report["hbm_read_bytes"] + report["hbm_write_bytes"]
    assert_each_is_needed(time, [0])


def test_timing_asks_for_the_inputs_that_steer_a_kernel():
    def kernel(count, x, out):
        @pl.loop(0, count[0] + x[...].max())
        def _(_):
            out[...] = x[...] + 1

    jitted = tpuc.jit(pl.pallas_call(kernel, shaped(8, 128, dtype="int32"), in_specs=[IN_SMEM, pl.BlockSpec()]), "v5e")
    x = np.ones((8, 128), np.int32)
    few, many, as_many = (
        jitted.compile(np.int32([count]), x * most).report["cycles"] for count, most in ((1, 1), (9, 1), (1, 9))
    )
    assert few < many == as_many
    with pytest.raises(tpuc.Error, match="needs its inputs") as raised:
        _ = jitted.compile(shaped(1, dtype="int32"), x).report
    assert line_of(kernel, "pl.loop") in str(raised.value)


def test_the_profile_and_the_page_share_a_kernels_cycles_among_its_lines(tmp_path):
    def kernel(q, k, out):
        scores = jnp.dot(q[...], k[...], preferred_element_type=jnp.float32)
        shifted = scores - scores.max(-1, keepdims=True)
        waves = jnp.sin(shifted)
        out[...] = waves

    jitted = tpuc.jit(pl.pallas_call(kernel, shaped(512, 512)), "v5e", disable=["jamming"])
    jitted(normal(512, 1024, dtype="bfloat16"), normal(1024, 512, dtype="bfloat16"))
    rows = re.findall(r"^(\S+(?: line\))?) +\w+ +\d+ +([\d,]+) ", jitted.report.profile(by="line"), re.MULTILINE)
    by_line = {name: int(count.replace(",", "")) for name, count in rows}
    product, sine = (line_of(kernel, text).rpartition("/")[2] for text in ("jnp.dot", "jnp.sin"))
    assert sum(by_line.values()) == jitted.report["cycles"]
    assert by_line[product] >= 2 * 512 * 512 * 1024 / jitted.report["peak_flops_per_cycle"]
    assert by_line[sine] > 512 * 512 // 1024
    jitted.report.write_html(tmp_path / "page.html")
    assert all(f'"name":"{line}"' in (tmp_path / "page.html").read_text() for line in (product, sine))
