"""What threads that sleep cost a real `retoma serve`, and how late it wakes the few that fall due.

One process is measured idle, is given the sleepers, and is measured idle again. It accepts the first few
thousand over HTTP, so whatever it keeps from their runs is counted too. The rest are copies of their rows.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from bench.serving import retoma_serve
from bench.trial import Figures, Trial

NEEDS = ("psutil", "fastapi", "langgraph_sdk")
ALLOWED = {"added memory": 20e6, "added % of a core": 1.0, "latest wake-up": 1.0}
_CLIENTS = 16
_IDLE = 20.0  # seconds over which the CPU's share is taken
_PROBES = 10
_OVER_HTTP = 5000
_SOON = 11.0  # seconds; a shorter sleep would not be put down
_WEEK = 7 * 86400

_FLOW = """
import time
from datetime import UTC, datetime

import retoma


async def nap(state):
    await retoma.asleep(datetime.fromtimestamp(state["until"], UTC))
    return {"late": time.time() - state["until"]}


graph = retoma.StateGraph(dict).add_node(nap).add_edge(retoma.START, "nap")
"""
_COPIES = (
    """INSERT INTO retoma_threads (id, salt, status, seq, created, updated, epoch)
    SELECT 'sleeper-' || i, salt, status, seq, created, updated, epoch
    FROM n, retoma_threads WHERE id = 'sleeper-0'""",
    """INSERT INTO retoma_records SELECT place + ((copy.number - model.number) << 32), data
    FROM n CROSS JOIN retoma_threads copy CROSS JOIN retoma_threads model CROSS JOIN retoma_records
    WHERE copy.id = 'sleeper-' || i AND model.id = 'sleeper-0'
    AND place > model.number << 32 AND place < (model.number + 1) << 32""",
    """INSERT INTO retoma_server_threads SELECT 'sleeper-' || i, metadata, created, blank
    FROM n, retoma_server_threads WHERE id = 'sleeper-0'""",
    """INSERT INTO retoma_server_tags SELECT tag, 'sleeper-' || i
    FROM n, retoma_server_tags WHERE thread = 'sleeper-0'""",
    """INSERT INTO retoma_server_runs
    (id, thread, graph, status, server, created, updated, settings, given, salt, seq, due)
    SELECT 'run-' || i, 'sleeper-' || i,
    graph, status, server, created, updated, settings, given, salt, seq, due
    FROM n, retoma_server_runs WHERE thread = 'sleeper-0'""",
)


def allowed(trial: Trial) -> Figures:
    return ALLOWED


def on_a_server(trial: Trial) -> Figures:
    (trial.folder / "flow.py").write_text(_FLOW)
    with retoma_serve(trial, "flow.py:graph") as server:
        process = import_module("psutil").Process(server.process.pid)
        _start(server, (f"warm-up-{n}" for n in range(10 * _CLIENTS)), time.time())
        memory, share = _idle(server, process)
        sent = min(trial.size, _OVER_HTTP)
        _start(server, (f"sleeper-{n}" for n in range(sent)), time.time() + _WEEK)
        _multiply(server, trial.size)
        memory_after, share_after = _idle(server, process)
        latest = _latest_wake_up(server)
    return {
        "added memory": max(memory_after - memory, 0),
        "added % of a core": max(share_after - share, 0),
        "latest wake-up": latest,
    }


def _start(server: Any, threads: Iterable[str], until: float) -> None:
    opener = build_opener(ProxyHandler({}))
    body = json.dumps(
        {"assistant_id": "graph", "input": {"until": until}, "if_not_exists": "create"}
    ).encode()

    def post(thread: str) -> None:
        url = f"{server.url}/threads/{thread}/runs"
        opener.open(Request(url, body, {"Content-Type": "application/json"})).close()

    with ThreadPoolExecutor(_CLIENTS) as clients:
        list(clients.map(post, threads))


@contextmanager
def _at_rest(server: Any) -> Iterator[Any]:
    """Its database, once every run has ended or gone to sleep."""
    from retoma import open_checkpointer
    from retoma._runs.tables import IN_HAND
    from retoma.checkpoint._inside import backend_of

    with open_checkpointer(server.db) as saver:
        backend: Any = backend_of(saver)
        while backend.database.query(f"SELECT 1 FROM retoma_server_runs WHERE {IN_HAND} LIMIT 1"):
            time.sleep(0.5)
        yield backend.database


def _multiply(server: Any, total: int) -> None:
    """Copy the rows of one sleeper until there are that many."""
    asleep = "SELECT COUNT(*) FROM retoma_server_runs WHERE status = 'sleeping'"
    with _at_rest(server) as database:
        [(there,)] = database.query(asleep)

        def copy(execute: Any) -> None:
            numbers = "WITH RECURSIVE n(i) AS (SELECT ? UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?)"
            for statement in _COPIES:
                execute(f"{numbers} {statement}", [there, total])

        if there < total:
            database.write(copy)
        assert database.query(asleep) == [(total,)]


def _idle(server: Any, process: Any) -> tuple[float, float]:
    """Its resident bytes and its percentage of a core."""
    with _at_rest(server) as database:
        assert not database.query("SELECT 1 FROM retoma_server_runs WHERE status = 'error' LIMIT 1")
    share = process.cpu_percent(_IDLE)
    return process.memory_info().rss, share


def _latest_wake_up(server: Any) -> float:
    runs = {}
    for n in range(_PROBES):  # spread out, so that they meet the server at every point between its looks
        input = {"until": time.time() + _SOON + 0.13 * n}
        runs[f"probe-{n}"] = server.client.runs.create(
            f"probe-{n}", "graph", input=input, if_not_exists="create"
        )
    late: list[float] = [server.client.runs.join(name, run["run_id"])["late"] for name, run in runs.items()]
    assert min(late) >= 0
    return max(late)
