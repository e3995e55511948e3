"""Policies, waits, holds and the record of an error."""

import json
import math
import random
import re
import time
from collections import namedtuple
from dataclasses import dataclass
from datetime import datetime

import pytest

from retoma.errors import GraphInterrupt, InvalidUpdateError
from retoma.retry import RateLimit, RetryPolicy, triage
from retoma.retry._rules import describe, hold_for, next_wait, policies

STEADY = RetryPolicy(jitter=False)


class Refused(Exception):
    def __init__(self, status=429, retry_after=None):
        self.status_code = status
        self.headers = {} if retry_after is None else {"retry-after": str(retry_after)}


def wait(policy, error, attempts=1, since=0.0):
    return next_wait(policies(policy), error, attempts, since=since)


def test_none_one_or_several_policies():
    assert policies(None) == policies([]) == ()
    assert policies(STEADY) == (STEADY,)
    assert policies([STEADY, RetryPolicy()]) == (STEADY, RetryPolicy())


async def async_predicate(error):
    return False


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (3, TypeError, "RetryPolicy"),
        ("often", TypeError, "'often'"),
        (RetryPolicy, TypeError, "RetryPolicy"),
        ([STEADY, None], TypeError, "None"),
        (namedtuple("Foreign", "tries")(3), TypeError, "Foreign"),
        (RetryPolicy(max_attempts=0), ValueError, "max_attempts"),
        (RetryPolicy(max_attempts=2.5), TypeError, "max_attempts"),
        (RetryPolicy(initial_interval=-1), ValueError, "initial_interval"),
        (RetryPolicy(max_interval=math.nan), ValueError, "max_interval"),
        (RetryPolicy(backoff_factor="2"), TypeError, "backoff_factor"),
        (RetryPolicy(retry_on=ValueError()), TypeError, "retry_on"),
        (RetryPolicy(retry_on=[ValueError, int]), TypeError, "retry_on"),
        (RetryPolicy(retry_on=async_predicate), TypeError, "retry_on"),
    ],
)
def test_a_bad_policy_is_refused(value, error, words):
    with pytest.raises(error, match=words):
        policies(value)


def test_waits_grow_to_the_cap_and_then_the_policy_gives_up():
    policy = RetryPolicy(1, 3, 10, 5, jitter=False)
    assert [wait(policy, TimeoutError(), n) for n in range(1, 7)] == [1, 3, 9, 10, None, None]


def test_fixed_spaces_evenly_but_obeys_the_server():
    policy = RetryPolicy.fixed(4, 250)
    assert [wait(policy, TimeoutError(), n) for n in range(1, 5)] == [0.25, 0.25, 0.25, None]
    assert wait(policy, Refused(retry_after=20)) == 20
    assert wait(RetryPolicy.fixed(2, 600_000), TimeoutError()) == 600
    with pytest.raises(ValueError, match="wait_ms"):
        RetryPolicy.fixed(2, -1)


def test_a_wait_lies_between_retry_after_and_max_interval():
    rng = random.Random(0)
    for _ in range(500):
        cap = rng.choice([0.002, 1, 128])
        asked = rng.choice([0, cap, rng.uniform(0, cap)])
        policy = RetryPolicy(rng.choice([0, 0.001, 5]), rng.choice([0.5, 1, 2, 1e9]), cap, 10**500)
        attempts = rng.choice([1, 2, 50, 10**6, 10**400])
        assert asked <= wait(policy, Refused(retry_after=asked), attempts) <= cap


def test_an_uncapped_wait_is_still_finite():
    assert math.isfinite(wait(RetryPolicy(max_interval=math.inf, max_attempts=10**7), TimeoutError(), 10**6))


def test_jitter_varies_and_leaves_the_global_generator_alone():
    before = random.getstate()
    waits = {wait(RetryPolicy(), TimeoutError()) for _ in range(20)}
    assert len(waits) > 1
    assert all(0.5 <= seconds <= 1 for seconds in waits)
    assert random.getstate() == before


@pytest.mark.parametrize(
    "retry_on",
    [
        OSError,
        [KeyError, OSError],
        (TimeoutError,),
        lambda e: isinstance(e, OSError),
        triage,
        STEADY.retry_on,
    ],
)
def test_each_form_of_retry_on(retry_on):
    policy = STEADY._replace(retry_on=retry_on)
    assert wait(policy, TimeoutError()) == 0.5
    assert wait(policy, ValueError()) is None


def test_the_first_matching_policy_decides_even_when_used_up():
    both = [STEADY._replace(retry_on=TimeoutError, max_attempts=1), STEADY._replace(initial_interval=7)]
    assert wait(both, TimeoutError()) is None
    assert wait(both, ConnectionError()) == 7


def test_control_flow_is_never_retried_nor_our_errors_by_default():
    always = STEADY._replace(retry_on=lambda error: True)
    assert wait(always, GraphInterrupt()) is None
    assert wait(always, KeyboardInterrupt()) is None
    assert wait(STEADY, InvalidUpdateError()) is None


def test_a_broken_predicate_is_noted_on_the_error():
    error = TimeoutError()
    assert wait(RetryPolicy(retry_on=lambda error: error.status), error) is None
    assert "retry_on raised AttributeError" in error.__notes__[0]


def test_too_long_a_wait_fails_with_the_time_to_resume():
    error = Refused(retry_after=3600)
    for _ in range(2):
        assert wait(STEADY, error, since=time.monotonic()) is None
    (note,) = error.__notes__
    moment = datetime.fromisoformat(re.search(r"at (.*) UTC", note)[1] + "Z")
    assert moment.timestamp() == pytest.approx(time.time() + 3600, abs=120)
    assert wait(STEADY._replace(max_interval=7200), error) is None


@dataclass(frozen=True)
class Frozen(Exception):
    pass


@pytest.mark.parametrize("make", [TimeoutError, Frozen])
def test_retries_never_multiply(make):
    began, error = time.monotonic(), make()
    assert wait(STEADY, error, attempts=3, since=began) is None
    explicit, implicit = ConnectionError(), ConnectionError()
    explicit.__cause__ = implicit.__context__ = error
    for outer in (error, explicit, implicit, ExceptionGroup("", [TimeoutError(), error])):
        assert wait(STEADY, outer, since=began) is None


def test_an_error_that_the_inner_policy_did_not_match_is_left_to_the_outer():
    error = TimeoutError()
    assert wait(STEADY._replace(retry_on=KeyError), error, attempts=3) is None
    assert wait(None, error) is None
    assert wait(STEADY, error) == 0.5


def test_the_same_object_gets_a_fresh_count_in_a_later_run():
    error = TimeoutError()
    assert wait(STEADY, error, attempts=3) is None
    assert wait(STEADY, error, since=time.monotonic() + 1) == 0.5


@pytest.mark.parametrize(
    ("error", "planned", "hold"),
    [
        (Refused(529, 9), 9, 0),
        (TimeoutError(), 2, 0),
        (Refused(429), 2, 2),
        (Refused(429, 100), 100.5, 100.5),
        (Refused(429, 20), None, 20),
        (Refused(429), None, 1),
        (Refused(429, 3600), None, 60),
    ],
)
def test_holds(error, planned, hold):
    assert hold_for(error, planned) == hold


def test_a_description_is_plain_data():
    record = describe(KeyError("city"))
    assert json.loads(json.dumps(record)) == record
    assert record == {
        "class": "KeyError",
        "message": "'city'",
        "repr": "KeyError('city')",
        "traceback": "KeyError: 'city'\n",
        "kind": "bug",
        "status": None,
        "retry_after": None,
        "advice": triage(KeyError()).advice,
    }


def test_a_traceback_has_only_the_users_frames_in_causes_and_groups_too():
    def my_node():
        try:
            RateLimit(0)
        except ValueError as error:
            raise ExceptionGroup("several", [error]) from error

    with pytest.raises(ExceptionGroup) as caught:
        my_node()
    text = describe(caught.value)["traceback"]
    assert "in my_node" in text
    assert set(re.findall(r'File "(.*?)"', text)) == {__file__}


def test_text_is_bounded_and_a_cut_leaves_no_half_of_a_secret():
    record = describe(ValueError("QZXJQZXJ " * 20_000 + "the end"), known=iter(["QZXJQZXJ"]))
    assert len(json.dumps(record)) < 13_000
    assert record["message"].endswith("the end")
    assert not set("QZXJ") & set(record["message"] + record["repr"] + record["traceback"])


def test_an_error_that_cannot_be_printed_is_still_described():
    class Mute(ConnectionError):
        def __str__(self):
            raise RuntimeError

        __repr__ = __str__

    record = describe(Mute())
    assert (record["message"], record["repr"]) == ("<unprintable Mute>", "<unprintable Mute>")
    assert record["kind"] == "transient"
    assert record["class"].endswith("<locals>.Mute")
