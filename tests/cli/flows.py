"""The graphs that the command's tests run. Each test copies this file to its own folder.

Every piece of work adds a line to calls.txt. $FAIL names the piece that raises, and $HOLD the one that
says so on stderr and then waits for its standard input to close.
"""

import asyncio
import operator
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

from retoma import START, Budget, RetryPolicy, Send, StateGraph, effect, interrupt, record_usage
from retoma.checkpoint.memory import InMemorySaver
from retoma.func import entrypoint, task


class State(TypedDict, total=False):
    text: Any
    log: Annotated[list, operator.add]


@dataclass
class Point:
    x: int


def work(name):
    with Path(__file__).with_name("calls.txt").open("a") as calls:
        calls.write(f"{name}\n")
    if os.environ.get("FAIL") == name:
        raise ValueError(f"{name} broke")
    if os.environ.get("HOLD") == name:
        os.write(2, b"holding\n")
        os.read(0, 1)
    return {"log": [name]}


def step(name):
    return lambda state: work(name)


def ask(question):
    return lambda state: {"log": [interrupt(question)]}


def sequence(**nodes):
    return StateGraph(State).add_sequence(list(nodes.items())).add_edge(START, next(iter(nodes)))


chain = sequence(a=step("a"), b=step("b"), c=step("c"))
compiled = chain.compile(checkpointer=InMemorySaver())
gated = chain.compile(interrupt_before=["b"])
nested = sequence(first=step("first"), inner=chain.compile())
approval = sequence(a=step("a"), approve=ask("Pay?"), c=step("c"))
typed = sequence(approve=lambda state: {"log": [interrupt("How many?", response_schema=int)]})
picky = sequence(count=lambda state: {"log": [int(interrupt("How many?"))]})
points = sequence(make=lambda state: {"text": Point(1)}, b=step("b"), use=lambda s: {"text": s["text"].x})
leaving = sequence(a=step("a"), leave=lambda state: sys.exit(0))

two_questions = StateGraph(State).add_node("left", ask("Left?")).add_node("right", ask("Right?"))
two_questions.add_edge(START, "left").add_edge(START, "right")

fan = StateGraph(State).add_node("item", lambda n: work(f"item{n}"))
fan.add_conditional_edges(START, lambda state: [Send("item", n) for n in range(4)])


def fill_the_disk(state):
    if os.environ.get("FAIL") == "disk":
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    return {"text": "x" * 300_000}


bulky = sequence(a=step("a"), fill=fill_the_disk, c=step("c"))


def factory():
    return chain


class Answer(TypedDict):
    log: Annotated[list, operator.add]


narrow = StateGraph(State, output_schema=Answer).add_node("a", step("a")).add_edge(START, "a")


def chatter(state):
    print("from print")
    subprocess.run([sys.executable, "-c", "print('from a child')"], check=True)
    state["log"].append("mutated")


noisy = sequence(a=step("a"), chatter=chatter)


async def slow(state):
    if os.environ.get("HOLD") == "slow":
        os.write(2, b"holding\n")
        await asyncio.Event().wait()
    return work("slow")


asynchronous = sequence(a=step("a"), inner=sequence(slow=slow).compile())


@effect
def charge(name):
    return work(name)


@effect(on_doubt="ask")
def send(name):
    return work(name)


payment = sequence(pay=lambda state: charge("first") and charge("second"))
mail = sequence(mail=lambda state: send("letter"))


@effect(model_call=True)
def model(name):
    record_usage(input_tokens=70, output_tokens=30, usd=0.25)
    return work(name)


costly = sequence(a=lambda state: model("a"), b=lambda state: model("b1") and model("b2"), c=step("c"))
capped = costly.compile(budget=Budget(model_calls=2))


def connect(state, runtime):
    if runtime.execution_info.node_attempt < 3:
        raise ConnectionError("no route")
    return {}


flaky = StateGraph(State).add_node("connect", connect, retry_policy=RetryPolicy(initial_interval=0.001))
flaky.add_edge(START, "connect")


@task
def double(n):
    return 2 * n


@entrypoint()
def workflow(n):
    return {"twice": double(n).result()}


if __name__ == "__main__":
    from retoma import open_checkpointer

    points.compile(open_checkpointer(".retoma/runs.db")).invoke({}, {"configurable": {"thread_id": "script"}})
