"""Which model a call goes to, and which of its parts count. Digests of these are stored: change nothing."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, BaseMessageChunk, message_chunk_to_message
from pydantic import BaseModel

from retoma._journal.codec import fingerprint

_SENT_FIELDS = ("type", "role", "name", "tool_calls", "tool_call_id", "status", "additional_kwargs")
_TRACED_SETTINGS = ("ls_temperature", "ls_max_tokens", "ls_stop")
_SECRET_ENDINGS = ("api_key", "api-key", "authorization", "_token", "secret")
_TRANSPORT = frozenset(
    {
        "base_url",
        "default_headers",
        "default_request_timeout",
        "extra_headers",
        "ls_structured_output_format",
        "max_retries",
        "request_timeout",
        "stream",
        "stream_options",
        "stream_usage",
        "streaming",
        "timeout",
    }
)


class Target(NamedTuple):
    name: str
    provider: str | None
    url: str | None


def traced_of(model: BaseChatModel, keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    """What a model tells LangSmith of a call, which is all that some integrations tell."""
    return model._get_ls_params(**keywords)


def target_of(model: BaseChatModel, traced: Mapping[str, Any]) -> Target:
    url = getattr(model, "openai_api_base", None) or getattr(model, "anthropic_api_url", None)
    return Target(traced.get("ls_model_name") or type(model).__name__, traced.get("ls_provider"), url)


def settings_of(
    model: BaseChatModel, keywords: Mapping[str, Any], traced: Mapping[str, Any]
) -> dict[str, Any]:
    """What is asked, but not how it travels: a new key, address or timeout changes nothing."""
    settings = {
        **{name: traced.get(name) for name in _TRACED_SETTINGS},
        "stop_sequences": getattr(model, "stop_sequences", None),  # ChatAnthropic tells of it nowhere
        **model._identifying_params,
        **keywords,
    }
    asked = {name: value for name, value in settings.items() if value is not None and name not in _TRANSPORT}
    return _plain(asked)  # type: ignore[no-any-return]


def first_digest(model: BaseChatModel, messages: list[BaseMessage], settings: dict[str, Any]) -> str:
    """What the first release knew a call by. It is too slow for a long chat."""
    return fingerprint([model._llm_type, settings, list(map(as_sent, messages))], lenient=True)


def _plain(value: Any) -> Any:
    """Without secrets, and with a schema's fields in the place of its class."""
    if type(value) is str:
        return value
    if isinstance(value, dict | Mapping):
        return {key: _plain(item) for key, item in value.items() if not _is_secret(key, item)}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, type) and issubclass(value, BaseModel):
        return value.model_json_schema()
    return value


def _is_secret(name: object, value: object) -> bool:
    return isinstance(name, str) and isinstance(value, str) and name.lower().endswith(_SECRET_ENDINGS)


def as_sent(message: BaseMessage) -> dict[str, Any]:
    if _is_chunk(type(message)):
        message = message_chunk_to_message(message)
    held = message.__dict__  # `getattr` is slow for what is not there
    if extra := message.__pydantic_extra__:
        held = {**held, **extra}
    fields = {name: held[name] for name in _SENT_FIELDS if held.get(name)}
    content = held["content"]
    fields["content"] = content if isinstance(content, str) else list(map(_without_drawn_id, content))
    return fields


@lru_cache
def _is_chunk(kind: type) -> bool:
    return issubclass(kind, BaseMessageChunk)


def _without_drawn_id(block: Any) -> Any:
    """LangChain gives the content blocks that it makes a random id."""
    if isinstance(block, dict) and str(block.get("id")).startswith("lc_"):
        return {key: value for key, value in block.items() if key != "id"}
    return block
