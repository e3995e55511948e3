"""Effects that run side by side in one async node."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest
from support.driving import Asyncio, config
from support.placing import GO, chain, questions, tries

from retoma import Budget, effect, idempotency_key
from retoma.errors import BudgetExceededError
from retoma.types import Command, interrupt

invoke = Asyncio().invoke


def test_gathered_calls_keep_their_own_results(saver, place):
    calls, orders = [], iter(["aab", "baa"])

    @effect
    async def act(item):
        calls.append(item)
        await asyncio.sleep(0)
        return item.upper()

    async def node(state):
        results = await asyncio.gather(*map(act, next(orders)))
        interrupt("?")
        return {"out": "".join(results)}

    app = place(node, saver)
    invoke(app, GO, config())
    assert invoke(app, Command(resume=1), config()) == {"out": "BAA"}
    assert sorted(calls) == ["a", "a", "b"]


@pytest.mark.parametrize("restart", ["retry", "retry with no checkpointer", "resume", "answer"])
def test_a_call_in_flight_is_kept_when_its_sibling_stops_the_node(saver, place, restart):
    calls, started, stopped = [], asyncio.Event(), asyncio.Event()

    @effect
    async def slow():
        calls.append("slow")
        started.set()
        await stopped.wait()
        for _ in range(20):
            await asyncio.sleep(0)
        return "slow"

    @effect
    async def stopping():
        await started.wait()
        if restart == "answer":
            return interrupt("?")
        if not stopped.is_set():
            raise ConnectionError
        return "ok"

    async def node(state):
        try:
            return {"out": await asyncio.gather(slow(), stopping())}
        finally:
            stopped.set()

    policy = tries(2) if "retry" in restart else None
    app = place(node, None if "no checkpointer" in restart else saver, retry_policy=policy)
    with suppress(ConnectionError):
        result = invoke(app, GO, config())
    if not policy:
        result = invoke(app, Command(resume="ok") if restart == "answer" else None, config())
    assert (result, calls) == ({"out": ["slow", "ok"]}, ["slow"])


def test_a_sync_effect_in_a_thread_of_an_async_node(saver, place):
    act = effect(count(1).__next__, name="act")

    async def node(state):
        return {"out": (await asyncio.to_thread(act), act(), interrupt("?"))}

    app = place(node, saver)
    invoke(app, GO, config())
    assert invoke(app, Command(resume=0), config()) == {"out": (1, 2, 0)}


def timing_out_once(keys, on_doubt):
    """A node that retries by hand, and whose first call is cut off by `asyncio.timeout`."""
    limits = []

    @effect(on_doubt=on_doubt)
    async def charge():
        keys.append(idempotency_key())
        if len(keys) == 1:
            limits[-1].reschedule(0)
            await asyncio.Event().wait()

    async def node(state):
        for _ in range(3):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as limit:
                    limits.append(limit)
                    await charge()
                break
        interrupt("go on?")

    return node


def test_a_call_that_the_node_times_out_is_tried_again_with_the_same_key(saver, place):
    keys = []
    app = place(timing_out_once(keys, "retry"), saver)
    invoke(app, GO, config())
    invoke(app, Command(resume=1), config())
    assert keys == [keys[0]] * 2


def test_a_call_that_the_node_times_out_asks_before_it_is_tried_again(saver, place):
    keys = []
    (shown,) = invoke(place(timing_out_once(keys, "ask"), saver), GO, config())["__interrupt__"]
    assert len(keys) == 1
    assert shown.value["effect"] == "charge"


def test_gathered_questions_get_their_own_answers_when_the_replay_changes_their_order(saver, place):
    asked_b = asyncio.Event()

    @effect
    async def draft(item):
        if item == "a":
            await asked_b.wait()

    async def review(item):
        await draft(item)
        asked_b.set()
        return interrupt(item)

    async def node(state):
        return {"out": await asyncio.gather(review("a"), review("b"), return_exceptions=True)}

    app = place(node, saver)
    asked = questions(invoke(app, GO, config()))
    answers = {id: f"for {item}" for item, id in asked.items()}
    assert invoke(app, Command(resume=answers), config()) == {"out": ["for a", "for b"]}


def test_a_question_inside_a_task_group_pauses_the_node(saver, place):
    @effect
    async def ask():
        return interrupt("?")

    async def node(state):
        async with asyncio.TaskGroup() as group:
            answer = group.create_task(ask())
        return {"out": answer.result()}

    app = place(node, saver)
    assert list(questions(invoke(app, GO, config()))) == ["?"]
    assert invoke(app, Command(resume="yes"), config()) == {"out": "yes"}


def test_a_used_up_budget_inside_a_task_group_does_not_go_to_the_error_handler(saver):
    @effect(model_call=True)
    async def model():
        return "text"

    async def node(state):
        async with asyncio.TaskGroup() as group:
            group.create_task(model())

    app = chain(node, error_handler=lambda state: {"out": "handled"}).compile(saver)
    with pytest.raises(BudgetExceededError):
        invoke(app, GO, config(), budget=Budget(model_calls=0))
