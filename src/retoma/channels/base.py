"""What every channel has in common."""

from __future__ import annotations

from types import GenericAlias
from typing import Any

__all__ = ["BaseChannel"]


class BaseChannel:
    """A rule, not a container: values live in the run, so one channel serves every thread."""

    # See `ChannelRules`.
    _tracked = True
    _fleeting = False
    _reduces = False
    _exclusive = False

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
