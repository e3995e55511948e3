"""The graphs that the server's tests serve. They talk to a test through files in the server's folder."""

import asyncio
import operator
import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from retoma import START, Budget, StateGraph
from retoma.config import get_stream_writer
from retoma.func import entrypoint, task
from retoma.runtime import Runtime
from retoma.types import interrupt


class State(TypedDict, total=False):
    name: str
    log: Annotated[list, operator.add]


class Lethal(TypedDict):
    name: Annotated[str, lambda old, new: os.kill(os.getpid(), signal.SIGKILL)]


@dataclass
class Manner:
    tone: str


def mark(state, what):
    with Path("marks").open("a") as marks:
        marks.write(f"{state.get('name')} {what}\n")


def step(name):
    def node(state):
        mark(state, name)
        get_stream_writer()(f"in {name}")
        return {"log": [name]}

    return node


def chain(*names, **special):
    builder = StateGraph(State)
    for before, name in zip((START, *names), names, strict=False):
        builder.add_node(name, special.get(name) or step(name)).add_edge(before, name)
    return builder


async def wait(state):
    """Until the test makes the file NAME.go."""
    mark(state, "wait")
    while not Path(f"{state['name']}.go").exists():
        await asyncio.sleep(0.05)
    return {"log": ["wait"]}


def ask(state):
    answer = interrupt("Send it?")
    mark(state, f"acted on {answer}")
    return {"log": [answer]}


def flake(state):
    if not Path(f"{state['name']}.go").exists():
        raise ValueError("not yet")
    return {"log": ["flake"]}


async def die(state):
    while not Path(f"{state['name']}.go").exists():
        await asyncio.sleep(0.05)
    mark(state, "die")
    os.kill(os.getpid(), signal.SIGKILL)


def peek(state, config, runtime: Runtime):
    given = {**config["configurable"], **(runtime.context or {})}
    if state.get("name") == "leak":
        raise ValueError(f"Refused {given['api_key']} and {given['password']}")
    return {"log": [given.get("tone"), len(given.get("api_key", "")), len(given.get("password", ""))]}


def speak(state, runtime: Runtime):
    return {"log": [runtime.context.tone]}


@task
def double(number: int) -> int:
    return 2 * number


@entrypoint()
def functional(number: int) -> int:
    return double(double(number).result()).result()


@entrypoint()
async def talkative(state: dict) -> None:
    get_stream_writer()("waiting")
    await wait(state)
    get_stream_writer()("released")


def chat():
    from langchain_core.language_models import GenericFakeChatModel

    from retoma.graph import MessagesState

    def reply(state):
        return {"messages": [GenericFakeChatModel(messages=iter(["hello there"])).invoke(state["messages"])]}

    return StateGraph(MessagesState).add_node(reply).add_edge(START, "reply")


plain = chain("a", "b")
gated = chain("a", "b", "wait", "c", wait=wait)
approval = chain("a", "ask", "b", ask=ask)
gated_approval = chain("ask", "wait", "again", ask=ask, wait=wait, again=ask)
flaky = chain("a", "flake", flake=flake)
killer = chain("die", die=die)
early_killer = StateGraph(Lethal).add_node("a", step("a")).add_edge(START, "a")
configured = chain("peek", peek=peek)
gated_configured = chain("wait", "peek", wait=wait, peek=peek)
asking_configured = chain("ask", "peek", "again", "look", ask=ask, peek=peek, again=ask, look=peek)
budgeted = chain("a", "b", "c").compile(budget=Budget(steps=1, tokens=7))
nested = chain("a", "inner", inner=chain("ask", ask=ask).compile())
typed = StateGraph(State, context_schema=Manner).add_node(speak).add_edge(START, "speak")
fanned = StateGraph(State).add_node("a", step("a")).add_node("ask", ask).add_node("too", ask)
fanned.add_edge(START, "a").add_edge(START, "ask").add_edge(START, "too")
