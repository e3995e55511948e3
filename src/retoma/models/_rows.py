"""Messages as the rows of a prompt. Digests of these are stored: change nothing in them.

An agent sends its whole history at every turn, so a run remembers the rows of its latest prompts. Any message
may have been changed in place since. So rows are reused only for an equal *sketch*: the fields that they are
made from, packed as they are, which is quicker than making the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from msgpack import Packer

from retoma._journal import patch, prompts
from retoma._journal.codec import fingerprint
from retoma._journal.prompts import Row
from retoma._running.run import Run
from retoma.models._identity import as_sent

_IN_ALL = "type", "content", "name", "additional_kwargs"
_USUAL_FIELDS: dict[type, Callable[[dict[str, Any]], tuple[Any, ...]]] = {
    HumanMessage: itemgetter(*_IN_ALL),
    SystemMessage: itemgetter(*_IN_ALL),
    AIMessage: itemgetter(*_IN_ALL, "tool_calls"),
    ToolMessage: itemgetter(*_IN_ALL, "tool_call_id", "status"),
}
"""For each usual class, all that its row is made from. With content blocks, extra fields count too."""

_MOST_REMEMBERED = 4  # conversations that take turns in one run


class _Remembered(NamedTuple):
    classes: list[type]  # they tell where each message ends in the sketch
    sketch: bytes
    rows: bytes

    def begins(self, classes: list[type], sketch: bytes) -> bool:
        return sketch.startswith(self.sketch) and classes[: len(self.classes)] == self.classes


_NOTHING = _Remembered([], b"", b"")
_by_run: WeakKeyDictionary[Run, tuple[_Remembered, ...]] = WeakKeyDictionary()
"""The latest first. It needs no lock: a race can only drop an entry."""


def packed_rows(messages: Sequence[BaseMessage], run: Run) -> bytes:
    """`prompts.packed(rows_of(messages))`."""
    is_first = run not in _by_run  # many a run makes only one call, and has no use for a sketch
    latest = _by_run.setdefault(run, ())
    if is_first or not (sketch := _sketch(messages)):
        return prompts.packed(rows_of(messages))
    classes = list(map(type, messages))
    earlier = next((each for each in latest if each.begins(classes, sketch)), _NOTHING)
    rows = earlier.rows + prompts.packed(rows_of(messages[len(earlier.classes) :]))
    others = [each for each in latest if each is not earlier]
    _by_run[run] = (_Remembered(classes, sketch, rows), *others)[:_MOST_REMEMBERED]
    return rows


def _sketch(messages: Sequence[BaseMessage]) -> bytes | None:
    """None unless they hold only plain data."""
    sent: list[Any] = []  # flat, since a list for each message would keep the collector busy
    for message in messages:
        cls, fields = type(message), message.__dict__
        if cls in _USUAL_FIELDS and (type(fields["content"]) is str or not message.__pydantic_extra__):
            sent += _USUAL_FIELDS[cls](fields)
        else:
            sent.append(as_sent(message))
    try:
        return patch.elements_of(Packer(strict_types=True).pack(sent))
    except (TypeError, ValueError, OverflowError):
        return None


def rows_of(messages: Sequence[BaseMessage]) -> list[Row]:
    """A chunk has the row of the message that it adds up to."""
    pack = new_packer()
    rows: list[Row] = []
    for message in messages:
        cls, fields = type(message), message.__dict__
        content = fields["content"]
        if type(content) is str and cls in _USUAL_FIELDS:
            name, more = fields["name"], fields["additional_kwargs"]
            calls = fields["tool_calls"] if cls is AIMessage else None
            answered = fields["tool_call_id"] if cls is ToolMessage else None
            role = None
        else:
            fields = as_sent(message)
            content, name, more = fields["content"], fields.get("name"), fields.get("additional_kwargs")
            calls, answered, role = fields.get("tool_calls"), fields.get("tool_call_id"), fields.get("role")
        if name or more or calls or answered or role or not isinstance(content, str):
            if calls:  # a streamed one has its fields in another order
                calls = [(call.get("name"), call.get("args"), call.get("id")) for call in calls]
            rest = name or None, more or None, calls or None, answered, fields.get("status"), role
            rows.append(pack((fields["type"], content, *rest)))
        else:
            rows.append((fields["type"], content))
    return rows


def new_packer() -> Callable[[Any], bytes]:
    return Packer(default=_stand_in, unicode_errors="surrogatepass").pack  # type: ignore[no-any-return]


def _stand_in(value: Any) -> str:
    """An object may be a client that holds a key, so only its digest is kept."""
    return f"<{type(value).__name__} {fingerprint(value, lenient=True)}>"
