"""Reading a reply: whether it is whole, what it used, and its forms as a message, chunks and a record."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, message_chunk_to_message
from pydantic import BaseModel, ValidationError

from retoma._common import stop_reasons

OPENING_USAGE = "opening_usage"
"""In a reply's metadata, the usage of Anthropic's `message_start` event."""

_FINAL_STATUSES = ("completed", "incomplete")  # OpenAI's Responses API; the latter is a token limit
_ALWAYS_REPORT = frozenset({"langchain_openai", "langchain_anthropic"})
_EMPTY_STREAM = ("No generation chunks were returned", "No generations found in stream")


def is_whole(model: BaseChatModel, reply: AIMessage) -> bool:
    return has_stopped(reply) or not _reports_stop_reasons(model)


def has_stopped(reply: AIMessage) -> bool:
    facts = reply.response_metadata
    return any(map(facts.get, stop_reasons.STOP_FIELDS)) or facts.get("status") in _FINAL_STATUSES


def check_whole(model: BaseChatModel, name: str, reply: AIMessage) -> None:
    if reason := stop_reasons.failure(reply.response_metadata):
        raise ConnectionError(
            f"The provider failed in the middle of a reply of the model {name!r} (stop reason {reason!r}), "
            "so the reply was not recorded."
        )
    if not is_whole(model, reply):
        raise ConnectionError(
            f"The reply of the model {name!r} ended without a stop reason, so it may have been cut short "
            "and was not recorded. If the server never sends one, build the model with "
            "require_finish_signal=False."
        )


@contextmanager
def early_end_is_transient(name: str) -> Iterator[None]:
    """A stream with no chunks, or with half a JSON value, raises a ValueError: to triage, a bug."""
    try:
        yield
    except ValueError as error:
        if not (str(error).startswith(_EMPTY_STREAM) or _is_unfinished_json(error)):
            raise
        raise ConnectionError(f"The reply of the model {name!r} was cut short.") from None


def _is_unfinished_json(error: ValueError) -> bool:
    """JSON that stops at the token limit never gets here: the SDK has another error for that."""
    problems = error.errors() if isinstance(error, ValidationError) else []
    return any(problem["type"] == "json_invalid" and "EOF" in problem["msg"] for problem in problems)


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


def complete_usage(reply: AIMessage) -> None:
    """Fill in what only the opening of the stream said."""
    opening, usage = reply.response_metadata.pop(OPENING_USAGE, None), reply.usage_metadata
    if not (opening and usage):
        return
    details: Any = usage.setdefault("input_token_details", {})
    if not usage["input_tokens"]:
        details["cache_read"] = read = opening.get("cache_read_input_tokens", 0)
        details["cache_creation"] = written = opening.get("cache_creation_input_tokens", 0)
        usage["input_tokens"] = opening.get("input_tokens", 0) + read + written
        usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
    lifetimes = opening.get("cache_creation", {})
    if sum(lifetimes.values()) == details.get("cache_creation"):
        details.update(lifetimes, cache_creation=0)  # as LangChain has it in a reply that is not streamed


def without_parsed(reply: AIMessage) -> AIMessage:
    """OpenAI attaches an instance of the schema, whose class a later process may make anew or not find."""
    parsed = reply.additional_kwargs.get("parsed")
    with suppress(ValueError):
        if isinstance(parsed, BaseModel):
            parsed.model_validate_json(reply.text)  # or else `with_parsed` could not bring it back
            return _with_parsed(reply, True)
    return reply


def with_parsed(reply: AIMessage, schema: Any) -> AIMessage:
    if reply.additional_kwargs.get("parsed") is True and hasattr(schema, "model_validate_json"):
        return _with_parsed(reply, schema.model_validate_json(reply.text))
    return reply


def _with_parsed(reply: AIMessage, parsed: object) -> AIMessage:
    return reply.model_copy(update={"additional_kwargs": {**reply.additional_kwargs, "parsed": parsed}})
