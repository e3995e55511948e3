"""Reading signatures and annotations, in the same way on every version of Python.

From Python 3.14 an annotation is evaluated when it is first read, so programs name in it what they import
only under `TYPE_CHECKING`. The standard readers then raise NameError. These keep the rest of the annotation.
`signature` and `annotations_of` leave a `ForwardRef` for the missing name. `class_hints` and `meaning_of`,
whose results are taken apart, leave a `Missing` class.
"""

from __future__ import annotations

import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any, ForwardRef, TypeVar, get_args, get_origin

from retoma.managed.is_last_step import IsLastStep, RemainingSteps

_Result = TypeVar("_Result")

# Linters move such imports under `TYPE_CHECKING`, though they decide how a key of the state behaves.
_KNOWN: dict[str, Any] = {
    **{kind.__name__: kind for kind in (abc.Sequence, abc.Mapping, abc.MutableSequence, abc.MutableMapping)},
    "Annotated": typing.Annotated,
    "NotRequired": typing.NotRequired,
    "IsLastStep": IsLastStep,
    "RemainingSteps": RemainingSteps,
}


class Missing(type):
    """Its instances are classes that stand for a missing name, and take what an annotation does with one."""

    def __getattr__(cls, name: str) -> Missing:
        if name.startswith(("_", "model_")):  # what typing and pydantic probe a class for
            raise AttributeError(name)
        return Missing(f"{cls.__name__}.{name}", (), {})

    def __getitem__(cls, arguments: Any) -> Missing:
        return cls

    def __iter__(cls) -> Iterator[Missing]:  # for `*name`, which would otherwise index it for ever
        yield cls

    def __call__(cls, *args: Any, **keywords: Any) -> Missing:
        return cls

    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler(Any)


def with_stand_ins(read: Callable[[dict[str, Any]], _Result]) -> _Result:
    """Call `read` with a namespace, and again with a stand-in added for each name that it misses."""
    names: dict[str, Any] = {}
    while True:
        try:
            return read(names)
        except NameError as error:
            if error.name is None or error.name in names:
                raise
            names[error.name] = _KNOWN.get(error.name) or Missing(error.name, (), {})


if sys.version_info >= (3, 14):
    from annotationlib import Format, call_evaluate_function

    def signature(fn: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(fn, annotation_format=Format.FORWARDREF)

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or a class's own annotations. Those in quotes stay text."""
        return inspect.get_annotations(owner, format=Format.FORWARDREF)

    def class_hints(cls: type) -> dict[str, Any]:
        """A class's annotations and its bases'. A missing name in quotes is a NameError, as before 3.14."""
        try:
            for base in cls.__mro__:
                inspect.get_annotations(base)
        except NameError:
            hints = typing.get_type_hints(cls, include_extras=True, format=Format.FORWARDREF)
            return {name: _filled(hint) for name, hint in hints.items()}
        return typing.get_type_hints(cls, include_extras=True)

    def _alias_value(alias: Any) -> Any:
        if not hasattr(alias, "evaluate_value"):  # made by typing_extensions
            return alias.__value__
        value = call_evaluate_function(alias.evaluate_value, Format.FORWARDREF, owner=alias)
        return value if isinstance(value, str) else _filled(value)

    def _filled(hint: Any) -> Any:
        """Python may leave a whole annotation unevaluated for one missing name, and its reducer with it."""
        if isinstance(hint, ForwardRef):
            return with_stand_ins(lambda names: typing.evaluate_forward_ref(hint, locals=names))
        return with_stand_ins(lambda names: _evaluate(hint, names, include_extras=True))

else:
    signature = inspect.signature

    def annotations_of(owner: Any) -> dict[str, Any]:
        return inspect.get_annotations(owner)

    def class_hints(cls: type) -> dict[str, Any]:
        return typing.get_type_hints(cls, include_extras=True)

    def _alias_value(alias: Any) -> Any:
        return alias.__value__


def evaluate(hint: Any, fn: Any, *, include_extras: bool = False) -> Any:
    """One of a function's annotations, with what is in quotes looked up. Raises NameError if it cannot be."""
    names = getattr(inspect.unwrap(fn.func if isinstance(fn, partial) else fn), "__globals__", {})
    return _evaluate(hint, names, include_extras)


def _evaluate(hint: Any, names: dict[str, Any], include_extras: bool) -> Any:
    holder = SimpleNamespace(__annotations__={"hint": hint})
    return typing.get_type_hints(holder, names, include_extras=include_extras)["hint"]


def is_named_type(hint: Any) -> bool:
    """Whether it is a `NewType`, or was made by `type X = ...`, with or without arguments."""
    # By name, since typing_extensions has a class of its own.
    return isinstance(hint, typing.NewType) or type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def meaning_of(named: Any) -> Any:
    """What a named type stands for. Before Python 3.14, a missing name in it is a NameError."""
    if isinstance(named, typing.NewType):
        return named.__supertype__
    alias = get_origin(named) or named
    value = _alias_value(alias)
    if isinstance(value, str):
        module = getattr(sys.modules.get(alias.__module__), "__dict__", {})
        own = {parameter.__name__: parameter for parameter in alias.__type_params__}
        value = _evaluate(value, module | own, include_extras=True)
    arguments = dict(zip(alias.__type_params__, get_args(named), strict=False))
    if isinstance(value, TypeVar):
        return arguments.get(value, value)
    # The value lists its parameters as they first appear in it, which may not be the alias's order.
    free = getattr(value, "__parameters__", ()) if get_origin(value) else ()
    if free and all(isinstance(parameter, TypeVar) for parameter in free):
        return value[tuple(arguments.get(parameter, parameter) for parameter in free)]
    return value
