"""Takes the waits out of a kernel, one at a time, by standing in for Pallas's own functions while JAX traces it.

The waits within `emit_pipeline` are not by hand, and are left alone.
"""

import contextlib
import re
import traceback
from unittest import mock

import jax
import pytest
import tpuc
from jax._src import source_info_util
from jax._src.pallas import primitives
from jax._src.pallas.mosaic.primitives import AsyncCopyDescriptor as Copy
from jax.experimental import pallas as pl

# Each waits for one side of a copy, and has its semaphore in this field. JAX 0.12 has new names for them.
SIDES = (
    {"wait_read": "src_sem", "wait_write": "dst_sem"}
    if hasattr(Copy, "wait_read")
    else {"wait_send": "src_sem", "wait_recv": "dst_sem"}
)

# A line of this file is never the author's.
source_info_util.register_exclusion(__file__)


def line_by_hand():
    """`file:line` of the author's call that has led here. None within a pipeline's own code."""
    for frame in reversed(traceback.extract_stack()):
        if frame.filename.endswith("mosaic/pipeline.py"):
            return None
        if frame.filename != __file__ and "/jax/_src/" not in frame.filename:
            return f"{frame.filename}:{frame.lineno}"


def whole(semaphore):
    """The array that a semaphore is an element of."""
    return getattr(semaphore, "ref", semaphore)


class Waits:
    """Notes each wait and each start that is traced. The wait with the number `left_out` is dropped."""

    def __init__(self, left_out=None):
        self.left_out = left_out
        # Each is a line and its semaphore. A wait for a signal has None, as it may guard any transfer.
        self.waits, self.starts = [], []

    def lines_at_stake(self, number):
        _, awaited = self.waits[number]
        return {line for line, semaphore in self.starts if awaited is None or semaphore is awaited}

    @contextlib.contextmanager
    def watching(self):
        with contextlib.ExitStack() as stack:

            def replace(owner, name, stand_in, *more):
                stack.enter_context(mock.patch.object(owner, name, stand_in(getattr(owner, name), *more)))

            replace(Copy, "start", self._starting, lambda copy: [copy.src_sem, copy.dst_sem])
            for name, field in SIDES.items():
                replace(Copy, name, self._waiting, lambda copy, field=field: getattr(copy, field))
            for module in (pl, primitives):
                replace(module, "semaphore_signal", self._starting, lambda semaphore: [semaphore])
                replace(module, "semaphore_wait", self._waiting, lambda _: None)
            yield self

    def _starting(self, start, semaphores_of):
        def noted(subject, *args, **options):
            self.starts += [(line_by_hand(), whole(semaphore)) for semaphore in semaphores_of(subject)]
            return start(subject, *args, **options)

        return noted

    def _waiting(self, wait, semaphore_of):
        def noted(subject, *args, **options):
            if line := line_by_hand():
                self.waits.append((line, whole(semaphore_of(subject))))
                if len(self.waits) - 1 == self.left_out:
                    return None
            return wait(subject, *args, **options)

        return noted


def assert_each_is_needed(run, numbers):
    """`run` traces and runs a kernel. Without any one of these waits, a hazard must name a start that it was for."""
    for number in numbers:
        # Or JAX would not trace the kernel again.
        jax.clear_caches()
        with Waits(left_out=number).watching() as seen, pytest.raises(tpuc.MachineFault, match=r"hazard\[") as raised:
            run()
        named = set(re.findall(r"/\S+\.py:\d+", str(raised.value)))
        assert named & seen.lines_at_stake(number), f"without the wait at {seen.waits[number][0]}: {raised.value}"
    if numbers:
        jax.clear_caches()
