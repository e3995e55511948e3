"""Search filters, compiled to predicates over decoded values so that every backend answers alike."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

Predicate = Callable[[Any], bool]

_EQUALITIES = {"$eq": operator.eq, "$ne": operator.ne}
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def compile_filter(filter: Mapping[str, Any]) -> Predicate:
    """A test that a value has all these fields. A mistake is raised here, even if the store is empty."""
    if not isinstance(filter, Mapping):
        raise TypeError(f"A filter is a dict of fields, not {type(filter).__name__}.")
    for name in ("$and", "$or", "$not"):  # would otherwise be taken for a field, and match nothing
        if name in filter:
            raise _unsupported(name)
    tests = [(name, _compile(wanted)) for name, wanted in filter.items()]
    return lambda value: isinstance(value, Mapping) and all(test(_field(value, name)) for name, test in tests)


def _compile(wanted: Any) -> Predicate:
    if isinstance(wanted, Mapping):
        if not any(isinstance(name, str) and name.startswith("$") for name in wanted):
            return compile_filter(wanted)
        tests = [_comparison(name, operand) for name, operand in wanted.items()]
        return lambda value: all(test(value) for test in tests)
    if isinstance(wanted, list | tuple):
        tests = [_compile(element) for element in wanted]
        return lambda value: (
            isinstance(value, list | tuple)
            and len(value) == len(tests)
            and all(test(element) for test, element in zip(tests, value, strict=True))
        )
    return _comparison("$eq", wanted)


def _comparison(name: str, operand: Any) -> Predicate:
    if name in _EQUALITIES:
        return lambda value: bool(_EQUALITIES[name](value, operand))
    if name in _ORDERINGS:
        return lambda value: _ordered(_ORDERINGS[name], value, operand)
    raise _unsupported(name)


def _ordered(compare: Callable[[Any, Any], Any], value: Any, operand: Any) -> bool:
    """Compare as numbers if both can be read so, else as they are. What has no order does not match."""
    for read in (_number, lambda side: side):
        try:
            return bool(compare(read(value), read(operand)))
        except (TypeError, ValueError, ArithmeticError):
            continue
    return False


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return int(value) if value.lstrip("-").isdecimal() else float(value)


def _field(value: Any, name: Any) -> Any:
    """The field, or `None`. A dotted name that is not itself a key reaches into nested dicts."""
    if not isinstance(value, Mapping):
        return None
    if name in value or not isinstance(name, str) or "." not in name:
        return value.get(name)
    outer, _, inner = name.partition(".")
    return _field(value.get(outer), inner)


def _unsupported(name: str) -> ValueError:
    return ValueError(
        f"Unsupported operator {name!r} in a filter. Use {', '.join(_EQUALITIES | _ORDERINGS)}."
    )
