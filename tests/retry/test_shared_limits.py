"""A rate limit with a name, which is one limit for all who use the database."""

import asyncio
import sys
import time

import pytest
from support import postgres
from support.databases import sql
from support.driving import config
from support.killing import child, mark, wait_to_be_killed
from support.placing import GO, beside, chain

from retoma import Budget, RateLimit, effect, open_checkpointer
from retoma._io.drivers import run
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import RetomaWarning

TICK = 0.002  # SQLite's clock counts in milliseconds


class TooManyRequests(Exception):
    status_code = 429

    def __init__(self, milliseconds):
        self.headers = {"retry-after-ms": str(milliseconds)}


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else postgres.shared().emptied_database()


def noting(starts):
    def node(state):
        starts.append(time.time())

    return node


def assert_spaced(starts, since, gap):
    """A call may be late for its turn, but never early."""
    assert [at - since >= turn * (gap - TICK) for turn, at in enumerate(sorted(starts))] == [True] * len(
        starts
    )


def test_limits_of_one_name_are_one_limit(drive, saver):
    starts, since = [], time.time()

    def left(state):
        for _ in range(2):
            effect(noting(starts), rate_limit=RateLimit(25, shared="provider"))(None)

    def right(state):
        left(state)

    drive.invoke(beside(left, right).compile(saver), GO, config())
    assert len(starts) == 4
    assert_spaced(starts, since, 0.04)


def test_names_do_not_hold_each_other(saver):
    limits = saver._backend.limits
    assert [run(limits.take(name, 3600)).wait > 0 for name in ("a", "b", "a")] == [False, False, True]


def test_one_object_holds_across_databases():
    starts, since = [], time.time()
    builder = chain(noting(starts), rate_limit=RateLimit(25, shared="provider"))
    for saver in (InMemorySaver(), InMemorySaver(), open_checkpointer(":memory:")):
        builder.compile(saver).invoke(GO, config())
    assert_spaced(starts, since, 0.04)


def test_a_429_holds_those_who_come_after_its_process_has_gone(db, drive):
    starts = []

    def refused(state):
        starts.append(time.time())
        raise TooManyRequests(300)

    with open_checkpointer(db) as saver, pytest.raises(TooManyRequests):
        app = chain(refused, rate_limit=RateLimit(1e6, shared="provider")).compile(saver)
        drive.invoke(app, GO, config("refused"))
    with open_checkpointer(db) as saver:
        app = chain(noting(starts), rate_limit=RateLimit(1e6, shared="provider")).compile(saver)
        drive.invoke(app, GO, config("other"))
    assert starts[1] - starts[0] >= 0.3 - TICK


def test_waiting_for_a_turn_uses_up_neither_a_timeout_nor_a_budget(saver):
    @effect(rate_limit=RateLimit(1e6, shared="provider"))
    async def call():
        return "called"

    async def node(state):
        return {"out": await call()}

    def after(state):
        """A budget is checked before it starts."""

    builder = chain(node, timeout=0.7).add_node(after).add_edge("node", "after")
    since = time.time()
    run(saver._backend.limits.hold("provider", 1.0))  # as another process would, after a 429
    result = asyncio.run(builder.compile(saver).ainvoke(GO, config(), budget=Budget(seconds=0.7)))
    assert result == {"out": "called"}
    assert time.time() - since >= 1.0 - TICK


def test_a_clock_that_is_set_back_does_not_lengthen_the_wait(db):
    with open_checkpointer(db) as saver:
        run(saver._backend.limits.take("provider", 5))
    sql(db, "UPDATE retoma_limits SET next_start = next_start + 3600, changed = changed + 3600")
    with open_checkpointer(db) as saver:
        assert 0 < run(saver._backend.limits.take("provider", 5)).wait <= 5.01


def test_different_numbers_under_one_name_are_warned_of(saver):
    chain(noting([]), rate_limit=RateLimit(100, shared="provider")).compile(saver).invoke(GO, config("a"))
    with pytest.warns(RetomaWarning, match="allows 200 calls in 1 s here, but 100 elsewhere"):
        chain(noting([]), rate_limit=RateLimit(200, shared="provider")).compile(saver).invoke(GO, config("b"))


def test_with_no_checkpointer_it_warns_and_holds_within_the_process():
    starts, since = [], time.time()
    for _ in range(2):
        with pytest.warns(RetomaWarning, match="only within this process"):
            chain(noting(starts), rate_limit=RateLimit(25, shared="alone")).compile().invoke(GO)
    assert_spaced(starts, since, 0.04)


@pytest.mark.parametrize("name", [True, "", " openai", "a\0b", "x" * 201])
def test_a_bad_name_is_refused(name):
    with pytest.raises((TypeError, ValueError), match="shared takes a name"):
        RateLimit(1, shared=name)


def test_processes_keep_to_one_limit(db):
    with child(__file__, db, "a") as first, child(__file__, db, "b") as second:
        first.wait_for("ready")
        second.wait_for("ready")
        since = time.time()
        first.process.stdin.close()
        starts = [float(at) for process in (second, first) for at in process.finish()[1:]]
    assert len(starts) == 10
    assert_spaced(starts, since, 0.05)


def _call_five_times(db, thread):
    call = effect(lambda n: mark(time.time()), name="call", rate_limit=RateLimit(20, shared="provider"))

    def node(state):
        mark("ready")
        wait_to_be_killed()
        for n in range(5):
            call(n)

    with open_checkpointer(db) as saver:
        chain(node).compile(saver).invoke(GO, config(thread))


if __name__ == "__main__":
    _call_five_times(*sys.argv[1:])
