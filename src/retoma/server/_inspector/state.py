"""The state at a checkpoint, and how it differs from the checkpoint before."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from retoma._runs.graphs import Served
from retoma._threads.catalog import Threads
from retoma._threads.trace import counted_entry
from retoma._threads.views import CheckpointView, Data, StoredValue
from retoma.errors import ResumeError
from retoma.graph._inside import plan_of
from retoma.server._errors import Refusal

LARGE = 100_000
"""A value of more bytes than this is sent only when it is asked for."""
_MOST_CHANGES = 50
_State = Mapping[str, StoredValue]


def at(threads: Threads, thread_id: str, checkpoint_id: str) -> Data:
    found = _checkpoint(threads, thread_id, checkpoint_id)
    values, before = found.stored_values(), _values_before(threads, thread_id, found)
    changed = [] if before is None else list(_changes_of_state(before, values))
    return {
        **counted_entry(found),
        "values": [
            {"key": key, **({"bytes": stored.size} if stored.size > LARGE else {"value": stored.plain()})}
            for key, stored in values.items()
        ],
        "compared": before is not None,
        "changed": len(changed),
        "changes": [_abridged(change) for change in changed[:_MOST_CHANGES]],
    }


def value(threads: Threads, thread_id: str, checkpoint_id: str, key: str) -> Any:
    values = _checkpoint(threads, thread_id, checkpoint_id).stored_values()
    if key not in values:
        raise Refusal("not_found", f"The state at checkpoint {checkpoint_id} has no key {key!r}.")
    return values[key].plain()


def editable(served: Served, latest: CheckpointView | None) -> Data:
    """A draft of an update to each key: its value or, where a reducer would add that again, an empty one."""
    plan, values = plan_of(served.graph), latest.stored_values() if latest else {}

    def draft(key: str) -> Any:
        found = values[key].plain() if key in values else None
        return found if key in plan.plain or found is None else type(found)()

    if plan.root:
        return {"whole": draft(plan.root)}
    return {"keys": {key: draft(key) for key in plan.keys if key not in plan.untracked}}


def _checkpoint(threads: Threads, thread_id: str, checkpoint_id: str) -> CheckpointView:
    try:
        return threads.at(thread_id, checkpoint_id)
    except ResumeError as error:
        raise Refusal("not_found", str(error)) from None


def _values_before(threads: Threads, thread_id: str, made: CheckpointView) -> _State | None:
    try:
        return threads.at(thread_id, made.parent).stored_values() if made.parent else {}
    except ResumeError:  # it was pruned
        return None


def _changes_of_state(before: _State, after: _State) -> Iterator[Data]:
    differing = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    old, new = ({key: side[key].plain() for key in differing if key in side} for side in (before, after))
    return changes(old, new)


def changes(before: Any, after: Any, path: str = "") -> Iterator[Data]:
    """The smallest parts in which two JSON values differ. With an `index`, they are slices of a list."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            inner = f"{path}.{key}" if path else key
            if key not in before:
                yield {"path": inner, "change": "added", "after": after[key]}
            elif key not in after:
                yield {"path": inner, "change": "removed", "before": before[key]}
            else:
                yield from changes(before[key], after[key], inner)
    elif _same(before, after):
        return
    elif isinstance(before, list) and isinstance(after, list):
        yield from _changes_of_list(before, after, path)
    elif isinstance(before, str) and isinstance(after, str) and before and after.startswith(before):
        yield {"path": path, "change": "appended", "after": after[len(before) :]}
    else:
        yield {"path": path, "change": "changed", "before": before, "after": after}


def _changes_of_list(before: list[Any], after: list[Any], path: str) -> Iterator[Data]:
    if _same(before, after[: len(before)]):
        yield {"path": path, "change": "appended", "index": len(before), "after": after[len(before) :]}
    elif len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from changes(old, new, f"{path}[{index}]")
    else:
        head = _shared(before, after)
        tail = _shared(before[head:][::-1], after[head:][::-1])
        sides = {"before": before[head : len(before) - tail], "after": after[head : len(after) - tail]}
        change = "changed" if all(sides.values()) else "removed" if sides["before"] else "inserted"
        yield {"path": path, "change": change, "index": head, **{s: v for s, v in sides.items() if v}}


def _shared(first: list[Any], second: list[Any]) -> int:
    differing = (index for index, pair in enumerate(zip(first, second, strict=False)) if not _same(*pair))
    return next(differing, min(len(first), len(second)))


def _same(first: Any, second: Any) -> bool:
    """`==` alone takes 1 for True."""
    return bool(first == second) and json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


def _abridged(change: Data) -> Data:
    if len(json.dumps(change)) <= LARGE:
        return change
    return {"path": change["path"], "change": change["change"], "large": True}
