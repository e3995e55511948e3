"""The channel behind `Annotated[T, reducer]`."""

from collections.abc import Callable
from typing import Any

from retoma._common.empty import EMPTY
from retoma.channels.base import BaseChannel

__all__ = ["BinaryOperatorAggregate"]


class BinaryOperatorAggregate(BaseChannel):
    """Folds each write into the value with `operator(value, write)`."""

    _reduces = True

    def __init__(self, typ: Any, operator: Callable[[Any, Any], Any]) -> None:
        super().__init__(typ)
        self.operator = operator

    def _agrees_with(self, other: BaseChannel) -> bool:
        if not isinstance(other, BinaryOperatorAggregate):
            return False
        # A lambda in a string annotation is a new object each time that the schema is read.
        anonymous = all(getattr(c.operator, "__name__", "") == "<lambda>" for c in (self, other))
        return anonymous or self.operator == other.operator

    def _merge(self, value: Any, writes: list[Any]) -> Any:
        if value is EMPTY:
            value, *writes = writes
        for write in writes:
            value = self.operator(value, write)
        return value
