"""The page as a whole, and the picked kernel's code."""

import pytest
import tpuc
from programs import Show, box, kernels, numbers, picked, repeated_product

MARKUP = "</script><img src=x onerror=alert(1)><!--"


def test_shows_each_kernel_and_its_bundles(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    assert f"{block.report.cycles:,} cycles" in page.inner_text("#figures")
    assert picked(page) == max(kernels(block.report), key=lambda step: step["cycles"])["name"]
    assert page.is_hidden("#made-up")

    matmul = next(step for step in kernels(block.report) if step["useful_flops"])
    page.locator("#kernels").get_by_text(matmul["name"], exact=True).click()
    assert " dot(" in page.inner_text("#sources")
    bundles = [line for line in block.listing(matmul["kernel"]).splitlines() if line.startswith("  0x")]
    assert page.locator("#bundles .bundle").count() == len(bundles)
    assert "vpop.mxu" in page.inner_text("#bundles")


@pytest.mark.parametrize("width", [1024, 1366])
def test_nothing_is_cut_off(show: Show, block: tpuc.Program, width: int) -> None:
    page = show(block.report)
    page.set_viewport_size({"width": width, "height": 768})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for selector in ["#bundles th:last-child", "#kernels tbody .from"]:
        cell = box(page.locator(selector).first)
        assert cell["x"] + cell["width"] < width
    sources = page.locator("#kernels tbody .from")
    assert "transformer_block.py:19" in sources.first.inner_text()
    assert sources.evaluate_all("cells => cells.every(cell => cell.scrollWidth <= cell.clientWidth)")


def test_opens_on_the_slowest_loop_and_shows_its_hlo(show: Show, block: tpuc.Program) -> None:
    page = show(block.report)
    slowest = max(kernels(block.report), key=lambda step: step["cycles"])
    loops = page.locator("#loops button")
    cycles = [numbers(text)[0] for text in loops.all_inner_texts()]
    assert cycles == sorted(cycles, reverse=True)
    assert loops.first.get_attribute("aria-pressed") == "true"
    # Only if repeats are counted can the loops make up nearly all of the kernel.
    assert 0.9 * slowest["cycles"] < sum(cycles) <= slowest["cycles"]

    def current_dots() -> list[str]:
        return [text.split()[0] for text in page.locator("#sources .current").all_inner_texts() if " dot(" in text]

    first = current_dots()
    assert len(first) == 1 and first[0] in page.inner_text("#open-loop")
    loops.nth(1).click()
    assert len(current_dots()) == 1 and current_dots() != first


def test_a_loop_is_measured_over_the_repeats_of_a_while(show: Show) -> None:
    page = show(tpuc.compile(repeated_product(50)).report)
    cycles, runs = numbers(page.inner_text("#open-loop"))[:2]
    assert runs == 50
    assert cycles % 50 == 0 and cycles >= 50 * 64
    assert "square" in page.inner_text("#open-loop")


def test_names_the_indices_that_were_made_up(show: Show) -> None:
    hlo = """HloModule lookup
    ENTRY main {
      table = f32[1000,128] parameter(0)
      ids = s32[8,1] parameter(1)
      ROOT rows = f32[8,128] gather(table, ids), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0},
        index_vector_dim=1, slice_sizes={1,128}, metadata={source_file="/src/net.py" source_line=4}
    }"""
    page = show(tpuc.compile(hlo).report)
    assert page.is_visible("#made-up")
    assert "rows (net.py:4)" in page.inner_text("#made-up")


def test_names_stay_text(show: Show) -> None:
    hlo = f"""HloModule m
    ENTRY main {{
      x = f32[8] parameter(0)
      ROOT y = f32[8] negate(x), metadata={{op_name="{MARKUP}/neg" source_file="{MARKUP}" source_line=3}}
    }}"""
    page = show(tpuc.compile(hlo, tpuc.Target(name=MARKUP)).report)
    assert MARKUP in page.inner_text("#title")
    # A file shows without its folders, and whole in the tooltip.
    assert MARKUP.split("/")[-1] in page.inner_text("#sources")
    assert page.get_attribute("#sources .place", "title") == f"{MARKUP}:3"
    assert MARKUP in page.inner_text("#kernels .picked .from")
    page.select_option("#grouping", "scope")
    assert page.locator("img").count() == 0


def test_a_program_with_no_work_has_a_page(show: Show) -> None:
    page = show(tpuc.compile("HloModule idle\nENTRY main { ROOT nothing = () tuple() }").report)
    assert "idle" in page.inner_text("#title")
    assert "NaN" not in page.inner_text("body")
