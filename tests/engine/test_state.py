"""Schemas, reducers and updates."""

import operator
from collections import deque
from dataclasses import dataclass, field
from typing import Annotated, NotRequired, TypedDict

import pydantic
import pytest
from support.driving import config
from support.small_graphs import chain, nodes, says, side_by_side, talkers

from retoma.channels import UntrackedValue
from retoma.errors import InvalidUpdateError, RetomaWarning
from retoma.graph import END, START, StateGraph
from retoma.types import Overwrite


@dataclass
class Record:
    name: str = "nobody"
    log: Annotated[list, operator.add] = field(default_factory=lambda: ["default"])


class Model(pydantic.BaseModel):
    name: str = "nobody"
    log: Annotated[list, operator.add] = ["default"]


@pytest.mark.parametrize("schema", [Record, Model])
def test_nodes_get_an_instance_and_callers_a_dict(schema, drive, saver):
    app = chain(schema, a=lambda s: {"log": [type(s).__name__, s.name]}).compile(saver)
    expected = {"log": ["default", "in", schema.__name__, "nobody"]}
    assert drive.invoke(app, {"log": ["in"]}, config()) == drive.state(app, config()).values == expected


@pytest.mark.parametrize("schema", [Record, Model])
def test_an_instance_as_input_brings_its_defaults_once(schema, drive, saver):
    app = chain(schema, a=says("a")).compile(saver)
    assert drive.invoke(app, schema(name="x"), config()) == {"name": "x", "log": ["default", "a"]}


def test_a_bare_type_is_one_root_value(drive, saver):
    replaced = chain(dict, a=lambda _: {"new": 1}).compile(saver)
    assert drive.invoke(replaced, {"old": 1}, config("dict")) == {"new": 1}
    added = chain(Annotated[list, operator.add], a=lambda s: [len(s)]).compile(saver)
    assert drive.invoke(added, ["x"], config()) == drive.state(added, config()).values == ["x", 1]


def test_input_and_output_schemas_filter_and_a_node_may_add_keys(drive, saver):
    class Question(TypedDict):
        question: str

    class Answer(TypedDict):
        answer: str

    class Both(Question, Answer):
        pass

    class Notes(TypedDict):
        notes: str

    def answer(state: Notes):
        return {"answer": repr(state)}

    graph = StateGraph(Both, input_schema=Question, output_schema=Answer).add_edge(START, "think")
    app = graph.add_sequence([("think", lambda s: {"notes": ",".join(s)}), answer]).compile(saver)
    with pytest.warns(RetomaWarning, match="'answer'.*input schema"):
        result = drive.invoke(app, {"question": "?", "answer": "smuggled"}, config())
    assert result == {"answer": "{'notes': 'question'}"}
    assert drive.state(app, config()).values.keys() == {"question", "notes", "answer"}


def test_starting_values(drive, saver):
    class State(TypedDict):
        total: NotRequired[Annotated[int, operator.add]]
        maybe: Annotated[list | None, operator.add]
        plain: str

    app = chain(State, a=lambda s: {"maybe": sorted(s)}).compile(saver)
    assert drive.invoke(app, {}, config()) == {"total": 0, "maybe": ["total"]}


def test_new_input_goes_through_reducers_on_top_of_the_thread(drive, saver):
    app = chain(a=says("a")).compile(saver)
    drive.invoke(app, {"log": [1], "value": 1}, config())
    assert drive.invoke(app, {"log": [2], "value": None}, config()) == {
        "log": [1, "a", 2, "a"],
        "value": None,
    }
    assert drive.invoke(app, {}, config("other")) == {"log": ["a"]}


def test_a_reducer_runs_once_per_write_even_for_a_router_and_never_to_read_the_past(drive, saver):
    writes, routed = [], []

    def add(old, new):
        writes.append(new)
        return old + new

    class State(TypedDict):
        log: Annotated[list, add]

    graph = chain(State, **talkers("ab")).add_conditional_edges("a", lambda s: routed.append(s["log"]) or END)
    app = graph.compile(saver, interrupt_before=["b"])
    drive.invoke(app, {"log": ["in"]}, config())
    assert drive.invoke(app, None, config()) == drive.history(app, config())[0].values
    assert writes == [["in"], ["a"], ["b"]]
    assert routed == [["in", "a"]]


@dataclass
class Bag:
    items: list = field(default_factory=list)

    def __iadd__(self, more):
        self.items += more
        return self

    def __iter__(self):
        return iter(self.items)


@pytest.mark.parametrize("kind", [list, deque, Bag])
def test_an_in_place_reducer_takes_each_write_once_under_parallel_routers(kind, drive, saver):
    class State(TypedDict):
        log: Annotated[kind, operator.iadd]

    seen, graph = [], side_by_side(State, **talkers("abc"))
    for name in "abc":
        graph.add_conditional_edges(name, lambda s: seen.append(list(s["log"])) or END)
    app = graph.compile(saver)
    assert list(drive.invoke(app, {"log": ["in"]}, config())["log"]) == ["in", "a", "b", "c"]
    assert list(drive.state(app, config()).values["log"]) == ["in", "a", "b", "c"]
    assert sorted(seen) == [["in", "a"], ["in", "b"], ["in", "c"]]


@pytest.mark.parametrize("shape", [chain, side_by_side])
def test_a_write_that_a_reducer_rejects_leaves_nothing_behind(shape, drive, saver):
    class State(TypedDict):
        log: Annotated[list, operator.iadd]
        total: Annotated[int, operator.add]

    amounts = [2, "two"]
    app = shape(State, a=lambda _: None, b=lambda _: {"log": ["b"], "total": amounts.pop()})
    app = app.compile(saver)
    with pytest.raises(TypeError) as caught:
        drive.invoke(app, {}, config())
    assert "'total'" in caught.value.__notes__[0] and "'b'" in caught.value.__notes__[0]
    assert drive.invoke(app, None, config()) == {"log": ["b"], "total": 2}


def test_a_reducer_with_the_wrong_signature_is_refused_at_once():
    class State(TypedDict):
        log: Annotated[list, lambda only: only]

    with pytest.raises(ValueError, match="'log'"):
        StateGraph(State)


def test_overwrite_beats_the_reducer_and_its_siblings(drive, saver):
    app = side_by_side(**talkers("ac"), b=lambda _: {"log": Overwrite(["only"])}).compile(saver)
    assert drive.invoke(app, {"log": [0]}, config()) == drive.state(app, config()).values == {"log": ["only"]}


@pytest.mark.parametrize("update", [{"value": 1}, {"log": Overwrite([])}])
def test_a_conflict_names_the_key_and_both_nodes(update, drive, saver):
    app = side_by_side(left=lambda _: update, right=lambda _: update).compile(saver)
    with pytest.raises(InvalidUpdateError, match=f"'{next(iter(update))}'.*'left', 'right'"):
        drive.invoke(app, {}, config())


def test_a_conflict_is_mended_by_a_reducer_without_repeating_the_nodes(drive, saver):
    class Plain(TypedDict):
        log: list

    calls = []
    with pytest.raises(InvalidUpdateError, match="reducer"):
        drive.invoke(side_by_side(Plain, **talkers("ab", calls)).compile(saver), {"log": [0]}, config())
    mended = side_by_side(**talkers("ab", calls)).compile(saver)
    assert (
        drive.invoke(mended, None, config()) == drive.state(mended, config()).values == {"log": [0, "a", "b"]}
    )
    assert sorted(calls) == ["a", "b"]


def test_a_conflict_is_mended_by_an_edit(drive, saver):
    app = side_by_side(a=lambda _: {"value": 1}, b=lambda _: {"value": 2}).compile(saver)
    with pytest.raises(InvalidUpdateError):
        drive.invoke(app, {}, config())
    drive.update(app, config(), {"value": 3}, "b")
    assert drive.invoke(app, None, config())["value"] == 3


def test_a_key_that_gains_a_reducer_between_runs_is_stored_as_it_is_seen(drive, saver):
    class Old(TypedDict):
        value: int

    class New(Old):
        log: Annotated[list, operator.add]

    drive.invoke(chain(Old, a=lambda _: None).compile(saver, interrupt_before="*"), {"value": 1}, config())
    app = chain(New, a=says("a")).compile(saver)
    assert (
        drive.invoke(app, None, config()) == drive.state(app, config()).values == {"value": 1, "log": ["a"]}
    )


def test_an_unknown_key_warns_once_with_the_nearest(drive, saver):
    app = chain(price=lambda _: {"valeu": 1, "log": [1]}).compile(saver)
    with pytest.warns(RetomaWarning, match=r"'valeu'.*'price'.*'value'") as caught:
        drive.invoke(app, {}, config())
        assert drive.invoke(app, {}, config()) == {"log": [1, 1]}
    assert len(caught) == 1


def test_a_result_that_is_no_update_names_its_node(drive, saver):
    with pytest.raises(InvalidUpdateError, match=r"'oops'.*'a'"):
        drive.invoke(chain(a=lambda _: "oops").compile(saver), {}, config())


def test_an_untracked_value_reaches_nodes_but_not_the_journal(drive, saver):
    class State(TypedDict, total=False):
        client: Annotated[object, UntrackedValue]
        log: Annotated[list, operator.add]

    def look(state):
        return {"log": ["client" in state]}

    client = object()
    graph = nodes(State, a=look, b=look).add_edge(START, "a").add_edge("a", "b")
    app = graph.compile(saver, interrupt_before=["b"])
    assert drive.invoke(app, {"client": client}, config()) == {"client": client, "log": [True]}
    assert drive.invoke(app, None, config()) == {"log": [True, False]}
