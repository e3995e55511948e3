"""The channel for a value that only the next step needs."""

from typing import Any

from retoma.channels.base import BaseChannel

__all__ = ["EphemeralValue"]


class EphemeralValue(BaseChannel):
    """Keeps a write for one step."""

    _fleeting = True

    def __init__(self, typ: Any = Any, guard: bool = True) -> None:
        super().__init__(typ)
        self._exclusive = guard
