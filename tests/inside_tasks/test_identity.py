"""Which calls count as the same one when their node restarts."""

import asyncio
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, TypedDict

import pytest
from support.driving import config
from support.placing import GO, chain

from retoma import effect
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.func import task
from retoma.graph import START, StateGraph
from retoma.managed import RemainingSteps
from retoma.types import Command, interrupt

YES = Command(resume="yes")


def done(value):
    return value.result() if hasattr(value, "result") else value


def pause_and_resume(drive, app, input=GO):
    drive.invoke(app, input, config())
    return drive.invoke(app, YES, config())["out"]


@pytest.fixture(params=[effect, task], ids=["effect", "task"])
def recorded(request):
    return request.param


def test_a_method_that_changes_its_object_is_not_repeated(drive, recorded):
    @dataclass
    class Client:
        calls: int = 0

        @recorded
        def send(self, text):
            self.calls += 1
            return self.calls

    client = Client()

    def node(state):
        return {"out": (done(client.send("a")), interrupt("?"))}

    assert pause_and_resume(drive, chain(node).compile(InMemorySaver())) == (1, "yes")
    assert client.calls == 1


@pytest.mark.parametrize("frozen", [True, False])
def test_objects_whose_calls_come_in_another_order_keep_their_own_results(frozen):
    @dataclass(frozen=frozen)
    class Account:
        name: str

        @effect
        async def balance(self):
            return self.name

    names = ["a", "b"]

    async def node(state):
        calls = [Account(name).balance() for name in names]
        found = dict(
            zip(
                names, [await call for call in calls] if frozen else await asyncio.gather(*calls), strict=True
            )
        )
        names.reverse()
        interrupt("?")
        return {"out": found}

    app = chain(node).compile(InMemorySaver())
    asyncio.run(app.ainvoke(GO, config()))
    assert asyncio.run(app.ainvoke(YES, config()))["out"] == {"a": "a", "b": "b"}


def test_remaining_steps_the_config_and_the_runtime_do_not_make_a_call_new(drive, recorded):
    class State(TypedDict):
        out: Any
        remaining_steps: RemainingSteps

    seen = []

    @recorded
    def act(state, settings, *, surroundings):
        seen.append(state["remaining_steps"])

    def node(state, config, runtime):
        done(act(state, config, surroundings=runtime))
        return {"out": (interrupt("?"), state["remaining_steps"])}

    builder = StateGraph(State).add_sequence([("first", lambda state: None), node]).add_edge(START, "first")
    _, remaining = pause_and_resume(drive, builder.compile(InMemorySaver()))
    assert len(seen) == 1 and seen != [remaining]


def test_lambdas_and_partials_do_not_take_each_others_results(drive):
    order = [
        ("upper", lambda: "a".upper()),
        ("title", lambda: "b c".title()),
        ("one", partial(str, 1)),
        ("two", partial(str, 2)),
    ]

    def node(state):
        found = {name: effect(fn)() for name, fn in order}
        order.reverse()
        interrupt("?")
        return {"out": found}

    found = pause_and_resume(drive, chain(node).compile(InMemorySaver()))
    assert found == {"upper": "A", "title": "B C", "one": "1", "two": "2"}


def test_arguments_that_drift_are_warned_about(drive, place, recorded, monkeypatch):
    monkeypatch.setattr("retoma._running.order.PATIENCE_SECONDS", 0.05)  # the old call is waited for in vain
    clock = count()

    @recorded
    def stamp(now):
        return now

    def node(state):
        return {"out": (done(stamp(next(clock))), interrupt("?"))}

    with pytest.warns(RetomaWarning, match="Node 'node' restarted and called 'stamp' with other arguments"):
        assert pause_and_resume(drive, place(node, InMemorySaver())) == (1, "yes")


def returning(name, calls, checkpointer=None):
    def node(state):
        calls.append(name)
        return {"out": name}

    return StateGraph(dict).add_node(name, node).add_edge(START, name).compile(checkpointer)


def test_a_subgraph_that_keeps_nothing_leaves_the_record_of_the_next_alone(drive):
    calls = []
    forgetful, keeping = returning("forgetful", calls, False), returning("keeping", calls)

    def node(state):
        return {"out": (forgetful.invoke({})["out"], keeping.invoke({})["out"], interrupt("?"))}

    assert pause_and_resume(drive, chain(node).compile(InMemorySaver())) == ("forgetful", "keeping", "yes")
    assert calls == ["forgetful", "keeping", "forgetful"]


def test_a_subgraph_does_not_take_the_result_of_an_unrelated_one(drive):
    graphs = [returning(name, []) for name in ("second", "first")]

    def node(state):
        return {"out": (graphs.pop().invoke({})["out"], interrupt("?"))}

    assert pause_and_resume(drive, chain(node).compile(InMemorySaver())) == ("second", "yes")


def test_subgraphs_that_keep_nothing_find_their_effects_in_any_order():
    calls, inputs = [], ["a", "b"]

    @effect
    def act(text):
        calls.append(text)

    def inside(state):
        act(state["out"])

    inner = chain(inside).compile(False)

    async def node(state):
        await asyncio.gather(*(inner.ainvoke({"out": text}) for text in inputs))
        inputs.reverse()
        interrupt("?")

    app = chain(node).compile(InMemorySaver())
    for input in (GO, YES):
        asyncio.run(app.ainvoke(input, config()))
    assert sorted(calls) == ["a", "b"]
