"""The channel behind `Annotated[T, reducer]`."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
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
        return isinstance(other, BinaryOperatorAggregate) and _is_same_reducer(self.operator, other.operator)

    def _merge(self, value: Any, writes: list[Any]) -> Any:
        if value is EMPTY:
            value, *writes = writes
        for write in writes:
            value = self.operator(value, write)
        return value


def _is_same_reducer(first: Any, second: Any) -> bool:
    """A lazy annotation is evaluated anew for each schema that inherits it, so `keep_last(5)` runs twice."""
    if all(getattr(each, "__name__", "") == "<lambda>" for each in (first, second)):
        return True
    return bool(first == second or _recipe(first) == _recipe(second))


def _recipe(reducer: Any) -> object:
    """What a reducer was made from."""
    if isinstance(reducer, partial):
        return _recipe(reducer.func), reducer.args, reducer.keywords
    if isinstance(reducer, FunctionType):
        cells = [cell.cell_contents for cell in reducer.__closure__ or ()]
        # Of a function among them only the code counts, since it may be this very one.
        held = [value.__code__ if isinstance(value, FunctionType) else value for value in cells]
        return reducer.__code__, reducer.__defaults__, reducer.__kwdefaults__, held
    if isinstance(type(reducer).__call__, FunctionType):  # an object of the user's own class
        return type(reducer), getattr(reducer, "__dict__", reducer)
    return reducer
