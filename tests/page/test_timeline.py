"""The timeline: stalls, zooming, picking and memory."""

import json
from pathlib import Path
from typing import Any

import tpuc
from programs import (
    Show,
    box,
    column,
    in_view,
    is_unobscured,
    numbers,
    on_timeline,
    picked,
    repeated_product,
    settle,
)


def stall_spans(report: tpuc.Report, folder: Path) -> list[dict[str, Any]]:
    """Those of `wait.dma`, as the trace has them."""
    report.write_trace(folder / "trace.json")
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    return [event["args"] for event in events if event["name"].startswith("wait.dma")]


def test_a_stall_has_a_start_a_length_a_cause_and_a_bundle(show: Show, block: tpuc.Program, tmp_path: Path) -> None:
    span = max(stall_spans(block.report, tmp_path), key=lambda span: span["cycles"])
    page = show(block.report)
    place = on_timeline(page, "wait.dma", span["first_cycle"] + span["cycles"] / 2)
    page.mouse.move(*place)
    tip = page.inner_text("#tip")
    assert f"{span['cycles']:,} cycles from cycle {span['first_cycle']:,}" in tip
    assert span["longest_stall"]["waited_for"] in tip
    assert "B of " in tip and "(bf16[" in tip and ("HBM to VMEM" in tip or "VMEM to HBM" in tip)

    page.mouse.click(*place)
    settle(page)
    bundle = page.locator("#bundles .stalled")
    assert picked(page) == span["step"]
    assert bundle.inner_text().startswith(span["longest_stall"]["bundle"])
    assert "wait.dma" in bundle.inner_text()
    assert is_unobscured(bundle)


def test_merged_stalls_say_so(show: Show, tmp_path: Path) -> None:
    # Unoptimised, the loop waits for its DMAs on every trip.
    report = tpuc.compile(repeated_product(20_000), opt_level=0).report
    spans = stall_spans(report, tmp_path)
    assert len(spans) <= 4096
    span = spans[len(spans) // 2]
    assert span["stalls"] > 1
    page = show(report)
    for _ in range(10):
        page.get_by_label("Zoom in").click()
    page.mouse.move(*on_timeline(page, "wait.dma", report.cycles / 2))
    count, lost, start, end, longest, longest_start = numbers(page.inner_text("#tip"))[:6]
    shown = next(span for span in spans if span["first_cycle"] == start)
    assert (count, lost, end - start) == (shown["stalls"], shown["busy_cycles"], shown["cycles"])
    assert count > 1 and longest < lost and start <= longest_start < end


def test_the_list_of_stalls_adds_up_and_leads_to_bundles_by_keyboard(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    lost = [numbers(text)[0] for text in column(page, "lost", "#stalls")]
    assert sum(lost) == sum(block.report["wait_cycles"].values())
    page.locator("#stalls th button").last.focus()
    for key in ["Tab", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    assert picked(page) == column(page, "kernel", "#stalls")[1]
    bundle = page.locator("#bundles .stalled")
    assert bundle.inner_text().split()[0] == column(page, "bundle", "#stalls")[1].split()[0]
    assert is_unobscured(bundle)


def test_a_drag_zooms_and_neither_a_double_nor_a_right_click_picks(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    first_pick, canvas = picked(page), page.locator("#timeline")
    whole = canvas.evaluate("canvas => canvas.toDataURL()")
    page.mouse.move(*on_timeline(page, "Kernels", 10_000))
    page.mouse.down()
    page.mouse.move(*on_timeline(page, "Kernels", 40_000))
    page.mouse.up()
    start, end = in_view(page)
    assert abs(start - 10_000) < 1000 and abs(end - 40_000) < 1000
    assert canvas.evaluate("canvas => canvas.toDataURL()") != whole

    page.mouse.click(*on_timeline(page, "Kernels", 20_000), button="right")
    settle(page)
    page.mouse.dblclick(*on_timeline(page, "Kernels", 20_000))
    settle(page)
    assert (picked(page), in_view(page)) == (first_pick, [0, block.report.cycles])
    assert canvas.evaluate("canvas => canvas.toDataURL()") == whole

    page.mouse.click(*on_timeline(page, "Kernels", 20_000))
    settle(page)
    assert picked(page) == block.report["steps"][0]["name"] != first_pick
    # Its second half comes late, and takes the pick back.
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    settle(page)
    assert picked(page) == first_pick


def test_the_keyboard_zooms_and_ticks_never_repeat(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    page.get_by_text("Whole run", exact=True).focus()
    page.keyboard.press("Tab")
    for _ in range(16):
        page.keyboard.press("+")
        page.keyboard.press("ArrowRight")
        ticks = [numbers(text)[0] for text in page.locator("#marks .tick").all_inner_texts()]
        start, end = in_view(page)
        assert len(ticks) >= 2 and ticks == sorted(set(ticks))
        assert start <= ticks[0] and ticks[-1] < end
    assert end - start == 16 and start > block.report.cycles / 2
    page.keyboard.press("-")
    assert in_view(page) == [start - 8, end + 8]
    page.keyboard.press("0")
    assert in_view(page) == [0, block.report.cycles]


def test_the_peaks_of_memory_are_marked(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    for mark, key in zip(page.locator("#marks .peak").all(), ["peak_vmem_bytes", "peak_hbm_bytes"], strict=True):
        step = next(step for step in block.report["steps"] if step[key] == block.report[key])
        assert f"peak {step[key] / 2**20:.4g} MiB in {step['name']}" in mark.inner_text()
        place = box(mark)
        arrow = place["x"] + (5 if mark.inner_text().startswith("▼") else place["width"] - 5)
        page.mouse.move(arrow, on_timeline(page, "Kernels", 0)[1])
        assert page.inner_text("#tip").startswith(step["name"])
        mark.click()
        assert picked(page) == step["name"]


def test_no_memory_is_invented_for_control_code(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    page.focus("#timeline")
    for _ in range(16):
        for key in ["+", "ArrowRight", "ArrowRight"]:
            page.keyboard.press(key)
    for _ in range(8):
        page.keyboard.press("ArrowRight")
    page.mouse.move(*on_timeline(page, "HBM in use", block.report.cycles - 0.5))
    tip = page.inner_text("#tip")
    assert "during control" in tip and "no figure" in tip and "0 B" not in tip
