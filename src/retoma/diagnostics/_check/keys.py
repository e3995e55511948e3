"""Findings about the state's keys, and who writes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import get_args

from retoma._engine.plan import Key
from retoma._reporting import listed
from retoma._secrets import is_secret_name
from retoma.diagnostics._check.findings import Finding
from retoma.diagnostics._check.outline import Outline

_CONNECTION_TYPE = re.compile(
    r"(Client|Connection|Cursor|Engine|Session|Pool|Socket|socket|Lock|ChatModel|IO)$"
)
_CONNECTION_NAME = re.compile(r"(^|_)(client|conn|connection|cursor|engine|llm|pool|socket)$")


def findings(outline: Outline) -> Iterator[Finding]:
    yield from _conflicts(outline)
    yield from _doublings(outline)
    for name, key in outline.plan.keys.items():
        place = f"key {outline.prefix}{name}"
        if not key.channel._tracked:
            continue
        if _is_secret(key):
            yield Finding("secret-field", place, "It looks like a secret, and the state is written to disk.")
        elif _is_connection(key):
            yield Finding(
                "connection-field", place, "It looks like a live connection, which cannot be stored."
            )


def _written(outline: Outline, name: str) -> set[str]:
    node, reading = outline.nodes[name], outline.readings[name]
    if node.action.program and (inner := node.subgraph()):
        return set(inner.output_keys)
    whole = reading.returns_state and not outline.is_only_sent(name)
    return reading.writes | set(node.reads if whole else ())


def _conflicts(outline: Outline) -> Iterator[Finding]:
    clashes: dict[str, set[str]] = {}
    written = {name: _written(outline, name) for name in outline.nodes}
    for moment in outline.after:
        for name, key in outline.plan.keys.items() if len(moment.tasks) > 1 else ():
            writers = [task for task in moment.tasks if name in written[task]]
            if key.channel._exclusive and len(writers) > 1:
                clashes.setdefault(name, set()).update(writers)
    for name, nodes in sorted(clashes.items()):
        message = f"Tasks of {listed(sorted(nodes))} can write it in the same step, and it has no reducer."
        yield Finding(
            "write-conflict", f"key {outline.prefix}{name}", message, outline.readings[min(nodes)].location
        )


def _doublings(outline: Outline) -> Iterator[Finding]:
    plan = outline.plan
    growing = {
        n for n, key in plan.keys.items() if key.concatenates or getattr(key.channel, "accumulate", False)
    }
    for name, node in plan.nodes.items():
        reading, inner = outline.readings[name], node.action.program and node.subgraph()
        if outline.is_only_sent(name):  # its input is the Send's, not the state
            continue
        if inner and (shared := growing & inner.input_keys & set(inner.output_keys)):
            message = f"The subgraph returns all of {listed(sorted(shared))}, which is then added to itself."
            yield Finding("shared-list", outline.place(name), message)
        elif reading.returns_state and (doubled := growing.intersection(node.reads) - reading.overrides):
            message = f"It returns its whole state, so {listed(sorted(doubled))} is added to itself."
            yield Finding("whole-state", outline.place(name), message, reading.location)


def _types(key: Key) -> list[type]:
    hint = key.channel.typ
    return [kind for kind in (hint, *get_args(hint)) if isinstance(kind, type) and kind is not type(None)]


def _is_secret(key: Key) -> bool:
    kinds = _types(key)
    counted = bool(kinds) and set(kinds) <= {int, float, bool}
    return any(kind.__name__.startswith("Secret") for kind in kinds) or (
        is_secret_name(key.name) and not counted
    )


def _is_connection(key: Key) -> bool:
    kinds = [kind for kind in _types(key) if kind.__name__ not in ("Any", "object")]
    if not kinds:
        return bool(_CONNECTION_NAME.search(key.name))
    # A dataclass or a model called Client is a customer.
    opaque = [k for k in kinds if not hasattr(k, "__dataclass_fields__") and not issubclass(k, dict | tuple)]
    names = [
        base.__name__
        for k in opaque
        for base in k.__mro__
        if not hasattr(k, "model_fields") or "Chat" in base.__name__
    ]
    return any(_CONNECTION_TYPE.search(name) for name in names)
