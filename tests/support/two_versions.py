"""One graph in two versions, chosen by `SHOP_VERSION`, for processes that run side by side.

Version 1 pays in dollars and version 2 in cents. A thread pauses twice, the first time beside a finished
task. A file named `PLACE.die` kills the next process to reach that place, and is used up by that.
"""

import operator
import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated, TypedDict

from retoma import START, StateGraph, effect, interrupt
from retoma._threads.catalog import Threads
from retoma.checkpoint._inside import backend_of


class Shop(TypedDict, total=False):
    paid: Annotated[list, operator.add]


def may_die(place):
    with suppress(FileNotFoundError):
        Path(f"{place}.die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def to_cents(state):
    may_die("migration")
    return {"paid": [100 * dollars for dollars in state["paid"]]}


@effect
def charge(thread, what):
    with Path(f"{thread}.charges").open("a") as ledger:
        ledger.write(f"{what}\n")


def shop(version):
    unit = 100 if version == 2 else 1

    def deposit(state, config):
        charge(config["configurable"]["thread_id"], "deposit")
        return {"paid": [unit]}

    def ask(state, config):
        dollars = interrupt("How many dollars?")
        charge(config["configurable"]["thread_id"], dollars)
        may_die("node")
        return {"paid": [unit * dollars]}

    builder = StateGraph(Shop).add_node(deposit).add_node("first", ask).add_node("second", ask)
    builder.add_edge(START, "deposit").add_edge(START, "first").add_edge("first", "second")
    return builder.compile(version=version, migrations={1: to_cents} if version == 2 else None)


def assert_settled(saver, folder, thread):
    """After the answers 2 and 3, whichever versions took them."""
    new, config = shop(2).copy({"checkpointer": saver}), {"configurable": {"thread_id": thread}}
    assert new.invoke(None, config) == {"paid": [100, 200, 300]}
    assert (folder / f"{thread}.charges").read_text().split() == ["deposit", "2", "3"]
    history = Threads(backend_of(saver)).history(thread)
    assert [made.entry()["source"] for made in history].count("migration") == 1


graph = shop(int(os.environ.get("SHOP_VERSION", "1")))
