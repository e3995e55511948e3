"""Why a chat model stopped, read from a reply's `response_metadata` in any provider's words.

Reasons are searched for, and not compared: LangChain joins the texts of a stream's chunks, so a reason
that came twice reads "lengthlength", and some SDKs give an enum's name with its class in front.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

STOP_FIELDS = ("finish_reason", "stop_reason", "done_reason", "stopReason")

_LIMITS = (
    "length",  # OpenAI and its imitators, Ollama, Mistral's `model_length`
    "max_tokens",  # Anthropic, Gemini, Bedrock, Cohere
    "max_output_tokens",
    "max_len",  # xAI
    "token_limit",  # watsonx
    "time_limit",
    "context_window_exceeded",  # Anthropic, Bedrock
    "context_exceeded",
    "incomplete",  # OpenAI's Responses API
)
_FILTERS = ("content_filter", "refusal", "safety", "guardrail_intervened")
_FAILURES = ("error", "insufficient_system_resource", "failed")


def cut_off_by(metadata: Mapping[str, Any]) -> str | None:
    """The provider's reason, if something stopped the reply before the model had come to its end."""
    fields = (*STOP_FIELDS, "status", "normalized_finish_reason")
    return _find(metadata, fields, (*_LIMITS, *_FILTERS, *_FAILURES))


def failure(metadata: Mapping[str, Any]) -> str | None:
    """The provider's reason, if it broke down in mid-reply. The same request may well succeed."""
    reason = _find(metadata, (*STOP_FIELDS, "status"), _FAILURES)
    # These are verdicts on what the model wrote: Cohere's `ERROR_TOXIC`, and one of Anthropic's.
    return None if _find(metadata, STOP_FIELDS, ("error_", "schema_enforcement")) else reason


def is_paused(metadata: Mapping[str, Any]) -> bool:
    """Whether the provider wants the reply sent back to go on with it, as in Anthropic's long searches."""
    return bool(_find(metadata, (*STOP_FIELDS, "finish_state"), ("pause_turn", "suspended")))


def dropped_a_call(metadata: Mapping[str, Any]) -> bool:
    """Whether Gemini or Bedrock left out a tool call that it could not parse."""
    return bool(_find(metadata, STOP_FIELDS, ("malformed_function_call", "malformed_tool_use")))


def _find(metadata: Mapping[str, Any], fields: tuple[str, ...], words: tuple[str, ...]) -> str | None:
    for field in fields:
        if (reason := metadata.get(field)) and any(word in str(reason).lower() for word in words):
            return str(reason)
    return None
