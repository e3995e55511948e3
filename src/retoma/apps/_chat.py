"""What every application does with a chat model: load it by name, and read its replies."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from retoma.apps._documents.cleaning import clean_block
from retoma.models import load_model

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage

_THOUGHTS = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)


class Reply(NamedTuple):
    text: str
    was_cut: bool
    """By the limit on output."""


def named_model(spec: str, base_url: str | None, longest_reply: int = 1024) -> BaseChatModel:
    """Only Anthropic's protocol needs the limit. Elsewhere a model's reasoning could use up its tokens."""
    needs_limit = spec.strip().lower().startswith("anthropic")
    return load_model(spec, base_url=base_url, max_tokens=longest_reply if needs_limit else None)


def read_reply(message: AIMessage) -> Reply:
    """Without the reasoning that local models put first."""
    reason = message.response_metadata.get("finish_reason") or message.response_metadata.get("stop_reason")
    return Reply(clean_block(_THOUGHTS.sub("", message.text)).strip(), reason in ("length", "max_tokens"))
