"""Reducers behind `type X = ...`."""

import operator
from dataclasses import dataclass
from typing import Annotated, NotRequired, TypedDict

import pytest
from pydantic import BaseModel

from retoma.graph import START, StateGraph

type Log[T] = Annotated[list[T], operator.add]
type Words = Log[str]
type Json = dict[str, Json] | list[Json] | str
type Endless = Endless


class Keys(TypedDict):
    log: NotRequired[Words]
    data: Json
    odd: Endless


class Generic[T](TypedDict):
    log: Log[T]


@dataclass
class Record:
    log: Log[str]


class Model(BaseModel):
    log: Words


@pytest.mark.parametrize("schema", [Keys, Generic[str], Record, Model])
def test_the_reducer_is_used(schema):
    app = StateGraph(schema).add_node("work", lambda state: {"log": ["b"]}).add_edge(START, "work").compile()
    assert app.invoke({"log": ["a"]}) == {"log": ["a", "b"]}


def test_the_whole_state_may_be_one():
    app = StateGraph(Words).add_node("work", lambda state: ["b"]).add_edge(START, "work").compile()
    assert app.invoke(["a"]) == ["a", "b"]
