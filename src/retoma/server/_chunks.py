"""The engine's chunks that no journal holds, as the protocol's events."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from retoma._runs.live import Encode
from retoma._runs.request import WorkRequest
from retoma.server import _shapes as shapes


def encoder(request: WorkRequest) -> Encode:
    """For one turn of a run."""
    so_far: dict[str, Any] = {}  # its messages, by id

    def events(mode: str, data: Any) -> Iterator[tuple[str, str, Any]]:
        if mode != "messages":
            yield mode, mode, data
            return
        if "messages-tuple" in request.stream_modes:
            yield "messages-tuple", "messages", data
        if "messages" in request.stream_modes:
            yield from (("messages", *event) for event in _growing(so_far, *data))

    def encode(namespace: tuple[str, ...], mode: str, data: Any) -> Iterator[tuple[str, str, bytes]]:
        for asked, event, payload in events(mode, data):
            yield asked, "|".join([event, *namespace]), shapes.dumps(shapes.plain(payload))

    return encode


def _growing(so_far: dict[str, Any], message: Any, metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """The protocol's `messages` mode sends all of a message so far, in place of each token."""
    earlier, is_token = so_far.get(message.id), type(message).__name__.endswith("Chunk")
    if earlier is None:
        yield "messages/metadata", {str(message.id): {"metadata": metadata}}
    whole = so_far[message.id] = earlier + message if earlier and is_token else message
    yield "messages/partial" if is_token else "messages/complete", [whole]
