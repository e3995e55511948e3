"""Classes of version 3 event streams, which retoma does not have.

LangChain subclasses them as it is imported, and hands the subclasses to `compile`. Only such a stream
would make an instance, so making one is the error.
"""

from __future__ import annotations

from typing import Any

SubgraphStatus = str


class _Version3:
    def __init__(self, *args: Any, **keywords: Any) -> None:
        raise NotImplementedError(
            f"{type(self).__name__} belongs to version 3 event streams, which retoma does not have. "
            "Use astream_events(version='v2'), or stream with a stream_mode."
        )

    def __class_getitem__(cls, item: Any) -> type:
        return cls


class StreamTransformer(_Version3): ...


class ToolCallTransformer(StreamTransformer): ...


class _TasksLifecycleBase(StreamTransformer): ...


class StreamChannel(_Version3): ...


class SubgraphRunStream(_Version3): ...


class AsyncSubgraphRunStream(_Version3): ...
