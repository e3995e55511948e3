"""LangChain chat models whose calls are effects: journaled, retried, rate-limited and charged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

from retoma.models._providers import build
from retoma.retry import RateLimit, RetryPolicy
from retoma.retry._rules import policies

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.runnables import Runnable

__all__ = ["durable", "load_model"]

_Policies = RetryPolicy | Sequence[RetryPolicy] | None
_DEFAULT_POLICY = RetryPolicy(max_attempts=5)


@overload
def durable(
    chat_model: BaseChatModel, *, retry_policy: _Policies = ..., rate_limit: RateLimit | None = ...
) -> BaseChatModel: ...
@overload
def durable(
    chat_model: Runnable[Any, Any], *, retry_policy: _Policies = ..., rate_limit: RateLimit | None = ...
) -> Runnable[Any, Any]: ...
def durable(
    chat_model: Runnable[Any, Any],
    *,
    retry_policy: _Policies = _DEFAULT_POLICY,
    rate_limit: RateLimit | None = None,
) -> Runnable[Any, Any]:
    """The same chat model, with each call inside a run made an effect that counts against the budget.

    A node that restarts gets its finished replies back, at no cost. Build `chat_model` with
    `max_retries=0`, or its retries multiply with those of `retry_policy`. Outside a run it is an
    ordinary model.
    """
    from retoma.models._wrapping import make_durable

    if not isinstance(rate_limit, RateLimit | None):
        raise TypeError(f"rate_limit= takes a RateLimit, not {rate_limit!r}.")
    return make_durable(chat_model, policies(retry_policy), rate_limit)


def load_model(
    spec: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    retry_policy: _Policies = _DEFAULT_POLICY,
    rate_limit: RateLimit | None = None,
    **options: Any,
) -> BaseChatModel:
    """A durable model from "openai:NAME" or "anthropic:NAME". It makes no request yet.

    `base_url` names another server that speaks the protocol, and then no key is needed. `options`, such as
    `temperature`, go to `ChatOpenAI` or `ChatAnthropic`. Raises ValueError for a bad spec, a bad URL or a
    missing key, and ImportError for a missing extra.
    """
    return durable(build(spec, base_url, api_key, options), retry_policy=retry_policy, rate_limit=rate_limit)
