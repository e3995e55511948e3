"""`@entrypoint` and `@task`."""

import asyncio
import gc
import operator
import threading
from typing import Annotated, TypedDict

import pytest
from support.driving import config

from retoma import START, Command, RetryPolicy, Send, StateGraph, interrupt
from retoma.cache.memory import InMemoryCache
from retoma.errors import RetomaWarning
from retoma.func import entrypoint, task
from retoma.types import CachePolicy


def test_finished_tasks_are_not_run_again_after_a_pause(drive, saver):
    calls = []

    @task
    def square(n):
        calls.append(n)
        return n * n

    @entrypoint(saver)
    def total(numbers):
        squares = [future.result() for future in [square(n) for n in numbers]]
        return sum(squares) * interrupt("Times?")

    chunks = drive.stream(total, [2, 2, 3], config())
    assert sorted(chunk["square"] for chunk in chunks[:3]) == [4, 4, 9]
    assert drive.stream(total, Command(resume=10), config()) == [{"total": 170}]
    assert sorted(calls) == [2, 2, 3]


def test_parallel_tasks_ask_their_own_questions(saver):
    @task
    async def review(name):
        return name, interrupt(name)

    @entrypoint(saver)
    async def panel(names):
        return dict(await asyncio.gather(*map(review, names)))

    asked = asyncio.run(panel.ainvoke(["a", "b"], config()))["__interrupt__"]
    answers = {question.id: question.value.upper() for question in asked}
    assert asyncio.run(panel.ainvoke(Command(resume=answers), config())) == {"a": "A", "b": "B"}


def test_previous_is_what_the_last_run_saved(drive, saver):
    @entrypoint(saver)
    def meter(reading, *, previous):
        return entrypoint.final(value=reading - (previous or 0), save=reading)

    assert [drive.invoke(meter, reading, config()) for reading in (5, 12, 12)] == [5, 7, 0]


def test_fifty_nodes_that_wait_on_tasks_do_not_deadlock(drive):
    class Sum(TypedDict):
        total: Annotated[int, operator.add]

    everyone = threading.Barrier(50)

    @task
    def meet(n):
        everyone.wait(30)
        return n

    builder = StateGraph(Sum).add_node("wait", lambda n: {"total": meet(n).result()})
    builder.add_conditional_edges(START, lambda state: [Send("wait", n) for n in range(50)])
    assert drive.invoke(builder.compile(), {"total": 0}) == {"total": sum(range(50))}


def test_a_task_has_its_own_retries_and_cache(drive):
    calls, cache = [], InMemoryCache()

    @task(retry_policy=RetryPolicy(initial_interval=0.001, jitter=False), cache_policy=CachePolicy())
    def fetch(name):
        calls.append(name)
        if len(calls) == 1:
            raise ConnectionError
        return name.title()

    @entrypoint(cache=cache)
    def greet(name):
        return fetch(name).result()

    assert drive.invoke(greet, "ana") == "Ana"
    assert drive.stream(greet, "ana")[0] == {"fetch": "Ana", "__metadata__": {"cached": True}}
    fetch.clear_cache(cache)
    assert (drive.invoke(greet, "ana"), len(calls)) == ("Ana", 3)


def test_a_task_that_nobody_waits_for_finishes_and_its_failure_is_reported():
    @task
    def forgotten():
        raise KeyError("lost")

    @entrypoint()
    def careless(_):
        forgotten()
        return "done"

    with pytest.warns(RetomaWarning, match="nobody asked for its result"):
        assert careless.invoke(0) == "done"
        for thread in [t for t in threading.enumerate() if t.name.startswith("retoma-task")]:
            thread.join(10)
        gc.collect()


def test_a_task_outside_a_run_is_an_error():
    with pytest.raises(RuntimeError, match="only while a node runs"):
        task(len)("x")


def test_sync_code_works_inside_an_event_loop_as_in_a_notebook(saver):
    double = task(lambda n: n * 2)

    @entrypoint(saver)
    def flow(n):
        return double(n).result() + interrupt("Plus?")

    app = StateGraph(dict).add_node("a", lambda s: {"n": double(2).result() + interrupt("Plus?")})
    app = app.add_edge(START, "a").compile(saver)

    async def cell():
        flow.invoke(2, config("flow"))
        app.invoke({}, config("app"))

    asyncio.run(cell())
    assert flow.invoke(Command(resume=1), config("flow")) == 5
    assert app.invoke(Command(resume=1), config("app")) == {"n": 5}
