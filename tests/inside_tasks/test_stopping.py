"""Timeouts, error handlers and drains."""

import asyncio
import threading
from contextlib import suppress
from itertools import count

import pytest
from support.driving import Asyncio, config
from support.placing import GO, Died, beside, chain, tries

from retoma import effect, idempotency_key
from retoma.errors import GraphDrained, NodeTimeoutError
from retoma.runtime import RunControl
from retoma.types import Command, TimeoutPolicy

ainvoke = Asyncio().invoke


def test_a_timeout_is_retried_and_repeats_only_the_call_that_it_cut(saver, place):
    keys = []

    @effect
    async def act(name):
        keys.append(idempotency_key())
        if len(keys) == 2:
            await asyncio.Event().wait()

    async def node(state):
        await act("finishes")
        await act("hangs")
        return {"out": "done"}

    app = place(node, saver, timeout=0.03, retry_policy=tries(100))
    assert ainvoke(app, GO, config()) == {"out": "done"}
    assert keys == [keys[0], keys[1], keys[1]]


@pytest.mark.parametrize("kind", ["run", "idle"])
def test_a_timeout_stops_the_node_and_names_its_kind(saver, place, kind):
    stopped = []

    async def node(state):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    with pytest.raises(NodeTimeoutError) as stop:
        ainvoke(place(node, saver, timeout=TimeoutPolicy(**{f"{kind}_timeout": 0.02})), GO, config())
    assert (stop.value.node, stop.value.kind, stopped) == ("node", kind, [True])


def test_a_timeout_on_a_sync_node_is_refused():
    with pytest.raises(ValueError, match="async"):
        chain(lambda state: None, timeout=1).compile()


@pytest.mark.parametrize("stored", [True, False])
def test_the_handler_runs_after_the_retries_and_the_nodes_edges_do_not_fire(drive, saver, place, stored):
    runs = []

    def node(state):
        runs.append("node")
        raise ConnectionError("down")

    def after(state):
        runs.append("after")

    def handler(state, error):
        return {"out": (error.node, str(error.error))}

    builder = chain(node, after).set_node_defaults(retry_policy=tries(2), error_handler=handler)
    result = drive.invoke(place.compile(builder, saver if stored else None), GO, config())
    assert (result, runs) == ({"out": ("node", "down")}, ["node", "node"])


def test_a_death_in_the_handler_resumes_in_the_handler(drive, saver, journaled):
    runs, handled = [], count()
    refund = effect(lambda: runs.append("refund"))

    def node(state):
        runs.append("node")
        raise ConnectionError("down")

    def handler(state, error):
        refund()
        if not next(handled):
            raise Died
        return Command(update={"out": (isinstance(error.error, ConnectionError), str(error.error))})

    app = journaled(node, saver, error_handler=handler)
    with pytest.raises(Died):
        drive.invoke(app, GO, config())
    assert drive.invoke(app, None, config()) == {"out": (True, "down")}
    assert runs == ["node", "refund"]


def test_a_handlers_subgraph_does_not_take_over_the_failed_nodes(drive, saver):
    def pay(state):
        raise ConnectionError

    def refund(state):
        return {"out": "refunded"}

    refunds = chain(refund).compile()
    app = chain(chain(pay).compile().invoke, error_handler=lambda state: refunds.invoke(state)).compile(saver)
    assert drive.invoke(app, GO, config()) == {"out": "refunded"}


def test_a_drain_keeps_the_tasks_in_flight_and_starts_no_more(drive, saver, place):
    runs, control, together = [], RunControl(), threading.Barrier(2, timeout=10)

    def left(state):
        together.wait()
        control.request_drain("deploy")
        runs.append("left")

    def right(state):
        together.wait()
        runs.append("right")

    def last(state):
        runs.append("last")

    builder = place.compile(beside(left, right).add_node(last).add_edge("left", "last"), None).builder
    if place.how != "root":
        builder.add_node("after", lambda state: None).add_edge("outer", "after")
    app = builder.compile(saver)
    with pytest.raises(GraphDrained, match="deploy"):
        drive.invoke(app, GO, config(), control=control)
    assert ("last" in runs) == (place.keeps is False)  # a subgraph that stores no steps runs to its end
    drive.invoke(app, None, config())
    assert sorted(runs) == ["last", "left", "right"]


@pytest.mark.parametrize("swallowed", [(), (Exception,)], ids=["plain", "swallowed"])
def test_a_drain_ends_a_backoff_and_keeps_the_count(drive, saver, place, swallowed):
    calls, control = [], RunControl()

    @effect(retry_policy=tries(2)._replace(initial_interval=0.06))
    def call():
        calls.append(1)
        control.request_drain()
        raise ConnectionError

    def node(state):
        with suppress(*swallowed):
            call()
        return {"out": len(calls)}

    app = place(node, saver)
    with pytest.raises(GraphDrained):
        drive.invoke(app, GO, config(), control=control)
    with suppress(ConnectionError):
        drive.invoke(app, None, config())
    assert len(calls) == 2
