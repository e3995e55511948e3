"""A project for LangGraph's server. It talks to a check through files, as `Server` expects."""

import asyncio
import operator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict, get_args, get_origin

from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk.runtime import ServerRuntime


class State(TypedDict, total=False):
    name: str
    log: Annotated[list, operator.add]
    seen: dict


@dataclass
class Context:
    model: str = "default"
    tone: str = "plain"


def mark(name, what):
    with Path("marks").open("a") as marks:
        marks.write(f"{name} {what}\n")


def chain(**nodes):
    builder = StateGraph(State, context_schema=Context)
    for before, name in zip((START, *nodes), nodes, strict=False):
        builder.add_node(name, nodes[name]).add_edge(before, name)
    return builder.compile()


def says(word):
    return lambda state: {"log": [word]}


def look(state, config, runtime):
    names = ("model", "other", "run_id", "assistant_id", "graph_id")
    seen = {name: config["configurable"].get(name) for name in names}
    return {"seen": {**seen, "context": vars(runtime.context)}}


async def wait(state):
    """Until the check makes the file NAME.go."""
    mark(state["name"], "wait")
    while not Path(f"{state['name']}.go").exists():
        await asyncio.sleep(0.02)
    return {"log": ["wait"]}


@task
def charge(name):
    mark(name, "charged")


def pay(state):
    charge(state["name"]).result()
    return {"log": ["pay"]}


echo = chain(first=says("first"), second=says("second"))
looks = chain(look=look)
asks = chain(ask=lambda state: {"log": [interrupt("Send it?")]}, wait=wait)
gated = chain(first=says("first"), wait=wait)
pays = chain(pay=pay, wait=wait)
nested = chain(outer=chain(inner=echo))


def made(config):
    word = config["configurable"]["word"]
    if word == "bad":
        raise ValueError("no such word")
    return chain(**{word: says(word)})


@asynccontextmanager
async def managed(config, runtime):
    assert isinstance(runtime, tuple(map(get_origin, get_args(ServerRuntime.__value__))))
    name = config["configurable"].get("thread_id")
    mark(name, f"opened for {runtime.access_context}")
    yield chain(work=lambda state: mark(name, f"ran {runtime.context.model}"))
    mark(name, "closed")
