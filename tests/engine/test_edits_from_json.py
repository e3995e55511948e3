"""An edit that comes as JSON is given the types that the state declares."""

import operator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.messages import AnyMessage, HumanMessage
from pydantic import BaseModel, Field

from retoma import START, StateGraph
from retoma.errors import InvalidUpdateError
from retoma.graph._from_json import typed_update
from retoma.graph._inside import plan_of


class Item(BaseModel):
    price: Decimal = Field(alias="Price", ge=0)


@dataclass
class Slot:
    day: date


class Row(TypedDict):
    total: Decimal


class State(TypedDict):
    rate: float
    item: Item | None
    slots: dict[str, Slot]
    row: Row
    ids: set[int]
    anything: Any
    items: Annotated[list[Item], operator.add]
    pushed: Annotated[list[Decimal], lambda old, new: [*old, new]]
    said: list[AnyMessage]


def typed(key, given, **state):
    graph = StateGraph(State).add_node("a", lambda state: {}).add_edge(START, "a").compile()
    return typed_update(plan_of(graph), {key: given}, state)[key]


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("rate", 1, 1.0),
        ("item", {"__type__": "Item", "price": "1.50"}, Item(Price="1.50")),
        ("item", None, None),
        ("slots", {"a": {"day": "2030-01-02"}}, {"a": Slot(date(2030, 1, 2))}),
        ("row", {"total": "2", "extra": 1}, {"total": Decimal(2), "extra": 1}),
        ("ids", [1], {1}),
        ("anything", {"n": [1.0, "2"]}, {"n": [1.0, "2"]}),
        ("items", [{"Price": 3}], [Item(Price=3)]),
        ("items", {"__overwrite__": [{"price": 3}]}, {"__overwrite__": [Item(Price=3)]}),
        ("pushed", "4", Decimal(4)),
        ("said", [{"role": "user", "content": "hi", "id": "1"}], [HumanMessage("hi", id="1")]),
    ],
)
def test_a_value_takes_its_declared_type(key, given, expected):
    assert repr(typed(key, given)) == repr(expected)


def test_with_no_declared_type_what_was_shown_keeps_the_type_that_it_had():
    old = {"fee": Decimal("0.1"), "item": Item(Price=1)}
    given = {"fee": "0.1", "item": {"__type__": "Item", "price": "2"}}
    assert typed("anything", given, anything=old) == {"fee": Decimal("0.1"), "item": Item(Price=2)}


@pytest.mark.parametrize(
    ("key", "given", "why"),
    [
        ("item", {"price": -1}, "`item.price` does not fit"),
        ("item", {"price": 1, "prize": 2}, "has no field 'prize'"),
        ("items", [{"price": "x"}], r"`items\[0\].price` does not fit"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_its_path(key, given, why):
    with pytest.raises(InvalidUpdateError, match=why):
        typed(key, given)
