"""What tells one call of a function from another. It is stored, so it must never change."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import CodeType
from typing import Any

from retoma._current import SCOPE_KEY
from retoma._journal.codec import fingerprint
from retoma._running.scope import Scope
from retoma.runtime import Runtime


@dataclass(frozen=True, slots=True)
class Callee:
    """What a function adds to the identity of its calls, beyond its name."""

    mark: str = ""
    is_method: bool = False

    @classmethod
    def of(cls, fn: Callable[..., Any]) -> Callee:
        if isinstance(fn, partial):
            return cls(cls.of(fn.func).mark + fingerprint(_plain(fn.args, fn.keywords), lenient=True))
        if not inspect.isfunction(fn := inspect.unwrap(fn, stop=inspect.ismethod)):
            return cls()
        if fn.__name__ == "<lambda>":  # they all have this name
            return cls(fingerprint({*fn.__code__.co_freevars, *_words(fn.__code__)}))
        return cls(is_method=fn.__code__.co_varnames[:1] in (("self",), ("cls",)))

    def identify(
        self, scope: Scope, args: Sequence[Any], keywords: Mapping[str, Any], *, lenient: bool
    ) -> str:
        owner = ""
        if self.is_method and args:
            owner, args = fingerprint(_owner(args[0], scope), lenient=True), args[1:]
        # Managed values, such as `remaining_steps`, are counted afresh by each run.
        given = fingerprint(_plain(args, keywords), lenient=lenient, without=scope.task.managed)
        return self.mark + owner + given


def _owner(instance: Any, scope: Scope) -> Any:
    """A method may change its object, so contents count only where the order of calls cannot tell."""
    kind: Any = type(instance)
    is_value = isinstance(instance, type) or kind.__hash__ not in (None, object.__hash__)
    return instance if is_value or not scope.is_in_order() else kind


def _plain(args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map(_argument, args)), {name: _argument(value) for name, value in keywords.items()}


def _argument(value: Any) -> Any:
    """A node's config and runtime describe the attempt, and not the call."""
    where = value.get("configurable") if type(value) is dict else None
    return None if isinstance(value, Runtime) or (type(where) is dict and SCOPE_KEY in where) else value


def _words(code: CodeType) -> Iterator[str]:
    """The names and texts in some code, which unlike its bytes do not depend on the version of Python."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant
