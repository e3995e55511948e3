"""What the engine asks after a failed attempt: whether to try again, when, and what to record."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from retoma.errors import GraphBubbleUp, RetomaWarning
from retoma.retry import _evidence as evidence
from retoma.retry._describe import describe
from retoma.retry._policy import RetryPolicy, check_policy
from retoma.retry._triage import Diagnosis, triage

__all__ = ["describe", "hold_for", "next_wait", "policies"]

_GAVE_UP_AT = "_retoma_gave_up_at"
_RESUME_NOTE = "The server asked for a wait of"
_DEFAULT_HOLD = 1.0
_LONGEST_UNPLANNED_HOLD = 60.0

# Policies already warned about, by id. Holding each keeps its id from being reused.
_warned: dict[int, RetryPolicy] = {}
_warned_lock = threading.Lock()
_MOST_WARNED = 256


def policies(value: RetryPolicy | Sequence[RetryPolicy] | None) -> tuple[RetryPolicy, ...]:
    """The checked policies of a `retry_policy=` argument."""
    if value is None:
        return ()
    # A named tuple is one value, even when it is another library's policy.
    several = isinstance(value, Sequence) and not isinstance(value, str) and not hasattr(value, "_fields")
    return tuple(map(_checked, value if several else [value]))


def next_wait(
    policies: Sequence[RetryPolicy], error: BaseException, attempts: int, *, since: float
) -> float | None:
    """The seconds to wait now that `attempts` attempts have failed, or None to give up.

    `since` is the `time.monotonic()` at which the last attempt began. If a policy further in gave up
    on this error after that, so does this one: retries never multiply.
    """
    if not policies or isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):
        return None
    if any(vars(link).get(_GAVE_UP_AT, -math.inf) >= since for link in evidence.related(error)):
        return None
    policy = _first_match(policies, error)
    if policy is None:
        return None
    _warn_of_sdk_retries(policy, error)
    asked = triage(error).retry_after or 0.0
    if asked > policy.max_interval:
        _note_when_to_resume(error, asked, policy)
    elif attempts < policy.max_attempts:
        return _jittered(policy, max(asked, _backoff(policy, attempts)))
    vars(error)[_GAVE_UP_AT] = time.monotonic()  # not setattr, which a frozen dataclass refuses
    return None


def hold_for(error: BaseException, wait: float | None) -> float:
    """The seconds for which to hold a shared `RateLimit`, given what `next_wait` said of the error."""
    diagnosis = triage(error)
    if diagnosis.kind != "rate_limited":
        return 0.0
    if wait is not None:
        return max(wait, diagnosis.retry_after or 0.0)
    if diagnosis.retry_after is None:
        return _DEFAULT_HOLD
    # No policy agreed to this wait. Holding for an hour would hang the tasks that share the limit.
    return min(diagnosis.retry_after, _LONGEST_UNPLANNED_HOLD)


def _checked(policy: object) -> RetryPolicy:
    if not isinstance(policy, RetryPolicy):
        raise TypeError(
            "retry_policy takes a retoma.types.RetryPolicy, such as RetryPolicy(max_attempts=3), or a "
            f"sequence of them; got {type(policy).__module__}.{type(policy).__name__}: {policy!r}."
        )
    check_policy(policy)
    return policy


def _first_match(policies: Sequence[RetryPolicy], error: Exception) -> RetryPolicy | None:
    try:
        return next((policy for policy in policies if _matches(policy, error)), None)
    except Exception as failure:  # the task's own error is the one to report
        _add_note(error, f"Not retried, because the policy's retry_on raised {failure!r}.")
        return None


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    retry_on = policy.retry_on
    if isinstance(retry_on, type):
        return isinstance(error, retry_on)
    if isinstance(retry_on, Sequence):
        return isinstance(error, tuple(retry_on))
    answer = retry_on(error)
    return answer.retryable if isinstance(answer, Diagnosis) else bool(answer)  # retry_on=triage


def _backoff(policy: RetryPolicy, attempts: int) -> float:
    try:
        wait = policy.initial_interval * math.pow(policy.backoff_factor, max(attempts - 1, 0))
    except OverflowError:
        wait = math.inf if policy.initial_interval else 0.0
    return min(wait, evidence.LONGEST_WAIT)


def _jittered(policy: RetryPolicy, wait: float) -> float:
    if policy.jitter:
        from random import SystemRandom  # leaves a user's seeded sequence alone

        wait += SystemRandom().uniform(0, min(wait, 1.0))
    return float(min(wait, policy.max_interval))


def _note_when_to_resume(error: Exception, asked: float, policy: RetryPolicy) -> None:
    moment = datetime.fromtimestamp(math.ceil(time.time() + asked), UTC)
    # The same object may have been raised in an earlier run, whose time no longer holds.
    if isinstance(notes := vars(error).get("__notes__"), list):
        notes[:] = [note for note in notes if not str(note).startswith(_RESUME_NOTE)]
    _add_note(
        error,
        f"{_RESUME_NOTE} {asked:g} s, more than the policy's max_interval of {policy.max_interval:g} s. "
        f"Resume the thread at {moment:%Y-%m-%d %H:%M:%S} UTC or later, or raise max_interval.",
    )


def _add_note(error: Exception, note: str) -> None:
    vars(error).setdefault("__notes__", [])  # `add_note` could not set this on a frozen dataclass
    with suppress(TypeError):
        error.add_note(note)


def _warn_of_sdk_retries(policy: RetryPolicy, error: Exception) -> None:
    requests = 1 + max(map(evidence.sdk_retries, evidence.related(error)))
    if requests > 1 and policy.max_attempts > 1 and _is_first_warning(policy):
        is_aws = any(map(evidence.aws_code, evidence.related(error)))
        setting = 'Config(retries={"total_max_attempts": 1})' if is_aws else "max_retries=0"
        warnings.warn(
            f"The provider's SDK retries underneath this RetryPolicy: {policy.max_attempts} attempts of "
            f"{requests} requests each make up to {policy.max_attempts * requests} requests. "
            f"Create the client with {setting}.",
            RetomaWarning,
            stacklevel=2,
        )


def _is_first_warning(policy: RetryPolicy) -> bool:
    with _warned_lock:
        if id(policy) in _warned:
            return False
        if len(_warned) >= _MOST_WARNED:
            del _warned[next(iter(_warned))]
        _warned[id(policy)] = policy
        return True
