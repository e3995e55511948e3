"""State that is written in the middle of an effect, the way deepagents writes its files."""

import operator
import threading
from typing import Annotated, TypedDict

import pytest
from langgraph._internal._constants import CONFIG_KEY_READ, CONFIG_KEY_SEND
from langgraph.config import get_config
from support.driving import config
from support.tool_calls import alone

from retoma import Command, RetryPolicy, effect, interrupt
from retoma.channels import UntrackedValue
from retoma.errors import SerializationError
from retoma.types import Overwrite


class State(TypedDict):
    log: Annotated[list, operator.add]
    seen: list
    lock: Annotated[object, UntrackedValue]


def send(key, value):
    get_config()["configurable"][CONFIG_KEY_SEND]([(key, value)])


@pytest.mark.parametrize(("first", "log"), [(["inner"], ["old", "inner"]), (Overwrite(["new"]), ["new"])])
def test_a_replay_writes_what_the_effect_wrote_once(drive, saver, first, log):
    ran = []

    @effect
    def inner():
        ran.append("inner")
        send("log", first)
        send("lock", threading.Lock())

    @effect
    def outer():
        inner()
        interrupt("inside")

    def node(state):
        outer()
        interrupt("after")
        return {"seen": get_config()["configurable"][CONFIG_KEY_READ]("log", True)}

    app = alone(node, saver, schema=State)
    for input in ({"log": ["old"]}, Command(resume=1), Command(resume=2)):
        ended = drive.invoke(app, input, config())
    assert (ended["log"], ended["seen"], ran) == (log, log, ["inner"])


def test_an_attempt_that_is_retried_leaves_no_writes(drive):
    attempts = []

    @effect(retry_policy=RetryPolicy.fixed(2, 0))
    def flaky():
        attempts.append(len(attempts) + 1)
        send("log", attempts[-1:])
        if len(attempts) == 1:
            raise ConnectionError

    assert drive.invoke(alone(lambda state: flaky(), schema=State), {"log": []})["log"] == [2]


def test_a_write_that_cannot_be_stored_is_named(saver):
    @effect
    def write():
        send("seen", threading.Lock())

    with pytest.raises(SerializationError, match="what it wrote to the state"):
        alone(lambda state: write(), saver, schema=State).invoke({"log": []}, config())
