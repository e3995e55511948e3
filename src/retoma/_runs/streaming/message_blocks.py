"""A model's message as the events of its content blocks, which is how a thread's event stream carries it.

    message-start, then for each block: content-block-start, content-block-delta..., content-block-finish,
    and at last message-finish

Tokens of several blocks may alternate, so all the blocks of a message finish together, at its last token.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

Json = dict[str, Any]

MESSAGE_BLOCKS = "message-blocks"
"""The mode's name. Only the server asks for it."""

_OF_A_MODEL = ("ai", "AIMessageChunk")
# For the blocks that grow: the field that does, and the type of its delta.
_GROWING = {
    "text": ("text", "text-delta"),
    "reasoning": ("reasoning", "reasoning-delta"),
    "tool_call_chunk": ("args", "tool-call-delta"),
    "server_tool_call_chunk": ("args", "tool-call-delta"),
}


def is_token(message: Any) -> bool:
    return type(message).__name__.endswith("Chunk")


class MessageBlocks:
    def __init__(self) -> None:
        self._open: dict[str, _Message] = {}

    def events(self, namespace: tuple[str, ...], message: Any, metadata: Json) -> Iterator[Json]:
        """For a token or a whole message. Those of people and tools reach clients with the state."""
        if message.type not in _OF_A_MODEL:
            return
        if "ls_model_type" not in metadata and not (is_token(message) or message.content):
            return  # and so does one that a node has made itself, and that says nothing
        message_id = message.id or f"unnamed-{uuid4()}"
        is_new = message_id not in self._open
        if is_new:
            self._open[message_id] = _Message(namespace, metadata.get("langgraph_node"))
            self._name_apart(message_id)
        growing = self._open[message_id]
        # The Python client tells messages apart by the first, and JavaScript's by the second or the third.
        labels = {"message_id": message_id, "run_id": message_id, "node": growing.node}
        if is_new:
            scalars = {key: value for key, value in metadata.items() if isinstance(value, str | int | float)}
            yield {"event": "message-start", "role": "ai", "id": message_id, "metadata": scalars, **labels}
        yield from ({**event, **labels} for event in growing.take(message))
        if not is_token(message) or message.chunk_position == "last":
            yield from ({**event, **labels} for event in self._open.pop(message_id).finish())

    def events_of_json(self, namespace: tuple[str, ...], fields: Json, metadata: Json) -> Iterator[Json]:
        """For a chunk of the `messages-tuple` mode."""
        if fields.get("type") in _OF_A_MODEL:
            from langchain_core.messages import AIMessage, AIMessageChunk  # its run had them

            kind = AIMessage if fields["type"] == "ai" else AIMessageChunk
            yield from self.events(namespace, kind(**fields), metadata)

    def _name_apart(self, message_id: str) -> None:
        """Or a client that goes by the node would mix the tokens of its parallel calls."""
        new = self._open[message_id]
        places = [(other.namespace, other.node) for other in list(self._open.values()) if other is not new]
        if (new.namespace, new.node) in places:
            new.node = f"{new.node}:{message_id}"


class _Message:
    def __init__(self, namespace: tuple[str, ...], node: str | None) -> None:
        self.namespace, self.node = namespace, node
        self._blocks: dict[object, _Block] = {}
        self._usage: Any = None
        self._metadata: Json = {}

    def take(self, message: Any) -> Iterator[Json]:
        from langchain_core.messages.ai import add_usage  # loaded, since there is a message

        if message.usage_metadata:
            self._usage = add_usage(self._usage, message.usage_metadata)
        self._metadata |= message.response_metadata
        for piece in _pieces(message):
            key = self._key_of(piece) if is_token(message) else object()
            if key not in self._blocks:
                self._blocks[key] = _Block(len(self._blocks), piece)
                yield self._blocks[key].start()
            yield from self._blocks[key].take(piece)

    @staticmethod
    def _key_of(piece: Json) -> object:
        """The same for the pieces of one block. With no index, only text and reasoning continue another."""
        if piece.get("index") is None and piece["type"] not in ("text", "reasoning"):
            return object()
        return piece["type"], piece.get("index")

    def finish(self) -> Iterator[Json]:
        yield from (block.finish() for block in self._blocks.values())
        facts = {
            "usage": self._usage,
            "finish_reason": self._metadata.get("finish_reason") or self._metadata.get("stop_reason"),
            "metadata": self._metadata,
        }
        yield {"event": "message-finish", **{name: value for name, value in facts.items() if value}}


def _pieces(message: Any) -> list[Json]:
    """A last token would give its part of a tool call as if it were a whole one."""
    if is_token(message) and message.chunk_position and message.tool_call_chunks:
        message = message.model_copy(update={"chunk_position": None})
    pieces: list[Json] = message.content_blocks
    return pieces


class _Block:
    def __init__(self, index: int, first: Json) -> None:
        self._index = index
        self._field, self._delta = _GROWING.get(first["type"], ("", ""))
        self._fields = {**first, self._field: ""} if self._field else dict(first)
        self._text: list[str] = []

    def start(self) -> Json:
        return {"event": "content-block-start", "index": self._index, "content": dict(self._fields)}

    def take(self, piece: Json) -> Iterator[Json]:
        for name, value in piece.items():
            if name == "annotations" and self._fields.get(name) is not value:
                self._fields[name] = [*self._fields.get(name, ()), *value]
            elif value and name != self._field:
                self._fields[name] = value
        if text := piece.get(self._field):
            self._text.append(text)
            delta = {"type": self._delta, self._field: text}
            event = {"event": "content-block-delta", "index": self._index, "delta": delta}
            if self._field == "args":  # the React hook knows only this older spelling for a tool call
                event["content"] = {"type": piece["type"], "args": text}
            yield event

    def finish(self) -> Json:
        content = {**self._fields, self._field: "".join(self._text)} if self._field else self._fields
        if self._field == "args":
            content = _as_call(content)
        return {"event": "content-block-finish", "index": self._index, "content": content}


def _as_call(chunk: Json) -> Json:
    try:
        args = json.loads(chunk["args"] or "{}")
    except ValueError:
        args = None
    if isinstance(args, dict):
        return {**chunk, "type": chunk["type"].removesuffix("_chunk"), "args": args}
    return {**chunk, "type": "invalid_tool_call", "error": "The arguments are not a JSON object."}
