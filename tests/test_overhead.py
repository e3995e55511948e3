"""Python calls per step: a measure of overhead that a busy machine cannot move."""

import gc
import importlib
import operator
import sys
import weakref
from typing import Annotated, TypedDict

import pytest
from support.driving import Asyncio, Blocking, config

import retoma
from retoma import END, START, Send, StateGraph
from retoma.checkpoint.memory import InMemorySaver


class Log(TypedDict):
    n: int
    lines: Annotated[list, operator.add]


def work(state):
    return {"n": state["n"] + 1, "lines": [f"{state['n']:0600}"]}


def line(steps):
    return StateGraph(Log).add_sequence([(str(n), work) for n in range(steps)]).add_edge(START, "0")


def loop(steps):
    builder = StateGraph(Log).add_node(work)
    builder.add_conditional_edges("work", lambda s: "work" if s["n"] < steps else END)
    return builder.add_edge(START, "work")


def fan_out(tasks):
    async def work(n):
        return {"lines": [n]}

    async def scatter(state):
        return [Send("work", n) for n in range(tasks)]

    return StateGraph(Log).add_node(work).add_conditional_edges(START, scatter)


def calls(function):
    """Counts the resumption of a generator as a call, as a profiler does."""
    count = 0

    def tally(frame, event, arg):
        nonlocal count
        count += event == "call"

    gc.collect()  # or the finalizers of earlier tests would be counted
    sys.setprofile(tally)
    try:
        function()
    finally:
        sys.setprofile(None)
    return count


def calls_each(shape, open_saver, invoke, size=200):
    """The cost of each further unit of work, without that of starting and ending a run."""
    totals = []
    for units in (size, size, 2 * size):  # the first warms up imports and caches
        app = shape(units).compile(open_saver(len(totals)))
        totals.append(calls(lambda app=app: invoke(app, {"n": 0}, config())))
    return (totals[2] - totals[1]) / size


@pytest.fixture(params=[0, 35], ids=["alone", "with LangChain loaded"])
def surcharge(request, monkeypatch):
    """Once LangChain is loaded, each task builds the config that LangChain's runnables inherit."""
    importlib.import_module("langchain_core.runnables.config")
    if not request.param:
        monkeypatch.setitem(sys.modules, "langchain_core.runnables.config", None)
    return request.param


@pytest.mark.parametrize(
    ("shape", "kind", "most"),
    [
        *[(line, "none", 36), (line, "memory", 78), (line, "sqlite", 114)],
        # A router has a scope of its own, and its node's result is committed before it runs.
        *[(loop, "none", 54), (loop, "memory", 120), (loop, "sqlite", 204)],
    ],
)
def test_calls_per_step(shape, kind, most, surcharge, tmp_path):
    def open_saver(number):
        if kind == "sqlite":
            return retoma.open_checkpointer(tmp_path / f"{number}.db")
        return InMemorySaver() if kind == "memory" else None

    configs = 2 if shape is loop else 1
    assert calls_each(shape, open_saver, Blocking().invoke) <= most + configs * surcharge


def test_calls_per_send_do_not_grow_with_the_fan_out(surcharge):
    narrow, wide = (calls_each(fan_out, lambda _: InMemorySaver(), Asyncio().invoke, n) for n in (1000, 4000))
    assert wide <= 62 + surcharge
    assert wide <= narrow * 1.1


@pytest.mark.parametrize("modes", ["values", ["messages", "values"]], ids=str)
def test_a_runs_state_is_freed_without_the_collector(modes, drive):
    from langchain_core.messages import HumanMessage
    from support.scripted import Scripted, calling

    from retoma.prebuilt import create_react_agent

    def act():
        """Act."""

    def reply_once():
        model = Scripted(replies=[calling("act"), "done"])
        app = create_react_agent(model, [act], checkpointer=InMemorySaver())
        question = HumanMessage("go")
        drive.invoke(app, {"messages": [question]}, config(), stream_mode=modes)
        model.asked.clear()
        return weakref.ref(question)

    gc.disable()
    try:
        assert reply_once()() is None
    finally:
        gc.enable()
