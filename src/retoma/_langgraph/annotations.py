"""Names that libraries use in annotations and `isinstance`."""

from __future__ import annotations

from abc import ABCMeta
from types import GenericAlias
from typing import Any, NoReturn

from typing_extensions import TypedDict, TypeVar

from retoma.graph._compiled import CompiledGraph

# Libraries put these after type variables of their own that have defaults, so they need defaults too.
StateT = TypeVar("StateT")
StateT_co = TypeVar("StateT_co", covariant=True)
StateT_contra = TypeVar("StateT_contra", contravariant=True)
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)


class StreamPart(TypedDict):
    """What `stream(version="v2")` yields."""

    type: str
    ns: tuple[str, ...]
    data: Any


StreamPart.__class_getitem__ = classmethod(GenericAlias)  # type: ignore[attr-defined]
CheckpointStreamPart = CustomStreamPart = DebugStreamPart = MessagesStreamPart = StreamPart
TasksStreamPart = ToolsStreamPart = UpdatesStreamPart = ValuesStreamPart = StreamPart


class Payload(dict[str, Any]):
    """Annotates a chunk of the `tasks`, `checkpoints`, `debug` or `tools` stream."""


CheckpointPayload = CheckpointTask = DebugPayload = TaskPayload = TaskResultPayload = ToolsPayload = Payload


class DeprecatedKwargs(TypedDict):
    """Annotates the `**keywords` through which a function takes old spellings."""


class PregelProtocol(metaclass=ABCMeta):  # noqa: B024
    """A graph, here or on a server."""

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)


class Pregel(PregelProtocol):
    """Every compiled graph and entrypoint is an instance. None can be built from channels and nodes."""

    def __new__(cls, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "retoma cannot build a graph with Pregel(...). Use StateGraph or @entrypoint instead."
        )


Pregel.register(CompiledGraph)
