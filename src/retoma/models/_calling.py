"""One call of a chat model, as an effect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage

from retoma._common.current import CURRENT, SCOPE_KEY
from retoma._io.drivers import Closed, Emit, Program
from retoma._io.requests import Blocking, Cancel, Either, Mailbox, Spawn
from retoma._running import user_threads
from retoma._running.action import Action, Call
from retoma._running.budgets import limits
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import RetomaError
from retoma.models import _replies as replies
from retoma.models._identity import identify, target_of
from retoma.models._prices import cost, is_priced
from retoma.retry import RateLimit, RetryPolicy


class ModelCall:
    def __init__(
        self,
        model: BaseChatModel,
        messages: list[BaseMessage],
        config: Any,
        keywords: dict[str, Any],
        policies: Sequence[RetryPolicy],
        limit: RateLimit | None,
    ) -> None:
        given = ((config or {}).get("configurable") or {}).get(SCOPE_KEY)
        self.scope: Scope | None = CURRENT.get() or given or user_threads.scope_for("A durable model")
        self._model, self._messages, self._config, self._keywords = model, messages, config, keywords
        self._policies, self._limit = list(policies), limit
        self._target = target_of(model, keywords)
        self._outbox = Mailbox()  # a stream's chunks, and then None or the error
        self._delivering = False

    def invoke(self) -> Program[AIMessage]:
        model, args = self._model, (self._messages, self._config)
        if self.scope is None:
            return (yield Either(model.invoke, model.ainvoke, *args, **self._keywords))  # type: ignore[no-any-return]
        action = Action("model", model.invoke, model.ainvoke)
        effect = yield from self._begin(self.scope)
        return (yield from self._perform(effect, action))

    def stream(self) -> Program[None]:
        """Emit the chunks of an effect that runs beside the caller.

        A caller that stops reading then neither holds up its node for good nor leaves a reply uncharged.
        """
        assert self.scope
        effect = yield from self._begin(self.scope)
        handle = effect.flight.handle = yield Spawn(self._produce(effect))
        try:
            while isinstance(item := (yield self._outbox), BaseMessage):
                yield Emit(item)
        except (Closed, GeneratorExit):
            raise
        except BaseException:
            yield Cancel([handle])
            effect.flight.end()  # in case it was cancelled before it began
            raise
        if item is not None:
            raise item

    def _begin(self, scope: Scope) -> Program[EffectCall]:
        if limits(scope.task.budgets, "usd") and not (yield Blocking(lambda: is_priced(self._target))):
            raise RetomaError(
                f"Node {scope.task.name!r} has a budget in dollars, but no price is known for the model "
                f"{self._target.name!r}. Limit tokens or model_calls instead, or upgrade genai-prices."
            )
        name, provider, _ = self._target
        rules = Rules(name, self._policies, self._limit, model_call=True, provider=provider)
        return EffectCall(scope, rules, identify(self._model, self._messages, self._keywords))

    def _perform(self, effect: EffectCall, action: Action) -> Program[AIMessage]:
        recorded = yield from effect.perform(lambda inner: self._attempt(inner, action))
        return replies.with_parsed(recorded, self._keywords.get("response_format"))

    def _attempt(self, scope: Scope, action: Action) -> Program[AIMessage]:
        # Prices are slow to load. Doing that after the reply would leave it longer in doubt.
        priced = yield Blocking(lambda: is_priced(self._target))
        with replies.early_end_is_transient(self._target.name):
            reply = yield Call(action, scope, (self._messages, self._config), self._keywords)
        replies.complete_usage(reply)
        if usage := reply.usage_metadata:  # even a reply that was cut short has been paid for
            usd = cost(self._target, reply) if priced else None
            scope.charge(usage["input_tokens"], usage["output_tokens"], usd, self._target.name)
        replies.check_whole(self._model, self._target.name, reply)
        if not (usage and usage["input_tokens"]):
            self._warn_if_budgeted(scope)
        return replies.without_parsed(reply)

    def _warn_if_budgeted(self, scope: Scope) -> None:
        if limits(scope.task.budgets, "tokens", "usd"):
            scope.task.run.warn(
                f"The model {self._target.name!r} did not report all its tokens, so the budget counts too "
                "little. Build it with load_model or with stream_usage=True, or limit model_calls.",
                scope.task.name,
            )

    def _produce(self, effect: EffectCall) -> Program[None]:
        action = Action("model", self._read, self._aread)
        try:
            reply = yield from self._perform(effect, action)
            if effect.replayed:
                self._outbox.put(replies.as_chunk(reply))
        except BaseException as error:
            self._outbox.put(error)
        else:
            self._outbox.put(None)

    def _read(self, *args: Any, **keywords: Any) -> AIMessage:
        chunks: list[AIMessage] = []
        for chunk in self._model.stream(*args, **keywords):
            self._receive(chunks, chunk)
        return self._end(chunks)

    async def _aread(self, *args: Any, **keywords: Any) -> AIMessage:
        chunks: list[AIMessage] = []
        async for chunk in self._model.astream(*args, **keywords):
            self._receive(chunks, chunk)
        return self._end(chunks)

    def _receive(self, chunks: list[AIMessage], chunk: AIMessage) -> None:
        """Hold back the empty chunks that open a stream: until the caller has one, a retry does no harm."""
        chunks.append(chunk)
        if self._delivering:
            self._deliver([chunk])
        elif chunk.content or chunk.tool_calls or chunk.invalid_tool_calls:
            self._deliver(chunks)

    def _end(self, chunks: list[AIMessage]) -> AIMessage:
        reply = replies.joined(chunks)
        if not self._delivering and replies.is_whole(self._model, reply):
            self._deliver(chunks)
        return reply

    def _deliver(self, chunks: list[AIMessage]) -> None:
        # The caller would add another attempt's text to this one's, so a failure is now its node's to retry.
        self._policies.clear()
        self._delivering = True
        for chunk in chunks:
            self._outbox.put(chunk.model_copy(deep=True))  # what the caller does to it must not be recorded
