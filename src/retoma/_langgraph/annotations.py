"""Names that libraries use in annotations and `isinstance`."""

from __future__ import annotations

from abc import ABCMeta
from types import GenericAlias
from typing import Any, NoReturn

from typing_extensions import TypedDict, TypeVar

from retoma.graph._compiled import CompiledGraph

# Libraries put these after type variables of their own that have defaults, so they need defaults too.
StateT = TypeVar("StateT")
ContextT = TypeVar("ContextT", default=None)
InputT = TypeVar("InputT", default=Any)
OutputT = TypeVar("OutputT", default=Any)


class DeprecatedKwargs(TypedDict):
    """Annotates the `**keywords` through which a function takes old spellings."""


class Pregel(metaclass=ABCMeta):  # noqa: B024
    """Every compiled graph and entrypoint is an instance. None can be built from channels and nodes."""

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def __new__(cls, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            "retoma cannot build a graph with Pregel(...). Use StateGraph or @entrypoint instead."
        )


Pregel.register(CompiledGraph)
