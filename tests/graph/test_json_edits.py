"""An edit that came as JSON is converted where it can be, and a program may still write what it could."""

from decimal import Decimal
from typing import TypedDict

import pytest

from retoma import START, StateGraph
from retoma.errors import InvalidUpdateError
from retoma.graph._inside import edit_from_json


class Order(TypedDict):
    note: str
    price: Decimal


APP = StateGraph(Order).add_node("idle", lambda state: None).add_edge(START, "idle").compile()


def test_another_json_type_is_refused_only_to_a_person():
    assert edit_from_json(APP, {"note": 7, "price": "1.5"}, None) == {"note": 7, "price": Decimal("1.5")}
    with pytest.raises(InvalidUpdateError, match="`note` does not fit"):
        edit_from_json(APP, {"note": 7}, None, exact=True)


def test_what_cannot_be_converted_is_always_refused():
    with pytest.raises(InvalidUpdateError, match="`price` does not fit"):
        edit_from_json(APP, {"price": "dear"}, None)
