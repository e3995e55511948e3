"""A node's cost grows in step with its calls, on the first attempt and on a restart."""

import sys

import pytest
from support.driving import config
from support.placing import GO, chain

from retoma import Command, effect, interrupt
from retoma.checkpoint.memory import InMemorySaver

inner = chain(lambda state: None).compile()
CALLS = {
    "subgraphs": lambda n: inner.invoke({"out": n}),
    "equal subgraph calls": lambda n: inner.invoke(GO),
    "effects that ask": effect(abs, on_doubt="ask"),
    "equal effects": lambda n: effect(abs)(1),
    "nested effects": effect(lambda n: effect(abs)(n)),
}


def lines_run(call, times):
    """Lines, and not function calls, since a scan can hide in one loop."""

    def node(state):
        for n in range(times):
            call(n)
        interrupt("?")

    def tally(frame, event, argument):
        nonlocal lines
        lines += 1
        return tally

    app, lines, before = chain(node).compile(InMemorySaver()), 0, sys.gettrace()
    sys.settrace(tally)
    try:
        app.invoke(GO, config())
        app.invoke(Command(resume=1), config())
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("kind", CALLS)
def test_four_times_the_calls_cost_four_times_as_much(kind):
    assert lines_run(CALLS[kind], 400) < 4.4 * lines_run(CALLS[kind], 100)
