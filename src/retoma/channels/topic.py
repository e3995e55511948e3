"""The channel that collects writes."""

from typing import Any

from retoma._common.empty import EMPTY
from retoma.channels.base import BaseChannel

__all__ = ["Topic"]


class Topic(BaseChannel):
    """A flat list of the last step's writes, or of all writes with `accumulate=True`."""

    def __init__(self, typ: Any = Any, accumulate: bool = False) -> None:
        super().__init__(typ)
        self.accumulate = accumulate
        self._fleeting = not accumulate

    def _merge(self, value: Any, writes: list[Any]) -> Any:
        items = list(value) if self.accumulate and value is not EMPTY else []
        for write in writes:
            items.extend(write if isinstance(write, list) else [write])
        return items or EMPTY
