"""Sleeps, deadlines and events, in plain runs and in those that park, wherever a node can stand."""

import asyncio
import random
import threading
import time
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from langchain_core.messages import AIMessage
from support.driving import Asyncio, config
from support.placing import GO, Place, State, beside, chain, dying

import retoma
from retoma import Budget, Command, RateLimit, RetryPolicy, Send, effect, interrupt, wait_for
from retoma._running.waiting import Parked
from retoma._threads import events
from retoma._threads.catalog import Threads
from retoma.cache.memory import InMemoryCache
from retoma.checkpoint.memory import InMemorySaver
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.diagnostics import replay
from retoma.errors import (
    GraphDrained,
    ResumeError,
    RetomaError,
    RetomaWarning,
    ThreadBusyError,
    TooManyEventsError,
    UnknownInterruptError,
    WaitTimeoutError,
)
from retoma.func import entrypoint, task
from retoma.graph import START, MessagesState, StateGraph
from retoma.graph._inside import parking
from retoma.prebuilt import ToolNode
from retoma.runtime import RunControl
from retoma.testing import skip_time
from retoma.types import CachePolicy

DAY = 86400
T = config()


@pytest.fixture
def clock():
    with skip_time() as skipping:
        yield skipping


@pytest.fixture
def memory():
    return InMemorySaver()


def view(saver):
    return Threads(saver._backend).open("t")


def days_ahead(clock):
    return round((clock.now().timestamp() - time.time()) / DAY, 2)


def served(app):
    return parking(app, 10.0)


def parks(drive, app, input):
    with pytest.raises(Parked) as parked:
        drive.invoke(served(app), input, T)
    return parked.value.until


# Sleeping


def test_a_sleep_waits_in_place_also_with_no_checkpointer(drive):
    def node(state):
        began = time.monotonic()
        retoma.sleep(timedelta(milliseconds=30))
        retoma.sleep(0)
        retoma.sleep(datetime(2001, 1, 1, tzinfo=UTC))
        return {"out": time.monotonic() - began}

    assert drive.invoke(chain(node).compile(), GO)["out"] >= 0.03


def test_a_long_sleep_parks_and_wakes_once(drive, saver, place, clock):
    starts, calls = [], []

    @effect
    def work(name):
        calls.append(name)

    def node(state):
        starts.append(1)
        work("before")
        retoma.sleep(DAY + random.random())
        work("after")
        return {"out": "woke"}

    app = place(node, saver)
    until = parks(drive, app, GO)
    thread = view(saver)
    assert (thread.status, thread.due, thread.interrupts()) == ("sleeping", until, [])
    assert [wait["kind"] for wait in thread.waits()] == ["sleep"]
    assert until == pytest.approx(time.time() + DAY, abs=60)

    clock.advance(DAY / 2)
    assert parks(drive, app, None) == until
    assert len(starts) == 1
    clock.advance(DAY / 2 + 1)
    assert drive.invoke(served(app), None, T) == {"out": "woke"}
    assert (calls, view(saver).waits()) == (["before", "after"], [])


def test_a_plain_run_waits_only_what_is_left(drive, memory, clock):
    app = chain(lambda state: retoma.sleep(3 * DAY)).compile(memory)
    parks(drive, app, GO)
    clock.advance(2 * DAY)
    drive.invoke(app, None, T)
    assert days_ahead(clock) == 3


def test_code_that_catches_the_parking_does_nothing_early(drive, memory):
    calls = []

    def node(state):
        try:
            retoma.sleep(DAY)
        except Exception:
            effect(lambda: calls.append(1), name="early")()

    parks(drive, chain(node).compile(memory), GO)
    assert calls == []


def test_a_wide_fan_out_sleeps_side_by_side(drive, memory, clock):
    builder = StateGraph(State).add_node("nap", lambda n: retoma.sleep(DAY))
    app = builder.add_conditional_edges(START, lambda _: [Send("nap", n) for n in range(70)]).compile(memory)
    parks(drive, app, GO)
    assert len(view(memory).waits()) == 70
    clock.advance(DAY)
    drive.invoke(served(app), None, T)
    assert view(memory).status == "done"


def test_a_sleep_beside_work_ends_on_time(drive, memory):
    working, woke = threading.Event(), threading.Event()

    def sleeper(state):
        assert working.wait(10)
        retoma.sleep(0.05)
        woke.set()

    def worker(state):
        working.set()
        return {"out": woke.wait(10)}

    assert drive.invoke(parking(beside(sleeper, worker).compile(memory), 0.001), GO, T) == {"out": True}


def test_a_sleep_does_not_hold_back_the_error_beside_it(drive, memory):
    def sleeper(state):
        retoma.sleep(DAY)

    def broken(state):
        raise KeyError("broken")

    with pytest.raises(KeyError):
        drive.invoke(beside(sleeper, broken).compile(memory), GO, T)


def test_a_question_beside_a_sleep_can_be_answered_meanwhile(drive, memory, clock):
    asked = []

    def sleeper(state):
        retoma.sleep(DAY)
        return {"other": "woke"}

    def asker(state):
        asked.append(1)
        return {"out": interrupt("ok?")}

    app = served(beside(sleeper, asker).compile(memory))
    assert [shown.value for shown in drive.invoke(app, GO, T)["__interrupt__"]] == ["ok?"]
    assert view(memory).due is not None
    parks(drive, app, Command(resume="yes"))
    clock.advance(DAY)
    assert drive.invoke(app, None, T) == {"out": "yes", "other": "woke"}
    assert len(asked) == 2


def test_no_wake_up_passes_a_breakpoint(drive, memory):
    def sleeper(state):
        retoma.sleep(DAY)

    def guarded(state):
        pass

    builder = beside(sleeper).add_node("inner", chain(guarded).compile(interrupt_before=["guarded"]))
    drive.invoke(served(builder.add_edge(START, "inner").compile(memory)), GO, T)
    assert (view(memory).status, view(memory).due) == ("paused", None)


def test_tasks_of_an_entrypoint_keep_their_own_sleeps(memory, clock):
    woke = []

    @task
    async def remind(days):
        await retoma.asleep(days * DAY)
        woke.append(days)

    async def nap(days):
        await retoma.asleep(days * DAY)
        return days

    @entrypoint(checkpointer=memory)
    async def flow(_):
        await asyncio.gather(remind(2), remind(1))
        return await asyncio.gather(nap(3), nap(1))

    input = 0
    for _ in range(4):
        with pytest.raises(Parked) as parked:
            asyncio.run(served(flow).ainvoke(input, T))
        clock.advance(datetime.fromtimestamp(parked.value.until + 1, UTC))
        input = None
    assert asyncio.run(served(flow).ainvoke(None, T)) == [3, 1]
    assert (woke, days_ahead(clock)) == ([1, 2], 5)


@pytest.mark.parametrize(("seconds", "winner"), [(DAY, "work"), (0.001, "timer")])
def test_a_race_with_a_sleep_has_the_same_winner_after_a_restart(memory, clock, seconds, winner):
    winners = []

    @task
    async def work():
        await asyncio.sleep(0.2)

    @entrypoint(checkpointer=memory)
    async def flow(_):
        timer, working = asyncio.create_task(retoma.asleep(seconds)), work()
        done, _ = await asyncio.wait([timer, working], return_when=asyncio.FIRST_COMPLETED)
        timer.cancel()
        winners.append("timer" if timer in done else "work")
        await working
        interrupt("go on?")

    asyncio.run(served(flow).ainvoke(0, T))
    assert view(memory).due is None
    clock.advance(2 * DAY)
    asyncio.run(served(flow).ainvoke(Command(resume=1), T))
    assert winners == [winner, winner]


async def first_of(*work, **limit):
    tasks = [asyncio.ensure_future(each) for each in work]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED, **limit)
    for each in tasks:
        each.cancel()


async def watchdog(sleep):
    timer = asyncio.create_task(sleep)
    await asyncio.sleep(0.1)
    timer.cancel()


async def timed(sleep):
    async with asyncio.timeout(0.1):
        await sleep


async def as_they_come(*work):
    for each in asyncio.as_completed(work):
        await each


async def in_a_group(*work):
    async with asyncio.TaskGroup() as group:
        for each in work:
            group.create_task(each)


@pytest.mark.parametrize("in_effect", [False, True])
@pytest.mark.parametrize(
    "race",
    [
        lambda sleep: first_of(sleep, asyncio.sleep(0.1)),
        lambda sleep: first_of(sleep, asyncio.to_thread(time.sleep, 0.1)),
        lambda sleep: first_of(sleep, timeout=0.1),
        lambda sleep: asyncio.wait_for(sleep, 0.1),
        watchdog,
        timed,
    ],
)
def test_a_sleep_can_lose_a_race_against_any_code(memory, race, in_effect):
    async def nap():
        await retoma.asleep(DAY)

    async def node(state):
        with suppress(TimeoutError):
            await race(effect(nap)() if in_effect else nap())
        return {"out": "in time"}

    assert asyncio.run(served(chain(node).compile(memory)).ainvoke(GO, T)) == {"out": "in time"}
    report = replay(chain(node), memory, "t")
    assert report.ok, str(report)


@pytest.mark.parametrize("sleeps_inside", [False, True])
def test_a_race_between_a_subgraph_and_its_caller_is_not_decided_by_parking(memory, sleeps_inside):
    async def nap(state):
        await retoma.asleep(DAY)

    def work(state):
        time.sleep(0.1)

    async def node(state):
        inner = chain(nap if sleeps_inside else work).compile()
        await first_of(inner.ainvoke(GO), asyncio.sleep(0.1) if sleeps_inside else nap(state))
        return {"out": "in time"}

    assert asyncio.run(served(chain(node).compile(memory)).ainvoke(GO, T)) == {"out": "in time"}


@pytest.mark.parametrize("where", ["here", "in a task", "in a subgraph"])
def test_code_that_only_sees_a_parked_sleep_end_does_not_act_early(memory, where):
    acted = []

    async def nap(state):
        await retoma.asleep(DAY)

    async def node(state):
        ways = {"here": nap, "in a task": task(nap), "in a subgraph": chain(nap).compile().ainvoke}
        await first_of(ways[where](GO))
        effect(acted.append, name="escalate")("early")

    parks(Asyncio(), chain(node).compile(memory), GO)
    assert acted == []


def test_a_sleeping_task_holds_up_no_code_beside_it_and_lets_none_act_early(drive, memory):
    acted = []
    act = effect(acted.append, name="act")

    @task
    def nap():
        retoma.sleep(DAY)

    @entrypoint(memory)
    def flow(_):
        timer = nap()
        time.sleep(0.1)
        act(f"done: {timer.done()}")
        futures.wait([timer], timeout=0.1)
        act(f"still: {timer.done()}")
        futures.wait([timer], return_when=futures.FIRST_COMPLETED)
        act("early")

    parks(drive, flow, 0)
    assert acted == ["done: False", "still: False"]


def test_a_sleep_in_a_pool_that_the_node_joins_parks(drive, memory):
    def node(state):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(copy_context().run, retoma.sleep, DAY)

    assert parks(drive, chain(node).compile(memory), GO)


def test_a_subgraph_that_is_streamed_parks(memory):
    async def nap(state):
        await retoma.asleep(DAY)

    async def other(state):
        await nap(state)

    async def node(state):
        async for _ in beside(nap, other).compile().astream(GO):
            pass

    assert parks(Asyncio(), chain(node).compile(memory), GO)


def test_gathered_sleeps_each_wake_on_time_and_replay(memory, clock):
    woke = []

    @effect
    async def act(days):
        woke.append((days, round(days_ahead(clock))))

    async def later(days):
        await retoma.asleep(days * DAY)
        await act(days)

    async def node(state):
        await asyncio.gather(later(3), later(1), later(2))

    app = chain(node).compile(memory)
    for input in (GO, None, None):
        until = parks(Asyncio(), app, input)
        assert replay(app, memory, "t").ok
        clock.advance(datetime.fromtimestamp(until + 1, UTC))
    Asyncio().invoke(served(app), None, T)
    assert woke == [(1, 1), (2, 2), (3, 3)]


def test_a_replay_notices_a_sleep_that_is_gone(drive, memory):
    def build(sleeps):
        def node(state):
            if sleeps:
                retoma.sleep(DAY)

        return chain(node).compile(memory)

    parks(drive, build(True), GO)
    assert [finding.code for finding in replay(build(False), memory, "t").findings] == ["call-dropped"]


@pytest.mark.parametrize("together", [asyncio.gather, first_of, in_a_group, as_they_come])
def test_sleeps_park_once_the_code_beside_them_has_ended(memory, together):
    ended = []

    async def work_and_sleep():
        await asyncio.sleep(0.1)
        ended.append("work")
        await retoma.asleep(2 * DAY)

    async def node(state):
        await together(retoma.asleep(DAY), work_and_sleep())

    assert parks(Asyncio(), chain(node).compile(memory), GO) == pytest.approx(time.time() + DAY, abs=60)
    assert ended == ["work"]


def test_a_sleep_does_not_cost_a_subgraph_that_keeps_no_steps_its_finished_nodes(drive, memory):
    ran = []

    def first(state):
        ran.append("first")

    def second(state):
        retoma.sleep(0.1)

    app = Place("node", keeps=False).compile(chain(first, second), memory)
    drive.invoke(parking(app, 0.001), GO, T)
    assert ran == ["first"]


@pytest.mark.parametrize("in_effect", [False, True])
def test_a_long_wait_for_a_shared_limit_parks(drive, saver, in_effect):
    calls = []

    def build():  # with a limit of its own, as in another process
        limit = RateLimit(1, per=DAY, shared="slow")
        call = effect(lambda: calls.append(1), name="call", rate_limit=limit if in_effect else None)

        def node(state):
            call()

        return chain(node, rate_limit=None if in_effect else limit).compile(saver)

    drive.invoke(build(), GO, config("earlier"))
    assert parks(drive, build(), GO) == pytest.approx(time.time() + DAY, abs=60)
    assert (calls, view(saver).status) == ([1], "sleeping")


def test_a_parked_wait_for_a_limit_makes_each_call_once(drive, memory):
    calls = []
    call = effect(calls.append, name="call", rate_limit=RateLimit(1, per=0.2))

    def node(state):
        return {"out": [call(number) for number in range(3)]}

    app, input = parking(chain(node).compile(memory), 0.01), GO
    while len(calls) < 3:
        with suppress(Parked):
            drive.invoke(app, input, T)
        input = None
    assert calls == [0, 1, 2]


def test_a_restart_that_sleeps_elsewhere_for_another_length_warns(memory, clock):
    first = [True]

    def node(state):
        if first:
            retoma.sleep(DAY)
        retoma.sleep(2 * DAY)

    app = chain(node).compile(memory)
    with pytest.raises(Parked):
        served(app).invoke(GO, T)
    first.clear()
    with pytest.warns(RetomaWarning, match="keeps the earlier wake time"):
        app.invoke(None, T)


@pytest.mark.parametrize("in_effect", [False, True])
def test_a_long_back_off_parks_and_keeps_its_count(drive, memory, clock, in_effect):
    calls = []
    policy = RetryPolicy(initial_interval=60, max_attempts=3, jitter=False)

    def dial(*state):
        calls.append(1)
        raise ConnectionError

    durable = effect(dial, retry_policy=policy)
    builder = chain(lambda state: durable()) if in_effect else chain(dial, retry_policy=policy)
    app = builder.compile(memory)
    parks(drive, app, GO)
    assert [wait["kind"] for wait in view(memory).waits()] == ["backoff"]
    clock.advance(60)
    parks(drive, app, None)
    clock.advance(120)
    with pytest.raises(ConnectionError):
        drive.invoke(served(app), None, T)
    assert len(calls) == 3


def test_a_tool_waits_as_a_node_does(drive, memory, clock):
    def settle(invoice: str) -> str:
        """Wait for an invoice to be paid."""
        retoma.sleep(DAY)
        return f"{interrupt('Chase it?', timeout=DAY, default='no')} {wait_for(invoice)}"

    builder = StateGraph(MessagesState).add_node("tools", ToolNode([settle], handle_tool_errors=True))
    app = builder.add_edge(START, "tools").compile(memory)
    call = {"name": "settle", "args": {"invoice": "A"}, "id": "1"}
    parks(drive, app, {"messages": [AIMessage("", tool_calls=[call])]})
    for _ in range(2):
        clock.advance(DAY)
        assert "__interrupt__" in drive.invoke(served(app), None, T)
    app.send(T, "A", "paid")
    assert drive.invoke(served(app), None, T)["messages"][-1].content == "no paid"


def test_a_parked_run_streams_no_interrupt(memory):
    chunks = []
    with pytest.raises(Parked):
        chunks.extend(served(chain(lambda state: retoma.sleep(DAY)).compile(memory)).stream(GO, T))
    assert chunks == []


def test_a_drain_ends_a_sleep(drive, memory):
    control = RunControl()

    def node(state):
        threading.Timer(0.02, control.request_drain).start()
        retoma.sleep(DAY)

    with pytest.raises(GraphDrained):
        drive.invoke(chain(node).compile(memory), GO, T, control=control)
    assert [wait["kind"] for wait in view(memory).waits()] == ["sleep"]


def test_waiting_counts_against_no_budget_and_no_timeout(memory):
    async def node(state):
        await retoma.asleep(0.5)

    def then(state):
        interrupt("go on?")

    inner = (
        chain(node, timeout=0.3).add_node(then).add_edge("node", "then").compile(budget=Budget(seconds=0.3))
    )
    app = StateGraph(State).add_node("inner", inner).add_edge(START, "inner").compile(memory)
    asyncio.run(app.ainvoke(GO, T, budget=Budget(seconds=0.3)))
    asyncio.run(app.ainvoke(Command(resume=1), T))
    assert view(memory).status == "done"


@pytest.mark.parametrize(
    ("duration", "error", "says"),
    [
        (-1, ValueError, "negative"),
        (timedelta(days=-1), ValueError, "negative"),
        (datetime(2030, 1, 1), ValueError, "naive"),
        (float("nan"), ValueError, "finite"),
        (float("inf"), ValueError, "finite"),
        ("1d", TypeError, "seconds, a timedelta"),
        (True, TypeError, "seconds, a timedelta"),
    ],
)
def test_a_bad_duration_is_refused(duration, error, says):
    for call in (retoma.sleep, lambda d: interrupt("?", timeout=d), lambda d: wait_for("e", timeout=d)):
        with pytest.raises(error, match=says):
            chain(lambda state, call=call: call(duration)).compile(InMemorySaver()).invoke(GO, T)


def test_a_blocking_sleep_is_refused_in_async_code():
    async def node(state):
        retoma.sleep(1)

    with pytest.raises(RuntimeError, match="asleep"):
        asyncio.run(chain(node).compile().ainvoke(GO))


# Deadlines


def approval(state):
    return {"out": interrupt("ok?", timeout=DAY, default="no")}


def test_a_question_takes_its_default_and_refuses_a_late_answer(drive, saver, place, clock):
    app = place(approval, saver)
    (shown,) = drive.invoke(app, GO, T)["__interrupt__"]
    due = view(saver).due
    clock.advance(DAY - 60)
    assert "__interrupt__" in drive.invoke(app, None, T)
    assert view(saver).due == due
    clock.advance(60)
    for decided in ("takes its default, 'no'", "took its default, 'no'"):
        for answer in ("yes", {shown.id: "yes"}, {shown.id: "no"}):
            with pytest.raises(UnknownInterruptError, match=decided) as refused:
                drive.invoke(app, Command(resume=answer), T)
            assert refused.value.reason == "timed_out"
        assert drive.invoke(app, None, T) == {"out": "no"}


def test_an_answer_in_time_wins(drive, memory, clock):
    app = chain(approval).compile(memory)
    drive.invoke(app, GO, T)
    clock.advance(DAY - 60)
    assert drive.invoke(app, Command(resume="yes"), T) == {"out": "yes"}


@pytest.mark.parametrize("saver", ["postgres"], indirect=True)
def test_a_machine_whose_clock_is_wrong_goes_by_the_databases(saver, monkeypatch):
    app, real = chain(approval).compile(saver), time.time
    app.invoke(GO, T)
    monkeypatch.setattr(time, "time", lambda: real() + 2 * DAY)
    assert "__interrupt__" in app.invoke(None, T)
    assert app.invoke(Command(resume="yes"), T) == {"out": "yes"}


def test_an_answer_that_was_accepted_in_time_wins(drive, memory, clock):
    app = chain(approval).compile(memory)
    drive.invoke(app, GO, T)
    clock.advance(2 * DAY)
    assert drive.invoke(parking(app, 10, accepted_at=0.0), Command(resume="yes"), T) == {"out": "yes"}


def test_with_no_default_the_node_gets_an_error_that_is_not_retried(drive, memory, clock):
    starts = []

    def node(state):
        starts.append(1)
        assert interrupt("first?", timeout=0, default=None) is None
        interrupt("ok?", timeout=DAY)

    app = chain(node, retry_policy=RetryPolicy()).compile(memory)
    drive.invoke(app, GO, T)
    clock.advance(DAY)
    with pytest.raises(WaitTimeoutError, match="ok"):
        drive.invoke(app, None, T)
    with pytest.raises(UnknownInterruptError, match="WaitTimeoutError"):
        drive.invoke(app, Command(resume=1), T)
    assert len(starts) == 2


def test_an_answer_and_a_deadline_have_one_winner(saver):
    acted = []

    def node(state):
        acted.append(interrupt("ok?", timeout=0.03, default="no"))

    app = chain(node).compile(saver)

    def insist(input, thread, delay):
        time.sleep(delay)
        while True:
            try:
                if "__interrupt__" not in app.invoke(input, thread):
                    return True
            except UnknownInterruptError:
                return False
            except ThreadBusyError:
                pass
            time.sleep(0.002)

    for number in range(5):
        thread = config(f"race-{number}")
        app.invoke(GO, thread)
        with ThreadPoolExecutor() as pool:
            pool.submit(insist, None, thread, 0)
            was_taken = pool.submit(insist, Command(resume="yes"), thread, number * 0.01).result()
        assert acted[number:] == ["yes" if was_taken else "no"]


# Events


def test_events_are_taken_in_order_each_once(drive, saver, place):
    def node(state):
        return {"out": [wait_for("paid"), wait_for("paid")]}

    app = place(node, saver)
    assert app.send(T, "paid", 1, key="a")  # before the thread exists
    assert not app.send(T, "paid", "again", key="a")
    assert asyncio.run(app.asend(T, "other", {"n": 0}, key="a"))
    (shown,) = drive.invoke(app, GO, T)["__interrupt__"]
    assert (shown.value, view(saver).awaited) == ({"event": "paid"}, ["paid"])
    assert not Threads(saver._backend).has_event(view(saver))
    with pytest.raises(ResumeError, match="send"):
        drive.invoke(app, Command(resume="an approval"), T)

    for payload in (None, 3, 4):
        app.send(T, "paid", payload)
    assert Threads(saver._backend).has_event(view(saver))
    assert drive.invoke(app, None, T) == {"out": [1, None]}
    assert [(e["name"], e["payload"]) for e in app.get_events(T)] == [
        ("other", {"n": 0}),
        ("paid", 3),
        ("paid", 4),
    ]
    saver.prune(["t"])
    assert not app.send(T, "paid", "again", key="a")
    assert drive.invoke(app, GO, T) == {"out": [3, 4]}


def payment(state):
    return {"out": wait_for("paid", timeout=DAY, default="unpaid")}


@pytest.mark.parametrize(("sent_after", "taken", "left"), [(DAY - 60, "paid", 0), (DAY, "unpaid", 1)])
def test_an_event_counts_by_when_it_was_sent(drive, saver, clock, sent_after, taken, left):
    app = chain(payment).compile(saver)
    drive.invoke(app, GO, T)
    clock.advance(sent_after)
    app.send(T, "paid", "paid")
    clock.advance(DAY)
    assert drive.invoke(app, None, T) == {"out": taken}
    assert len(app.get_events(T)) == left


def test_events_go_with_their_thread_and_not_with_a_copy(saver):
    app = chain(payment).compile(saver)
    for thread in ("t", "never run", "pruned"):
        app.send(config(thread), "paid", 1)
        app.send(config(thread), "paid", 2)
    with pytest.raises(RetomaError):
        app.invoke(None, T)  # a run that leaves no trace
    assert app.invoke(GO, T) == app.invoke(GO, config("pruned")) == {"out": 1}

    saver.prune(["t"])
    copy = app.fork(T, thread_id="copy")
    app.send(copy, "paid", "its own")
    assert app.invoke(GO, copy) == {"out": "its own"}

    saver.prune(["t", "never run"], strategy="delete")
    threads = Threads(saver._backend)
    assert threads.delete_unchanged([threads.find("pruned")]) == ["pruned"]
    assert [app.get_events(config(thread)) for thread in ("t", "never run", "pruned")] == [[], [], []]


def test_senders_race_each_other_and_the_run(saver):
    def node(state):
        return {"out": [wait_for("n") for _ in range(24)]}

    app = chain(node).compile(saver)

    def send_all(sender):
        return [app.send(T, "n", [sender % 3, n], key=f"{sender % 3}.{n}") for n in range(8)]

    with ThreadPoolExecutor() as pool:
        sent = pool.map(send_all, range(6))
        result = app.invoke(GO, T)
        while "__interrupt__" in result:
            result = app.invoke(None, T)
    assert sum(map(sum, sent)) == 24
    assert sorted(result["out"], key=lambda event: event[0]) == [[s, n] for s in range(3) for n in range(8)]


def test_an_event_is_not_cached_for_other_threads(memory):
    app = chain(payment, cache_policy=CachePolicy()).compile(memory, cache=InMemoryCache())
    app.send(T, "paid", 1)
    assert app.invoke(GO, T) == {"out": 1}
    assert "__interrupt__" in app.invoke(GO, config("other"))


def test_the_limits_on_events(monkeypatch):
    monkeypatch.setattr(events, "MOST_UNTAKEN", 2)
    with SqliteSaver.from_conn_string(":memory:") as saver:
        app = chain(payment).compile(saver)
        for name, payload in [("", 1), ("n" * 201, 1), ("a\0", 1), ("paid", "x" * (1 << 20))]:
            with pytest.raises(ValueError, match=r"printable|limit"):
                app.send(T, name, payload)
        app.send(T, "paid", 1, key="a")
        app.send(T, "paid", 2)
        assert not app.send(T, "paid", 1, key="a")
        with pytest.raises(TooManyEventsError):
            app.send(T, "paid", 3)
        app.invoke(GO, T)
        assert app.send(T, "paid", 3)
    with pytest.raises(RetomaError, match="checkpointer"):
        chain(payment).compile().invoke(GO)


# Deaths


@pytest.mark.parametrize("is_served", [False, True])
def test_a_death_at_any_commit_loses_and_doubles_nothing(saver, place, is_served):
    calls = []

    @effect
    def note(what):
        calls.append((retoma.idempotency_key(), what))

    def node(state):
        note(wait_for("n"))
        retoma.sleep(DAY)
        note(interrupt("ok?", timeout=DAY, default="no"))
        note(wait_for("n"))

    app = place(node, saver)
    app = served(app) if is_served else app

    def finish(thread, clock):
        while True:
            with suppress(Parked):
                app.invoke(None if app.get_state(thread).metadata else GO, thread)
            due = Threads(saver._backend).open(thread["configurable"]["thread_id"]).due
            if due is None:
                return
            clock.advance(datetime.fromtimestamp(due + 1, UTC))

    for commits in count():
        thread = config(f"t{commits}")
        calls.clear()
        with skip_time() as clock:
            for payload in (1, 2, 3):
                app.send(thread, "n", payload)
            with dying(saver, commits) as deaths:
                finish(thread, clock)
            finish(thread, clock)
            assert days_ahead(clock) == 2
        assert list(dict(calls).values()) == [1, "no", 2]
        assert [event["payload"] for event in app.get_events(thread)] == [3]
        if not deaths:
            break
    assert commits > 10
