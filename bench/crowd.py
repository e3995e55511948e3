"""Many async runs at once on one SQLite file: their time, their commits and the event loop's stalls."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bench.graphs import Counter, abump, async_sqlite, config, cycle
from bench.trial import Figures, Trial

STEPS = 10


def crowd_sqlite(trial: Trial) -> Figures:
    figures = asyncio.run(_crowd(trial))
    if trial.package == "retoma":  # a pass of its own, because counting slows every statement
        with _counting_commits() as commits:
            asyncio.run(_crowd(trial._replace(folder=trial.folder / "counted")))
        assert commits
        figures["commits per step"] = len(commits) / (trial.size * STEPS)
    return figures


async def _crowd(trial: Trial) -> Figures:
    async with async_sqlite(trial) as saver:
        await saver.setup()
        app = cycle(trial, Counter, abump, STEPS).compile(checkpointer=saver)
        start = time.perf_counter()
        runs = asyncio.gather(
            *(app.ainvoke({"n": 0}, config(n), durability="sync") for n in range(trial.size))
        )
        stall = await _longest_stall(runs)
        seconds = time.perf_counter() - start
        assert await runs == [{"n": STEPS}] * trial.size
    return {"time": seconds, "longest stall": stall}


async def _longest_stall(work: asyncio.Future[Any]) -> float:
    """The longest that a sleep of a millisecond takes while `work` goes on."""
    longest = 0.0
    while not work.done():
        start = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - start)
    return longest


@contextmanager
def _counting_commits() -> Iterator[list[str]]:
    """Collect each COMMIT that SQLite runs on the connections opened in the block."""
    import sqlite3
    from unittest.mock import patch

    commits: list[str] = []
    connect = sqlite3.connect

    def traced(*args: Any, **options: Any) -> sqlite3.Connection:
        connection: sqlite3.Connection = connect(*args, **options)
        connection.set_trace_callback(lambda sql: commits.append(sql) if sql == "COMMIT" else None)
        return connection

    with patch("sqlite3.connect", traced):
        yield commits
