"""What counts as a secret, and how one is kept out of the journal.

These are rules about names and shapes. A secret with a plain name and no telling shape gets through.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

MASK = "***"
_SHORTEST_SECRET = 6  # masking a shorter value would garble ordinary words
_IN_A_UUID = "0123456789abcdef-"
_SECTIONS = ("metadata", "configurable")
_ADDRESS_KEYS = frozenset({"thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"})

# Names are compared in lower case, word by word, so that "secretary" and "tokenizer" pass.
_SECRET_WORD = r"""(?x) (?:^|_) (?: pwd | authorization | cookies? | bearer | jwt
    | [a-z]* (?: passwords? | passwd | passphrase | secrets? | credentials? | apikeys? )
    | (?: access | api | auth | refresh | session ) _? tokens?
    | (?: access | account | admin | anthropic | api | app | auth | client | consumer | encryption | hmac
        | licen[cs]e | master | openai | private | secret | service | signing | ssh | subscription ) _? keys?
    ) (?:_|$)
    | (?:^|_) auth (?:_header)? $
    | (?:^|_) (?: db | smtp | user ) _pass $"""
_TOKEN_QUANTITIES = frozenset({"budget", "cost", "count", "counter", "limit", "price", "type", "usage"})
_TOKEN_QUALIFIERS = frozenset({"bos", "eos", "first", "max", "min", "pad", "per", "stop", "unk"})

# In each shape, group 1 is the part to hide.
_SHAPES = (
    # The password of a URL. Digits and then a path are a port.
    r"""://[^\s/:@\[]{0,256}:(?!\d+[/?#,])((?:(?!://)[^\s"'])+)@""",
    r"(?i)[?&](?:key|sig|(?:x-amz-|x-goog-)?signature)=([\w%+/=.~-]{16,})",
    # A scheme is followed by a credential, not by a word as in "bearer authentication".
    r"\b(?:[Bb]earer|BEARER) +(?![A-Z]?[a-z]{1,15}(?![\w~+/=-]|\.\w))([\w.~+/=-]{6,})",
    r"""(?i)\b(?:authorization|api-key): *(?:(?:basic|bearer|token) +)?([^\s"',]{6,})""",
    r"""(?x) (?<![A-Za-z0-9_-]) (
        sk-(?:ant|proj|or|svcacct|admin)-[\w-]{4,} | sk-[\w-]{16,} | [sr]k_(?:live|test)_\w{8,}
        | (?:gh[pousr]|github_pat|whsec|lsv2)_\w{16,} | (?:hf|gsk|npm|r8)_[A-Za-z0-9]{24,}
        | (?:glpat|xox[abeprs]|xapp|tvly)-[\w-]{10,} | (?:xai|pplx)-[A-Za-z0-9]{24,}
        | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,}
        | eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]* )""",
    r"(?s)(-----BEGIN [A-Z ]{0,32}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,32}PRIVATE KEY-----|\Z))",
)
# `password=...` in a DSN, a query or a repr, and `"password": "..."` in JSON or a dict.
_ASSIGNED_NAME = r"""(?<![\w-])([\w-]{1,64}+)(?: ?= ?(?!=)|["']: ?(?=b?["']))"""
_ASSIGNED_VALUE = r"""b?"((?:[^"\\\n]|\\.)++)|b?'((?:[^'\\\n]|\\.)++)|([^\s"'&;]*[^\s"'&;,)])"""


def storable_metadata(config: Mapping[str, Any]) -> dict[str, Any]:
    """The scalars of a config that may go to disk. `metadata` wins over `configurable`."""
    kept: dict[str, Any] = {}
    for section in _SECTIONS:
        for name, value in (config.get(section) or {}).items():
            if _is_storable(name, value):
                kept.setdefault(name, value)
    return kept


def secret_values(config: Mapping[str, Any]) -> list[str]:
    """The secret strings of a config, at any depth, to give to `redact`."""
    found: dict[str, None] = {}
    seen: set[tuple[int, bool]] = set()
    pending: list[tuple[object, bool]] = [(config.get(section), False) for section in _SECTIONS]
    for value, secret in pending:  # grows as containers are opened
        if isinstance(value, str):
            if len(value) >= _SHORTEST_SECRET and (secret or _holds_secret(value)):
                found[value] = None
        elif (id(value), secret) not in seen:
            seen.add((id(value), secret))
            pending.extend(_contents(value, secret))
    return list(found)


def redact(text: str, known: Iterable[str] = ()) -> str:
    """`text` with the `known` values, and whatever has the shape of a secret, masked."""
    pieces: list[str] = []
    position = 0
    for start, end in sorted([*_known_spans(text, known), *_secret_spans(text)]):
        if start > position or not pieces:
            pieces += [text[position:start], MASK]
        position = max(position, end)
    return "".join(pieces) + text[position:]


def _is_storable(name: object, value: object) -> bool:
    if not isinstance(name, str) or name in _ADDRESS_KEYS or name.startswith("__"):
        return False
    if not isinstance(value, (str, int, float)) or is_secret_name(name):
        return False
    return not (isinstance(value, str) and _holds_secret(value))


def _contents(value: object, secret: bool) -> Iterator[tuple[object, bool]]:
    """What a container holds, each item with whether its place makes it a secret."""
    if isinstance(value, Mapping):
        for name, item in list(value.items()):
            yield item, secret or (isinstance(name, str) and is_secret_name(name))
    elif isinstance(value, (list, tuple, set, frozenset)):
        for item in list(value):
            yield item, secret
    elif reveal := getattr(type(value), "get_secret_value", None):  # pydantic's SecretStr
        yield reveal(value), True


@lru_cache(maxsize=1024)
def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _compiled(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+").findall(name)]
    if _compiled(_SECRET_WORD).search("_".join(words)):
        return True
    if any(word in _TOKEN_QUALIFIERS and following == "token" for word, following in pairwise(words)):
        return False
    return any(word.endswith("token") for word in words) and _TOKEN_QUANTITIES.isdisjoint(words)


def _holds_secret(text: str) -> bool:
    if len(text) < _SHORTEST_SECRET or (len(text) < 20 and text.isalnum()):
        return False
    if not text.strip(_IN_A_UUID):  # each served run is labelled with some, and no shape is made of these
        return False
    return next(_secret_spans(text), None) is not None


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for shape in _SHAPES:
        for match in _compiled(shape).finditer(text):
            yield match.span(1)
    position = 0
    while name := _compiled(_ASSIGNED_NAME).search(text, position):
        position = name.end()
        if is_secret_name(name[1]) and (value := _compiled(_ASSIGNED_VALUE).match(text, position)):
            yield value.span(value.lastindex or 0)
            position = value.end()


def _known_spans(text: str, known: Iterable[str]) -> Iterator[tuple[int, int]]:
    for value in known:
        # A message may quote the value as a repr, or a header's credential without its scheme.
        bare = value.removeprefix("Bearer ").removeprefix("Basic ").strip()
        for form in {value, repr(value)[1:-1], bare} - {""}:
            start = text.find(form)
            while start >= 0:
                yield start, start + len(form)
                start = text.find(form, start + len(form))


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)
