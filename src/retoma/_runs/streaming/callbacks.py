"""The `events` mode: what `astream_events` gives, from a run that nobody iterates over.

LangChain has no public way to do that, so this takes its handler's events before they reach its queue.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from langchain_core.tracers.event_stream import _AstreamEventsCallbackHandler


class EventCallbacks(_AstreamEventsCallbackHandler):
    run_inline = True  # in order with the other modes

    def __init__(self, send: Callable[[Any], None]) -> None:
        super().__init__()
        self._send_on = send
        self._first: dict[str, Any] = {}  # the start of the graph itself

    def _send(self, event: Any, event_type: str) -> None:
        self._first = self._first or event
        self._send_on(event)

    def graph_streamed(self, update: Any) -> None:
        self._send_on({**self._first, "event": "on_chain_stream", "data": {"chunk": update}})
