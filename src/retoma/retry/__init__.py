"""When to try again: what kind of failure an error is, how long to wait, and how fast to call."""

from retoma.retry._policy import RetryPolicy
from retoma.retry._rate_limit import RateLimit
from retoma.retry._triage import Diagnosis, triage

__all__ = ["Diagnosis", "RateLimit", "RetryPolicy", "triage"]
