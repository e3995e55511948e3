"""A run that is cancelled, or whose stream is dropped, lets go of its thread and can be resumed at once."""

import asyncio
import threading
from collections import Counter
from itertools import count

import pytest
from support.driving import config
from support.placing import GO, beside, chain, tries

from retoma import effect, idempotency_key
from retoma.config import get_stream_writer
from retoma.types import Command, interrupt

MODES = ["updates", "values", ["custom", "tasks"]]


class Work:
    """Two nodes side by side and one after them, which note their calls and the results that they saw."""

    def __init__(self):
        self.calls, self.seen, self.running = [], set(), 0

    def app(self, place, saver):
        @effect
        async def act(name):
            self.calls.append((name, idempotency_key(), name in self.seen))
            await asyncio.sleep(0)
            get_stream_writer()(name)

        async def work(name):
            self.running += 1
            try:
                await act(name)
                self.seen.add(name)
            finally:
                self.running -= 1

        async def left(state):
            await asyncio.gather(work("a"), work("b"))

        async def right(state):
            await work("c")

        async def last(state):
            await work("d")
            return {"out": "done"}

        builder = beside(left, right).add_node(last, timeout=60).add_edge(["left", "right"], "last")
        return place.compile(builder, saver, is_async=True)

    async def check_resume(self, app, thread):
        assert await app.ainvoke(None, thread) == {"out": "done"}
        assert not any(finished for _, _, finished in self.calls)
        assert sorted(name for name, _, _ in set(self.calls)) == list("abcd")


@pytest.mark.parametrize("cancels", [1, 2])
def test_cancellation_at_every_await(saver, place, cancels):
    async def cancel_after(awaits):
        work, thread = Work(), config(awaits)
        app = work.app(place, saver)
        run = asyncio.create_task(app.ainvoke(GO, thread))
        for _ in range(awaits):
            await asyncio.sleep(0)
            if commits := getattr(saver._backend, "_commits", None):
                commits.commit()  # so that the count of awaits does not depend on the disk
        if run.done():
            return run.result()
        for _ in range(cancels):
            run.cancel()
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await run
        assert cancels > 1 or not work.running
        if (await app.aget_state(thread)).metadata:
            await work.check_resume(app, thread)
        else:
            assert not work.calls
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return None

    finished = next(awaits for awaits in count() if asyncio.run(cancel_after(awaits)))
    assert finished > 5


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_break_out_of_astream_at_every_chunk(saver, place, mode):
    async def break_after(chunks):
        work, thread, left = Work(), config(chunks), count(chunks, -1)
        app = work.app(place, saver)
        async for _ in app.astream(GO, thread, stream_mode=mode, subgraphs=True):
            if not next(left):
                break
        else:
            return True
        await work.check_resume(app, thread)
        return False

    assert next(chunks for chunks in count() if asyncio.run(break_after(chunks))) > 1


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_break_out_of_stream_at_every_chunk_repeats_nothing(saver, place, mode):
    runs = Counter()

    def work(name):
        def node(state):
            get_stream_writer()(name)
            runs[name] += 1
            return {"out": name} if name != "b" else None

        node.__name__ = name
        return node

    app = place.compile(beside(work("a"), work("b")).add_node(work("c")).add_edge("a", "c"), saver)
    for chunks in count():
        runs.clear()
        for seen, _ in enumerate(app.stream(GO, config(chunks), stream_mode=mode, subgraphs=True)):
            if seen == chunks:
                break
        else:
            break
        app.invoke(None, config(chunks))
        assert runs == Counter("abc")
    assert chunks > 1


def test_a_question_can_be_answered_as_soon_as_it_is_streamed(saver, place):
    async def ask(state):
        return {"out": interrupt("?")}

    async def main():
        app = place(ask, saver)
        async for _, chunk in app.astream(GO, config(), subgraphs=True):
            (shown,) = chunk["__interrupt__"]
            break
        return await app.ainvoke(Command(resume={shown.id: "yes"}), config())

    assert asyncio.run(main()) == {"out": "yes"}


def test_closing_a_stream_does_not_wait_out_a_backoff(saver, place):
    calls = []

    def node(state):
        calls.append(1)
        get_stream_writer()("trying")
        raise ConnectionError

    app = place(node, saver, retry_policy=tries(2)._replace(initial_interval=2))
    chunks = app.stream(GO, config(), stream_mode="custom", subgraphs=True)
    next(chunks)
    chunks.close()
    assert calls == [1]


def test_a_sync_node_that_outlives_its_cancelled_run_makes_no_further_effect(saver):
    calls, started, cancelled, ended = [], threading.Event(), threading.Event(), threading.Event()
    act = effect(lambda: calls.append(1))

    def node(state):
        started.set()
        cancelled.wait(10)
        try:
            act()
        finally:
            ended.set()

    async def main():
        run = asyncio.create_task(app.ainvoke(GO, config()))
        await asyncio.to_thread(started.wait, 10)
        run.cancel()
        await asyncio.wait([run])

    app = chain(node).compile(saver)
    asyncio.run(main())
    cancelled.set()
    assert ended.wait(10) and not calls
    app.invoke(None, config())
    assert calls == [1]
