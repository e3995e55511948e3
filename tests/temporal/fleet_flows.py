"""The graphs that the tests' workers serve. They talk to the tests through files in the current folder."""

import asyncio
import operator
import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from retoma import effect, idempotency_key
from retoma.config import get_config
from retoma.func import entrypoint
from retoma.graph import END, START, StateGraph
from retoma.types import RetryPolicy, interrupt


class State(TypedDict, total=False):
    log: Annotated[list, operator.add]
    do: list


@dataclass
class Receipt:
    total: int


def thread():
    return get_config()["configurable"]["thread_id"]


def note(what):
    """Add a line to the thread's ledger, and return how many times it has it."""
    ledger = Path(f"{thread()}.ledger")
    with ledger.open("a") as file:
        file.write(f"{what} {os.getpid()} {time.time()}\n")
    return sum(line.split()[0] == what for line in ledger.read_text().splitlines())


def is_open(gate):
    return Path(f"{thread()}.{gate}").exists()


def step(name):
    """A node that does what the input's `do` lists for it, as in "b:hold"."""

    def node(state):
        count, result = note(name), name
        for action in (word[2:] for word in state.get("do", ()) if word.startswith(f"{name}:")):
            match action:
                case "hold":
                    while not is_open("go"):
                        time.sleep(0.02)
                case "ask":
                    result = interrupt(f"{name}?")
                case "fail" if not is_open("fixed"):
                    raise ValueError("no such order")
                case "flake" if count == 1:
                    raise ConnectionError("try later")
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "exit":
                    sys.exit(3)
                case "grow":
                    result = os.urandom(2 << 20).hex()
                case "receipt":
                    result = Receipt(7)
                case "config":
                    result = get_config()["configurable"]["model"]
        return {"log": [result]}

    return node


def chain(**policies):
    builder = StateGraph(State)
    for before, name in zip([START, "a", "b"], "abc", strict=True):
        builder.add_node(name, step(name), **policies).add_edge(before, name)
    return builder


graph = chain()
gated = chain().compile(interrupt_before=["c"])
patient = chain(retry_policy=RetryPolicy(initial_interval=14, jitter=False))
unserved = chain()


async def nap(state):
    await asyncio.sleep(0)
    return {"log": [id(asyncio.get_running_loop())]}


class Output(TypedDict):
    log: list


awaited = StateGraph(State, output_schema=Output).add_node(nap).add_edge(START, "nap")


@entrypoint()
def double(number):
    return 2 * number


STEPS = 6


@effect
def charge(number):
    receipt = os.urandom(6).hex()
    note(f"effect:{number}:{receipt}:{idempotency_key()}")
    time.sleep(0.1)
    return receipt


def work(state):
    number, visit = len(state["log"]), os.urandom(6).hex()
    note(f"task:{number}:{visit}:")
    receipt = charge(number)
    time.sleep(0.1)
    return {"log": [[number, visit, receipt]]}


orders = StateGraph(State).add_node(work).add_edge(START, "work")
orders.add_conditional_edges("work", lambda state: "work" if len(state["log"]) <= STEPS else END)
