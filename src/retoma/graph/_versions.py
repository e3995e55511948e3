"""Checking what a graph is told of its past: `version=`, `migrations=` and `renamed=`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from retoma._common.reporting import listed, nearest
from retoma._engine.plan import Plan
from retoma._running.action import is_async
from retoma.types import Migration

Migrations: TypeAlias = Mapping[int, Callable[[Any], Any] | Migration | None]
"""By the version that each starts from."""


def versioned(
    plan: Plan, version: int, migrations: Migrations | None, renamed: Mapping[str, str] | None = None
) -> Plan:
    if type(version) is not int:
        raise TypeError(f"version= takes a whole number, not {version!r}.")
    if version < 1:
        raise ValueError(f"Versions are counted from 1, so version={version} cannot be one.")
    if not isinstance(migrations, Mapping | None):
        raise TypeError(f"migrations= takes a dict, as in {{1: from_version_1}}, not {migrations!r}.")
    checked = {start: _migration(start, given, version) for start, given in (migrations or {}).items()}
    plan = replace(plan, version=version, migrations=checked)
    return plan if renamed is None else _with_renamed(plan, renamed)


def _migration(start: int, given: Any, version: int) -> Migration:
    if type(start) is not int or not 1 <= start < version:
        raise ValueError(
            f"migrations= has the key {start!r}, but the graph has version={version}. Each key is the "
            "earlier version that its migration starts from: version=2, migrations={1: function}."
        )
    migration = given if isinstance(given, Migration) else Migration(given)
    of_state = [] if migration.state is None else [migration.state]
    for function in (*of_state, *migration.sends.values()):
        if not callable(function) or is_async(function):
            raise TypeError(f"The migration from version {start} takes a plain function, not {function!r}.")
    return migration


def _with_renamed(plan: Plan, renamed: Mapping[str, str]) -> Plan:
    """A name may be that of a node and of a key, and then both are renamed."""
    nodes = {old: new for old, new in renamed.items() if new in plan.nodes}
    keys = {old: new for old, new in renamed.items() if new in plan.keys and old not in plan.keys}
    for old, new in renamed.items():
        if old in nodes or old in keys:
            continue
        if new in plan.keys:
            raise ValueError(f"renamed= maps {old!r} to {new!r}, but {old!r} is still a key of the state.")
        raise ValueError(
            f"renamed= maps to unknown node or state key {new!r}.{nearest(new, [*plan.nodes, *plan.keys])} "
            f"The nodes are {listed(plan.nodes)}, and the keys are {listed(plan.keys)}."
        )
    return replace(plan, renamed=nodes, renamed_keys=keys)
