"""One call of a chat model, as an effect: the same for `durable()` and for a model that nobody wrapped.

They differ only where the second must not change a program that works. It is given no retries of ours, its
errors keep their types, and its stream goes at the caller's pace.

A model may call other models. Each of those calls is recorded too, but the first takes the outer call's
place in the count, and the tokens that the outer reply only passes on are not charged again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatResult

from retoma._io.drivers import Closed, Emit, Program
from retoma._io.requests import Blocking, Cancel, Spawn
from retoma._running.action import Action, Call
from retoma._running.budgets import limits
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.errors import BudgetExceededError, SerializationError
from retoma.models import _replies as replies
from retoma.models._identity import Target, settings_of, target_of, traced_of
from retoma.models._prices import cost, is_priced, no_price
from retoma.models._prompt import Prompt
from retoma.models._rejections import TakenReplies
from retoma.models._streaming import LeftUnread, PacedRelay, Relay
from retoma.retry import RateLimit, RetryPolicy

Method = Callable[[], Any]
"""A method of the model, with its arguments."""

_looked_up: set[Target] = set()


class ModelCall:
    def __init__(
        self,
        scope: Scope,
        model: BaseChatModel,
        messages: list[BaseMessage],
        keywords: dict[str, Any],
        policies: Sequence[RetryPolicy] = (),
        limit: RateLimit | None = None,
        *,
        automatic: bool = False,
    ) -> None:
        self.model, self.messages = model, messages
        self._scope, self._keywords = scope, keywords
        self._policies, self._limit, self._automatic = list(policies), limit, automatic
        self._traced = traced_of(model, keywords)
        self._target = target_of(model, self._traced)
        self._outer: ModelCall | None = next((s.model_call for s in scope.outwards() if s.model_call), None)
        self._inner_calls = 0
        self._inner_tokens: list[int] = []

    def invoke(self, blocking: Method | None, awaitable: Method | None) -> Program[Any]:
        """The methods return a message, or LangChain's `ChatResult`."""
        effect = yield from self._begin()
        return (yield from self._perform(effect, Action("model", blocking, awaitable)))

    def stream(self, open_stream: Method) -> Program[None]:
        # Once the caller has text, it would add another attempt's to that. A failure is then its node's.
        relay = (PacedRelay if self._automatic else Relay)(self._is_whole, self._policies.clear)
        action = Action("model", lambda: relay.read(open_stream()), lambda: relay.aread(open_stream()))
        effect = yield from self._begin()
        effect.flight.on_close = relay.hurry
        handle = effect.flight.handle = yield Spawn(self._produce(effect, action, relay))
        try:
            while isinstance(item := (yield relay.outbox), BaseMessage):
                yield Emit(item)
                relay.want_more()
        except (Closed, GeneratorExit):
            relay.close()
            raise
        except BaseException:
            relay.close()
            yield Cancel([handle])
            effect.flight.end()  # in case it was cancelled before it began
            raise
        if item is not None:
            raise item

    def _produce(self, effect: EffectCall, action: Action, relay: Relay) -> Program[None]:
        try:
            reply = yield from self._perform(effect, action)
            if effect.replayed:
                relay.outbox.put(replies.as_chunk(reply))
        except BaseException as error:
            relay.outbox.put(error)
        else:
            relay.outbox.put(None)

    def _begin(self) -> Program[EffectCall]:
        scope, target = self._scope, self._target
        needs_price = limits(scope.task.budgets, "usd")
        # Prices are slow to load. Doing that after the reply would leave it longer in doubt.
        if target not in _looked_up and (needs_price or self._has_a_name()):
            yield Blocking(lambda: is_priced(target))
            _looked_up.add(target)
        if needs_price and not is_priced(target):
            raise self._final(no_price(scope.task.name, target))
        self._taken = scope.part(TakenReplies)  # first, as it may let go of this call's record
        counts = self._outer is None or self._outer._count_inner_call()
        rules = Rules(target.name, self._policies, self._limit, model_call=counts, provider=target.provider)
        settings = settings_of(self.model, self._keywords, self._traced)
        prompt = Prompt(scope, self.model, target, self.messages, settings)
        effect = EffectCall(scope, rules, prompt.identity())
        # A model changes nothing outside, and its step syncs soon after.
        effect.start_may_lag = effect.end_may_lag = self._automatic
        effect.prompt = prompt.stored
        effect.on_unstorable = self._warn_unstorable
        return effect

    def _has_a_name(self) -> bool:
        return self._target.name != type(self.model).__name__

    def _count_inner_call(self) -> bool:
        self._inner_calls += 1
        return self._inner_calls > 1

    def _final(self, error: Exception) -> Exception:
        """Middleware and fallbacks catch every error of a model, and would make a reply of this one."""
        if self._automatic:
            self._scope.end_in(error)
        return error

    def _perform(self, effect: EffectCall, action: Action) -> Program[Any]:
        try:
            result = yield from effect.perform(lambda inner: self._attempt(inner, action))
        except BudgetExceededError as error:
            self._final(error)
            raise
        except Exception as error:
            self._taken.model_error = error
            raise
        schema = self._keywords.get("response_format")
        result = _changed(result, lambda reply: replies.with_parsed(reply, schema))
        if reply := _reply_in(result):
            self._taken.add(effect.key, reply, replayed=effect.replayed)
            if self._outer and reply.usage_metadata:
                self._outer._inner_tokens.append(reply.usage_metadata["total_tokens"])
        if not effect.replayed:
            self._warn_if_a_fallback_had_answered(effect)
        return result

    def _attempt(self, scope: Scope, action: Action) -> Program[Any]:
        scope.model_call = self
        self._inner_calls, self._inner_tokens = 0, []
        try:
            with nullcontext() if self._automatic else replies.early_end_is_transient(self._target.name):
                result = yield Call(action, scope, ())
        except LeftUnread:
            self._warn_if_budgeted()
            raise
        if reply := _reply_in(result):
            self._charge(scope, reply)  # even a reply that was cut short has been paid for
            self._check(reply)
        return _changed(result, replies.without_parsed)

    def _charge(self, scope: Scope, reply: AIMessage) -> None:
        replies.complete_usage(reply)
        usage, inner = reply.usage_metadata, self._inner_tokens
        if inner and (not usage or usage["total_tokens"] in (*inner, sum(inner))):
            return
        if usage:
            usd = cost(self._target, reply) if self._target in _looked_up else None
            scope.note_usage(usage["input_tokens"], usage["output_tokens"], usd, self._target.name)
        if not (usage and usage["input_tokens"]) and self._is_whole(reply):
            self._warn_if_budgeted()

    def _is_whole(self, reply: AIMessage) -> bool:
        return replies.is_whole(self.model, reply)

    def _check(self, reply: AIMessage) -> None:
        if reply.response_metadata or not self._automatic:  # one with none is a test's, and no provider's
            replies.check_whole(self.model, self._target.name, reply)

    def _warn_if_budgeted(self) -> None:
        task = self._scope.task
        if limits(task.budgets, "tokens", "usd"):
            task.run.warn(
                f"The model {self._target.name!r} did not report all its tokens, so the budget counts too "
                "little. Build it with load_model or with stream_usage=True, or limit model_calls.",
                task.name,
            )

    def _warn_unstorable(self, error: SerializationError) -> None:
        self._scope.doubt(
            f"A reply of the model {self._target.name!r} in node {self._scope.task.name!r} cannot be stored, "
            f"so a restart of the node will pay for it again. {error}"
        )

    def _warn_if_a_fallback_had_answered(self, effect: EffectCall) -> None:
        """Errors are not recorded, so a restart tries the model that had failed, which may now answer."""
        task = self._scope.task
        if other := effect.answered_in_its_place():
            task.run.warn(
                f"Node {task.name!r} restarted, and the model {self._target.name!r} answered where it had "
                f"failed before. If {other!r} was its fallback, that reply was paid for and is not used.",
                task.name,
            )


def _reply_in(result: Any) -> AIMessage | None:
    if isinstance(result, ChatResult):
        result = result.generations[0].message if result.generations else None
    return result if isinstance(result, AIMessage) else None


def _changed(result: Any, change: Callable[[AIMessage], AIMessage]) -> Any:
    if isinstance(result, ChatResult):
        each = [
            one.model_copy(update={"message": _changed(one.message, change)}) for one in result.generations
        ]
        return result.model_copy(update={"generations": each})
    return change(result) if isinstance(result, AIMessage) else result
