"""The channel for a reducer that takes a step's writes together."""

from collections.abc import Callable
from typing import Any

from retoma._common.empty import EMPTY
from retoma.channels.base import BaseChannel

__all__ = ["DeltaChannel"]


class DeltaChannel(BaseChannel):
    """Calls `reducer(value, writes)` once a step.

    Every key is stored as deltas already, so `snapshot_frequency` has no effect.
    """

    _reduces = True

    def __init__(
        self, reducer: Callable[[Any, list[Any]], Any], typ: Any = None, *, snapshot_frequency: int = 100
    ) -> None:
        super().__init__(typ)
        self.reducer = reducer

    def _merge(self, value: Any, writes: list[Any]) -> Any:
        return self.reducer([] if value is EMPTY else value, writes)
