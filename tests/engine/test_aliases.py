"""Pydantic aliases: a field is written by name or by alias, and stored and returned by name."""

import operator
from typing import Annotated, Any, TypedDict

import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel
from pydantic.dataclasses import dataclass
from support.driving import config

from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.graph import START, StateGraph
from retoma.types import Command, interrupt


class Aliased(BaseModel):
    row_limit: int = Field(0, alias="rowLimit")
    seen: Any = None


class Choices(BaseModel):
    row_limit: int = Field(0, validation_alias=AliasChoices("top", AliasPath("page", "sizes", 1), "rowLimit"))
    seen: Any = None


class Generated(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid")
    row_limit: int = 0
    seen: Any = None


class TwoWays(BaseModel):
    row_limit: int = Field(0, validation_alias="rowLimit", serialization_alias="ROWS")
    seen: Any = None


class OwnInit(Aliased):
    def __init__(self, **values):
        super().__init__(**values)


@dataclass
class Record:
    row_limit: int = Field(0, alias="rowLimit")
    seen: Any = Field(None, alias="Seen")


@dataclass(config=ConfigDict(alias_generator=to_camel, strict=True), frozen=True)
class GeneratedRecord:
    row_limit: int = 0
    seen: Any = None


class Plain(TypedDict, total=False):
    row_limit: int
    seen: Any


each_schema = pytest.mark.parametrize(
    "schema", [Aliased, Choices, Generated, TwoWays, OwnInit, Record, GeneratedRecord]
)
each_spelling = pytest.mark.parametrize("given", [{"row_limit": 3}, {"rowLimit": 3}], ids=["name", "alias"])


def look(state):
    return {"seen": state.row_limit}


def one_node(schema, node=look, **schemas):
    return StateGraph(schema, **schemas).add_node("node", node).add_edge(START, "node")


@each_schema
@each_spelling
def test_input(schema, given, drive):
    assert drive.invoke(one_node(schema).compile(), given) == {"row_limit": 3, "seen": 3}


@each_schema
@each_spelling
def test_edit_and_command(schema, given):
    app = one_node(schema).compile(InMemorySaver(), interrupt_before=["node"])
    for thread in "ab":
        app.invoke({"row_limit": 1}, config(thread))
    app.update_state(config("a"), given)
    assert app.invoke(None, config("a")) == {"row_limit": 3, "seen": 3}
    assert app.invoke(Command(update=given), config("b")) == {"row_limit": 3, "seen": 3}


@each_schema
@each_spelling
def test_what_a_node_returns(schema, given):
    app = one_node(schema, lambda state: Command(update=given)).add_node(look).add_edge("node", "look")
    assert app.compile().invoke({}) == {"row_limit": 3, "seen": 3}


@each_schema
@each_spelling
def test_input_output_and_node_schemas(schema, given):
    builder = StateGraph(Plain, input_schema=schema, output_schema=schema)
    app = builder.add_node(look, input_schema=schema).add_edge(START, "look").compile()
    output = app.invoke(given, version="v2").value
    assert (type(output), output.row_limit, output.seen) == (schema, 3, 3)


@each_schema
@each_spelling
def test_context(schema, given):
    app = one_node(Plain, lambda state, runtime: look(runtime.context), context_schema=schema).compile()
    assert app.invoke({}, context=given) == {"seen": 3}


@each_schema
def test_a_stored_instance_comes_back_equal(schema):
    def ask(state):
        interrupt("?")
        return {"row_limit": state["seen"].row_limit}

    app = one_node(Plain, ask).compile(InMemorySaver())
    app.invoke({"seen": schema(rowLimit=3)}, config())
    assert app.invoke(Command(resume=1), config()) == {"seen": schema(rowLimit=3), "row_limit": 3}


def test_a_path_reaches_a_model_with_its_own_init():
    class Paged(OwnInit):
        row_limit: int = Field(0, validation_alias=AliasPath("page", "sizes", 1))

    assert one_node(Paged).compile().invoke({"page": {"sizes": [1, 3]}})["seen"] == 3


def test_a_path_leads_into_the_input():
    assert one_node(Choices).compile().invoke({"page": {"sizes": [1, 3]}})["seen"] == 3


@pytest.mark.parametrize(
    ("given", "dropped", "seen"),
    [
        ({"rowLimit": 1, "top": 3}, "rowLimit", 3),
        ({"top": 1, "row_limit": 3}, "top", 3),
        ({"page": {"sizes": "13"}}, "page", 0),
        ({"page": {"sizes": []}}, "page", 0),
    ],
)
def test_an_alias_that_is_not_used_is_reported(given, dropped, seen):
    with pytest.warns(RetomaWarning, match=f"'{dropped}' from the input"):
        assert one_node(Choices).compile().invoke(given)["seen"] == seen


def test_an_alias_that_is_another_fields_name_does_not_take_its_value():
    class Crossed(BaseModel):
        kind: str = Field("", alias="type")
        type: str = Field("", alias="mime")
        seen: Any = None

    app = one_node(Crossed, lambda state: {"seen": (state.kind, state.type)}).compile()
    assert app.invoke({"kind": "file", "mime": "text"})["seen"] == ("file", "text")
    assert app.invoke({"mime": "text"})["seen"] == ("", "text")


def test_a_subgraphs_own_key_is_not_taken_for_an_alias():
    inner = one_node(TypedDict("Inner", {"top": int}), lambda state: {"top": 9}).compile()
    assert one_node(Choices, inner).compile().invoke({"top": 3}) == {"row_limit": 3}


def test_a_nested_dict_may_use_its_own_aliases():
    class Outer(BaseModel):
        inner: Aliased = Field(alias="Inner")
        seen: Any = None

    app = one_node(Outer, lambda state: look(state.inner)).compile()
    assert app.invoke({"Inner": {"rowLimit": 3}})["seen"] == 3


def test_a_reducer_in_a_pydantic_dataclass_starts_from_its_default():
    @dataclass
    class Notes:
        log: Annotated[list, operator.add] = Field(default_factory=lambda: ["first"], alias="Log")

    app = one_node(Notes, lambda state: [("Log", ["a"]), ("Log", ["b"])]).compile()
    assert app.invoke({}) == {"log": ["first", "a", "b"]}
