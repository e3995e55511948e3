"""What a call asks of its model: the digests by which a restart knows it, and the copy for the journal.

This runs on the whole history at every turn of a chat, so the usual message costs only a tuple.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

import msgpack
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from retoma._common.secrets import MASK, is_secret_name, redact
from retoma._journal import prompts
from retoma._journal.codec import fingerprint
from retoma._journal.prompts import Row
from retoma._journal.rows import unpack
from retoma._running.identity import Identity
from retoma._running.scope import Scope
from retoma.models._identity import Target, as_sent, first_digest

_Pack = Callable[[Any], bytes]

_MARK = "p:"  # tells these digests from those of `first_digest`
_USUAL_CLASSES = frozenset({HumanMessage, AIMessage, SystemMessage, ToolMessage})
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?")
_JUST_NOW = timedelta(seconds=90)  # a reading without seconds may be a minute old

_without_secrets: set[int] = set()
"""The hashes of rows that have been searched already. Searching is slow, and a chat repeats its rows."""
_MOST_REMEMBERED = 200_000


class Prompt:
    def __init__(
        self, model: BaseChatModel, target: Target, messages: list[BaseMessage], settings: dict[str, Any]
    ) -> None:
        self._model, self._name, self._messages = model, target.name, messages
        self._settings = settings
        in_order = dict(sorted(settings.items()))
        head = {"model": target.name, "provider": target.provider, "settings": in_order}
        try:
            self._rows = _rows(head, messages, _new_packer(unicode_errors=None))
        except UnicodeEncodeError:  # a packer that lets lone surrogates through copies every string first
            self._rows = _rows(head, messages, _new_packer())
        self._data = prompts.joined(self._rows)

    def identity(self, scope: Scope) -> Identity:
        """A system prompt that tells the time means the same on a restart, when it tells another."""
        if self._began_on_first_digests(scope):
            return Identity.of(first_digest(self._model, self._messages, self._settings))
        exact = meaning = _digest(self._data)
        rows = self._rows
        if self._messages and isinstance(self._messages[0], SystemMessage):
            system = str(as_sent(self._messages[0]))
            if (timeless := _TIME.sub(_unless_now, system)) != system:
                meaning = _digest(prompts.joined([rows[0], ("system", timeless), *rows[2:]]))
        return Identity(exact, meaning)

    def _began_on_first_digests(self, scope: Scope) -> bool:
        """Whether an earlier release left this caller unfinished."""
        with scope.task.run.lock:
            progress = scope.task.progress
            keys = progress.calls_by_caller.get(scope.key, ())
            calls = (progress.effects.get(key) for key in keys)
            first = next((c for c in calls if c and c.model_call and c.name == self._name), None)
        return first is not None and not first.origin and not first.meaning.startswith(_MARK)

    def stored(self, scope: Scope, secrets: Sequence[str]) -> bytes:
        """With the `secrets`, and whatever has the name or the shape of one, masked."""
        known = [secret for secret in secrets if secret.encode(errors="replace") in self._data]
        start = 0 if known else self._rows_in_the_journal(scope)
        new = self._rows[start:]
        if len(_without_secrets) > _MOST_REMEMBERED:
            _without_secrets.clear()
        masked = [
            row if not known and hash(row) in _without_secrets else _masked_row(row, known) for row in new
        ]
        return self._data if masked == new else prompts.joined(self._rows[:start] + masked)

    def _rows_in_the_journal(self, scope: Scope) -> int:
        """How many of the first rows an earlier call has recorded as they are, having searched them."""
        log, (frame_id, _) = scope.task.run.log, scope.task.place
        with scope.task.run.lock:
            frame = log.fold.frames.get(frame_id) if log else None
            return prompts.rows_in_common(frame.prompts, self._data) if frame else 0


def _rows(head: dict[str, Any], messages: list[BaseMessage], pack: _Pack) -> list[Row]:
    """A chunk has the row of the message that it adds up to."""
    rows: list[Row] = [pack(head)]
    for message in messages:
        cls, fields = type(message), message.__dict__
        content = fields["content"]
        if type(content) is str and cls in _USUAL_CLASSES:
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
            kind, status = fields["type"], fields.get("status")
            rows.append(
                pack((kind, content, name or None, more or None, calls or None, answered, status, role))
            )
        else:
            rows.append((fields["type"], content))
    return rows


def _new_packer(unicode_errors: str | None = "surrogatepass") -> _Pack:
    return msgpack.Packer(default=_stand_in, unicode_errors=unicode_errors).pack  # type: ignore[no-any-return]


def _stand_in(value: Any) -> str:
    """An object may be a client that holds a key, so only its digest is kept."""
    return f"<{type(value).__name__} {fingerprint(value, lenient=True)}>"


def _digest(data: bytes) -> str:
    return _MARK + sha256(data).hexdigest()[:32]


def _unless_now(time: re.Match[str]) -> str:
    try:
        told = datetime.fromisoformat(time[0])
        readings = [told] if told.tzinfo else [told.astimezone(), told.replace(tzinfo=UTC)]
    except (ValueError, OverflowError, OSError):
        return time[0]
    now = datetime.now(UTC)
    return "<now>" if any(timedelta(0) <= now - reading < _JUST_NOW for reading in readings) else time[0]


def _masked_row(row: Row, known: Sequence[str]) -> Row:
    masked: Row
    if isinstance(row, bytes):
        masked = _new_packer()(_masked(unpack(row), known))
    else:
        masked = row[0], redact(row[1], known)
    if masked == row:
        _without_secrets.add(hash(row))
    return masked


def _masked(value: Any, known: Sequence[str], name: object = None) -> Any:
    if isinstance(value, str):
        return MASK if isinstance(name, str) and is_secret_name(name) else redact(value, known)
    if isinstance(value, dict):
        return {key: _masked(item, known, key) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_masked(item, known) for item in value]
    return value
