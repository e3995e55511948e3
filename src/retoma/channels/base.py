"""What every channel has in common."""

from __future__ import annotations

from types import GenericAlias
from typing import Any

__all__ = ["BaseChannel"]

_EMPTY: Any = type("Empty", (), {"__repr__": lambda self: "<no value>"})()
"""Stands for a key that has no value, which is not the same as `None`."""


class BaseChannel:
    """A rule, not a container: values live in the run, so one channel serves every thread."""

    _tracked = True  # is the value stored?
    _fleeting = False  # is it cleared by a step that does not write it?
    _reduces = False  # does the new value depend on the old one?
    _exclusive = False  # are two writes in one step a mistake?

    def __init__(self, typ: Any = Any) -> None:
        self.typ = typ

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def _agrees_with(self, other: BaseChannel) -> bool:
        """Not `==`, because `Annotated` would then take one channel for another from its cache."""
        return type(other) is type(self)

    def _merge(self, value: Any, writes: list[Any]) -> Any:
        """The value after one step's writes, of which there is at least one."""
        return writes[-1]
