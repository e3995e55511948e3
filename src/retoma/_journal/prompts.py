"""The prompts of model calls, stored at a cost that grows only with what is new in each.

A prompt is a list of rows: the model with its settings, and then one for each message. A call's
`EffectStarted` has it as a patch on an earlier prompt of the same graph. A frame keeps a few of those, by
the record that made each, so that conversations which take turns each find their own. A prompt that goes on
from another takes its place.

Prompts are only for people and tools to read. No run depends on one, so one that cannot be rebuilt is lost
without an error.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from retoma._journal import patch
from retoma._journal.records import Prompted
from retoma._journal.rows import pack, unpack

Row = tuple[str, str] | bytes
"""The type and the text of a message that has nothing else; or, packed, its `FIELDS` or the model's map."""

FIELDS = ("type", "content", "name", "additional_kwargs", "tool_calls", "tool_call_id", "status", "role")
CALL_FIELDS = ("name", "args", "id")  # of each of the tool calls

Kept = dict[int, bytes | bytearray]
"""A frame's latest prompts, by the record that made each."""

_KEPT = 16
_HEADER_BYTES = 5
_SLIGHT = 8  # a prompt that is new in less than one part in this many has only been edited


def packed(rows: list[Row]) -> bytes:
    """One after another, with no header."""
    return patch.elements_of(pack(rows))


def joined(count: int, *rows: bytes) -> bytes:
    """Of `packed` rows. It has the widest header, so that a longer prompt has its rows in the same places."""
    return patch.list_of(count, *rows)


def parts(prompt: bytes) -> list[dict[str, Any]]:
    head, *rows = (unpack(row) if isinstance(row, bytes) else row for row in unpack(prompt))
    return [head, *map(_named, rows)]


def _named(values: Sequence[Any]) -> dict[str, Any]:
    message = {name: value for name, value in zip(FIELDS, values, strict=False) if value is not None}
    if calls := message.get("tool_calls"):
        message["tool_calls"] = [
            dict(zip(CALL_FIELDS, call, strict=True), type="tool_call") for call in calls
        ]
    return message


def new_rows(kept: Kept, prompt: bytes) -> tuple[int, list[Row]]:
    """Where the longest kept prompt that this one goes on from ends, and the rows after that."""
    old = max((old for old in kept.values() if _goes_on_from(old, prompt)), key=len, default=joined(0))
    count = (patch.length(prompt) or 0) - (patch.length(old) or 0)
    return len(old), list(unpack(joined(count, prompt[len(old) :])))


def _goes_on_from(old: bytes | bytearray, prompt: bytes) -> bool:
    return prompt.startswith(memoryview(old)[_HEADER_BYTES:], _HEADER_BYTES)


def shortest(kept: Kept, prompt: bytes) -> Prompted:
    """How to record a prompt, in a frame that has `kept`."""
    alike = sorted(kept, key=lambda seq: abs(len(kept[seq]) - len(prompt)))
    for seq in alike:
        old = kept[seq]
        if _goes_on_from(old, prompt):
            growth = [(len(old), len(old), prompt[len(old) :]), (0, _HEADER_BYTES, prompt[:_HEADER_BYTES])]
            return growth, seq, True
    splices = patch.diff(kept[alike[0]], prompt) if alike else None
    if splices is None:
        return prompt, 0, False
    return splices, alike[0], sum(len(new) for _, _, new in splices) * _SLIGHT < len(prompt)


def keep(kept: Kept, seq: int, recorded: Prompted) -> None:
    """Add the prompt of record `seq`."""
    change, base, replaces = recorded
    if isinstance(change, bytes):
        kept[seq] = change
    elif base in kept:
        prompt = kept.pop(base) if replaces else kept[base]
        if not (replaces and isinstance(prompt, bytearray)):  # otherwise it grows in place
            prompt = bytearray(prompt)
        patch.apply(prompt, change)
        kept[seq] = prompt
    if len(kept) > _KEPT:
        del kept[next(iter(kept))]
