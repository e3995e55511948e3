"""Journaling the calls of chat models that nobody wrapped, in a run that has `durable_models`.

Libraries build models out of our sight, so importing this wraps the methods of `BaseChatModel` itself, once.
Anywhere but in such a run, a wrapper changes nothing that a caller could see.

`batch`, bound tools, structured output and fallbacks all come down to `invoke` or `stream`. Those are
recorded from outside, so that a replay tells the callbacks of no call. `generate` goes past them, and is
caught further in, one prompt at a time. So does `stream_events(version="v3")`, which is given a `Streamer`.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.prompt_values import ChatPromptValue

from retoma._common.current import CURRENT, about_to_use
from retoma._engine.callbacks import pass_tokens_inline
from retoma._io.drivers import aiterate, arun, iterate, run
from retoma._running import user_threads
from retoma._running.scope import Scope
from retoma.graph import _durable_models

if TYPE_CHECKING:
    from retoma.models._calling import ModelCall

_Method = Callable[..., Any]


def _scope_to_record_in(model: BaseChatModel, config: Any) -> Scope | None:
    scope: Scope | None = CURRENT.get() or user_threads.scope_in(config)
    near = scope or user_threads.nearest()
    if near is None or _is_recorded(model, near):
        return None
    if not _durable_models.is_on(near):
        about_to_use("a chat model that is not durable", near)
        return None
    if near.has_returned or near.task.run.over:  # background work, which is no part of the run
        return None
    return scope or user_threads.scope_for("A chat model")


def _is_recorded(model: BaseChatModel, scope: Scope) -> bool:
    if scope.model_call:
        return scope.model_call.model is model
    effect = scope.task.progress.effects.get(scope.key) if scope.parent else None
    return effect is not None and effect.model_call  # its author counts and charges it


def _call_of(model: BaseChatModel, input: Any, config: Any, keywords: dict[str, Any]) -> ModelCall | None:
    scope = _scope_to_record_in(model, config)
    if scope is None:
        return None
    # Not at the top: this file may be imported while one of these is halfway through importing LangChain.
    from retoma.models._calling import ModelCall
    from retoma.models._wrapping import DurableChatModel

    if isinstance(model, DurableChatModel):
        return None
    messages = list(input) if _are_messages(input) else model._convert_input(input).to_messages()
    return ModelCall(scope, model, messages, keywords, automatic=True)


def _are_messages(input: Any) -> bool:
    """Converting a long history only to find that out would cost as much again as the model's own turn."""
    return type(input) is list and all(BaseMessage in kind.__mro__ for kind in set(map(type, input)))


def _input_for(invoke: _Method, call: ModelCall | None, input: Any) -> Any:
    """What LangChain's `invoke` would first make of a list, without its two checks of each message."""
    if call is None or type(input) is not list:
        return input
    is_patched = hasattr(invoke, "__wrapped__") or invoke.__module__ != BaseChatModel.__module__
    if is_patched or type(call.model)._convert_input is not BaseChatModel._convert_input:
        return input  # other code gets to see it
    return ChatPromptValue.model_construct(messages=call.messages)


def _wrap_invoke(invoke: _Method, ainvoke: _Method) -> tuple[_Method, _Method]:
    def blocking(self: BaseChatModel, input: Any, config: Any = None, **keywords: Any) -> Any:
        call = _call_of(self, input, config, keywords)
        ask = partial(invoke, self, _input_for(invoke, call, input), config, **keywords)
        return run(call.invoke(ask, None)) if call else ask()

    async def awaitable(self: BaseChatModel, input: Any, config: Any = None, **keywords: Any) -> Any:
        call = _call_of(self, input, config, keywords)
        ask = partial(ainvoke, self, _input_for(ainvoke, call, input), config, **keywords)
        return await (arun(call.invoke(None, ask)) if call else ask())

    return blocking, awaitable


def _wrap_stream(stream: _Method, astream: _Method) -> tuple[_Method, _Method]:
    def blocking(self: BaseChatModel, input: Any, config: Any = None, **keywords: Any) -> Iterator[Any]:
        ask = partial(stream, self, input, config, **keywords)
        call = _call_of(self, input, config, keywords)
        yield from iterate(call.stream(ask)) if call else ask()

    async def awaitable(
        self: BaseChatModel, input: Any, config: Any = None, **keywords: Any
    ) -> AsyncIterator[Any]:
        ask = partial(astream, self, input, config, **keywords)
        call = _call_of(self, input, config, keywords)
        async with aclosing(aiterate(call.stream(ask)) if call else ask()) as chunks:
            async for chunk in chunks:
                yield chunk

    return blocking, awaitable


def _wrap_generate(generate: _Method, agenerate: _Method) -> tuple[_Method, _Method]:
    def blocking(
        self: BaseChatModel, messages: Any, stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> Any:
        ask = partial(generate, self, messages, stop=stop, run_manager=run_manager, **keywords)
        call = _call_of(self, messages, None, {**keywords, "stop": stop, **_WHOLE_RESULT})
        return run(call.invoke(ask, None)) if call else ask()

    async def awaitable(
        self: BaseChatModel, messages: Any, stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> Any:
        if run_manager:
            pass_tokens_inline(run_manager)
        ask = partial(agenerate, self, messages, stop=stop, run_manager=run_manager, **keywords)
        call = _call_of(self, messages, None, {**keywords, "stop": stop, **_WHOLE_RESULT})
        return await (arun(call.invoke(None, ask)) if call else ask())

    return blocking, awaitable


_WHOLE_RESULT = {"method": "generate"}  # its record holds more than a message, so it is another call


def _wrap_events(start: _Method) -> _Method:
    """For the sync method and the async one alike, since each only returns what the original does."""

    def wrapper(self: BaseChatModel, input: Any, config: Any = None, **keywords: Any) -> Any:
        from retoma.models._wrapping import Streamer

        if not isinstance(self, Streamer) and _scope_to_record_in(self, config):
            self = Streamer.of(self)
        return start(self, input, config, **keywords)

    return wrapper


def _wrap_methods() -> None:
    for names, wrap in (
        (("invoke", "ainvoke"), _wrap_invoke),
        (("stream", "astream"), _wrap_stream),
        (("_generate_with_cache", "_agenerate_with_cache"), _wrap_generate),
    ):
        methods = [getattr(BaseChatModel, name) for name in names]
        for name, method, wrapper in zip(names, methods, wrap(*methods), strict=True):
            setattr(BaseChatModel, name, wraps(method)(wrapper))
    for name in ("_chat_model_stream_v3", "_achat_model_stream_v3"):
        if method := getattr(BaseChatModel, name, None):  # older releases of LangChain have neither
            setattr(BaseChatModel, name, wraps(method)(_wrap_events(method)))


_wrap_methods()
