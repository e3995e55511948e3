"""How long the inspector takes to show something large in Chromium, from a server that has not read it."""

from __future__ import annotations

import asyncio
import operator
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib import import_module
from typing import Annotated, Any, TypedDict

from bench.serving import retoma_serve
from bench.trial import Figures, Trial

NEEDS = ("playwright", "chromium", "fastapi", "langgraph_sdk", "langchain_core")
ALLOWED = {"time to open": 1.0}
_REALLY_RUN = 500  # of a list's threads
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
_REPLY = "Here is **what I found**:\n\n- The order left on Monday.\n- It should arrive in `2` days.\n"


class State(TypedDict):
    n: int
    log: Annotated[list[str], operator.add]


def allowed(trial: Trial) -> Figures:
    return ALLOWED


def long_run(trial: Trial) -> Figures:
    from retoma import END, START, StateGraph, open_checkpointer

    def count(state: State) -> dict[str, Any]:
        return {"n": state["n"] + 1, "log": [f"This is line {state['n']}."]}

    graph = StateGraph(State).add_node(count).add_edge(START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state["n"] < trial.size else END)
    with open_checkpointer(trial.database) as saver:
        graph.compile(saver).invoke({"n": 0}, {**_on("long"), "recursion_limit": trial.size + 1})
    return _open_thread(trial, "long", ".row", ".node")


def long_chat(trial: Trial) -> Figures:
    """Each turn is a run of its own, with a journaled call of a model."""
    from langchain_core.language_models import FakeListChatModel

    from retoma import START, StateGraph, open_checkpointer
    from retoma.graph import MessagesState
    from retoma.models import durable

    model = durable(FakeListChatModel(responses=[_REPLY]))
    graph = StateGraph(MessagesState).add_edge(START, "reply")
    graph.add_node("reply", lambda state: {"messages": [model.invoke(state["messages"])]})
    with open_checkpointer(trial.database) as saver:
        app = graph.compile(saver)
        for turn in range(trial.size // 2):
            app.invoke({"messages": [("user", f"Where is order {turn}?")]}, _on("chat"))
    return _open_thread(trial, "chat", ".markdown", ".node")


def many_threads(trial: Trial) -> Figures:
    """The whole page, from an empty cache, with its list and its inbox."""
    asyncio.run(_fill(trial))
    with _page(trial) as (page, url):
        return _time_to_open(page, url, ".threads a", ".card")


async def _fill(trial: Trial) -> None:
    from retoma import START, StateGraph, interrupt, open_checkpointer

    async def work(state: State) -> dict[str, Any]:
        return {"log": [interrupt("Send it?") if state["n"] % 10 == 0 else "sent"]}

    with open_checkpointer(trial.database) as saver:
        app = StateGraph(State).add_node(work).add_edge(START, "work").compile(saver)
        real = min(trial.size, _REALLY_RUN)
        await asyncio.gather(*(app.ainvoke({"n": n}, _on(f"thread-{n}")) for n in range(real)))
    _copy_threads(trial, real)


def _copy_threads(trial: Trial, real: int) -> None:
    """The rest are copies of those, row for row, each a little older than the last."""
    from retoma.checkpoint._sql import SEQ_BITS

    with closing(sqlite3.connect(trial.database)) as database, database:
        for shift in range(real, trial.size, real):
            given = {"shift": shift, "last": min(real, trial.size - shift)}
            database.execute(
                "INSERT INTO retoma_threads (number, id, salt, status, seq, created, updated, epoch) "
                "SELECT number + :shift, id || '-' || :shift, salt, status, seq, created - :shift * 1000, "
                "updated - :shift * 1000, epoch FROM retoma_threads WHERE number <= :last",
                given,
            )
            database.execute(
                f"INSERT INTO retoma_records SELECT place + (:shift << {SEQ_BITS}), data FROM retoma_records "
                f"WHERE place < (:last + 1) << {SEQ_BITS}",
                given,
            )


def _on(thread: str) -> dict[str, Any]:
    return {"configurable": {"thread_id": thread}}


@contextmanager
def _page(trial: Trial) -> Iterator[tuple[Any, str]]:
    playwright = import_module("playwright.sync_api")
    with retoma_serve(trial) as server, playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        yield browser.new_page(), server.url


def _open_thread(trial: Trial, thread: str, *selectors: str) -> Figures:
    """As by a click in the list."""
    with _page(trial) as (page, url):
        _time_to_open(page, url, ".threads a")
        return _time_to_open(page, f"{url}/#thread={thread}", *selectors)


def _time_to_open(page: Any, url: str, *selectors: str) -> Figures:
    start = time.perf_counter()
    page.goto(url, wait_until="commit")
    page.wait_for_function("(all) => all.every((one) => document.querySelector(one))", arg=selectors)
    return {"time to open": time.perf_counter() - start}
