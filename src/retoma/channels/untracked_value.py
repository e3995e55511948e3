"""The channel for clients, connections and secrets."""

from typing import Any

from retoma.channels.base import BaseChannel

__all__ = ["UntrackedValue"]


class UntrackedValue(BaseChannel):
    """Keeps the last write in memory only: the key is absent after a resume."""

    _tracked = False

    def __init__(self, typ: Any = Any, guard: bool = True) -> None:
        super().__init__(typ)
        self._exclusive = guard
