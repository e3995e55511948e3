"""Classes of version 3 event streams, which retoma does not have.

LangChain subclasses them as it is imported, and hands the subclasses to `compile`. They act only on such
a stream, so the errors come when a program asks for one, or makes a part of one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

ProtocolEvent = dict[str, Any]
SubgraphStatus = str


def left_out(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"retoma has no version 3 event streams, which {what} needs. "
        "Use astream_events(version='v2'), or stream with a stream_mode."
    )


class StreamTransformer:
    """Only a base: what a subclass does with the events that it is given is its own."""

    def __init__(self, scope: tuple[str, ...] = ()) -> None:
        self.scope = scope


TransformerFactory = Callable[[tuple[str, ...]], StreamTransformer]


class _LeftOut:
    def __init__(self, *args: Any, **keywords: Any) -> None:
        raise left_out(type(self).__name__)

    def __class_getitem__(cls, item: Any) -> type:
        return cls


class MessagesTransformer(_LeftOut, StreamTransformer): ...


class ToolCallTransformer(_LeftOut, StreamTransformer): ...


class _TasksLifecycleBase(_LeftOut, StreamTransformer): ...


class AsyncGraphRunStream(_LeftOut): ...


class AsyncSubgraphRunStream(_LeftOut): ...


class GraphRunStream(_LeftOut): ...


class SubgraphRunStream(_LeftOut): ...


class StreamChannel(_LeftOut): ...


class StreamMux(_LeftOut): ...


class ToolCallStream(_LeftOut): ...
