"""For tests of graphs that wait."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from retoma._common.clock import EVERYWHERE, Clock

__all__ = ["Clock", "skip_time"]


@contextmanager
def skip_time() -> Iterator[Clock]:
    """Within this block, and in every thread, sleeps and back-offs move the clock instead of waiting.

    To let a deadline pass, call `advance` on the clock, and then `invoke(None, config)`.
    """
    clock = Clock()
    EVERYWHERE.append(clock)
    try:
        yield clock
    finally:
        EVERYWHERE.remove(clock)
