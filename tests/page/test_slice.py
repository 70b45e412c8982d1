"""The page's drawing of a slice."""

import tpuc
from programs import BLOCK, Show

SHARDED = BLOCK.with_name("sharded_mlp.hlo")


def test_each_link_is_drawn_with_its_load(show: Show) -> None:
    report = tpuc.compile(SHARDED, "v5e").report
    page, links = show(report), report["slice"]["links"]
    assert page.locator("#planes rect").count() == 8
    loads = [float(arrow.get_attribute("fill-opacity") or 0) for arrow in page.locator("#planes polygon").all()]
    assert sorted(loads) == sorted(link["use"] for link in links)
    assert sorted(page.locator("#collectives td:first-child").all_inner_texts()) == ["whole_down", "whole_up", "y"]


def test_one_simulated_chip_is_drawn_for_all_that_do_alike(show: Show) -> None:
    hlo = """HloModule m, replica_count=64
    ENTRY e {
      x = f32[1024,1024] parameter(0)
      ROOT y = f32[65536,1024] all-gather(x), replica_groups={}, dimensions={0}
    }"""
    page = show(tpuc.compile(hlo, "v4", slice="4x4x4").report)
    assert page.locator("#planes figcaption").all_inner_texts() == ["every z"]
    assert page.locator("#planes polygon").count() == 16 * 6


def test_one_core_has_no_slice(show: Show, block: tpuc.Program) -> None:
    assert show(block.report).locator("#slice-card").is_hidden()
