"""From Python 3.14, an annotation may name what is imported only for type checkers."""

import dataclasses
import operator
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import pytest
from langchain_core.tools import tool
from pydantic import BaseModel
from support.driving import config
from support.tool_calls import alone, answers, asking, call

import retoma
from retoma.checkpoint.memory import InMemorySaver
from retoma.diagnostics._check import check
from retoma.errors import RetomaWarning
from retoma.func import entrypoint, task
from retoma.graph import END, START, StateGraph
from retoma.prebuilt import ToolNode
from retoma.types import Command, interrupt

if TYPE_CHECKING:
    from collections.abc import Sequence
    from decimal import Decimal
    from operator import add

    from langchain_core.runnables import RunnableConfig

    from retoma.graph.message import Messages
    from retoma.managed import RemainingSteps
    from retoma.runtime import Runtime


def join(value: Sequence[Decimal], write: Sequence[Decimal]) -> Sequence[Decimal]:
    return [*value, *write]


type Log[T] = Annotated[list[T | Decimal], operator.add]


class Keys(TypedDict):
    log: Annotated[Sequence[Decimal], join]
    price: NotRequired[Decimal | None]


class Inherited(Keys):
    left: RemainingSteps


class Named(TypedDict):
    log: Log[int]


class Whole(TypedDict):
    log: NotRequired[Annotated[Decimal, operator.add]]
    shape: tuple[*Decimal]


@dataclasses.dataclass
class Record:
    log: Annotated[list[Decimal], join]
    price: Decimal | None = None


class Pair(NamedTuple):
    price: Decimal


def one_node(schema, node, **options):
    return StateGraph(schema).add_node("node", node, **options).add_edge(START, "node")


@pytest.mark.parametrize("schema", [Keys, Inherited, Named, Whole, Record])
def test_a_schema_keeps_its_reducer(schema):
    app = one_node(schema, lambda state: {"log": [2]}).compile()
    assert app.invoke({"log": [1]}) == {"log": [1, 2]}


def test_a_schema_keeps_its_empty_value_and_managed_values():
    app = one_node(Inherited, lambda state: {"log": [state["log"], state["left"] > 0]}).compile()
    assert app.invoke({}) == {"log": [[], True]}


@pytest.mark.parametrize("schema", [Keys, Named, Record])
def test_a_json_schema(schema):
    assert "log" in one_node(schema, lambda state: None).compile().get_input_jsonschema()["properties"]


def test_an_optional_key_has_no_empty_value():
    class State(TypedDict):
        log: Annotated[Sequence[int] | None, join]

    assert one_node(State, lambda state: {"log": [list(state)]}).compile().invoke({}) == {"log": [[]]}


def test_a_missing_reducer_is_refused():
    class State(TypedDict):
        log: Annotated[list, add]

    with pytest.raises(NameError, match="'log' may have a reducer in `add`"):
        StateGraph(State)


def test_a_missing_type_that_may_hold_a_reducer_is_warned_of():
    class State(TypedDict):
        log: NotRequired[Messages]

    with pytest.warns(RetomaWarning, match="'log' has the type Messages, which is not defined"):
        StateGraph(State)


def last(value, write, count):
    return [*value, *write][-count:]


def closure(count):
    def keep(value, write):
        return last(value, write, count)

    return keep


class Window:
    def __init__(self, count):
        self.count = count

    def __call__(self, value, write):
        return last(value, write, self.count)


@pytest.mark.parametrize("keep_last", [closure, Window, lambda count: partial(last, count=count)])
def test_an_inherited_reducer_from_a_factory_agrees_with_itself(keep_last):
    class Input(TypedDict):
        log: Annotated[list, keep_last(2)]

    class State(Input):
        note: str

    class Other(TypedDict):
        log: Annotated[list, keep_last(3)]

    builder = StateGraph(State, input_schema=Input).add_node("node", lambda state: {"log": [3]})
    assert builder.add_edge(START, "node").compile().invoke({"log": [1, 2]}) == {"log": [2, 3]}
    with pytest.raises(ValueError, match="schemas disagree"):
        StateGraph(State, input_schema=Other)


def test_nodes_routers_and_handlers_are_run_drawn_and_checked(drive):
    def greet(state: Keys, config: RunnableConfig, runtime: Runtime) -> Decimal:
        return {"log": [config["configurable"]["thread_id"], runtime.context]}

    def route(state: Decimal) -> Literal["fail"]:
        return "fail"

    class Fail:
        def __call__(self, state: Decimal) -> Command[Literal["__end__"]]:
            raise ValueError("no")

    def handle(state: Keys, error: Decimal) -> Decimal:
        return Command(update={"log": [error.node]}, goto=END)

    builder = one_node(Keys, greet).add_conditional_edges("node", route)
    app = builder.add_node("fail", Fail(), error_handler=handle).compile()
    assert drive.invoke(app, {}, config(), context="here") == {"log": ["t", "here", "fail"]}
    assert ("node", "fail") in [(edge.source, edge.target) for edge in app.get_graph().edges]
    assert not check(app)


def test_a_stored_class():
    class State(TypedDict):
        held: tuple[Record, Pair]

    app = one_node(State, lambda state: interrupt("?")).compile(InMemorySaver())
    app.invoke({"held": (Record([1]), Pair(2))}, config())
    assert app.get_state(config()).values == {"held": (Record([1]), Pair(2))}


def test_a_model_that_names_a_later_class():
    assert one_node(Early, lambda state: {"log": []}).compile().invoke({"log": [{}]}) == {"log": [{}]}


class Early(BaseModel):
    log: Lates


class Late(BaseModel):
    pass


Lates = Annotated[list[Late], operator.add]


def test_entrypoints_tasks_and_effects():
    @retoma.effect
    def charge(price: Decimal) -> Decimal:
        return price + 1

    @task
    def double(price: Decimal, config: RunnableConfig = None) -> Decimal:
        return charge(price) * 2

    @entrypoint(InMemorySaver())
    def flow(price: Decimal, config: RunnableConfig) -> Decimal:
        return double(price).result()

    assert flow.invoke(1, config()) == 4


def test_a_tool():
    @tool(args_schema={"type": "object", "properties": {}})
    def name(runtime: Any) -> Decimal:
        """Names its call."""
        return runtime.tool_call_id

    assert answers(alone(ToolNode([name])).invoke(asking(call("name")))) == ["1"]


def test_a_tools_error_handler():
    @tool(args_schema={"type": "object", "properties": {}})
    def fail(runtime: Any) -> Decimal:
        """Fails."""
        raise ValueError(runtime.tool_call_id)

    def explain(error: ValueError) -> Decimal:
        return f"failed in {error}"

    app = alone(ToolNode([fail], handle_tool_errors=explain))
    assert answers(app.invoke(asking(call("fail")))) == ["failed in 1"]
