"""Calls that ran side by side return in the same order when their node restarts."""

import asyncio
import threading
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, as_completed, wait
from itertools import permutations

import pytest
from support.driving import config
from support.placing import GO, chain

from retoma import effect
from retoma._io.requests import Blocking
from retoma._running import order
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning
from retoma.func import task
from retoma.types import Command, interrupt

YES = Command(resume="yes")
SHOPS = "abc"
ORDERS = ["".join(each) for each in permutations(SHOPS)]


def async_call(kind, gates):
    async def quote(shop):
        await gates[shop].wait()
        return shop

    async def job(state):
        return {"out": await quote(state["out"])}

    async def graph(shop):
        return (await inner.ainvoke({"out": shop}))["out"]

    inner = chain(job).compile()
    return {"effect": effect(quote), "task": task(quote), "graph": graph}[kind]


@pytest.mark.parametrize("finishing", ORDERS)
@pytest.mark.parametrize("kind", ["effect", "task", "graph"])
def test_the_first_to_finish_is_first_again(kind, finishing):
    gates = {shop: asyncio.Event() for shop in SHOPS}
    quote, booked = async_call(kind, gates), []
    book = effect(booked.append, name="book")

    async def node(state):
        pending, seen = {asyncio.ensure_future(quote(shop)) for shop in SHOPS}, ""
        await asyncio.sleep(0)
        for shop in finishing:
            gates[shop].set()
            (done,), pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            seen += done.result()
        book(seen[0])
        interrupt("go on?")
        return {"out": seen}

    async def both_runs():
        app = chain(node).compile(InMemorySaver(), strict=True)
        await app.ainvoke(GO, config())
        return await app.ainvoke(YES, config())

    assert (asyncio.run(both_runs())["out"], booked) == (finishing, [finishing[0]])


@pytest.mark.parametrize("finishing", ORDERS)
@pytest.mark.parametrize("kind", ["pool", "task"])
def test_threads_return_in_the_same_order(kind, finishing, saver, monkeypatch):
    gates = {shop: threading.Event() for shop in SHOPS}
    together, calls = threading.Barrier(len(SHOPS)), []
    results_seen = threading.Semaphore(0)
    # However busy the machine is, the pause between two results lasts until the node has seen the first.
    monkeypatch.setattr(
        order, "StandAside", lambda seconds: Blocking(lambda: results_seen.acquire(timeout=20))
    )
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 20)

    def quote(shop):
        calls.append(shop)
        together.wait(20)
        gates[shop].wait(20)
        return shop

    def node(state):
        with ThreadPoolExecutor(3) as pool:
            futures = [pool.submit(effect(quote), s) if kind == "pool" else task(quote)(s) for s in SHOPS]
            arriving, seen = as_completed(futures), ""
            for shop in finishing:
                gates[shop].set()
                seen += next(arriving).result()
                results_seen.release()
        interrupt("go on?")
        return {"out": seen}

    app = chain(node).compile(saver, strict=True)
    app.invoke(GO, config())
    results_seen = threading.Semaphore(0)
    assert (app.invoke(YES, config())["out"], len(calls)) == (finishing, 3)


def test_a_loser_that_was_cancelled_does_not_win_the_restart():
    slow = ["a"]

    @effect
    async def quote(shop):
        await (asyncio.Event().wait() if shop in slow else asyncio.sleep(0))
        return shop

    async def node(state):
        racing = [asyncio.create_task(quote(shop)) for shop in "ab"]
        winner = await next(asyncio.as_completed(racing))
        for each in racing:
            each.cancel()
        slow.clear()
        interrupt("go on?")
        return {"out": winner}

    app = chain(node).compile(InMemorySaver(), strict=True)
    asyncio.run(app.ainvoke(GO, config()))
    assert asyncio.run(app.ainvoke(YES, config()))["out"] == "b"


def test_a_restart_that_leaves_a_call_out_goes_on_and_one_that_comes_late_is_warned_of(monkeypatch):
    monkeypatch.setattr(order, "PATIENCE_SECONDS", 0.01)
    together, first_is_in, restarted = threading.Barrier(2), threading.Event(), []

    @task
    def quote(shop):
        together.wait(20)
        if shop == "b":
            first_is_in.wait(20)

    def node(state):
        if restarted:
            quote("b").result()
            quote("a").result()
        else:
            wait([quote("a"), quote("b")], return_when=FIRST_COMPLETED)
            first_is_in.set()
            restarted.append(True)
        interrupt("go on?")

    app = chain(node).compile(InMemorySaver())
    app.invoke(GO, config())
    with pytest.warns(RetomaWarning, match="too late for its result to come in the same order"):
        app.invoke(YES, config())
