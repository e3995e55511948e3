"""What a measurement is given, what it answers with, and the instruments that it uses."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")


class Trial(NamedTuple):
    package: str
    size: int
    folder: Path
    """Empty at the start, and removed afterwards."""
    journaled: bool = True
    """Otherwise the graph gets no checkpointer."""

    @property
    def database(self) -> str:
        return str(self.folder / "runs.db")

    def disk(self) -> int:
        return sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())


Figures: TypeAlias = dict[str, float]
"""By name. A name is one of `UNITS`, and less is always better."""
Measurement: TypeAlias = Callable[[Trial], Figures]

UNITS = {
    "time": "s",
    "CPU time": "s",
    "disk": "B",
    "peak memory": "B",
    "longest stall": "s",
    "commits per step": "",
    "newest page of history": "s",
    "middle page of history": "s",
    "page of threads": "s",
    "page of paused threads": "s",
    "process size": "B",
    "live allocations": "",
    "most calls in 1 s": "",
    "time for each call": "s",
    "added in a run": "B",
    "added by its history": "B",
    "added memory": "B",
    "added % of a core": "",
    "latest wake-up": "s",
    "time to open": "s",
    "first token": "s",
}


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result
