"""Blocking calls from an event loop share threads, and none waits for another."""

import asyncio
import threading
from functools import partial

import pytest

from retoma._io import errands
from retoma._io.requests import Blocking


def off_the_loop(call, *args):
    return Blocking(partial(call, *args)).wait()


def test_calls_that_block_all_run_at_once():
    barrier = threading.Barrier(100, timeout=60)

    async def main():
        return await asyncio.gather(*(off_the_loop(barrier.wait) for _ in range(100)))

    assert sorted(asyncio.run(main())) == list(range(100))


@pytest.mark.parametrize("slow_place", range(3))
def test_a_result_does_not_wait_for_a_slow_call_beside_it(slow_place):
    release = threading.Event()

    async def main():
        calls = [off_the_loop(int, "1"), off_the_loop(int, "x")]
        calls.insert(slow_place, off_the_loop(release.wait, 60))
        tasks = [asyncio.create_task(call) for call in calls]
        slow = tasks.pop(slow_place)
        number, error = await asyncio.gather(*tasks, return_exceptions=True)
        release.set()
        return number, type(error), await slow

    assert asyncio.run(main()) == (1, ValueError, True)


def test_each_loop_gets_its_own_results():
    async def squares():
        return await asyncio.gather(*(off_the_loop(pow, n, 2) for n in range(200)))

    async def main():
        return await asyncio.gather(*(off_the_loop(asyncio.run, squares()) for _ in range(8)))

    assert asyncio.run(main()) == [[n * n for n in range(200)]] * 8


def test_a_call_that_got_no_thread_is_not_made_later(monkeypatch):
    def refuse(work):
        raise RuntimeError("can't start new thread")

    made = []
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="new thread"):
        patch.setattr(errands, "start_thread", refuse)
        asyncio.run(off_the_loop(made.append, "refused"))
    asyncio.run(off_the_loop(made.append, "next"))
    assert made == ["next"]
