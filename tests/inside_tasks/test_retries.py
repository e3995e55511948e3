"""Triage and retry policies, as the engine applies them to nodes and effects."""

import time
from contextlib import suppress
from itertools import count, pairwise

import pytest
from support.driving import config
from support.placing import GO, beside, chain, dying, tries

from retoma import RateLimit, effect
from retoma.types import RetryPolicy


class HttpError(Exception):
    def __init__(self, status, headers=None):
        self.status_code, self.headers = status, headers or {}


def failing(error, times=None):
    """A node that raises `error()`, and the times of its calls."""
    calls = []

    def node(state):
        calls.append(time.monotonic())
        if times is None or len(calls) <= times:
            raise error()
        return {"out": len(calls)}

    return node, calls


@pytest.fixture(params=["node", "effect"])
def retried(request):
    """Puts the policy on the node or on an effect."""

    def build(place, node, saver, policy):
        if request.param == "node":
            return place(node, saver, retry_policy=policy)
        return place(effect(node, retry_policy=policy), saver)

    return build


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (HttpError(529), 3),
        (HttpError(429), 3),
        (TimeoutError(), 3),
        (Exception("unknown"), 3),
        (HttpError(401), 1),
        (KeyError("bug"), 1),
    ],
    ids=repr,
)
def test_triage_decides_what_is_retried(drive, saver, error, expected):
    node, calls = failing(lambda: error)
    with pytest.raises(type(error)):
        drive.invoke(chain(node, retry_policy=tries(3)).compile(saver), GO, config())
    assert len(calls) == expected


def test_resuming_a_failed_run_starts_a_fresh_count(drive, saver, place, retried):
    node, calls = failing(ConnectionError, times=5)
    app = retried(place, node, saver, tries(3))
    with pytest.raises(ConnectionError):
        drive.invoke(app, GO, config())
    assert len(calls) == 3
    assert drive.invoke(app, None, config()) == {"out": 6}


def test_a_death_at_any_commit_does_not_reset_the_count(drive, saver, place, retried):
    node, calls = failing(ConnectionError)
    app = retried(place, node, saver, tries(3))
    for commits in count(1):
        calls.clear()
        with suppress(ConnectionError), dying(saver, commits) as died:
            drive.invoke(app, GO, config(commits))
        if not died:
            break
        with pytest.raises(ConnectionError):
            drive.invoke(app, None, config(commits))
        assert len(calls) in (3, 4), commits  # an attempt whose outcome was not stored is made again
    assert commits > 3


@pytest.mark.parametrize("stored", [True, False])
def test_retries_never_multiply(drive, saver, place, stored):
    call, calls = failing(ConnectionError)
    call = effect(call, retry_policy=tries(3))

    def node(state):
        try:
            call(state)
        except ConnectionError as error:
            raise OSError("wrapped") from error

    builder = place(node, None, retry_policy=tries(4, retry_on=OSError)).builder
    app = builder.set_node_defaults(retry_policy=tries(5, retry_on=OSError)).compile(
        saver if stored else None
    )
    with pytest.raises(OSError, match="wrapped"):
        drive.invoke(app, GO, config())
    assert len(calls) == 3


def test_a_wait_past_max_interval_fails_with_the_time_to_resume(drive, saver, place, retried):
    node, _ = failing(lambda: HttpError(429, {"retry-after": "3600"}), times=1)
    app = retried(place, node, saver, tries(3))
    with pytest.raises(HttpError, match=r"Resume the thread at .* UTC"):
        drive.invoke(app, GO, config())
    assert drive.invoke(app, None, config()) == {"out": 2}


def test_fixed_waits_between_tries(drive):
    node, calls = failing(ConnectionError, times=2)
    drive.invoke(chain(node, retry_policy=RetryPolicy.fixed(3, 20)).compile(), GO)
    assert [later - earlier >= 0.019 for earlier, later in pairwise(calls)] == [True, True]


def test_a_shared_rate_limit_spaces_parallel_tasks(drive):
    calls, start = [], time.monotonic()
    call = effect(lambda: calls.append(time.monotonic()), rate_limit=RateLimit(50))

    def left(state):
        call()
        call()

    def right(state):
        left(state)

    drive.invoke(beside(left, right).compile(), GO)
    assert [at - start >= turn * 0.02 for turn, at in enumerate(sorted(calls))] == [True] * 4


def test_one_429_holds_back_all_that_share_the_limit(drive):
    limit = RateLimit(1e6)
    refused, refusals = failing(lambda: HttpError(429, {"retry-after-ms": "80"}))
    other, calls = failing(None, times=0)
    with pytest.raises(HttpError):
        drive.invoke(chain(refused, rate_limit=limit).compile(), GO)
    drive.invoke(chain(effect(other, rate_limit=limit)).compile(), GO)
    assert calls[0] - refusals[0] >= 0.08
