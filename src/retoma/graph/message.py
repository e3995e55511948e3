"""A state key that holds a conversation, as LangChain messages merged by id."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, overload

from retoma._common.left_out import missing_name
from retoma.graph import _message_types as _lc

try:
    from typing_extensions import TypedDict  # before Python 3.12, pydantic takes no other
except ImportError:  # then pydantic is not installed either
    from typing import TypedDict

__all__ = ["REMOVE_ALL_MESSAGES", "Messages", "MessagesState", "add_messages"]

REMOVE_ALL_MESSAGES = "__remove_all__"
"""As the id of a `RemoveMessage`, drops every message that comes before it."""

Messages: TypeAlias = Any
"""A message, a string, a `(role, content)` pair or a dict, or a list of those."""

_Format: TypeAlias = Literal["langchain-openai"] | None
_id_of = attrgetter("id")


@overload
def add_messages(*, format: _Format = None) -> Callable[[Messages, Messages], list[Any]]: ...
@overload
def add_messages(left: Messages, right: Messages, *, format: _Format = None) -> list[Any]: ...
def add_messages(left: Messages = None, right: Messages = None, *, format: _Format = None) -> Any:
    """Merge `right` into the history `left`, and return a new list.

    A message with a new id is appended, one with a known id takes the place of the old one, and a
    `RemoveMessage` deletes. Messages without an id are given one in place. `format="langchain-openai"`
    rewrites the result with OpenAI's content blocks. Without messages, the call returns a reducer.
    """
    if format not in (None, "langchain-openai"):
        raise ValueError(f"Unrecognized format={format!r}. Use 'langchain-openai' or None.")
    if left is None and right is None:
        return partial(add_messages, format=format)
    if left is None or right is None:
        raise ValueError(
            f"add_messages got None for {'left' if left is None else 'right'!r}. "
            "To add no messages, write an empty list or leave the key out."
        )
    history, write = _as_messages(left), _as_messages(right)
    assign_ids(write)
    merged = history + write if _only_appends(history, write) else _merge(history, write)
    return _in_openai_format(merged) if format else merged


class MessagesState(TypedDict):
    """A state whose `messages` are merged by `add_messages`. Subclass it to add keys."""

    messages: Annotated[list[_lc.AnyMessage], add_messages]


def assign_ids(write: object) -> None:
    """Give an id, in place, to each message object in `write` (one value or a list) that has none."""
    if "langchain_core" not in sys.modules:  # then no message object exists
        return
    for message in write if isinstance(write, list) else (write,):
        if isinstance(message, _lc.BaseMessage) and message.id is None:
            message.id = _new_id()


def _with_ids(value: Any) -> Any:
    """For a `DeltaChannel`, which may hold anything. A reducer of messages there expects them to have ids."""
    assign_ids(value)
    return value


def _prepared(write: Messages) -> Messages:
    """A write as it is recorded and streamed: a lone string, pair or dict as a message, and all with ids."""
    if isinstance(write, str | tuple | dict) and write:
        (write,) = _as_messages(write)
    assign_ids(write)
    return write


def _new_id() -> str:
    import uuid

    return str(uuid.uuid4())


def _as_messages(value: Messages) -> list[_lc.BaseMessage]:
    """Whole message objects. A list that holds nothing else is returned as it is."""
    items = value if isinstance(value, list) else [value]
    kinds = set(map(type, items))
    if all(
        issubclass(kind, _lc.BaseMessage) and not issubclass(kind, _lc.BaseMessageChunk) for kind in kinds
    ):
        return items
    return [_lc.message_chunk_to_message(message) for message in _lc.convert_to_messages(items)]


def _only_appends(history: list[_lc.BaseMessage], write: list[_lc.BaseMessage]) -> bool:
    """Whether all ids are there and the write's are new, found with no Python code per old message."""
    new_ids = {message.id for message in write if not isinstance(message, _lc.RemoveMessage)}
    return len(new_ids) == len(write) and {None, *new_ids}.isdisjoint(map(_id_of, history))


def _merge(history: list[_lc.BaseMessage], write: list[_lc.BaseMessage]) -> list[_lc.BaseMessage]:
    assign_ids(history)
    merged = list(history)
    places = {message.id: place for place, message in enumerate(merged)}
    removed: set[str | None] = set()
    cleared: set[str | None] = set()
    for message in write:
        if not isinstance(message, _lc.RemoveMessage):
            removed.discard(message.id)
            place = places.setdefault(message.id, len(merged))
            merged[place : place + 1] = [message]
        elif message.id == REMOVE_ALL_MESSAGES:
            cleared.update(places)
            merged, places = [], {}
        elif message.id in places or message.id in cleared:
            removed.add(message.id)
        else:
            raise ValueError(
                f"Attempting to delete a message with an ID that doesn't exist: {message.id!r}. "
                "Take the id from a message in the current state."
            )
    return [message for message in merged if message.id not in removed] if removed else merged


def _in_openai_format(messages: list[_lc.BaseMessage]) -> list[_lc.BaseMessage]:
    """Convert each message, keeping its id. One that holds tool results becomes several."""
    result = []
    for message in messages:
        parts = _lc.convert_to_messages(_lc.convert_to_openai_messages([message]))
        for place, part in enumerate(parts):
            part.id = _new_id() if place else message.id
        result += parts
    return result


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
