"""A recording as one trace, and as one page."""

from __future__ import annotations

import collections
import json
from collections.abc import Sequence
from html import escape
from typing import Any

from tpuc._report import Report

# Every execution has its span. So many of those that went alike also show their kernels, units and links.
DETAILED_RUNS = 3
# The processes of a single run's trace are numbered from 1.
PROCESSES = ("Executions", "Core", "Devices", "Links")

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>tpuc recording</title>
<style>
:root {{ color-scheme: light dark; font: 14px system-ui, sans-serif; }}
.row {{ display: grid; grid-template-columns: 1fr repeat(5, 7em); gap: 1em; padding: 0.4em 0.6em; }}
.row > :first-child {{ overflow-wrap: anywhere; }}
.row > :not(:first-child) {{ text-align: right; font-variant-numeric: tabular-nums; }}
h1 + .row, .row:last-of-type:not(summary) {{ font-weight: 600; }}
summary {{ cursor: pointer; border-top: 1px solid #8884; }}
summary > :first-child {{ text-decoration: underline; }}
iframe {{ width: 100%; height: 85vh; border: 1px solid #8884; box-sizing: border-box; }}
</style>
<h1>Time on the chips, by program</h1>
{rows}
<script>
for (const details of document.querySelectorAll("details")) {{
  const frame = details.querySelector("iframe");
  details.addEventListener("toggle", () => (frame.srcdoc = frame.dataset.page), {{ once: true }});
}}
</script>
</html>
"""


def trace(reports: Sequence[Report]) -> bytes:
    threads = {(0, "Programs"): len(PROCESSES)}
    events: list[dict[str, Any]] = []
    seen: collections.Counter[int] = collections.Counter()
    start = 0.0
    for report in reports:
        end = start + report.seconds * 1e6
        span = {"ts": round(start, 3), "dur": round(round(end, 3) - round(start, 3), 3)}
        about = {"name": report["program"], "args": {"cycles": report.cycles}}
        events.append({"ph": "X", "pid": 0, "tid": threads[0, "Programs"], **span, **about})
        seen[id(report)] += 1
        if seen[id(report)] <= DETAILED_RUNS:
            events += _details(report, span["ts"], threads)
        start = end
    for process in sorted({process for process, _ in threads}):
        events.append({"ph": "M", "pid": process, "name": "process_name", "args": {"name": PROCESSES[process]}})
    for (process, name), thread in threads.items():
        place = {"ph": "M", "pid": process, "tid": thread}
        events.append({**place, "name": "thread_name", "args": {"name": name}})
        events.append({**place, "name": "thread_sort_index", "args": {"sort_index": thread}})
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}).encode()


def _details(report: Report, start: float, threads: dict[tuple[int, str], int]) -> list[dict[str, Any]]:
    """The spans of a run's own trace, moved to its start. Tracks of the same name share a thread."""
    own = json.loads(report._native.trace())["traceEvents"]
    renumbered = {}
    for event in own:
        if event["ph"] == "M" and event["name"] == "thread_name":
            track = (event["pid"], event["args"]["name"])
            renumbered[event["tid"]] = threads.setdefault(track, len(PROCESSES) + len(threads))
    spans = (event for event in own if event["ph"] == "X")
    return [span | {"tid": renumbered[span["tid"]], "ts": round(start + span["ts"], 3)} for span in spans]


def page(rows: Sequence[Sequence[str]], reports: Sequence[Report]) -> bytes:
    """The first row is the heading, and the next have a report each."""
    lines = []
    for number, row in enumerate(rows):
        cells = "".join(f"<span>{escape(cell)}</span>" for cell in row)
        if 1 <= number <= len(reports):
            own_page = escape(reports[number - 1]._native.html())
            frame = f'<iframe title="{escape(row[0])}" data-page="{own_page}"></iframe>'
            lines.append(f'<details><summary class="row">{cells}</summary>{frame}</details>')
        else:
            lines.append(f'<div class="row">{cells}</div>')
    return PAGE.format(rows="\n".join(lines)).encode()
