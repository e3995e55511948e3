"""A tool's parameter that is named `runtime`."""

from typing import Annotated, Any

import pytest
from langchain_core.tools import InjectedToolArg, tool
from support.tool_calls import alone, answers, asking, call
from typing_extensions import TypeAliasType

from retoma.prebuilt import InjectedState, ToolNode, ToolRuntime


def answer(hint, drive, **args):
    @tool
    def kind(runtime: hint) -> str:
        """Names its argument's class."""
        return type(runtime).__name__

    return answers(drive.invoke(alone(ToolNode([kind])), asking(call("kind", **args))))[0]


@pytest.mark.parametrize(
    "hint",
    [Any, object, Any | None, Annotated[Any, InjectedToolArg], TypeAliasType("Mine", ToolRuntime)],
    ids=str,
)
@pytest.mark.parametrize("args", [{}, {"runtime": "made up"}])
def test_it_is_given_the_runtime(hint, args, drive):
    assert answer(hint, drive, **args) == "ToolRuntime"


def test_one_with_a_type_of_its_own_comes_from_the_model(drive):
    assert answer(int, drive, runtime=90) == "int"


def test_one_that_asks_for_the_state_gets_that(drive):
    assert answer(Annotated[Any, InjectedState], drive) == "dict"
