"""The timeout of `set_node_defaults`, on error handlers."""

import asyncio
from typing import TypedDict

import pytest

from retoma.errors import NodeTimeoutError
from retoma.graph import START, StateGraph
from retoma.types import TimeoutPolicy


class State(TypedDict, total=False):
    said: str


async def fail(state):
    raise ValueError("no")


def run(handler, timeout):
    builder = StateGraph(State).set_node_defaults(timeout=timeout)
    builder.add_node(fail, error_handler=handler, timeout=60).add_edge(START, "fail")
    return asyncio.run(builder.compile().ainvoke({}))


@pytest.mark.parametrize("timeout", [0.05, TimeoutPolicy(idle_timeout=0.05)])
def test_a_stuck_handler_is_stopped(timeout):
    async def stuck(state):
        await asyncio.Event().wait()

    with pytest.raises(NodeTimeoutError, match="__error_handler__fail"):
        run(stuck, timeout)


def test_a_sync_handler_runs_without_it():
    assert run(lambda state: {"said": "sorry"}, 60) == {"said": "sorry"}
