"""Durable steps on Postgres: one run, and many at once.

Each measurement starts a server of its own, with `fsync` and `synchronous_commit` on, and reaches it over
loopback TCP. Every side commits a step before the next one starts, and is warmed up before it is timed.
"""

from __future__ import annotations

import asyncio
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from bench.graphs import Counter, abump, bump, config, cycle, module
from bench.trial import Figures, Trial, timed

_servers = import_module("tests.support.postgres")

NEEDS = ("psycopg", "psycopg_pool") if _servers.find("initdb") else ("PostgreSQL",)
"""Without the server, a name that no module has, so that the workloads are skipped under that name."""
STEPS = 20
_CONNECTIONS = 20  # for the peers' pools; retoma writes through one


def version() -> str | None:
    """Of the server that the measurements start."""
    if program := _servers.find("postgres"):
        return subprocess.check_output([program, "--version"], text=True).split()[2]
    return None


@contextmanager
def database() -> Iterator[str]:
    with _servers.Postgres(fsync=True) as server:
        yield server.new_database()


def loop(trial: Trial) -> Figures:
    savers = module(trial, "checkpoint.postgres").PostgresSaver
    with database() as url, savers.from_conn_string(url) as saver:
        saver.setup()
        app = cycle(trial, Counter, bump, trial.size).compile(checkpointer=saver)
        app.invoke({"n": trial.size - 10}, config("warm-up"), durability="sync")
        seconds, out = timed(lambda: app.invoke({"n": 0}, config(), durability="sync"))
        assert out == app.get_state(config()).values == {"n": trial.size}
    return {"time": seconds}


def crowd(trial: Trial) -> Figures:
    with database() as url:
        return asyncio.run(_crowd(trial, url))


async def _crowd(trial: Trial, url: str) -> Figures:
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    savers = module(trial, "checkpoint.postgres.aio").AsyncPostgresSaver
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, kwargs=settings, min_size=_CONNECTIONS, open=False) as pool:
        await pool.wait()
        saver = savers(pool)
        await saver.setup()
        app = cycle(trial, Counter, abump, STEPS).compile(checkpointer=saver)

        async def runs(name: str, start: int) -> Any:
            configs = (config(f"{name} {n}") for n in range(trial.size))
            return await asyncio.gather(*(app.ainvoke({"n": start}, c, durability="sync") for c in configs))

        await runs("warm-up", STEPS - 1)
        start = time.perf_counter()
        out = await runs("run", 0)
        seconds = time.perf_counter() - start
        assert out == [(await app.aget_state(config("run 0"))).values] * trial.size
        assert out[0] == {"n": STEPS}
    return {"time": seconds}


def dbos_loop(trial: Trial) -> Figures:
    with _dbos() as run:
        run("warm-up", 10)
        seconds, out = timed(lambda: run("run 0", trial.size))
        assert out == trial.size == _dbos_steps("run 0")
    return {"time": seconds}


def dbos_crowd(trial: Trial) -> Figures:
    """On threads, a workflow each."""
    with _dbos() as run, ThreadPoolExecutor(trial.size) as threads:
        list(threads.map(lambda n: run(f"warm-up {n}", 1), range(trial.size)))
        seconds, out = timed(lambda: list(threads.map(lambda n: run(f"run {n}", STEPS), range(trial.size))))
        assert out == [_dbos_steps("run 0")] * trial.size == [STEPS] * trial.size
    return {"time": seconds}


@contextmanager
def _dbos() -> Iterator[Callable[[str, int], Any]]:
    from dbos import DBOS, SetWorkflowID

    def count(steps: int) -> Any:
        state = {"n": 0}
        while state["n"] < steps:
            state = step(state)
        return state["n"]

    def run(name: str, steps: int) -> Any:
        with SetWorkflowID(name):
            return workflow(steps)

    with database() as url:
        settings: Any = {"system_database_url": url, "sys_db_pool_size": _CONNECTIONS, "log_level": "ERROR"}
        DBOS(config={"name": "bench", **settings})
        step, workflow = DBOS.step()(bump), DBOS.workflow()(count)
        DBOS.launch()
        try:
            yield run
        finally:
            DBOS.destroy()


def _dbos_steps(name: str) -> int:
    from dbos import DBOS

    return len(DBOS.list_workflow_steps(name))
