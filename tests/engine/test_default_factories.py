"""A default factory runs once for a thread."""

import dataclasses
import itertools
import operator
import threading
import uuid
from typing import Annotated, Any

import pydantic
import pytest
from pydantic import BaseModel, Field
from support.driving import config
from support.small_graphs import Logged, chain, side_by_side

from retoma import END, START, Command
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.types import interrupt

Log = Annotated[list, operator.add]


@pytest.fixture(params=["model", "dataclass", "pydantic dataclass"])
def order(request):
    """A state whose `number` counts the calls of its factory."""
    tick = itertools.count(1).__next__
    if request.param == "model":

        class Order(BaseModel):
            number: int = Field(default_factory=lambda: tick())
            tags: list = Field(default_factory=list)
            log: Log = Field(default_factory=list)

        return Order

    class Order:
        number: int = dataclasses.field(default_factory=lambda: tick())
        tags: list = dataclasses.field(default_factory=list)
        log: Log = dataclasses.field(default_factory=list)

    return (dataclasses if request.param == "dataclass" else pydantic.dataclasses).dataclass(Order)


def note(state):
    return {"log": [state.number]}


def test_nodes_routers_restarts_and_later_runs_see_one_value(order, drive, saver):
    seen = []
    graph = side_by_side(order, a=note, b=lambda state: interrupt(state.number) and note(state))
    for source in (START, "a"):
        graph.add_conditional_edges(source, lambda state: seen.append(state.number) or END)
    app = graph.compile(saver)
    assert drive.invoke(app, {}, config())["__interrupt__"][0].value == 1
    assert drive.invoke(app, Command(resume=True), config()) == {"number": 1, "log": [1, 1]}
    assert drive.invoke(app, {}, config())["log"] == [1, 1, 1]
    assert set(seen) == {1}
    assert drive.invoke(app, {}, config("other"))["number"] == 2


def test_without_a_checkpointer_it_runs_once_and_not_for_a_key_that_is_given(order, drive):
    app = chain(order, a=note, b=note).compile()
    assert drive.invoke(app, {"number": 7})["log"] == [7, 7]
    assert drive.invoke(app, {})["log"] == [1, 1]
    assert drive.invoke(app, order())["log"] == [2, 2]


def test_on_a_thread_that_an_edit_begins(order, drive):
    app = chain(order, a=note, b=note, c=note).compile(InMemorySaver())
    drive.update(app, config(), {"log": [0]}, "a")
    assert drive.invoke(app, None, config())["log"] == [0, 1, 1]


def test_for_a_field_that_a_deploy_added(order, drive):
    saver = InMemorySaver()
    drive.invoke(chain(Logged, a=lambda _: interrupt("?")).compile(saver), {}, config())
    app = chain(order, a=lambda state: interrupt("?") and interrupt(state.number) and note(state)).compile(
        saver
    )
    assert drive.invoke(app, Command(resume=1), config())["__interrupt__"][0].value == 1
    assert drive.invoke(app, Command(resume=1), config())["log"] == [1]


def test_factories_that_take_the_validated_data(drive):
    class State(BaseModel):
        user: Annotated[str, pydantic.AfterValidator(str.lower)]
        token: str = Field(default_factory=lambda: uuid.uuid4().hex)
        number: str = Field(default_factory=lambda data: f"{data['user']} {data['token']} {uuid.uuid4()}")
        log: Log = Field(default_factory=lambda data: [data["user"]])

    app = chain(State, a=note, b=note).compile(InMemorySaver())
    result = drive.invoke(app, {"user": "ANN", "log": ["in"]}, config())
    assert result["number"].startswith(f"ann {result['token']} ")
    assert result["log"] == ["ann", "in", result["number"], result["number"]]
    assert drive.state(app, config()).values == result


def test_in_a_nodes_own_schema_that_needs_what_an_earlier_node_writes(drive):
    class Private(BaseModel):
        value: str
        number: str = Field(default_factory=lambda data: data["value"] + uuid.uuid4().hex)

    graph = chain(Logged, a=lambda _: {"value": "v"}).add_edge("a", "b").add_edge("b", "c")
    graph.add_node("b", note, input_schema=Private).add_node("c", note, input_schema=Private)
    result = drive.invoke(graph.compile(InMemorySaver()), {}, config())
    assert result == {"value": "v", "log": [result["log"][0]] * 2}


@pytest.mark.parametrize(("hint", "factory"), [(Any, lambda: threading.Lock()), (str, uuid.uuid4)])
def test_a_default_that_cannot_be_kept_is_warned_of_and_stops_nothing(hint, factory, drive):
    state = pydantic.create_model("State", odd=(hint, Field(default_factory=factory)), n=(int, 0))
    app = chain(state, a=lambda _: {"n": 1}).compile(InMemorySaver())
    with pytest.warns(RetomaWarning, match="'odd' runs anew"):
        assert drive.invoke(app, {}, config()) == {"n": 1}
