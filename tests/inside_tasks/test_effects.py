"""A finished effect is not called again, wherever its node stands and however it restarts."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import count

import pytest
from support.driving import config
from support.placing import GO, Died, chain, dying, tries

from retoma import effect, idempotency_key
from retoma.errors import SerializationError
from retoma.types import Command, interrupt


def recording(calls, **options):
    @effect(**options)
    def act(*args):
        calls.append(args)
        return len(calls)

    return act


def test_outside_a_run_an_effect_is_an_ordinary_call():
    act = recording([], on_doubt="ask")
    assert (act("a"), act("a")) == (1, 2)
    with pytest.raises(RuntimeError, match="only while a node runs"):
        idempotency_key()


@pytest.mark.parametrize("stored", [True, False])
def test_a_retry_of_the_node_reuses_the_result(drive, saver, place, stored):
    calls, attempts = [], count(1)
    act = recording(calls)

    def node(state):
        result = act("a")
        if next(attempts) < 3:
            raise ConnectionError
        return {"out": result}

    app = place(node, saver if stored else None, retry_policy=tries(3))
    assert drive.invoke(app, GO, config()) == {"out": 1}
    assert calls == [("a",)]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_equal_calls_in_a_loop_each_keep_their_result_across_pauses(drive, saver, place, durability):
    calls = []
    act = recording(calls)

    def node(state):
        return {"out": [(act("same"), interrupt(turn)) for turn in range(2)]}

    app = place(node, saver)
    for input in (GO, Command(resume="a"), Command(resume="b")):
        result = drive.invoke(app, input, config(), durability=durability)
    assert result == {"out": [(1, "a"), (2, "b")]}
    assert len(calls) == 2


def test_an_effect_with_no_policy_fails_once_and_runs_again_on_resume(drive, saver, place):
    calls, keys = [], []
    act = recording(calls)

    @effect
    def flaky():
        keys.append(idempotency_key())
        if len(keys) == 1:
            raise ConnectionError

    def node(state):
        return {"out": (act(), flaky())}

    app = place(node, saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, GO, config())
    assert len(keys) == 1
    assert drive.invoke(app, None, config()) == {"out": (1, None)}
    assert keys == [keys[0]] * 2


def test_calls_from_threads_are_known_in_any_order(drive, saver, place, monkeypatch):
    monkeypatch.setattr("retoma._running.order.PATIENCE_SECONDS", 0.05)  # the old order is waited for in vain
    calls, orders = [], iter(["abc", "cba"])
    act = recording(calls)

    def node(state):
        with ThreadPoolExecutor(1) as pool:
            futures = {item: pool.submit(copy_context().run, act, item) for item in next(orders)}
        interrupt("?")
        return {"out": {item: future.result() for item, future in futures.items()}}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume=1), config()) == {"out": {"a": 1, "b": 2, "c": 3}}


def test_equal_calls_from_threads_at_once_each_run_and_none_repeats(drive, saver, place):
    together = threading.Barrier(4, timeout=10)

    @effect
    def act():
        together.wait()
        return idempotency_key()

    def node(state):
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(copy_context().run, act) for _ in range(4)]
        keys = {future.result() for future in futures}
        return {"out": keys == interrupt(keys) and len(keys)}

    app = place(node, saver)
    (shown,) = drive.invoke(app, GO, config())["__interrupt__"]
    together.abort()
    assert drive.invoke(app, Command(resume=shown.value), config()) == {"out": 4}


def test_an_effect_inside_another_survives_the_outer_ones_retry_and_pause(drive, saver, place):
    calls, attempts = [], count(1)
    inner = recording(calls)

    @effect(retry_policy=tries(2))
    def outer():
        result = inner("x")
        if next(attempts) == 1:
            raise ConnectionError
        return result, interrupt("?")

    def node(state):
        return {"out": (outer(), inner("x"))}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume="yes"), config()) == {"out": ((1, "yes"), 2)}


def test_a_hand_written_retry_loop_keeps_one_key_and_replays_its_success(drive, saver, place):
    keys = []

    @effect
    def flaky():
        keys.append(idempotency_key())
        if len(keys) < 3:
            raise ConnectionError
        return "ok"

    def node(state):
        for _ in range(5):
            with suppress(ConnectionError):
                result = flaky()
                break
        return {"out": (result, interrupt("?"))}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume=1), config()) == {"out": ("ok", 1)}
    assert keys == [keys[0]] * 3


def test_key_picks_the_arguments_that_identify_a_call(drive, saver, place):
    calls, clock = [], count()
    act = recording(calls, key=lambda order, now, client: order)

    def node(state):
        return {"out": (act("order", next(clock), threading.Lock()), interrupt("?"))}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume=0), config()) == {"out": (1, 0)}


def test_an_argument_with_no_stable_form_is_refused_before_the_call(drive, saver):
    calls = []
    act = recording(calls)

    def node(state):
        act(threading.Lock())

    with pytest.raises(SerializationError, match="key="):
        drive.invoke(chain(node).compile(saver), GO, config())
    assert not calls


def test_mutating_a_result_does_not_change_its_replay(drive, saver, place):
    fetch = effect(lambda: ["fetched"])

    def node(state):
        (items := fetch()).append("added")
        interrupt("?")
        return {"out": items}

    app = place(node, saver)
    drive.invoke(app, GO, config())
    assert drive.invoke(app, Command(resume=1), config()) == {"out": ["fetched", "added"]}


def test_every_call_task_input_thread_and_fork_has_its_own_key(drive, saver, place):
    keys = []
    act = effect(lambda: keys.append(idempotency_key()))

    def first(state):
        act()
        act()

    def second(state):
        act()

    app = place.compile(chain(first, second), saver)
    for thread in ("t", "t", "u"):
        drive.invoke(app, GO, config(thread))
    start = next(past for past in drive.history(app, config("u")) if past.metadata["step"] == 0)
    drive.invoke(app, None, start.config)
    drive.invoke(app, None, drive.fork(app, start.config, thread_id="v"))
    assert len(set(keys)) == len(keys) == 15


@pytest.mark.parametrize("durability", ["sync", "async"])
def test_a_death_at_any_commit_repeats_only_the_call_in_flight(drive, saver, place, durability):
    @effect
    def act(name):
        calls.append((name, idempotency_key()))
        return name

    def node(state):
        for name in "abc":
            returned.add(act(name))
        return {"out": "done"}

    app = place(node, saver)
    for commits in count(1):
        calls, returned, thread = [], set(), config(commits)
        with dying(saver, commits) as died:
            drive.invoke(app, GO, thread, durability=durability)
        if not died:
            break
        acknowledged = set(returned)
        assert drive.invoke(app, None, thread) == {"out": "done"}
        assert len(set(calls)) == 3 and len(calls) <= 4
        assert not [name for (name, _), times in Counter(calls).items() if times > 1 and name in acknowledged]
    assert commits > 6


def test_a_call_cut_off_runs_again_with_the_same_key(drive, saver, place):
    keys = []

    @effect
    def act():
        keys.append(idempotency_key())
        if len(keys) == 1:
            raise Died

    def node(state):
        act()

    app = place(node, saver)
    with pytest.raises(Died):
        drive.invoke(app, GO, config())
    drive.invoke(app, None, config())
    assert keys == [keys[0]] * 2


def test_a_subgraph_retried_by_hand_does_not_repeat_its_finished_effects(drive, saver):
    calls, attempts = [], count(1)
    act = recording(calls)

    def pay(state):
        act()
        if next(attempts) == 1:
            raise ConnectionError
        return {"out": "paid"}

    inner = chain(pay).compile()

    def node(state):
        for _ in range(2):
            with suppress(ConnectionError):
                return inner.invoke(state)
        return None

    assert drive.invoke(chain(node).compile(saver), GO, config()) == {"out": "paid"}
    assert len(calls) == 1


@pytest.mark.parametrize(
    "options", [{"on_doubt": "skip"}, {"key": "order"}, {"rate_limit": 5}, {"retry_policy": 3}], ids=str
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        effect(**options)(print)


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="generator"):
        effect(lambda: (yield))
