"""Steps of several tasks: they really overlap, and a failure or a cancellation keeps what finished."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.driving import config
from support.small_graphs import chain, fails_once, nodes, says, side_by_side, talkers

from retoma.graph import START
from retoma.types import Send

PATIENCE = 20


def fan_out(action, width):
    return nodes(each=action).add_conditional_edges(START, lambda _: [Send("each", n) for n in range(width)])


def test_tasks_overlap_and_write_in_order_whichever_ends_first(drive, saver):
    ended = [threading.Event() for _ in range(41)]
    ended[40].set()

    def each(n):
        assert ended[n + 1].wait(PATIENCE)
        ended[n].set()
        return {"log": [n]}

    app = fan_out(each, 40).compile(saver)
    assert drive.invoke(app, {}, config()) == drive.state(app, config()).values == {"log": list(range(40))}


def test_async_nodes_all_overlap(saver):
    async def main():
        barrier = asyncio.Barrier(300)

        async def each(n):
            await barrier.wait()
            return {"log": [n]}

        return await fan_out(each, 300).compile(saver).ainvoke({}, config())

    assert asyncio.run(main()) == {"log": list(range(300))}


def test_max_concurrency_is_reached_and_not_passed(drive, saver):
    barrier, places = threading.Barrier(3), threading.Semaphore(3)

    def each(n):
        assert places.acquire(blocking=False)
        barrier.wait(PATIENCE)
        places.release()
        return {"log": [n]}

    assert drive.invoke(fan_out(each, 12).compile(saver), {}, config(max_concurrency=3))["log"] == [
        *range(12)
    ]


def test_siblings_in_flight_finish_after_a_failure_and_do_not_run_again(drive, saver):
    failing, calls = threading.Event(), []

    def bad(state):
        failing.set()
        return flaky(state)

    def slow(state):
        assert failing.wait(PATIENCE)
        return says("slow", calls)(state)

    flaky = fails_once(says("bad"))
    app = side_by_side(bad=bad, slow=slow).compile(saver)
    with pytest.raises(ConnectionError) as caught:
        drive.invoke(app, {}, config())
    assert "'bad'" in caught.value.__notes__[0]
    state = drive.state(app, config())
    assert (state.values, state.next) == ({"log": ["slow"]}, ("bad",))
    assert [(t.error, t.result) for t in state.tasks] == [
        ("ConnectionError('down')", None),
        (None, state.values),
    ]
    assert drive.invoke(app, None, config()) == {"log": ["bad", "slow"]}
    assert calls == ["slow"]


def test_no_sibling_starts_after_a_failure(drive, saver):
    calls = []
    app = side_by_side(a=fails_once(says("a")), **talkers("bc", calls)).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config(max_concurrency=1))
    assert calls == []
    assert drive.invoke(app, None, config()) == {"log": list("abc")}


@pytest.mark.parametrize("shape", [chain, side_by_side])
@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_exit_inside_a_node_leaves_a_resumable_thread(shape, stop, drive, saver):
    calls = []
    app = shape(a=says("a", calls), b=fails_once(says("b"), stop())).compile(saver)
    with pytest.raises(stop):
        drive.invoke(app, {}, config())
    assert drive.invoke(app, None, config()) == {"log": ["a", "b"]}
    assert calls == ["a"]


def test_a_run_cancelled_at_any_turn_of_the_loop_resumes(saver):
    async def each(n):
        await asyncio.sleep(0)
        calls.append(n)
        return {"log": [n]}

    async def cancelled_after(turns):
        thread = config(str(turns))
        run = asyncio.create_task(app.ainvoke({}, thread))
        for _ in range(turns):
            await asyncio.sleep(0.0002 if turns % 2 else 0)
        run.cancel()
        await asyncio.wait([run])
        return await app.ainvoke(None if (await app.aget_state(thread)).metadata else {}, thread)

    app = fan_out(each, 4).add_node("z", says("z")).add_edge("each", "z").compile(saver)
    for turns in range(40):
        calls = []
        assert asyncio.run(cancelled_after(turns)) == {"log": [0, 1, 2, 3, "z"]}
        assert sorted(calls) == [0, 1, 2, 3]


def test_closing_a_stream_keeps_the_tasks_in_flight(saver):
    calls, first_seen = [], threading.Event()
    started = threading.Event()

    def slow(state):
        started.set()
        assert first_seen.wait(PATIENCE)
        return says("slow", calls)(state)

    app = side_by_side(quick=lambda _: started.wait(PATIENCE) and None, slow=slow).compile(saver)
    chunks = app.stream({}, config())
    assert next(chunks) == {"quick": None}
    first_seen.set()
    chunks.close()
    assert app.invoke(None, config()) == {"log": ["slow"]}
    assert calls == ["slow"]


def test_many_threads_share_one_graph_and_checkpointer(drive, saver):
    app = fan_out(lambda n: {"log": [n]}, 10).compile(saver)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: drive.invoke(app, {"value": n}, config(n)), range(24)))
    stored = [app.get_state(config(n)).values for n in range(24)]
    assert results == stored == [{"log": list(range(10)), "value": n} for n in range(24)]


def test_an_async_node_under_invoke_is_an_error_that_ainvoke_mends(saver):
    async def b(state):
        return {"log": ["b"]}

    app = chain(a=says("a"), b=b).compile(saver)
    with pytest.raises(TypeError, match="ainvoke"):
        app.invoke({}, config())
    assert asyncio.run(app.ainvoke(None, config())) == {"log": ["a", "b"]}


def test_a_wide_step_of_async_nodes_that_wait_runs_them_all_at_once(saver):
    async def run():
        everyone = asyncio.Barrier(150)

        async def each(n):
            if n >= 50:  # the first fifty never wait
                await everyone.wait()
            return {"log": [n]}

        return await asyncio.wait_for(fan_out(each, 200).compile(saver).ainvoke({}, config()), PATIENCE)

    assert asyncio.run(run())["log"] == list(range(200))
