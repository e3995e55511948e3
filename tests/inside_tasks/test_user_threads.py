"""Work in threads that the runtime did not start, or can no longer stop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from support.driving import config
from support.placing import GO, chain, tries

from retoma import Budget, effect, idempotency_key, record_usage
from retoma._running import overlap
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import BudgetExceededError, RetomaError, RetomaWarning, StrictModeError
from retoma.func import task
from retoma.types import Command, interrupt

YES = Command(resume="yes")


@pytest.fixture
def pool():
    """A pool whose thread is older than any run."""
    with ThreadPoolExecutor(2) as made:
        made.submit(int).result()
        yield made


def test_effects_in_a_plain_pool_are_recorded(drive, place, pool):
    charged = []
    charge = effect(charged.append, name="charge")

    def node(state):
        list(pool.map(charge, [1, 2, 3]))
        interrupt("ship?")

    app = place(node, InMemorySaver())
    for input in (GO, YES):
        drive.invoke(app, input, config())
    assert sorted(charged) == [1, 2, 3]
    pool.submit(charge, 4).result()  # outside a run, an ordinary call
    assert charged[-1] == 4


def test_effects_in_a_plain_pool_are_held_to_the_budget(drive, pool):
    calls = []

    @effect(model_call=True)
    def complete(prompt):
        calls.append(prompt)
        record_usage(input_tokens=1)

    app = chain(lambda state: {"out": list(pool.map(complete, range(9)))}).compile(
        budget=Budget(model_calls=2)
    )
    with pytest.raises(BudgetExceededError):
        drive.invoke(app, GO)
    assert len(calls) == 2


@pytest.mark.parametrize("unstorable", ["argument", "result"])
def test_a_pool_job_that_cannot_be_recorded_still_runs_with_a_warning(pool, unstorable):
    lock = threading.Lock()
    act = effect(lambda given: lock if unstorable == "result" else 1, name="act")

    def node(state):
        return {"out": bool(pool.submit(act, lock if unstorable == "argument" else 1).result())}

    with pytest.warns(RetomaWarning, match="not recorded"):
        assert chain(node).compile(InMemorySaver()).invoke(GO, config()) == {"out": True}


@pytest.mark.parametrize("what", ["effect", "graph"])
def test_what_cannot_be_recorded_in_a_thread_is_announced_before_it_acts(what, pool):
    acted = []
    act = effect(acted.append, name="act")
    inner = chain(lambda state: acted.append(1)).compile()

    def in_a_thread():
        with suppress(StrictModeError):
            act(1)

    def node(state):
        if what == "graph":
            pool.submit(inner.invoke, GO).result()
        else:
            thread = threading.Thread(target=in_a_thread)
            thread.start()
            thread.join()

    with pytest.raises(StrictModeError, match="not recorded"):
        chain(node).compile(InMemorySaver(), strict=True).invoke(GO, config())
    assert not acted
    with pytest.warns(RetomaWarning, match="a restart will repeat it"):
        chain(node).compile(InMemorySaver()).invoke(GO, config())
    assert acted == [1]


async def cancelled_once(app, entered):
    run = asyncio.create_task(app.ainvoke(GO, config()))
    await asyncio.to_thread(entered.wait, 20)
    run.cancel()
    await asyncio.wait([run])


def test_a_node_that_outlives_its_run_cannot_act_through_a_subgraph():
    keys, refused = [], []
    entered, cancelled, left = (threading.Event() for _ in range(3))
    charge = effect(lambda: keys.append(idempotency_key()), name="charge")
    payment = chain(lambda state: {"out": charge()}).compile()

    def checkout(state):
        entered.set()
        cancelled.wait(20)
        try:
            return payment.invoke(GO)
        except RetomaError as error:
            refused.append(error)
        finally:
            left.set()

    app = chain(checkout).compile(InMemorySaver())
    asyncio.run(cancelled_once(app, entered))
    cancelled.set()
    assert left.wait(20) and refused and not keys
    app.invoke(None, config())
    assert len(keys) == 1


@pytest.fixture
def slow(monkeypatch):
    """A blocking call that goes on until another call of it has begun to wait for it."""

    class Slow:
        def __init__(self):
            self.entered, self.waited_for = threading.Event(), threading.Event()
            self.running, self.calls = [], []

        def __call__(self):
            self.running.append(True)
            self.calls.append(len(self.running))
            self.entered.set()
            self.waited_for.wait(5)
            self.running.pop()
            return "exported"

    def wait_for_earlier(run, key, name, node):
        if (run.seed, key) in overlap._RUNNING:
            made.waited_for.set()
        return real(run, key, name, node)

    made, real = Slow(), overlap.wait_for_earlier
    monkeypatch.setattr(overlap, "wait_for_earlier", wait_for_earlier)
    return made


@pytest.mark.parametrize("shape", ["effect in a thread", "thread in an effect", "sync task"])
def test_an_effect_that_timed_out_does_not_run_beside_its_retry(slow, shape):
    async def in_a_thread():
        return await asyncio.to_thread(slow)

    async def node(state):
        if shape == "effect in a thread":
            return {"out": await asyncio.to_thread(effect(slow, name="export"))}
        return {"out": await (task(slow, name="export") if shape == "sync task" else effect(in_a_thread))()}

    app = chain(node, timeout=0.3, retry_policy=tries(20)).compile(InMemorySaver())
    assert asyncio.run(app.ainvoke(GO, config())) == {"out": "exported"}
    assert max(slow.calls) == 1


def test_a_resume_waits_for_a_cancelled_effect_and_takes_its_result(slow):
    export = effect(slow, name="export", on_doubt="ask")
    app = chain(lambda state: {"out": export()}).compile(InMemorySaver())
    asyncio.run(cancelled_once(app, slow.entered))
    assert app.invoke(None, config()) == {"out": "exported"}
    assert slow.calls == [1]
