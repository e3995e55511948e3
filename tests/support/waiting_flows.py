"""Graphs that wait, for servers and workers. They note what they do in the file `marks` of their folder."""

import operator
import time
from pathlib import Path
from typing import Annotated, TypedDict

import retoma
from retoma import START, RetryPolicy, StateGraph, effect, interrupt

DAY = 86400
LONG = 11  # seconds; just over what a server or a worker waits in place


class State(TypedDict, total=False):
    name: str
    seconds: float
    count: int
    log: Annotated[list, operator.add]


def marks(folder, name):
    file = Path(folder, "marks")
    lines = file.read_text().splitlines() if file.exists() else []
    return [line.partition(" ")[2] for line in lines if line.startswith(f"{name} ")]


@effect
def mark(name, what):
    with Path("marks").open("a") as file:
        file.write(f"{name} {what}\n")
    return time.time()


def nap(state, config):
    before = mark(state["name"], "before")
    retoma.sleep(state["seconds"])
    after = mark(state["name"], "after")
    secret = config["configurable"].get("api_key")
    return {"log": [after - before >= state["seconds"], *([len(secret)] if secret else [])]}


def flake(state):
    if not Path(f"{state['name']}.failed").exists():
        Path(f"{state['name']}.failed").touch()
        raise ConnectionError("try later")
    return {"log": ["recovered"]}


def ask(state):
    answer = interrupt("Send it?", timeout=state["seconds"], default="nobody said")
    mark(state["name"], f"acted on {answer}")
    return {"log": [answer]}


def insist(state):
    return {"log": [interrupt("Send it?", timeout=state["seconds"])]}


def collect(state):
    payloads = []
    for _ in range(state.get("count", 1)):
        payloads.append(retoma.wait_for("paid", timeout=state.get("seconds"), default="unpaid"))
        mark(state["name"], f"took {payloads[-1]}")
    return {"log": payloads}


def ship(state):
    return {"log": ["shipped"]}


def only(node, **policies):
    return StateGraph(State).add_node(node, **policies).add_edge(START, node.__name__)


sleeper = only(nap)
backing_off = only(flake, retry_policy=RetryPolicy(initial_interval=LONG, jitter=False))
asking = only(ask)
insisting = only(insist)
collecting = only(collect)
shipping = only(collect).add_node(ship).add_edge("collect", "ship")
plain = only(ship)
both = only(nap).add_node(collect).add_edge(START, "collect")

NAMES = ("sleeper", "backing_off", "asking", "insisting", "collecting", "shipping", "plain", "both")
TARGETS = [f"{__file__}:{name}" for name in NAMES]
