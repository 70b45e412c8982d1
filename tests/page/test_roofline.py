"""The roofline plot."""

import itertools
import math

import tpuc
from programs import Show, box, kernels, picked, repeated_product


def test_no_dot_hides_another_and_the_keyboard_reaches_every_kernel(show: Show, unrolled: tpuc.Report) -> None:
    page = show(unrolled)
    dots = page.locator("#roofline .kernel")
    boxes = [box(dot) for dot in dots.all()]
    centres = [(each["x"] + each["width"] / 2, each["y"] + each["height"] / 2, each["width"]) for each in boxes]
    for a, b in itertools.combinations(centres, 2):
        assert math.dist(a[:2], b[:2]) > max(a[2], b[2]) / 2

    reached = []
    page.keyboard.press("Tab")
    for count in dots.all_text_contents():
        assert page.is_visible("#tip")
        for _ in range(int(count or 1)):
            page.keyboard.press("Enter")
            reached.append(picked(page))
        page.keyboard.press("ArrowRight")
    assert sorted(reached) == sorted(step["name"] for step in kernels(unrolled))


def test_each_bound_has_a_colour_of_its_own(show: Show) -> None:
    report = tpuc.compile(repeated_product(50), "v4").report  # Only a chip with CMEM shows every resource.
    page = show(report)
    resources = [key for key in report if key.endswith("_use") and key != "bound_use"]
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        dots = page.locator("#uses .dot, #kernels tbody tr:first-child .dot")
        colours = dots.evaluate_all("dots => dots.map(dot => getComputedStyle(dot).backgroundColor)")
        # The first row is that of the small product, which is bound by latency.
        assert len(set(colours)) == len(colours) == len(resources) + 1


def test_a_kernel_with_no_traffic_is_given_no_intensity(show: Show) -> None:
    report = tpuc.compile(repeated_product(50)).report
    product = next(step for step in kernels(report) if step["useful_flops"])
    assert product["hbm_use"] == 0
    page = show(report)
    dot = page.locator("#roofline .kernel.picked")
    dot.hover()
    tip = page.inner_text("#tip")
    assert tip.startswith(product["name"]) and "no HBM traffic" in tip and "a byte" not in tip
    place, label = box(dot), box(page.locator("#roofline").get_by_text("traffic", exact=True))
    assert label["x"] < place["x"] + place["width"] / 2 < label["x"] + label["width"]


def test_a_kernel_with_no_matmul_lies_under_the_vector_roof(show: Show) -> None:
    hlo = "HloModule m\nENTRY main { x = f32[512,512] parameter(0) ROOT y = f32[512,512] multiply(x, x) }"
    report = tpuc.compile(hlo).report
    page = show(report)
    dot = page.locator("#roofline .kernel")
    dot.hover()
    assert "vector operations a second" in page.inner_text("#tip")
    assert box(dot)["y"] > box(page.locator("#roofline .roof-name").first)["y"]
    assert f"vector {round(report['roofs']['vector']):,}," in page.inner_text("#roofs")
