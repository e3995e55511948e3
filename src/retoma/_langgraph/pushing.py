"""Messages that a node sends before it returns: chat messages, and those of generative user interfaces.

Each is streamed at once, and joins the node's writes when the node returns.
"""

from __future__ import annotations

from typing import Any, Literal
from uuid import uuid4

from typing_extensions import TypedDict

from retoma._engine import midcall
from retoma._engine.task import task_of
from retoma._langgraph.config import running_scope
from retoma.config import get_config
from retoma.graph.message import add_messages


class UIMessage(TypedDict):
    """Tells a client to show its component `name` with these `props`."""

    type: Literal["ui"]
    id: str
    name: str
    props: dict[str, Any]
    metadata: dict[str, Any]


class RemoveUIMessage(TypedDict):
    type: Literal["remove-ui"]
    id: str


AnyUIMessage = UIMessage | RemoveUIMessage


def push_message(message: Any, *, state_key: str | None = "messages") -> Any:
    """Put a message on the `messages` stream and, unless `state_key` is None, into the state."""
    scope = running_scope("push_message")
    (message,) = add_messages([], [message])  # as an object, with an id
    task = task_of(scope)
    if task.graph.outlet:
        task.graph.outlet.send_message(message, task.metadata())
    if state_key:
        midcall.send(scope, [(state_key, message)])
    return message


def push_ui_message(
    name: str,
    props: dict[str, Any],
    *,
    id: str | None = None,
    metadata: dict[str, Any] | None = None,
    message: Any = None,
    state_key: str | None = "ui",
    merge: bool = False,
) -> UIMessage:
    """Show a component beside `message`. With `merge`, `props` add to those that `id` has already."""
    config = get_config()
    about = {"merge": merge, "run_id": config.get("run_id"), "tags": config.get("tags")}
    about |= {"name": config.get("run_name"), **(metadata or {})}
    if message_id := message.get("id") if isinstance(message, dict) else getattr(message, "id", None):
        about["message_id"] = message_id
    shown = UIMessage(type="ui", id=id or str(uuid4()), name=name, props=props, metadata=about)
    _push("push_ui_message", shown, state_key)
    return shown


def delete_ui_message(id: str, *, state_key: str | None = "ui") -> RemoveUIMessage:
    removal = RemoveUIMessage(type="remove-ui", id=id)
    _push("delete_ui_message", removal, state_key)
    return removal


def _push(caller: str, message: AnyUIMessage, state_key: str | None) -> None:
    scope = running_scope(caller)
    scope.write(message)
    if state_key:
        midcall.send(scope, [(state_key, message)])


def ui_message_reducer(left: Any, right: Any) -> list[AnyUIMessage]:
    """Merge by id, as `add_messages` does. Each side is one message or a list."""
    shown = {message["id"]: message for message in _as_list(left)}
    for message in _as_list(right):
        old = shown.get(message["id"])
        if old is None and _is_removal(message):
            raise ValueError(f"There is no UI message with the id {message['id']!r} to delete.")
        if old and message.get("metadata", {}).get("merge"):
            message = {**message, "props": {**old.get("props", {}), **message["props"]}}
        shown[message["id"]] = message
    return [message for message in shown.values() if not _is_removal(message)]


def _is_removal(message: Any) -> bool:
    return bool(message.get("type") == "remove-ui")


def _as_list(messages: Any) -> list[Any]:
    return messages if isinstance(messages, list) else [messages]
