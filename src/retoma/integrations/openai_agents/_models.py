"""The SDK's models, with each call an effect that is charged to the budget."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from agents import Model, ModelProvider, ModelResponse, Usage
from langchain_core.messages import AIMessage

from retoma._common.current import current
from retoma._io.drivers import Program, arun
from retoma._io.requests import Blocking
from retoma._running.action import Action, Call
from retoma._running.budgets import limits
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import RetomaError
from retoma.models._identity import Target
from retoma.models._prices import cost, is_priced, no_price
from retoma.retry import RateLimit, RetryPolicy


@dataclass(frozen=True, slots=True)
class Pacing:
    policies: Sequence[RetryPolicy]
    limit: RateLimit | None


class DurableModel(Model):
    def __init__(self, model: Model, pacing: Pacing) -> None:
        self._model, self._pacing = model, pacing
        name, url = getattr(model, "model", None), getattr(getattr(model, "_client", None), "base_url", None)
        self._target = Target(
            name if isinstance(name, str) else type(model).__name__,
            "openai" if type(model).__module__.startswith("agents.models.openai") else None,
            url and str(url),
        )
        # `Model` has defaults for its optional methods, which would hide the wrapped model's own.
        for method, default in vars(Model).items():
            if callable(default) and method not in Model.__abstractmethods__:
                setattr(self, method, getattr(model, method))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_model"), name)

    async def get_response(self, *args: Any, **keywords: Any) -> ModelResponse:
        return await arun(self._respond(current("An agent that run_agent returned"), args, keywords))

    def stream_response(self, *args: Any, **keywords: Any) -> NoReturn:
        raise RetomaError("An agent that run_agent returned cannot be streamed. Stream the original agent.")

    def _respond(
        self, scope: Scope, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Program[ModelResponse]:
        target, pacing = self._target, self._pacing
        priced = yield Blocking(partial(is_priced, target))
        if limits(scope.task.budgets, "usd") and not priced:
            raise no_price(scope.task.name, target)

        def attempt(inner: Scope) -> Program[ModelResponse]:
            action = Action(target.name, None, self._model.get_response)
            response: ModelResponse = yield Call(action, inner, args, keywords)
            self._charge(inner, response.usage)
            return response

        # Known by its turn and not by its prompt: instructions that hold the time would otherwise ask
        # again, and the new answer would call every tool again.
        rules = Rules(target.name, pacing.policies, pacing.limit, model_call=True, provider=target.provider)
        return (yield from EffectCall(scope, rules, "").perform(attempt))  # type: ignore[no-any-return]

    def _charge(self, scope: Scope, usage: Usage) -> None:
        target = self._target
        counts: Any = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "input_token_details": {"cache_read": usage.input_tokens_details.cached_tokens},
        }
        usd = cost(target, AIMessage("", usage_metadata=counts))
        scope.charge(usage.input_tokens, usage.output_tokens, usd, target.name)
        if not usage.input_tokens and limits(scope.task.budgets, "tokens", "usd"):
            message = f"The model {target.name!r} reported no tokens, so the budget counts too little."
            scope.task.run.warn(f"{message} Limit model_calls instead.", scope.task.name)


class DurableProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, pacing: Pacing) -> None:
        self._provider, self._pacing = provider, pacing

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_provider"), name)

    def get_model(self, model_name: str | None) -> Model:
        return durable_model(self._provider.get_model(model_name), self._pacing)  # type: ignore[no-any-return]


def durable_model(model: Any, pacing: Pacing) -> Any:
    """A name or None stays as it is, for the provider to look up."""
    if isinstance(model, Model) and not isinstance(model, DurableModel):
        return DurableModel(model, pacing)
    return model
