"""The rate limit, on a clock that the tests pass in."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from retoma.retry import RateLimit


def test_calls_are_evenly_spaced_and_idle_time_buys_no_burst():
    limit = RateLimit(4, per=2)
    assert [limit._take(now) for now in (0, 0, 0.25, 0.5, 100, 100)] == [0, 0.5, 0.25, 0, 0, 0.5]


def test_a_hold_stops_a_task_that_is_already_waiting_and_is_never_shortened():
    limit = RateLimit(1)
    assert [limit._take(0), limit._take(0)] == [0, 1]
    limit._hold(20)
    limit._hold(5)
    assert [limit._take(1), limit._take(20), limit._take(20)] == [19, 0, 1]


def test_one_of_many_threads_gets_each_slot():
    limit = RateLimit(1)
    with ThreadPoolExecutor(8) as pool:
        for now in range(20):
            assert list(pool.map(limit._take, [now] * 16)).count(0) == 1


def test_a_deep_copy_shares_the_limit():
    limit = RateLimit(1)
    copy.deepcopy({"limit": limit})["limit"]._take(0)
    assert limit._take(0) == 1


@pytest.mark.parametrize(
    ("calls", "per", "error"),
    [(0, 1, ValueError), (1, -1, ValueError), (math.nan, 1, ValueError), ("5", 1, TypeError)],
)
def test_bad_arguments_are_refused(calls, per, error):
    with pytest.raises(error, match="RateLimit"):
        RateLimit(calls, per)
