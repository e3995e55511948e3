"""The durable chat model as LangChain sees it, and how it is put in the place of a plain one."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import (
    Runnable,
    RunnableBinding,
    RunnableConfig,
    RunnableParallel,
    RunnableSequence,
    RunnableWithFallbacks,
)
from pydantic import Field

from retoma._common.current import CURRENT
from retoma._io.drivers import aiterate, arun, iterate, run
from retoma._running import user_threads
from retoma.models._calling import ModelCall
from retoma.models._replies import as_chunk
from retoma.retry import RateLimit, RetryPolicy

_AnyRunnable = Runnable[Any, Any]


class DurableChatModel(BaseChatModel):
    """Hands each attempt to the public methods of `wrapped`, which alone reports to callbacks.

    So an attempt is one traced call with one set of tokens, and a replay is none.
    """

    wrapped: BaseChatModel
    policies: Any = Field(exclude=True, repr=False)
    limit: Any = Field(exclude=True, repr=False)

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **keywords: Any
    ) -> AIMessage:
        ask = partial(self.wrapped.invoke, input, config, **keywords)
        call = self._call(input, config, keywords)
        return run(call.invoke(ask, None)) if call else ask()

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **keywords: Any
    ) -> AIMessage:
        ask = partial(self.wrapped.ainvoke, input, config, **keywords)
        call = self._call(input, config, keywords)
        return await (arun(call.invoke(None, ask)) if call else ask())

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **keywords: Any
    ) -> Iterator[AIMessageChunk]:
        ask = partial(self.wrapped.stream, input, config, **keywords)
        call = self._call(input, config, keywords)
        yield from iterate(call.stream(ask)) if call else ask()

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **keywords: Any
    ) -> AsyncIterator[AIMessageChunk]:
        ask = partial(self.wrapped.astream, input, config, **keywords)
        call = self._call(input, config, keywords)
        source: Any = aiterate(call.stream(ask)) if call else ask()
        async with aclosing(source):
            async for chunk in source:
                yield chunk

    def _chat_model_stream_v3(self, *args: Any, **keywords: Any) -> Any:
        return Streamer.of(self)._chat_model_stream_v3(*args, **keywords)

    async def _achat_model_stream_v3(self, *args: Any, **keywords: Any) -> Any:
        return await Streamer.of(self)._achat_model_stream_v3(*args, **keywords)

    def bind_tools(self, tools: Sequence[Any], **keywords: Any) -> _AnyRunnable:
        return make_durable(self.wrapped.bind_tools(tools, **keywords), self.policies, self.limit)

    def with_structured_output(self, *args: Any, **keywords: Any) -> _AnyRunnable:
        return make_durable(self.wrapped.with_structured_output(*args, **keywords), self.policies, self.limit)

    def get_token_ids(self, text: str) -> list[int]:
        return self.wrapped.get_token_ids(text)

    def get_num_tokens_from_messages(self, *args: Any, **keywords: Any) -> int:
        return self.wrapped.get_num_tokens_from_messages(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        """Settings such as `temperature` show through. Methods do not, as they would bypass the journal."""
        wrapped = self.__dict__.get("wrapped")
        if wrapped is not None and name in type(wrapped).model_fields:
            return getattr(wrapped, name)
        return super().__getattr__(name)  # type: ignore[misc]

    def _call(self, input: LanguageModelInput, config: Any, keywords: dict[str, Any]) -> ModelCall | None:
        scope = CURRENT.get() or user_threads.scope_in(config) or user_threads.scope_for("A durable model")
        if scope is None:
            return None
        messages = self._convert_input(input).to_messages()
        return ModelCall(scope, self.wrapped, messages, keywords, self.policies, self.limit)

    # `generate` and its kin end here, having told the callbacks themselves.

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> ChatResult:
        return _result(self.invoke(messages, {"callbacks": []}, stop=stop, **keywords))

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> ChatResult:
        return _result(await self.ainvoke(messages, {"callbacks": []}, stop=stop, **keywords))

    @property
    def _llm_type(self) -> str:
        return self.wrapped._llm_type


class Streamer(BaseChatModel):
    """Serves `stream_events(version="v3")` from a model's `stream`, which that would otherwise go past."""

    model: BaseChatModel

    @classmethod
    def of(cls, model: BaseChatModel) -> Streamer:
        return cls(model=model, name=model.get_name(), tags=model.tags, metadata=model.metadata)

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> Iterator[ChatGenerationChunk]:
        for chunk in self.model.stream(messages, {"callbacks": []}, stop=stop, **keywords):
            yield _generation_chunk(chunk)

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        async for chunk in self.model.astream(messages, {"callbacks": []}, stop=stop, **keywords):
            yield _generation_chunk(chunk)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **keywords: Any
    ) -> ChatResult:
        return _result(self.model.invoke(messages, {"callbacks": []}, stop=stop, **keywords))

    def _get_ls_params(self, *args: Any, **keywords: Any) -> Any:
        return self.model._get_ls_params(*args, **keywords)

    @property
    def _llm_type(self) -> str:
        return self.model._llm_type


def _generation_chunk(chunk: AIMessage) -> ChatGenerationChunk:
    """A model that cannot stream gives a whole message."""
    return ChatGenerationChunk(message=chunk if isinstance(chunk, AIMessageChunk) else as_chunk(chunk))


def _result(reply: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=reply)])


def make_durable(runnable: Any, policies: Sequence[RetryPolicy], limit: RateLimit | None) -> _AnyRunnable:
    """`runnable`, with each chat model in it made durable. One that already is takes the new rules."""

    def wrap(model: BaseChatModel) -> DurableChatModel:
        plain = model.wrapped if isinstance(model, DurableChatModel) else model
        profile = getattr(plain, "profile", None)
        return DurableChatModel(wrapped=plain, policies=policies, limit=limit, cache=False, profile=profile)

    if not is_durable(result := _replace_models(runnable, wrap)):
        raise TypeError(
            f"durable takes a LangChain chat model, and found none in a {type(runnable).__name__}. "
            "Make the model itself durable and build on that, or use load_model for a model's name."
        )
    return result


def is_durable(runnable: Any) -> bool:
    """Whether a runnable holds a chat model that records and charges its own calls."""
    return isinstance(runnable, DurableChatModel) or any(map(is_durable, _parts(runnable)))


def holds_chat_model(runnable: Any) -> bool:
    return isinstance(runnable, BaseChatModel) or any(map(holds_chat_model, _parts(runnable)))


def _parts(runnable: Any) -> list[Any]:
    match runnable:
        case RunnableBinding():
            return [runnable.bound]
        case RunnableSequence():
            return runnable.steps
        case RunnableParallel():
            return list(runnable.steps__.values())
        case RunnableWithFallbacks():
            return list(runnable.runnables)
    return []


def _replace_models(runnable: Any, replace: Callable[[BaseChatModel], BaseChatModel]) -> _AnyRunnable:
    """Rebuild what `bind_tools` and `with_structured_output` make, around other models."""
    parts = [_replace_models(part, replace) for part in _parts(runnable)]
    match runnable:
        case BaseChatModel():
            return replace(runnable)
        case RunnableBinding():
            return runnable.model_copy(update={"bound": parts[0]})
        case RunnableSequence():
            return RunnableSequence(*parts, name=runnable.name)
        case RunnableParallel():
            return RunnableParallel(dict(zip(runnable.steps__, parts, strict=True)))
        case RunnableWithFallbacks():
            return runnable.model_copy(update={"runnable": parts[0], "fallbacks": parts[1:]})
    return runnable  # type: ignore[no-any-return]
