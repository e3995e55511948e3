"""Chat messages in one shape, from the JSON data of LangChain's classes, dicts with a role, or pairs."""

from __future__ import annotations

import json
from typing import Any

_Data = dict[str, Any]
_ROLES = {
    **dict.fromkeys(("human", "user", "HumanMessageChunk"), "user"),
    **dict.fromkeys(("ai", "assistant", "AIMessageChunk"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_THOUGHTS = ("thinking", "reasoning")
_CALLS = ("tool_use", "tool_call", "function_call")  # blocks that repeat the message's `tool_calls`


def read(value: Any) -> _Data | None:
    """None if it is no message. `calls` are those of a model, and `answers` is a tool message's call."""
    if isinstance(value, list) and len(value) == 2 and str(value[0]) in _ROLES:
        value = {"role": value[0], "content": value[1]}
    if not (isinstance(value, dict) and ("content" in value or "tool_calls" in value)):
        return None
    role = _ROLES.get(str(value.get("role") or value.get("type")))
    if role is None and value.get("type") != "chat":
        return None
    content = value.get("content")
    blocks = _records(content)
    calls = [*_records(value.get("tool_calls")), *_records(value.get("invalid_tool_calls"))]
    return {
        "role": role or "assistant",
        "id": value.get("id"),
        "name": str(value.get("name") or ("" if role else value.get("role"))),
        "text": text_of(content),
        "thoughts": "\n\n".join(
            text for b in blocks for key in _THOUGHTS if isinstance(text := b.get(key), str)
        ),
        "attachments": [b for b in blocks if b.get("type") not in ("text", *_THOUGHTS, *_CALLS)],
        "calls": [_call(call) for call in calls],
        "answers": value.get("tool_call_id"),
        "is_error": value.get("status") == "error",
        "tokens": _tokens(value),
    }


def text_of(content: Any) -> str:
    """Of a message's content, which may be in blocks."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "" if content is None else json.dumps(content)
    texts = (block.get("text") if isinstance(block, dict) else block for block in content)
    return "\n\n".join(text for text in texts if isinstance(text, str))


def _tokens(message: _Data) -> int:
    match message:
        case {"usage_metadata": {"total_tokens": int(tokens)}}:
            return tokens
    return 0


def _records(value: Any) -> list[_Data]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _call(call: _Data) -> _Data:
    """OpenAI's form has the name and the arguments under `function`."""
    named = call["function"] if isinstance(call.get("function"), dict) else call
    is_invalid = call.get("type") == "invalid_tool_call"
    return {
        "id": call.get("id"),
        "name": str(named.get("name")),
        "args": named.get("args", named.get("arguments")),
        "result": str(call.get("error") or "Its arguments could not be read.") if is_invalid else None,
        "is_error": is_invalid,
    }
