"""The state at a checkpoint, and how it differs from the checkpoint before."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from retoma._journal.codec import decode_plain
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader, View
from retoma._threads.rules import node_path
from retoma._threads.views import CheckpointView, Data
from retoma.errors import ResumeError
from retoma.server._context import Served
from retoma.server._errors import Refusal

LARGE = 100_000
"""A value of more bytes than this is sent only when it is asked for."""
_MOST_CHANGES = 50
_Encoded = Mapping[str, bytes | bytearray]


def at(reader: Reader, checkpoint_id: str) -> Data:
    view = _view(reader, checkpoint_id)
    found, values = CheckpointView(view).entry(), view.frame.values
    before = _values_before(reader, found["parent"])
    changed = [] if before is None else list(_changes_of_state(before, values))
    return {
        **found,
        "ran": Counter(found["ran"]),
        "next": Counter(found["next"]),
        "subgraph": node_path(view.fold, view.frame, "").removesuffix("/"),
        "values": [
            {"key": key, **({"bytes": len(data)} if len(data) > LARGE else {"value": decode_plain(data)})}
            for key, data in values.items()
        ],
        "compared": before is not None,
        "changed": len(changed),
        "changes": [_abridged(change) for change in changed[:_MOST_CHANGES]],
    }


def value(reader: Reader, checkpoint_id: str, key: str) -> Any:
    if (data := _view(reader, checkpoint_id).frame.values.get(key)) is None:
        raise Refusal("not_found", f"The state at checkpoint {checkpoint_id} has no key {key!r}.")
    return decode_plain(data)


def editable(served: Served, frame: Frame) -> Data:
    """A draft of an update to each key: its value or, where a reducer would add that again, an empty one."""
    plan = served.graph._plan

    def draft(key: str) -> Any:
        found = decode_plain(frame.values[key]) if key in frame.values else None
        return found if key in plan.plain or found is None else type(found)()

    if plan.root:
        return {"whole": draft(plan.root)}
    return {"keys": {key: draft(key) for key in plan.keys if key not in plan.untracked}}


def _view(reader: Reader, checkpoint_id: str) -> View:
    try:
        return reader.view(checkpoint_id)
    except ResumeError as error:
        raise Refusal("not_found", str(error)) from None


def _values_before(reader: Reader, parent: str | None) -> _Encoded | None:
    try:
        return reader.view(parent).frame.values if parent else {}
    except ResumeError:  # it was pruned
        return None


def _changes_of_state(before: _Encoded, after: _Encoded) -> Iterator[Data]:
    differing = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    old, new = (
        {key: decode_plain(side[key]) for key in differing if key in side} for side in (before, after)
    )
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
