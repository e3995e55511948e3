"""What a call asks of its model: the digests by which a restart knows it, and the copy for the journal."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, SystemMessage

from retoma._common.secrets import MASK, is_secret_name, redact
from retoma._journal import prompts
from retoma._journal.prompts import Row
from retoma._journal.rows import unpack
from retoma._running.identity import Identity
from retoma._running.scope import Scope
from retoma.models._identity import Target, as_sent, first_digest
from retoma.models._rows import new_packer, packed_rows, rows_of

_MARK = "p:"  # tells these digests from those of `first_digest`
_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?")
_JUST_NOW = timedelta(seconds=90)  # a reading without seconds may be a minute old

_without_secrets: set[int] = set()
"""The hashes of rows that have been searched already. Searching is slow, and a chat repeats its rows."""
_MOST_REMEMBERED = 200_000


class Prompt:
    def __init__(
        self,
        scope: Scope,
        model: BaseChatModel,
        target: Target,
        messages: list[BaseMessage],
        settings: dict[str, Any],
    ) -> None:
        self._scope, self._model, self._name = scope, model, target.name
        self._messages, self._settings = messages, settings
        in_order = dict(sorted(settings.items()))
        self._head = new_packer()({"model": target.name, "provider": target.provider, "settings": in_order})
        # A system prompt may be another at each call, and the history after it still the same.
        self._history = packed_rows(messages[1:], scope.task.run)
        self._data = self._starting_with(rows_of(messages[:1]))

    def _starting_with(self, first: list[Row]) -> bytes:
        return prompts.joined(1 + len(self._messages), prompts.packed([self._head, *first]), self._history)

    def identity(self) -> Identity:
        """A system prompt that tells the time means the same on a restart, when it tells another."""
        if self._began_on_first_digests():
            return Identity.of(first_digest(self._model, self._messages, self._settings))
        exact = meaning = _digest(self._data)
        if self._messages and isinstance(self._messages[0], SystemMessage):
            system = str(as_sent(self._messages[0]))
            if (timeless := _TIME.sub(_unless_now, system)) != system:
                meaning = _digest(self._starting_with([("system", timeless)]))
        return Identity(exact, meaning)

    def _began_on_first_digests(self) -> bool:
        """Whether an earlier release left this caller unfinished."""
        scope = self._scope
        with scope.task.run.lock:
            progress = scope.task.progress
            keys = progress.calls_by_caller.get(scope.key, ())
            calls = (progress.effects.get(key) for key in keys)
            first = next((c for c in calls if c and c.model_call and c.name == self._name), None)
        return first is not None and not first.origin and not first.meaning.startswith(_MARK)

    def stored(self, secrets: Sequence[str]) -> bytes:
        """With the `secrets`, and whatever has the name or the shape of one, masked."""
        known = [secret for secret in secrets if secret.encode(errors="replace") in self._data]
        run, (frame_id, _) = self._scope.task.run, self._scope.task.place
        with run.lock:
            frame = run.log.fold.frames.get(frame_id) if run.log else None
            # What the journal has as it is, an earlier call has searched, though not for these secrets.
            start, rows = prompts.new_rows(frame.prompts if frame and not known else {}, self._data)
        if len(_without_secrets) > _MOST_REMEMBERED:
            _without_secrets.clear()
        masked = [
            row if not known and hash(row) in _without_secrets else _masked_row(row, known) for row in rows
        ]
        return self._data if masked == rows else self._data[:start] + prompts.packed(masked)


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
        masked = new_packer()(_masked(unpack(row), known))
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
