"""Wherever Ctrl-C lands, the thread is free and writable as soon as the call has ended."""

import asyncio
import inspect
import sys
from contextlib import closing
from itertools import count

import pytest
from support.driving import config
from support.killing import trials
from support.small_graphs import chain, says

pytestmark = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore:New input on thread"
)
RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def close_a_stream(app, thread):
    with closing(app.stream({}, thread)) as stream:
        next(stream)


async def read_a_stream(app, thread):
    return [chunk async for chunk in app.astream({}, thread)]


def name(thread):
    return thread["configurable"]["thread_id"]


CALLS = {
    "invoke": lambda app, thread: app.invoke({}, thread),
    "stream": lambda app, thread: list(app.stream({}, thread)),
    "closed stream": close_a_stream,
    "ainvoke": lambda app, thread: asyncio.run(app.ainvoke({}, thread)),
    "astream": lambda app, thread: asyncio.run(read_a_stream(app, thread)),
    "update_state": lambda app, thread: app.update_state(thread, {"log": ["edit"]}, "a"),
    "fork": lambda app, thread: app.fork(config("source"), thread_id=name(thread)),
    "prune": lambda app, thread: app.checkpointer.prune([name(thread)]),
    "delete": lambda app, thread: app.checkpointer.delete_thread(name(thread)),
}


def interrupt_at(place, call):
    """Raise on entry to the call's function number `place`. Returns whether it got as far, and the error.

    A tracer, unlike a signal, can end a generator without running its handlers. What that generator was
    waiting on is then left to the collector, so such an error is not returned.
    """
    entered = 0
    in_generator = False

    def tracer(frame, event, argument):
        nonlocal entered, in_generator
        if frame.f_globals.get("__name__", "").startswith(("retoma", "contextlib", "threading")):
            entered += 1
            if entered == place:
                in_generator = frame.f_code.co_flags & RESUMABLE
                raise KeyboardInterrupt

    before, caught = sys.gettrace(), None
    try:
        sys.settrace(tracer)
        call()
    except KeyboardInterrupt as error:
        caught = None if in_generator else error
    finally:
        sys.settrace(before)
    return entered >= place, caught


@pytest.mark.parametrize("kind", CALLS)
def test_a_thread_is_free_wherever_ctrl_c_lands(kind, saver):
    app = chain(a=says("a")).compile(saver)
    app.invoke({}, config("source"))
    CALLS[kind](app, config("warm"))
    # Each place costs several commits, so a quick run samples them.
    is_sampled = saver._backend.blocking and len(trials()) < 10
    for place in count(1, 7 if is_sampled else 1):
        thread = config(str(place))
        if kind in ("prune", "delete"):
            app.invoke({}, thread)
        # The error is kept, as a notebook keeps it, so that no collector tidies up for the test.
        reached, error = interrupt_at(place, lambda thread=thread: CALLS[kind](app, thread))
        if not reached:
            break
        stored = saver._backend.thread(name(thread))
        assert not (error and stored and saver._backend.is_owned(stored)), place
        assert app.invoke({}, thread)["log"][-1] == "a", place
    assert place > 20
