"""The retry policy as a value, and the checks on its fields."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from retoma.retry._triage import triage


def default_retry_on(error: BaseException) -> bool:
    """Whether `triage` finds the error worth another attempt."""
    return triage(error).retryable


class RetryPolicy(NamedTuple):
    """How often, how soon and after which errors a node or an effect is tried again.

    A wait is never shorter than the server's `retry-after`. An error that used up one policy is not
    retried by another further out.
    """

    initial_interval: float = 0.5
    """The seconds to wait after the first failure."""
    backoff_factor: float = 2.0
    """Each wait is this many times the one before."""
    max_interval: float = 128.0
    """The longest wait. If a server asks for more, the attempt fails with the time at which to resume."""
    max_attempts: int = 3
    """The most attempts to make, counting the first."""
    jitter: bool = True
    """Lengthen each wait at random, by at most its own length or a second, within `max_interval`."""
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Any], object] = default_retry_on
    """The errors to retry: a class, several classes or a predicate. By default `triage` decides."""

    @classmethod
    def fixed(cls, max_tries: int, wait_ms: float) -> RetryPolicy:
        """Make up to `max_tries` attempts, `wait_ms` milliseconds apart unless a server asks for more."""
        check_count("RetryPolicy.fixed: max_tries", max_tries)
        check_number("RetryPolicy.fixed: wait_ms", wait_ms)
        wait = wait_ms / 1000
        return cls(wait, 1.0, max(wait, cls().max_interval), max_tries, jitter=False)


def check_policy(policy: RetryPolicy) -> None:
    """Refuse a policy with a bad field. A NamedTuple cannot check its own when it is made."""
    check_number("RetryPolicy.initial_interval", policy.initial_interval)
    check_number("RetryPolicy.backoff_factor", policy.backoff_factor)
    if policy.max_interval != math.inf:
        check_number("RetryPolicy.max_interval", policy.max_interval)
    check_count("RetryPolicy.max_attempts", policy.max_attempts)
    if not _is_matcher(policy.retry_on):
        raise TypeError(
            "RetryPolicy.retry_on must be an exception class, a sequence of them, or a function that "
            f"takes the error and returns a bool; got {policy.retry_on!r}."
        )


def check_number(name: str, value: object, *, positive: bool = False) -> None:
    """Refuse anything but a finite number that is not negative, nor zero if `positive`."""
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number; got {value!r}.")
    if not 0 <= value < math.inf or (positive and value == 0):
        raise ValueError(
            f"{name} must be finite and {'above 0' if positive else '0 or more'}; got {value!r}."
        )


def check_count(name: str, value: object) -> None:
    """Refuse anything but a whole number of attempts."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number; got {value!r}.")
    if value < 1:
        raise ValueError(f"{name} counts the first attempt, so it must be 1 or more; got {value}.")


def _is_matcher(retry_on: object) -> bool:
    if isinstance(retry_on, type):
        return issubclass(retry_on, BaseException)
    if isinstance(retry_on, Sequence) and not isinstance(retry_on, str):
        return all(isinstance(item, type) and issubclass(item, BaseException) for item in retry_on)
    import inspect

    return callable(retry_on) and not inspect.iscoroutinefunction(retry_on)
