"""The page of a recording."""

import numpy as np
import tpuc
from playwright.sync_api import expect
from programs import Show


def test_a_row_opens_its_programs_own_page(show: Show, block: tpuc.Program) -> None:
    hostile = tpuc.compile(
        'HloModule m\nENTRY e { ROOT x = f32[] constant(1), metadata={op_name="\\"><script>alert(1)"} }'
    )
    with tpuc.record() as recording:
        block(*(np.zeros(dims, tpuc._arrays.DTYPES[element]) for _, element, dims in block._parameters))
        hostile()
    page = show(recording)
    expect(page.locator("summary")).to_have_count(2)
    for number, report in enumerate(recording.reports):
        page.locator("summary").nth(number).click()
        expect(page.frame_locator("iframe >> nth=" + str(number)).locator("body")).to_contain_text(f"{report.cycles:,}")
