"""Whether a reply is whole, and its two forms: a message and chunks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message

_STOP_FIELDS = ("finish_reason", "stop_reason", "done_reason", "stopReason")
_FINAL_STATUSES = ("completed", "incomplete")  # OpenAI's Responses API; the latter is a token limit
_ALWAYS_REPORT = frozenset({"langchain_openai", "langchain_anthropic"})
_EMPTY_STREAM = ("No generation chunks were returned", "No generations found in stream")


def is_whole(model: BaseChatModel, reply: AIMessage) -> bool:
    facts = reply.response_metadata
    stopped = any(map(facts.get, _STOP_FIELDS)) or facts.get("status") in _FINAL_STATUSES
    return stopped or not _reports_stop_reasons(model)


def check_whole(model: BaseChatModel, name: str, reply: AIMessage) -> None:
    if not is_whole(model, reply):
        raise ConnectionError(
            f"The reply of the model {name!r} ended without a stop reason, so it may have been cut short "
            "and was not recorded. If the server never sends one, build the model with "
            "require_finish_signal=False."
        )


@contextmanager
def empty_stream_is_cut_short(name: str) -> Iterator[None]:
    """LangChain reports a stream with no chunks as a ValueError, which triage would take for a bug."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(_EMPTY_STREAM):
            raise
        raise ConnectionError(f"The reply of the model {name!r} ended before its first chunk.") from None


def _reports_stop_reasons(model: BaseChatModel) -> bool:
    if (declared := getattr(model, "require_finish_signal", None)) is not None:
        return bool(declared)
    return any(cls.__module__.partition(".")[0] in _ALWAYS_REPORT for cls in type(model).__mro__)


def joined(chunks: list[Any]) -> AIMessage:
    """A model that cannot stream gives one whole message as its only chunk."""
    first, *rest = chunks
    return message_chunk_to_message(first + rest if rest else first)  # type: ignore[return-value]


def as_chunk(reply: AIMessage) -> AIMessageChunk:
    fields = {name: value for name, value in reply if name != "type"}
    return AIMessageChunk(**fields, chunk_position="last")
