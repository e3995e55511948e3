"""The state at a checkpoint, and how it differs from the checkpoint before."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from retoma._threads.catalog import Threads
from retoma._threads.views import CheckpointView, Data, StoredValue
from retoma.errors import ResumeError
from retoma.server._errors import Refusal
from retoma.server._inspector.diffs import changes

LARGE = 100_000
"""A value of more bytes than this is sent only when it is asked for."""
MOST_CHANGES = 50
_State = Mapping[str, StoredValue]


def at(threads: Threads, thread_id: str, checkpoint_id: str, key: str | None, most: int) -> Data:
    """With the first `most` changes: those of one `key`, or of all."""
    found = _checkpoint(threads, thread_id, checkpoint_id)
    values, before = found.stored_values(), _values_before(threads, thread_id, found)
    changed = [] if before is None else list(_changes(before, values, key))
    entry = found.entry()
    return {
        **entry,
        "ran": Counter(entry["ran"]),
        "next": Counter(entry["next"]),
        "subgraph": found.subgraph,
        "values": [
            {"key": key, **({"bytes": stored.size} if stored.size > LARGE else {"value": stored.plain()})}
            for key, stored in values.items()
        ],
        "compared": before is not None,
        "changed": len(changed),
        "changes": [_abridged(change) for change in changed[:most]],
    }


def change(threads: Threads, thread_id: str, checkpoint_id: str, key: str | None, number: int) -> Data:
    """One of those that `at` lists, however large."""
    found = _checkpoint(threads, thread_id, checkpoint_id)
    before = _values_before(threads, thread_id, found) or {}
    changed = list(_changes(before, found.stored_values(), key))
    if number >= len(changed):
        raise Refusal("not_found", f"Checkpoint {checkpoint_id} has no change number {number}.")
    return changed[number]


def value(threads: Threads, thread_id: str, checkpoint_id: str, key: str) -> Any:
    values = _checkpoint(threads, thread_id, checkpoint_id).stored_values()
    if key not in values:
        raise Refusal("not_found", f"The state at checkpoint {checkpoint_id} has no key {key!r}.")
    return values[key].plain()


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


def _changes(before: _State, after: _State, only: str | None) -> Iterator[Data]:
    for key in {**before, **after}:
        if only in (None, key) and before.get(key) != after.get(key):
            old, new = ({key: side[key].plain()} if key in side else {} for side in (before, after))
            # Values can differ in what JSON does not show, as a list does from a tuple.
            yield from list(changes(old, new)) or [
                {"path": key, "change": "changed in type or in order only"}
            ]


def _abridged(change: Data) -> Data:
    size = len(json.dumps(change))
    return change if size <= LARGE else {"path": change["path"], "change": change["change"], "bytes": size}
