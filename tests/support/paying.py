"""Children for the crash tests of effects: `paying.py ROLE DB DRIVER ...`."""

import asyncio
import json
import sys
import time
import warnings
from operator import add
from typing import Annotated, TypedDict

from support.driving import Asyncio, Blocking, config
from support.killing import mark

from retoma import effect, idempotency_key, open_checkpointer
from retoma.errors import ResumeError, RetomaWarning, ThreadBusyError
from retoma.graph import START, StateGraph
from retoma.types import Command, interrupt

DRIVERS = {"sync": Blocking(), "async": Asyncio()}
NODES = ("first", "left", "right", "inner")
CALLS = [f"{node}.{turn}" for node in NODES for turn in range(3)]
ASKS = [call for call in CALLS if call.endswith(".1")]


class State(TypedDict):
    log: Annotated[list, add]


class Nothing(TypedDict):
    pass


def shop(saver, report, *, is_async=False):
    """One node, two side by side, and one in a subgraph. Each makes three effects; the second asks."""

    def act(call):
        report(f"call {call} {idempotency_key()}")
        time.sleep(0.001)
        return call

    async def aact(call):
        return await asyncio.to_thread(act, call)

    effects = [effect(aact if is_async else act, on_doubt=rule) for rule in ("retry", "ask", "retry")]

    def returned(call):
        report(f"returned {call}")
        return call

    def node(name):
        async def one(turn):
            return returned(await effects[turn](f"{name}.{turn}"))

        async def gathering(state):
            return {"log": await asyncio.gather(*map(one, range(3)))}

        def in_turn(state):
            return {"log": [returned(effects[turn](f"{name}.{turn}")) for turn in range(3)]}

        return gathering if is_async else in_turn

    inner = StateGraph(State, input_schema=Nothing).add_node("inner", node("inner")).add_edge(START, "inner")
    builder = StateGraph(State).add_node("last", inner.compile())
    for name in NODES[:3]:
        builder.add_node(name, node(name))
    builder.add_edge(START, "first").add_edge("first", "left").add_edge("first", "right")
    return builder.add_edge(["left", "right"], "last").compile(saver)


def ledger(saver, report):
    """Adds one entry to the log, and says which entries it saw."""

    def enter(state, config):
        report(f"saw {len(state['log'])}")
        time.sleep(0.002)
        return {"log": [config["configurable"]["who"]]}

    return StateGraph(State).add_node(enter).add_edge(START, "enter").compile(saver)


def approval(saver, report):
    """Pays after a question, with no effect: only the lease and the journal keep it from paying twice."""

    def pay(state):
        answer = interrupt("pay?")
        report(f"paid {answer}")
        time.sleep(0.002)
        return {"log": [answer]}

    return StateGraph(State).add_node(pay).add_edge(START, "pay").compile(saver)


def run_shop(saver, drive, durability):
    app = shop(saver, mark, is_async=drive.name == "async")
    drive.invoke(app, {"log": []}, config(), durability=durability)
    sys.stdin.read()


def race(saver, drive, graph, who):
    """For each line from the parent, wait for the moment that it names and run the thread."""
    warnings.simplefilter("error", RetomaWarning)
    app = {"ledger": ledger, "approval": approval}[graph](saver, mark)
    mark("ready")
    for line in sys.stdin:
        thread, moment, question = json.loads(line)
        input = {"log": []} if graph == "ledger" else Command(resume={question: who} if question else who)
        time.sleep(max(0, moment - time.time()))
        try:
            drive.invoke(app, input, {"configurable": {"thread_id": thread, "who": who}})
            mark("accepted")
        except ThreadBusyError:
            mark("busy")
        except (ResumeError, RetomaWarning):
            mark("late")
        mark(f"ended {thread}")


if __name__ == "__main__":
    role, db, driver, *rest = sys.argv[1:]
    with open_checkpointer(db) as opened:
        {"shop": run_shop, "race": race}[role](opened, DRIVERS[driver], *rest)
