"""A slip in a program gets an error that says what to write instead."""

import asyncio
from concurrent.futures import Future

import pytest
from support.driving import config
from support.placing import GO, chain

from retoma.cache.memory import InMemoryCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import InvalidUpdateError, SerializationError
from retoma.func import entrypoint, task
from retoma.graph import StateGraph
from retoma.types import Command


def idle(state):
    return None


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda: chain(idle).compile(InMemorySaver), r"write InMemorySaver\(...\)"),
        (lambda: chain(idle).compile(cache=InMemoryCache), r"write InMemoryCache\(...\)"),
        (lambda: chain(idle).compile(store=InMemorySaver()), "Pass it as checkpointer="),
        (lambda: chain(idle, cache_policy=True), "takes a CachePolicy"),
        (lambda: task(idle, cache_policy=True), "takes a CachePolicy"),
        (lambda: entrypoint(cache_policy=True), "takes a CachePolicy"),
        (lambda: StateGraph({"out": int}), "A schema is a class"),
        (lambda: chain(idle).compile().invoke(GO, {"configurable": "1"}), "'configurable' is a dict"),
    ],
)
def test_a_wrong_argument(slip, advice):
    with pytest.raises(TypeError, match=advice):
        slip()


def test_a_node_cannot_return_an_answer(drive):
    def node(state):
        return Command(resume="yes")

    with pytest.raises(InvalidUpdateError, match="An answer is given to invoke"):
        drive.invoke(chain(node).compile(), GO)


def test_a_result_that_was_not_waited_for(drive):
    pending = asyncio.sleep(0)
    for result, error, advice in [
        (pending, InvalidUpdateError, "Is an await missing"),
        ({"out": pending}, SerializationError, "Await it"),
        ({"out": Future()}, SerializationError, r"call `.result\(\)`"),
    ]:

        def node(state, result=result):
            return result

        with pytest.raises(error, match=advice):
            drive.invoke(chain(node).compile(InMemorySaver()), GO, config())
    pending.close()
