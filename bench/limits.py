"""Several processes under one shared rate limit, each of which would use all of it if it could."""

from __future__ import annotations

import multiprocessing
import time
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from bench import postgres
from bench.trial import Figures, Trial

PROCESSES = 4
CALLS = 40  # in a second


def allowed(trial: Trial) -> Figures:
    return {"most calls in 1 s": CALLS, "time for each call": 1 / CALLS}


def on_sqlite(trial: Trial) -> Figures:
    return _compete(trial.database, trial.size)


def on_postgres(trial: Trial) -> Figures:
    with postgres.database() as url:
        return _compete(url, trial.size)


def _compete(db: str, calls: int) -> Figures:
    each = max(1, calls // PROCESSES)
    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        runs = [pool.submit(_call, db, f"process-{n}", each) for n in range(PROCESSES)]
        starts = sorted(start for run in runs for start in run.result())
    assert len(starts) == each * PROCESSES
    busiest = max(bisect_left(starts, start + 1) - n for n, start in enumerate(starts))
    pace = (starts[-1] - starts[0]) / (len(starts) - 1)
    return {"most calls in 1 s": busiest, "time for each call": pace}


def _call(db: str, thread: str, calls: int) -> list[float]:
    """When each of this process's calls began."""
    from retoma import START, RateLimit, StateGraph, effect, open_checkpointer

    @effect(rate_limit=RateLimit(CALLS, shared="provider"))
    def call(number: int) -> float:
        return time.time()

    def work(state: Any) -> Any:
        return {"starts": [call(number) for number in range(calls)]}

    with open_checkpointer(db) as saver:
        app = StateGraph(dict).add_node(work).add_edge(START, "work").compile(saver)
        return list(app.invoke({}, {"configurable": {"thread_id": thread}})["starts"])
