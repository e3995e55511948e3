"""A graph that writes down each of its runs, and what the tests of crons ask of it."""

import operator
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, TypedDict

from retoma import START, StateGraph

TARGET = f"{__file__}:ticker"
EVERY_SECOND = "* * * * * *"


class State(TypedDict, total=False):
    hold: str
    ticks: Annotated[list, operator.add]


def tick(state, *, store):
    while state.get("hold") and not Path(state["hold"]).exists():
        time.sleep(0.02)
    store.put(("ticks",), "last", {"number": len(state.get("ticks", [])) + 1})
    return {"ticks": [1]}


ticker = StateGraph(State).add_node(tick).add_edge(START, "tick").compile()


def soon(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def fetch(server, cron):
    return server.http.get(f"/runs/crons/{cron['cron_id']}").json()


def firings_of(cron):
    """How many a cron that fires every second has in all, from how it was when it was made."""
    first, end = (datetime.fromisoformat(cron[name]) for name in ("next_run_date", "end_time"))
    return int((end - first).total_seconds()) + 1


def statuses(server, thread):
    return [run["status"] for run in server.client.runs.list(thread, limit=100)]
