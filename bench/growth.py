"""Measurements of retoma alone, to be compared with themselves at ten times the size.

Time, memory and disk are per unit of work. Reads, and the size of a long-lived process, are totals.
"""

from __future__ import annotations

import asyncio
import gc
import statistics
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from bench import graphs
from bench.graphs import Counter, Log, abump, bump, config, cycle, say, sqlite
from bench.trial import Figures, Trial, timed

PAGE = 10
RUNS_AT_ONCE = 200


def steps(trial: Trial) -> Figures:
    def work(trial: Trial, saver: Any) -> None:
        app = cycle(trial, Counter, bump, trial.size).compile(checkpointer=saver)
        assert app.invoke({"n": 0}, config(), durability="sync") == {"n": trial.size}

    return _cost_and_memory(trial, work) | _reading_history(trial)


def chat(trial: Trial) -> Figures:
    def work(trial: Trial, saver: Any) -> None:
        app = cycle(trial, Log, say, trial.size).compile(checkpointer=saver)
        assert len(app.invoke({"n": 0}, config(), durability="sync")["items"]) == trial.size

    return _cost_and_memory(trial, work)


def agent(trial: Trial) -> Figures:
    def work(trial: Trial, saver: Any) -> None:
        graphs.run_agent(trial, graphs.agent(trial).compile(checkpointer=saver))

    _warm_up(trial, work)
    return _cost(trial, work)


def sends(trial: Trial) -> Figures:
    def work(trial: Trial, saver: Any) -> None:
        app = graphs.spread(trial, graphs.acollect).compile(checkpointer=saver)
        out = asyncio.run(app.ainvoke({"n": 0}, config(), durability="sync"))
        assert out["items"] == list(range(trial.size))

    return _cost_and_memory(trial, work)


def sync_sends(trial: Trial) -> Figures:
    def work(trial: Trial, saver: Any) -> None:
        app = graphs.spread(trial, graphs.collect).compile(checkpointer=saver)
        assert app.invoke({"n": 0}, config(), durability="sync")["items"] == list(range(trial.size))

    return _cost_and_memory(trial, work)


def subgraph_calls(trial: Trial) -> Figures:
    inner = cycle(trial, Counter, bump, 1).compile()
    return _calls_in_one_node(trial, lambda n: inner.invoke({"n": n}))


def asking_effects(trial: Trial) -> Figures:
    from retoma import effect

    return _calls_in_one_node(trial, effect(abs, on_doubt="ask"))


def _calls_in_one_node(trial: Trial, call: Callable[[int], object]) -> Figures:
    """The node makes its calls, pauses, and finds every call's record when it restarts."""
    from retoma import Command, interrupt

    def work(trial: Trial, saver: Any) -> None:
        def node(state: Any) -> Any:
            for n in range(trial.size):
                call(n)
            return {"n": interrupt("go on?")}

        app = cycle(trial, Counter, node, 1).compile(checkpointer=saver)
        app.invoke({"n": 0}, config())
        assert app.invoke(Command(resume=1), config()) == {"n": 1}

    _warm_up(trial, work)
    return _cost(trial, work)


def threads(trial: Trial) -> Figures:
    held: Figures = {}

    def work(trial: Trial, saver: Any) -> None:
        app = cycle(trial, Counter, abump, 1).compile(checkpointer=saver)
        asyncio.run(_serve(app, trial.size))
        held.update(_process_size())  # while the checkpointer and the graph are still alive

    _warm_up(trial, work)
    return _cost(trial, work) | held | _listing_threads(trial)


async def _serve(app: Any, count: int) -> None:
    """Finish `count` threads. The oldest of all is left paused, for a listing to find."""
    await app.ainvoke({"n": 0}, config("paused"), interrupt_before=["work"])
    waiting = iter(range(count))

    async def client() -> None:
        for thread in waiting:
            assert await app.ainvoke({"n": 0}, config(thread), durability="sync") == {"n": 1}

    await asyncio.gather(*(client() for _ in range(RUNS_AT_ONCE)))


def _warm_up(trial: Trial, work: Callable[[Trial, Any], None]) -> None:
    """Pay for imports first. They would make the small size look dear, and so hide growth."""
    _cost(trial._replace(size=2, folder=trial.folder / "warm"), work)


def _cost(trial: Trial, work: Callable[[Trial, Any], None]) -> Figures:
    disk = trial.disk()
    with sqlite(trial) as saver:
        cpu = time.process_time()
        seconds, _ = timed(lambda: work(trial, saver))
        cpu = time.process_time() - cpu
    totals = {"time": seconds, "CPU time": cpu, "disk": trial.disk() - disk}
    return {name: total / trial.size for name, total in totals.items()}


def _cost_and_memory(trial: Trial, work: Callable[[Trial, Any], None]) -> Figures:
    import tracemalloc

    _warm_up(trial, work)
    figures = _cost(trial, work)
    tracemalloc.start()  # a pass of its own, because tracing slows every allocation
    try:
        _cost(trial._replace(folder=trial.folder / "traced"), work)
        return figures | {"peak memory": tracemalloc.get_traced_memory()[1] / trial.size}
    finally:
        tracemalloc.stop()


def _process_size() -> Figures:
    import resource

    gc.collect()
    unit = 1 if sys.platform == "darwin" else 1024
    size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"process size": size, "live allocations": sys.getallocatedblocks()}


def _reading_history(trial: Trial) -> Figures:
    with sqlite(trial) as saver:
        app = cycle(trial, Counter, bump, trial.size).compile(checkpointer=saver)
        history = [state.config for state in app.get_state_history(config())]

    def page_after(newer: int) -> float:
        with sqlite(trial) as saver:  # opened afresh, so that nothing is cached
            app = cycle(trial, Counter, bump, trial.size).compile(checkpointer=saver)
            before = history[newer - 1] if newer else None
            seconds, page = timed(lambda: list(app.get_state_history(config(), before=before, limit=PAGE)))
        assert [state.config for state in page] == history[newer : newer + PAGE]
        return seconds

    # Many places, because a page's cost depends on how far it is from a snapshot.
    middle = [trial.size * percent // 100 for percent in range(25, 75, 2)]
    return {
        "newest page of history": statistics.median(page_after(0) for _ in range(9)),
        "middle page of history": statistics.median(map(page_after, middle)),
    }


def _listing_threads(trial: Trial) -> Figures:
    from retoma._threads.catalog import Threads  # what `retoma runs` calls, without the command's start-up

    def page(status: str | None, expected: int) -> float:
        with sqlite(trial) as saver:
            seconds, found = timed(lambda: list(islice(Threads(saver._backend).each(status), PAGE)))
        assert len(found) == expected
        return seconds

    return {
        "page of threads": statistics.median(page(None, min(PAGE, trial.size + 1)) for _ in range(9)),
        "page of paused threads": statistics.median(page("paused", 1) for _ in range(9)),
    }
