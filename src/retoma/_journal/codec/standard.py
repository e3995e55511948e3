"""Rules for value types with a fixed tag. Rebuilding one imports its module, if need be."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, NamedTuple

from retoma._journal.codec.tags import Refusal, Splitter, Tag

_FACTORIES = {
    cls.__name__: cls for cls in (bool, bytes, complex, dict, float, frozenset, int, list, set, str, tuple)
}


def _text(value: Any) -> Iterable[Any]:
    return (str(value),)


def _call(cls: Any, *payload: Any) -> Any:
    return cls(*payload)


def _collect(cls: Any, *items: Any) -> Any:
    return cls(items)


class Standard(NamedTuple):
    """A class, by name so that it need not be imported, and the ways to its payload and back."""

    tag: Tag
    module: str
    name: str
    payload: Callable[[Any], Iterable[Any]] = _text
    build: Callable[..., Any] = _call

    def splitter(self) -> Splitter:
        marker, payload = self.tag.marker, self.payload
        return lambda value: [marker, *payload(value)]

    def rebuild(self, *payload: Any) -> Any:
        module = sys.modules.get(self.module)
        cls = getattr(module, self.name, None) or getattr(import_module(self.module), self.name)
        return self.build(cls, *payload)


def _split_default_dict(value: Any) -> Iterable[Any]:
    factory = value.default_factory
    name = getattr(factory, "__name__", "")
    if factory is not None and _FACTORIES.get(name) is not factory:
        raise Refusal(
            "a defaultdict whose factory is not a builtin type",
            "Use a factory such as `list` or `int`, or store `dict(value)`.",
        )
    return name or None, dict(value)


def _build_default_dict(cls: Any, factory: str | None, items: dict[Any, Any]) -> Any:
    return cls(factory and _FACTORIES[factory], items)


def _split_moment(value: Any) -> Iterable[Any]:
    return value.isoformat(), value.tzinfo, value.fold


def _build_moment(cls: Any, text: str, tzinfo: Any, fold: int) -> Any:
    return cls.fromisoformat(text).replace(tzinfo=tzinfo, fold=fold)


def _split_zone(value: Any) -> Iterable[Any]:
    if value.key is None:
        raise Refusal("a ZoneInfo that was read from a file", 'Use one with a key, as in ZoneInfo("UTC").')
    return (value.key,)


def _build_url(cls: Any, text: str) -> Any:
    url = cls(text)
    return url if str(url) == text else cls(text, preserve_empty_path=True)


STANDARD = (
    Standard(Tag.TUPLE, "builtins", "tuple", iter, _collect),
    Standard(Tag.SET, "builtins", "set", iter, _collect),
    Standard(Tag.FROZENSET, "builtins", "frozenset", iter, _collect),
    Standard(Tag.BIG_INT, "builtins", "int", lambda v: (f"{v:x}",), lambda cls, text: cls(text, 16)),
    Standard(
        Tag.BYTEARRAY, "builtins", "bytearray", lambda v: (bytes(v),), lambda cls, v: cls(memoryview(v))
    ),
    Standard(Tag.COMPLEX, "builtins", "complex", lambda v: (v.real, v.imag)),
    Standard(Tag.RANGE, "builtins", "range", lambda v: (v.start, v.stop, v.step)),
    Standard(Tag.DEQUE, "collections", "deque", lambda v: (v.maxlen, *v), lambda cls, n, *v: cls(v, n)),
    Standard(Tag.COUNTER, "collections", "Counter", lambda v: (dict(v),)),
    Standard(Tag.ORDERED_DICT, "collections", "OrderedDict", lambda v: (dict(v.items()),)),
    Standard(Tag.DEFAULT_DICT, "collections", "defaultdict", _split_default_dict, _build_default_dict),
    Standard(Tag.DECIMAL, "decimal", "Decimal"),
    Standard(Tag.FRACTION, "fractions", "Fraction", lambda v: (v.numerator, v.denominator)),
    Standard(Tag.UUID, "uuid", "UUID"),
    Standard(Tag.PATTERN, "re", "Pattern", lambda v: (v.pattern, v.flags), lambda _, *v: re.compile(*v)),
    Standard(Tag.DATE, "datetime", "date", build=lambda cls, text: cls.fromisoformat(text)),
    Standard(Tag.TIME, "datetime", "time", _split_moment, _build_moment),
    Standard(Tag.DATETIME, "datetime", "datetime", _split_moment, _build_moment),
    Standard(Tag.TIMEDELTA, "datetime", "timedelta", lambda v: (v.days, v.seconds, v.microseconds)),
    Standard(Tag.TIMEZONE, "datetime", "timezone", lambda v: v.__getinitargs__()),
    Standard(Tag.ZONE_INFO, "zoneinfo", "ZoneInfo", _split_zone),
    Standard(Tag.PURE_POSIX_PATH, "pathlib", "PurePosixPath"),
    Standard(Tag.PURE_WINDOWS_PATH, "pathlib", "PureWindowsPath"),
    Standard(Tag.POSIX_PATH, "pathlib", "PosixPath"),
    Standard(Tag.WINDOWS_PATH, "pathlib", "WindowsPath"),
    Standard(Tag.IPV4_ADDRESS, "ipaddress", "IPv4Address"),
    Standard(Tag.IPV6_ADDRESS, "ipaddress", "IPv6Address"),
    Standard(Tag.IPV4_NETWORK, "ipaddress", "IPv4Network"),
    Standard(Tag.IPV6_NETWORK, "ipaddress", "IPv6Network"),
    Standard(Tag.IPV4_INTERFACE, "ipaddress", "IPv4Interface"),
    Standard(Tag.IPV6_INTERFACE, "ipaddress", "IPv6Interface"),
    Standard(Tag.MESSAGE_TEXT, "langchain_core.messages.base", "TextAccessor", lambda v: (str.__str__(v),)),
    Standard(Tag.CORE_URL, "pydantic_core", "Url", build=_build_url),
    Standard(Tag.CORE_MULTI_HOST_URL, "pydantic_core", "MultiHostUrl", build=_build_url),
    Standard(Tag.CORE_TIMEZONE, "pydantic_core", "TzInfo", lambda v: (v.utcoffset(None).total_seconds(),)),
)
_BY_NAME = {rule.name: rule for rule in STANDARD}


def rule_for(cls: type) -> Standard | None:
    rule = _BY_NAME.get(cls.__name__)
    return rule if rule and getattr(sys.modules.get(rule.module), rule.name, None) is cls else None
