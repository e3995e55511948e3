"""What tells one call of a function from another.

A call has two digests of its arguments. `exact` is of the arguments as they were written. It is part of
the call's key, and so of its idempotency key, and must never change. `meaning` is the same for
`charge(7)` and `charge(order=7)`, and finds the record of a call that a deploy has spelled differently.

A call's `Origin` says which function it was. That is no part of the key, since functions get moved.
"""

from __future__ import annotations

import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from types import CodeType
from typing import Any, NamedTuple

from retoma._common.annotations import signature
from retoma._common.current import CURRENT, SCOPE_KEY
from retoma._journal.codec import encode
from retoma._journal.codec.classes import name_of
from retoma._journal.codec.hashing import fingerprint, fingerprints, is_default
from retoma._running import labels
from retoma._running.scope import Scope
from retoma.errors import SerializationError
from retoma.runtime import Runtime

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})

_DECLARED: defaultdict[str, dict[str, str]] = defaultdict(dict)
"""By an effect's name, the modules that have declared it in this process: from portable name to real."""


class Origin(NamedTuple):
    module: str
    qualname: str
    code: str  # a digest of the names and texts in its body
    texts: str  # a digest of the labels of its closure, its object and its arguments that cannot be stored
    numbers: str  # a digest of the numbers that it closes over

    def is_same_function(self, other: Origin) -> bool:
        """Numbers do not count: a retry loop's counter is often among them."""
        return (self.module, self.qualname, self.texts) == (other.module, other.qualname, other.texts)

    def is_same_module(self, other: Origin) -> bool:
        """A script does not know the packages that it is in when it runs as `__main__`."""
        shorter, longer = sorted((self.module, other.module), key=len)
        return longer == shorter or longer.endswith(f".{shorter}")


class Identity(NamedTuple):
    exact: str
    meaning: str
    origin: Origin | None = None
    aliases: Sequence[str] = ()  # the function's former names

    @classmethod
    def of(cls, digest: str) -> Identity:
        """For a call whose arguments have only one spelling."""
        return cls(digest, digest)


def is_declared(name: str, module: str | None = None) -> bool:
    """Whether this process has an effect of that name; if a module is given, in that module."""
    modules = _DECLARED.get(name, {})
    return bool(modules) if module is None else module in modules


def is_importable(name: str, module: str) -> bool:
    """Whether a module that is still loaded has declared an effect of that name."""
    return _DECLARED.get(name, {}).get(module) in sys.modules


class Callee:
    """A function, and what it adds to the identity of its calls."""

    def __init__(
        self, fn: Callable[..., Any], name: str, *, named_by_user: bool, aliases: Sequence[str] = ()
    ) -> None:
        is_list = isinstance(aliases, Collection) and not isinstance(aliases, str)
        if not is_list or not all(isinstance(alias, str) for alias in aliases):
            raise TypeError(f"aliases= takes a list of the former names of {name!r}, not {aliases!r}.")
        self._aliases = tuple(aliases)
        self._fn = fn
        self._mark, self._is_method = _mark_of(fn)
        self._parameters = _parameters(fn)[self._is_method :]
        self._origin: Origin | None = None
        inner = labels.innermost(fn)
        if not hasattr(inner, "__qualname__"):
            inner = type(inner)
        module, _, qualname = name_of(inner).partition(":") if hasattr(inner, "__module__") else ("", "", "")
        _DECLARED[name][module] = str(getattr(inner, "__module__", ""))
        if not named_by_user:  # `name=` says that the function does not matter
            self._origin = _origin_of(inner, module, qualname)

    def identify(
        self, scope: Scope, args: Sequence[Any], keywords: Mapping[str, Any], *, lenient: bool
    ) -> Identity:
        owner = ""
        origin = self._origin
        held: list[str] = []
        if self._is_method and args:
            instance, *args = args
            owner = fingerprint(_owner(instance, scope), lenient=True)
            held += labels.of_owner(instance)
        if lenient:
            held += labels.of_values(filter(_is_opaque, [*args, *keywords.values()]))
        if origin and held:
            origin = origin._replace(texts=labels.digest([origin.texts, *held]))
        # Managed values, such as `remaining_steps`, are counted afresh by each run.
        digests = partial(fingerprints, lenient=lenient, without=scope.task.managed)
        exact, meaning = digests(_plain(args, keywords))
        bare_args, bare_keywords = self._respelled(args, keywords)
        if len(bare_args) != len(args) or len(bare_keywords) != len(keywords):
            _, meaning = digests(_plain(bare_args, bare_keywords))
        prefix = self._mark + owner
        return Identity(prefix + exact, prefix + meaning, origin, self._aliases)

    def identify_by(self, key: Any) -> Identity:
        """For an effect with `key=`, which alone says what identifies a call."""
        origin = self._origin and self._origin._replace(texts="", numbers="")
        return Identity(*fingerprints(key), origin, self._aliases)

    def watch_arguments(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Callable[[], bool]:
        """A function that says whether any argument has been written into since now."""
        given = [*args[self._is_method :], *keywords.values()]
        mutable = [value for value in given if type(value) not in _IMMUTABLE]
        before = [_encoded(value) for value in mutable]
        return lambda: any(_encoded(value, old) != old for value, old in zip(mutable, before, strict=True))

    def _respelled(
        self, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The same call, by position as far as can be, and without what only repeats a default."""
        by_position = list(args)
        by_name = dict(keywords)
        positional = [p for p in self._parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        for parameter in positional[len(args) :]:
            if parameter.name not in by_name and parameter.default is parameter.empty:
                return list(args), dict(keywords)  # the runtime fills it in, or the call will fail
            by_position.append(by_name.pop(parameter.name, parameter.default))
        while 0 < len(by_position) <= len(positional):
            if not is_default(by_position[-1], positional[len(by_position) - 1].default):
                break
            by_position.pop()
        for parameter in self._parameters:
            if parameter.name in by_name and is_default(by_name[parameter.name], parameter.default):
                del by_name[parameter.name]
        return by_position, by_name


def _parameters(fn: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(signature(fn).parameters.values())
    except (TypeError, ValueError):  # a builtin
        return []


def _mark_of(fn: Callable[..., Any]) -> tuple[str, bool]:
    """What a function adds to the key of its calls, and whether it is a method."""
    if isinstance(fn, partial):
        return _mark_of(fn.func)[0] + fingerprint(_plain(fn.args, fn.keywords), lenient=True), False
    fn = inspect.unwrap(fn, stop=inspect.ismethod)
    if not inspect.isfunction(fn):
        return "", False
    if fn.__name__ == "<lambda>":  # they all have this name
        return fingerprint({*fn.__code__.co_freevars, *_words(fn.__code__)}), False
    return "", fn.__code__.co_varnames[:1] in (("self",), ("cls",))


def _origin_of(fn: Any, module: str, qualname: str) -> Origin:
    code = getattr(fn, "__code__", None)
    held = [_argument(value) if type(value) is dict else value for value in labels.closed_over(fn)]
    if CURRENT.get():  # declared inside a node, where `def pay(order=order)` binds a loop's variable
        held += getattr(fn, "__defaults__", None) or ()
        held += (getattr(fn, "__kwdefaults__", None) or {}).values()
    return Origin(
        module,
        qualname,
        labels.digest(sorted(set(_words(code))) if code else ()),
        labels.digest([*labels.of_values(held), *labels.of_owner(getattr(fn, "__self__", None))]),
        labels.digest(value for value in held if type(value) in (int, float)),
    )


def _is_opaque(value: Any) -> bool:
    """Whether an argument may be an object that cannot be stored, which a digest knows by its class alone."""
    kind = type(value)
    is_record = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__pydantic_fields__")
    return kind.__module__ != "builtins" and not is_record


def _encoded(value: Any, expected: bytes | None = None) -> bytes:
    try:
        return encode(value, expected)
    except (SerializationError, RuntimeError):  # a client, or a dict that another thread is changing
        return b""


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
