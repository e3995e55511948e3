"""Findings about the state's keys, and who writes them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import EnumType
from typing import Any, Literal, get_args, get_origin

from retoma._common.reporting import listed
from retoma._common.secrets import is_secret_name
from retoma._engine.plan import Key, Plan
from retoma.diagnostics._check.findings import Finding
from retoma.diagnostics._check.outline import Outline
from retoma.diagnostics._check.reading import Reading, adds

_CONNECTION_TYPE = re.compile(
    r"(Client|Connection|Cursor|Engine|Session|Pool|Socket|socket|Lock|^lock|ChatModel|IO)$"
)
_CONNECTION_NAME = re.compile(r"(^|_)(client|conn|connection|cursor|engine|llm|pool|socket)$")
_PLACE_IN_A_LIST = re.compile(r"(page|next|continuation)_?token$", re.IGNORECASE)


def findings(outline: Outline) -> Iterator[Finding]:
    yield from _conflicts(outline)
    yield from _doublings(outline)
    for name, key in outline.plan.keys.items():
        place = f"key {outline.prefix}{name}"
        if not key.rules.is_tracked or _is_choice(key.channel.typ):
            continue
        if _is_secret(key):
            yield Finding("secret-field", place, "It looks like a secret, and the state is written to disk.")
        elif _is_connection(key):
            yield Finding(
                "connection-field", place, "It looks like a live connection, which cannot be stored."
            )


def _subgraph(outline: Outline, name: str) -> Plan | None:
    """The graph whose output the node returns."""
    node = outline.nodes[name]
    forwards = any(update.forwarded for update in outline.readings[name].updates)
    return node.subgraph() if node.action.program or forwards else None


def _written(outline: Outline, name: str) -> set[str]:
    if inner := _subgraph(outline, name):
        return set(inner.output_keys)
    return outline.readings[name].written(() if outline.is_only_sent(name) else outline.nodes[name].reads)


def _conflicts(outline: Outline) -> Iterator[Finding]:
    clashes: dict[str, set[str]] = {}
    written = {name: _written(outline, name) for name in outline.nodes}
    for moment in outline.after:
        for name, key in outline.plan.keys.items() if len(moment.tasks) > 1 else ():
            writers = [task for task in moment.tasks if name in written[task]]
            if key.rules.is_exclusive and len(writers) > 1:
                clashes.setdefault(name, set()).update(writers)
    for name, nodes in sorted(clashes.items()):
        message = f"Tasks of {listed(sorted(nodes))} can write it in the same step, and it has no reducer."
        yield Finding(
            "write-conflict", f"key {outline.prefix}{name}", message, outline.readings[min(nodes)].location
        )


def _grows(key: Key) -> bool:
    channel = key.channel
    return (
        key.concatenates or getattr(channel, "accumulate", False) or adds(getattr(channel, "operator", None))
    )


def _doublings(outline: Outline) -> Iterator[Finding]:
    growing = {name for name, key in outline.plan.keys.items() if _grows(key)}
    for name, node in outline.plan.nodes.items():
        reading = outline.readings[name]
        if outline.is_only_sent(name):  # its input is the Send's, not the state
            continue
        if inner := _subgraph(outline, name):
            if shared := (growing & inner.input_keys & set(inner.output_keys)) - _replaced(inner):
                message = (
                    f"The subgraph returns all of {listed(sorted(shared))}, which is then added to itself."
                )
                yield Finding("shared-list", outline.place(name), message, reading.location)
        elif doubled := reading.repeated(growing.intersection(node.reads)):
            message = f"It returns all of {listed(sorted(doubled))}, which is then added to itself."
            yield Finding("whole-state", outline.place(name), message, reading.location)


def _replaced(plan: Plan) -> set[str]:
    """The keys without a reducer to which some node gives a new value."""
    updates = (update for node in plan.nodes.values() for update in Reading(node.action).updates)
    return {
        key for update in updates for key, holds in update.keys.items() if key in plan.plain and not holds
    }


def _is_choice(hint: Any) -> bool:
    """Whether it is a `Literal` or an enum, whose values are in the source already."""
    return any(get_origin(h) is Literal or isinstance(h, EnumType) for h in (hint, *get_args(hint)))


def _types(key: Key) -> list[type]:
    hint = key.channel.typ
    return [kind for kind in (hint, *get_args(hint)) if isinstance(kind, type) and kind is not type(None)]


def _is_secret(key: Key) -> bool:
    kinds = _types(key)
    counted = bool(kinds) and set(kinds) <= {int, float, bool}
    return any(kind.__name__.startswith("Secret") for kind in kinds) or (
        is_secret_name(key.name) and not (counted or _PLACE_IN_A_LIST.search(key.name))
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
