"""New input on an unfinished step comes on top of the work that had finished."""

import operator
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.small_graphs import Logged, chain, fails_once, says, side_by_side

from retoma import END, START, Command, effect
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import InvalidUpdateError, RetomaWarning, StrictModeError
from retoma.types import interrupt


class Killed(BaseException):
    pass


def once(stop):
    """A node that stops the first time, and then does nothing."""
    stops = [stop]
    return lambda state: stops.pop()() if stops else None


def fail():
    raise ConnectionError("down")


def halt():
    raise Killed


@pytest.mark.parametrize("stop", [fail, halt, lambda: interrupt("?")], ids=["failed", "stopped", "paused"])
def test_a_finished_siblings_writes_come_before_the_input(stop, drive, saver):
    app = side_by_side(a=says("a"), b=once(stop)).compile(saver)
    try:
        drive.invoke(app, {"log": ["first"]}, config(max_concurrency=1))
    except (ConnectionError, Killed):
        assert drive.state(app, config()).next == ("b",)
    with pytest.warns(RetomaWarning, match="pending tasks: 'b'.*'a' are kept"):
        result = drive.invoke(app, {"log": ["second"]}, config())
    assert result == drive.state(app, config()).values == {"log": ["first", "a", "second", "a"]}


def test_they_outlive_a_crash(drive):
    def crash():
        saver.copy_thread("t", "crashed")  # the journal as a kill would leave it now

    saver = InMemorySaver()
    app = side_by_side(a=says("a"), b=once(crash)).compile(saver)
    drive.invoke(app, {}, config(max_concurrency=1))
    with pytest.warns(RetomaWarning, match="'a' are kept"):
        assert drive.invoke(app, {"log": ["new"]}, config("crashed")) == {"log": ["a", "new", "a"]}


def test_a_node_whose_router_failed_keeps_its_writes(drive, saver):
    app = chain(a=says("a")).add_conditional_edges("a", fails_once(lambda _: END)).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config())
    with pytest.warns(RetomaWarning, match="'a' are kept"):
        assert drive.invoke(app, {"log": ["new"]}, config()) == {"log": ["a", "new", "a"]}


def test_input_that_resembles_the_stored_value_is_stored_exactly(drive):
    base = [f"line {n}" for n in range(100)]
    app = side_by_side(a=once(lambda: {"value": ["a", *base]}), b=once(fail)).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        drive.invoke(app, {"value": base}, config())
    with pytest.warns(RetomaWarning):
        drive.invoke(app, {"value": [*base, "new"]}, config())
    assert drive.state(app, config()).values["value"] == [*base, "new"]


def test_a_persistent_subgraph_keeps_its_finished_writes(drive, saver):
    inner = side_by_side(a=says("a"), b=once(fail)).compile(checkpointer=True)
    app = chain(call=lambda _: {"value": inner.invoke({"log": ["in"]})["log"]}).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config())
    with pytest.warns(RetomaWarning):
        assert drive.invoke(app, {}, config())["value"] == ["in", "a", "in", "a"]


def test_a_persistent_subgraph_keeps_the_writes_beside_a_handoff(drive):
    inner = side_by_side(a=says("a"), b=once(lambda: Command(graph=Command.PARENT, update={"value": 1})))
    inner = inner.compile(checkpointer=True)
    app = chain(call=lambda _: {"value": inner.invoke({"log": []})["log"]}).compile(InMemorySaver())
    drive.invoke(app, {}, config())
    assert drive.invoke(app, {}, config())["value"] == ["a", "a"]


def test_a_conflict_is_said_and_costs_neither_the_input_nor_other_keys(drive):
    writers = {name: once(lambda name=name: {"value": name, "log": [name]}) for name in "ab"}
    graph, saver = side_by_side(**writers), InMemorySaver()
    with pytest.raises(InvalidUpdateError):
        drive.invoke(graph.compile(saver), {}, config())
    with pytest.warns(RetomaWarning), pytest.raises(StrictModeError, match="'value'"):
        drive.invoke(graph.compile(saver, strict=True), {"log": ["new"]}, config())
    with pytest.warns(RetomaWarning) as caught:
        result = drive.invoke(graph.compile(saver), {"log": ["new"]}, config())
    assert "'value' that cannot be applied together" in str(caught[-1].message)
    assert result == {"log": ["a", "b", "new"], "value": "b"}


def test_a_write_that_its_reducer_refuses_is_said_and_the_others_are_kept(drive):
    class State(TypedDict):
        log: Annotated[list, operator.iadd]

    app = side_by_side(State, a=says("a"), b=once(lambda: {"log": 1}), c=once(fail)).compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config())
    with pytest.warns(RetomaWarning) as caught:
        assert drive.invoke(app, {"log": ["new"]}, config()) == {"log": ["a", "new", "a"]}
    assert "drops what node 'b' wrote to 'log'" in str(caught[-1].message)


def test_the_writes_of_a_node_that_a_deploy_removed_are_kept(drive):
    saver = InMemorySaver()
    drive.invoke(side_by_side(a=says("a"), b=lambda _: interrupt("?")).compile(saver), {}, config())
    with pytest.warns(RetomaWarning):
        assert drive.invoke(chain(c=says("c")).compile(saver), {}, config()) == {"log": ["a", "c"]}


def test_input_whose_router_failed_is_not_applied_twice_when_it_is_sent_again(drive):
    graph = side_by_side(Logged, a=says("a")).add_conditional_edges(START, fails_once(lambda _: "a"))
    app = graph.compile(InMemorySaver())
    with pytest.raises(ConnectionError):
        drive.invoke(app, {"log": ["in"]}, config())
    with pytest.warns(RetomaWarning, match="__start__"):
        assert drive.invoke(app, {"log": ["in"]}, config()) == {"log": ["in", "a"]}


def test_strict_refuses_input_that_would_drop_a_finished_effect(drive):
    pay = effect(lambda: "receipt", name="pay")
    app = chain(a=lambda _: {"value": (pay(), interrupt("?"))}).compile(InMemorySaver(), strict=True)
    drive.invoke(app, {}, config())
    with pytest.raises(StrictModeError, match="pending tasks: 'a'"):
        drive.invoke(app, {}, config())
    assert drive.invoke(app, Command(resume=1), config())["value"] == ("receipt", 1)
