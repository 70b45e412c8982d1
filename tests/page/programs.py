"""The programs whose pages are tested, and ways to read and work a page."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tpuc
from playwright.sync_api import FloatRect, Locator, Page

BLOCK = Path(__file__).parents[2] / "examples" / "transformer_block.hlo"
PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"

Show = Callable[[tpuc.Report], Page]


def layers(count: int) -> str:
    """Each layer is a product on line 1 and a tanh on line 12. The later half are backward."""
    lines = ["h.0 = bf16[128,128] parameter(0)", "w = bf16[128,128] parameter(1)"]
    for layer in range(1, count + 1):
        model = "jvp(Net)" if 2 * layer <= count else "transpose(jvp(Net))"
        metadata = f'op_name="jit(f)/{model}/Layer_{layer}/op" source_file="/src/net.py" source_line='
        lines.append(f"dot.{layer} = bf16[128,128] dot(h.{layer - 1}, w), {PRODUCT}, metadata={{{metadata}1}}")
        lines.append(f"h.{layer} = bf16[128,128] tanh(dot.{layer}), metadata={{{metadata}12}}")
    return "HloModule layers\nENTRY main {\n" + "\n".join(lines) + "\n}"


def repeated_product(trips: int) -> str:
    """Squares a matrix that stays in VMEM, again and again."""
    state = "(s32[], bf16[128,128])"
    return f"""HloModule repeated
    more {{
      state = {state} parameter(0)
      i = s32[] get-tuple-element(state), index=0
      trips = s32[] constant({trips})
      ROOT less = pred[] compare(i, trips), direction=LT
    }}
    step {{
      state = {state} parameter(0)
      i = s32[] get-tuple-element(state), index=0
      x = bf16[128,128] get-tuple-element(state), index=1
      one = s32[] constant(1)
      next = s32[] add(i, one)
      square = bf16[128,128] dot(x, x), {PRODUCT}
      ROOT both = {state} tuple(next, square)
    }}
    ENTRY main {{
      x = bf16[128,128] parameter(0)
      zero = s32[] constant(0)
      first = {state} tuple(zero, x)
      last = {state} while(first), condition=more, body=step
      y = bf16[128,128] get-tuple-element(last), index=1
      ROOT z = bf16[128,128] negate(y)
    }}"""


def kernels(report: tpuc.Report) -> list[dict[str, Any]]:
    return [step for step in report["steps"] if step["kernel"] is not None]


def numbers(text: str) -> list[int]:
    return [int(digits.replace(",", "")) for digits in re.findall(r"\d[\d,]*", text)]


def box(locator: Locator) -> FloatRect:
    found = locator.bounding_box()
    assert found
    return found


def picked(page: Page) -> str:
    return str(page.locator("#kernel-title").evaluate("title => title.firstChild.textContent"))


def column(page: Page, title: str, table: str = "#kernels") -> list[str]:
    position = page.locator(f"{table} th").all_text_contents().index(title) + 1
    return page.locator(f"{table} tbody td:nth-child({position})").all_text_contents()


def in_view(page: Page) -> list[int]:
    """The first cycle on the timeline, and the one after the last."""
    return numbers(page.inner_text("#in-view"))[:2]


def on_timeline(page: Page, row: str, cycle: float) -> tuple[float, float]:
    """Where a cycle of a row lies in the window."""
    canvas, (start, end) = box(page.locator("#timeline")), in_view(page)
    left, top = page.evaluate("name => [TIMELINE.left, timelineRows().find(row => row.name === name).top]", row)
    return canvas["x"] + left + (canvas["width"] - left) * (cycle - start) / (end - start), canvas["y"] + top + 17


def settle(page: Page) -> None:
    """Lets the time pass in which a click might become a double one."""
    page.clock.run_for(1000)


def is_unobscured(locator: Locator) -> bool:
    """Whether the start of an element is in the window, with nothing over it."""
    script = """element => {
      const { left, top, height } = element.getBoundingClientRect();
      return element.contains(document.elementFromPoint(left + 4, top + height / 2));
    }"""
    return bool(locator.evaluate(script))
