"""What threads that sleep cost a real `retoma serve`, and how late it wakes the few that fall due.

One process is measured idle, is given the sleepers over HTTP, and is measured idle again. So whatever it kept
from their runs is counted too.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from bench.trial import Figures, Trial

NEEDS = ("psutil", "fastapi", "langgraph_sdk")
ALLOWED = {"added memory": 20e6, "added % of a core": 1.0, "latest wake-up": 1.0}
_CLIENTS = 16
_IDLE = 20.0  # seconds over which the CPU's share is taken
_PROBES = 10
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


def allowed(trial: Trial) -> Figures:
    return ALLOWED


def on_a_server(trial: Trial) -> Figures:
    (trial.folder / "flow.py").write_text(_FLOW)
    with import_module("tests.support.serving").Server(trial.folder, "flow.py:graph") as server:
        process = import_module("psutil").Process(server.process.pid)
        _start(server, (f"warm-up-{n}" for n in range(10 * _CLIENTS)), time.time())
        memory, share = _idle(server, process)
        _start(server, (f"sleeper-{n}" for n in range(trial.size)), time.time() + _WEEK)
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


def _idle(server: Any, process: Any) -> tuple[float, float]:
    """Its resident bytes and its percentage of a core, once every run has ended or gone to sleep."""
    from retoma import open_checkpointer
    from retoma._runs.tables import IN_HAND
    from retoma.checkpoint._inside import backend_of

    with open_checkpointer(server.db) as saver:
        backend: Any = backend_of(saver)
        while backend.database.query(f"SELECT 1 FROM retoma_server_runs WHERE {IN_HAND} LIMIT 1"):
            time.sleep(0.5)
        assert not backend.database.query("SELECT 1 FROM retoma_server_runs WHERE status = 'error' LIMIT 1")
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
