"""The profile table: its figures, its filter, its groups and its order."""

import pytest
import tpuc
from programs import Show, column, is_unobscured, kernels, numbers, on_timeline, picked, settle


def figures(texts: list[str]) -> list[int]:
    return [numbers(text)[0] for text in texts]


def test_the_filter_finds_the_kernels_of_an_instruction_a_line_or_a_scope(show: Show, unrolled: tpuc.Report) -> None:
    page = show(unrolled)

    def found(text: str) -> set[str]:
        page.fill("#filter", text)
        return set(column(page, "kernel"))

    def having(key: str, value: str) -> set[str]:
        return {step["name"] for step in kernels(unrolled) if any(each[key] == value for each in step["sources"])}

    # Neither dot.10 nor line 12 is found by its first digit.
    assert found("dot.1") == having("hlo_name", "dot.1") == {picked(page)}
    assert "dot.1 = " in page.inner_text("#sources .sought")
    assert found("net.py:1") == having("python", "/src/net.py:1")
    assert page.inner_text("#matches").startswith("30 of ")
    assert set(column(page, "kernel", "#stalls")) <= having("python", "/src/net.py:1")
    assert found("layer_20 backward net.py:12") == having("hlo_name", "h.20")
    assert found("layer_20 forward") == set()
    assert page.locator("#roofline .kernel").count() == 0
    assert len(found("")) == len(unrolled["steps"])


@pytest.mark.parametrize(("grouping", "count"), [("kernel", 3), ("scope", 31), ("line", 3)])
def test_groups_add_up_and_open(show: Show, unrolled: tpuc.Report, grouping: str, count: int) -> None:
    page = show(unrolled)
    page.select_option("#grouping", grouping)
    cycles = figures(column(page, "cycles"))
    assert (len(cycles), sum(cycles)) == (count, unrolled.cycles)
    page.locator("#kernels .group").first.click()
    members = page.locator("#kernels .step").count()
    assert members > 1
    assert sum(figures(column(page, "cycles"))[1 : 1 + members]) == cycles[0]


def test_a_row_has_its_scope_and_line(show: Show, unrolled: tpuc.Report) -> None:
    page = show(unrolled)
    page.fill("#filter", "dot.20")
    assert page.inner_text("#kernels tbody .from").split("\n") == ["net.py:1 · dot.20", "Net/Layer_20 (backward)"]


def test_shows_delays_lost_cycles_and_the_figure_of_each_bound(show: Show, block: tpuc.Program) -> None:
    report = block.report
    page = show(report)
    assert f"delays {report['delay_cycles'] / report.cycles:.1%}" in page.inner_text("#figures")
    page.get_by_role("button", name="lost", exact=True).first.click()
    steps = sorted(report["steps"], key=lambda step: step["bundles"] - step["cycles"])
    assert figures(column(page, "lost")) == [step["cycles"] - step["bundles"] for step in steps]
    assert figures(column(page, "delay")) == [step["delay_cycles"] for step in steps]
    assert len({step["bound"] for step in steps} - {"mxu", "vector", "hbm", "latency"}) > 0
    for step, cell in zip(steps, column(page, "bound by"), strict=True):
        assert cell.endswith(f"{step.get(step['bound'] + '_use', step['bound_use']):.1%}")


def test_sorting_is_marked_reverses_and_works_by_keyboard(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    marked = page.locator("#kernels th[aria-sort]")
    assert (marked.text_content(), marked.get_attribute("aria-sort")) == ("cycles", "descending")
    page.focus("#grouping")
    for _ in range(page.locator("#kernels th").all_text_contents().index("delay") + 1):
        page.keyboard.press("Tab")
    delays = sorted(step["delay_cycles"] for step in block.report["steps"])
    for order, mark, expected in [("descending", "▼", delays[::-1]), ("ascending", "▲", delays)]:
        page.keyboard.press("Enter")
        assert (marked.text_content(), marked.get_attribute("aria-sort")) == ("delay", order)
        assert mark in marked.locator("button").evaluate("button => getComputedStyle(button, '::after').content")
        assert figures(column(page, "delay")) == expected


def test_the_keyboard_picks_a_row(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    page.locator("#kernels th button").last.focus()
    for key in ["Tab", "ArrowDown", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    assert picked(page) == column(page, "kernel")[2]


@pytest.mark.parametrize("grouping", ["nothing", "scope"])
def test_a_pick_is_scrolled_into_view(show: Show, unrolled: tpuc.Report, grouping: str) -> None:
    page = show(unrolled)
    page.select_option("#grouping", grouping)
    names = [step["name"] for step in unrolled["steps"]]
    quickest = min(kernels(unrolled), key=lambda step: step["cycles"])
    cycle = sum(step["cycles"] for step in unrolled["steps"][: names.index(quickest["name"])])
    page.mouse.click(*on_timeline(page, "Kernels", cycle + quickest["cycles"] / 2))
    settle(page)
    assert picked(page) == quickest["name"]
    assert is_unobscured(page.locator("#kernels .picked"))


def test_control_code_has_no_figure_for_memory(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    page.fill("#filter", "control")
    assert column(page, "peak HBM") == column(page, "peak VMEM") == column(page, "padding") == ["\N{EN DASH}"]
    assert "halt" in page.inner_text("#bundles")
