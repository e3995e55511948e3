"""The few values that say what an object, or a function's closure, stands for.

`Account(1).close()` and `Account(2).close()` have the same name and no arguments, and are different work.
The whole object cannot tell them apart, since a restart finds its counters and balances changed by the
very work that is recorded. So we read only what seldom changes: texts, and fields named like an id.

Labels are no part of any key. They pick among the records that a call could take, and warn if none fits.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from retoma._common.secrets import is_secret_name
from retoma._journal import ids

_ID_WORDS = frozenset({"id", "uuid", "pk", "number", "name", "path", "url"})
_COUNTER_PREFIXES = ("_", "next", "last", "current", "max")
_WRITTEN_AS_TEXT = frozenset({"uuid", "pathlib"})  # by module, which spares importing them


def digest(parts: Iterable[object]) -> str:
    text = "\0".join(map(str, parts))
    return text and ids.digest(text, 4)


def innermost(fn: Any) -> Any:
    while isinstance(fn, partial):
        fn = fn.func
    return inspect.unwrap(fn, stop=inspect.ismethod)


def closed_over(fn: Any) -> Iterator[Any]:
    for cell in getattr(fn, "__closure__", None) or ():
        try:
            yield cell.cell_contents
        except ValueError:  # not assigned yet
            continue


def of_owner(instance: Any) -> list[str]:
    """For the object of a method: what tells `Client("mail")` from `Client("sms")`."""
    return [
        str(value)
        for name, value in fields_of(instance).items()
        if _is_an_id(name, value) or (_is_text(value) and _lasts(name))
    ]


def of_values(values: Iterable[Any]) -> list[str]:
    """Each text, and the ids of each dict or object. Plain numbers are left to the caller."""
    found = []
    for value in values:
        if _is_text(value):
            found.append(str(value))
        elif str(type(value).__module__).startswith("langchain_core.messages"):
            found.append(_text_of_message(value))
        else:
            found += [str(item) for name, item in fields_of(value).items() if _is_an_id(name, item)]
    return found


def fields_of(value: Any) -> dict[str, Any]:
    """A dict's items or an object's attributes, read without running any of its code."""
    if type(value) is dict:
        return {name: item for name, item in value.copy().items() if type(name) is str}
    kind = type(value)
    if issubclass(kind, type | ModuleType):
        return {}
    # Past `__getattribute__`, since a lazy proxy would connect, or raise, when it is touched.
    found = {}
    for name in getattr(kind, "_fields" if issubclass(kind, tuple) else "__slots__", ()):
        with suppress(AttributeError):
            found[name] = object.__getattribute__(value, name)
    with suppress(Exception):
        found.update(object.__getattribute__(value, "__dict__"))
    return found


def _text_of_message(message: Any) -> str:
    """A prompt is known by its words. Its id, and those of its blocks, are drawn anew in every process."""
    content = fields_of(message).get("content", "")
    blocks = content if isinstance(content, list) else [content]
    return "".join(str(block.get("text", "") if isinstance(block, dict) else block) for block in blocks)


def _is_text(value: Any) -> bool:
    return type(value) is str or str(type(value).__module__).partition(".")[0] in _WRITTEN_AS_TEXT


def _is_an_id(name: str, value: Any) -> bool:
    if name.startswith(_COUNTER_PREFIXES):
        return False
    is_named_so = name.rpartition("_")[2] in _ID_WORDS or name.endswith("Id")
    return is_named_so and (type(value) is int or _is_text(value))


@lru_cache(maxsize=1024)
def _lasts(name: str) -> bool:
    """A token is renewed while its client stays the same."""
    return not name.startswith("_") and not is_secret_name(name)
