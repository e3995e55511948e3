"""Reducers, channels and managed values behind `type X = ...` and `NewType`."""

import dataclasses
import operator
from typing import Annotated, NewType, NotRequired, Required, TypedDict, TypeVar

import pydantic
import pytest
from typing_extensions import TypeAliasType

from retoma.channels import Topic
from retoma.errors import RetomaWarning
from retoma.graph import START, StateGraph
from retoma.managed import RemainingSteps

T, U = TypeVar("T"), TypeVar("U")
Log = TypeAliasType("Log", Annotated[list, operator.add])
Added = TypeAliasType("Added", Annotated[T, operator.add], type_params=(T,))
Second = TypeAliasType("Second", Added[U], type_params=(T, U))
Same = TypeAliasType("Same", T, type_params=(T,))
Words = TypeAliasType("Words", list[str])
HINTS = [
    Log,
    Added[list[str]],
    Added[Words],
    Second[int, list],
    Same[Same[Log]],
    TypeAliasType("Nested", Log),
    Annotated[Log, "a note"],
    Annotated[Words, operator.add],
    NewType("Diary", Log),
    Annotated[NewType("Lines", list), operator.add],
]


def typed_dict(hint):
    return TypedDict("State", {"key": hint})


def required(hint):
    return typed_dict(Required[hint])


def not_required(hint):
    return typed_dict(Annotated[NotRequired[hint], "a note"])


def dataclass(hint):
    return dataclasses.make_dataclass("State", [("key", hint)])


def model(hint):
    return pydantic.create_model("State", key=(hint, ...))


each_kind = pytest.mark.parametrize("kind", [typed_dict, required, not_required, dataclass, model])


def run(schema, write, input):
    """What the node found under the key, and the output."""
    seen = []

    def node(state):
        seen.append(state["key"] if isinstance(state, dict) else state.key)
        return write

    app = StateGraph(schema).add_node(node).add_edge(START, "node").compile()
    output = app.invoke(input, {"recursion_limit": 7})
    return seen[0], output


@each_kind
@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_a_reducer_is_used_and_starts_empty(kind, hint):
    assert run(kind(hint), {"key": ["b"]}, {"key": ["a"]}) == (["a"], {"key": ["a", "b"]})
    assert run(kind(hint), {"key": ["b"]}, {}) == ([], {"key": ["b"]})


@each_kind
def test_a_managed_value_is_given(kind):
    named = TypeAliasType("named", RemainingSteps)
    assert run(kind(named), None, {}) == run(kind(RemainingSteps), None, {})


def test_a_channel_is_used():
    named = TypeAliasType("named", Annotated[list, Topic(str, accumulate=True)])
    assert run(typed_dict(named), {"key": "b"}, {"key": "a"})[1] == {"key": ["a", "b"]}


def test_a_value_in_quotes_is_looked_up():
    named = TypeAliasType("named", "Annotated[list[T], operator.add]", type_params=(T,))
    assert run(typed_dict(named[str]), {"key": ["b"]}, {"key": ["a"]})[1] == {"key": ["a", "b"]}


def test_the_outer_reducer_wins():
    hint = Annotated[Log, lambda value, write: write + value]
    assert run(typed_dict(hint), {"key": ["b"]}, {"key": ["a"]})[1] == {"key": ["b", "a"]}


def test_a_named_number_starts_from_its_first_write():
    hint = Annotated[NewType("Price", int), min]
    assert run(typed_dict(hint), {"key": 7}, {"key": 5})[1] == {"key": 5}


def test_a_callable_that_cannot_be_a_reducer_is_reported():
    named = TypeAliasType("named", Annotated[int, abs])
    with pytest.warns(RetomaWarning, match="not used as a reducer"):
        assert run(typed_dict(named), {"key": 7}, {"key": 5})[1] == {"key": 7}
