"""The graphs under test. Each is written once, and built from retoma's modules or from LangGraph's."""

from __future__ import annotations

import importlib
import operator
import random
from collections.abc import Callable, Iterable
from typing import Annotated, Any, TypedDict

from bench.trial import Trial


class Counter(TypedDict):
    n: int


class Log(TypedDict):
    n: int
    items: Annotated[list[Any], operator.add]


def config(thread: object = "t") -> dict[str, Any]:
    return {"configurable": {"thread_id": str(thread)}, "recursion_limit": 100_000}


def kilobyte(seed: int) -> str:
    """Text that differs for each seed, so that nothing is gained by storing equal values once."""
    return random.Random(seed).randbytes(512).hex()


# A node's parameter is left as `Any`: both libraries take a state class there as the node's input schema.
def bump(state: Any) -> Any:
    return {"n": state["n"] + 1}


async def abump(state: Any) -> Any:
    return {"n": state["n"] + 1}


def say(state: Any) -> Any:
    return {"n": state["n"] + 1, "items": [kilobyte(state["n"])]}


def collect(state: Any) -> Any:
    return {"items": [state["n"]]}


async def acollect(state: Any) -> Any:
    return {"items": [state["n"]]}


def module(trial: Trial, name: str) -> Any:
    return importlib.import_module(f"{trial.package}.{name}")


def memory(trial: Trial) -> Any:
    return module(trial, "checkpoint.memory").InMemorySaver() if trial.journaled else None


def sqlite(trial: Trial) -> Any:
    return module(trial, "checkpoint.sqlite").SqliteSaver.from_conn_string(trial.database)


def async_sqlite(trial: Trial) -> Any:
    return module(trial, "checkpoint.sqlite.aio").AsyncSqliteSaver.from_conn_string(trial.database)


def line(trial: Trial, nodes: Iterable[Any]) -> Any:
    graph = module(trial, "graph")
    builder, previous = graph.StateGraph(Counter), graph.START
    for index, node in enumerate(nodes):
        builder.add_node(f"n{index}", node)
        builder.add_edge(previous, f"n{index}")
        previous = f"n{index}"
    return builder


def cycle(trial: Trial, schema: Any, node: Callable[[Any], Any], steps: int) -> Any:
    graph = module(trial, "graph")
    builder = graph.StateGraph(schema)
    builder.add_node("work", node)
    builder.add_edge(graph.START, "work")
    builder.add_conditional_edges("work", lambda state: "work" if state["n"] < steps else graph.END)
    return builder


def spread(trial: Trial, node: Callable[[Any], Any]) -> Any:
    graph, send = module(trial, "graph"), module(trial, "types").Send
    builder = graph.StateGraph(Log)
    builder.add_node("work", node)
    builder.add_conditional_edges(graph.START, lambda _: [send("work", {"n": n}) for n in range(trial.size)])
    return builder


def agent(trial: Trial) -> Any:
    """A scripted model that calls a tool on each of `trial.size` turns, and then answers."""
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool

    @tool
    def search(page: int) -> str:
        """Fetch a page of results."""
        return kilobyte(page)

    def model(state: Any) -> Any:
        turn = len(state["messages"]) // 2
        if turn == trial.size:
            return {"messages": [AIMessage("Found it.")]}
        call = {"name": "search", "args": {"page": turn}, "id": f"call_{turn}"}
        return {"messages": [AIMessage(f"I will read page {turn}.", tool_calls=[call])]}

    graph, prebuilt = module(trial, "graph"), module(trial, "prebuilt")
    builder = graph.StateGraph(graph.MessagesState)
    builder.add_node("model", model)
    builder.add_node("tools", prebuilt.ToolNode([search]))
    builder.add_edge(graph.START, "model")
    builder.add_conditional_edges("model", prebuilt.tools_condition)
    builder.add_edge("tools", "model")
    return builder


def run_agent(trial: Trial, app: Any) -> None:
    messages = app.invoke({"messages": [("user", "Find it.")]}, config(), durability="sync")["messages"]
    assert len(messages) == 2 * trial.size + 2
    assert messages[-2].content == kilobyte(trial.size - 1)
