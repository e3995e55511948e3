"""What each call of a chat model on a thread was asked, and what it answered."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from retoma._journal import ids, prompts
from retoma._journal import records as r
from retoma._journal.codec import decode_plain, to_plain
from retoma._journal.fold import Fold
from retoma._journal.reader import Reader
from retoma._threads.rules import node_path
from retoma._threads.views import Data


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One attempt of a call. Nothing is decoded until it is asked for."""

    seq: int  # of the record that started it, as in a timeline's events
    effect: str  # the call's idempotency key
    node: str
    model: str
    stored_prompt: bytes
    stored_reply: bytes | None = None

    def prompt(self) -> Data:
        """JSON data: `model`, `provider`, `tools`, the other `settings` and `messages`, without secrets."""
        head, *messages = prompts.parts(self.stored_prompt)
        settings = head["settings"]
        asked = {"model": head["model"], "provider": head["provider"], "tools": settings.pop("tools", [])}
        return to_plain({**asked, "settings": settings, "messages": messages})  # type: ignore[no-any-return]

    def reply(self) -> Any:
        """JSON data, or None if the attempt did not finish."""
        return self.stored_reply and decode_plain(self.stored_reply)


def model_requests(reader: Reader) -> Iterator[ModelRequest]:
    """All of a thread's, in the order in which they ended. Those that never did come last."""
    fold = Fold(reader.thread.id, reader.thread.salt)
    under_way: dict[str, ModelRequest] = {}
    for seq, at, record, _ in reader.entries(fold):
        fold.apply(seq, at, record)
        if not isinstance(record, r.EffectStarted | r.EffectFinished | r.Failed):
            continue
        if request := under_way.pop(record.key, None):
            yield replace(
                request, stored_reply=record.result if isinstance(record, r.EffectFinished) else None
            )
        if isinstance(record, r.EffectStarted) and (request := _request(fold, record)):
            under_way[record.key] = request
    yield from under_way.values()


def model_request(reader: Reader, seq: int) -> ModelRequest | None:
    """The one that record `seq` started, without its reply. This reads only from the snapshot before it."""
    fold = reader.fold_until(seq - 1)
    for entry in reader.entries(fold, seq):
        fold.apply(*entry[:3])
        if isinstance(entry.record, r.EffectStarted):
            return _request(fold, entry.record)
    return None


def _request(fold: Fold, record: r.EffectStarted) -> ModelRequest | None:
    """For the record that `fold` has just taken."""
    frame = fold.frames.get(record.frame)
    if frame is None or fold.seq not in frame.prompts or record.task not in frame.tasks:
        return None
    node = node_path(fold, frame, frame.tasks[record.task].node)
    effect = ids.public_id(fold.seed, record.key)
    return ModelRequest(fold.seq, effect, node, record.name, bytes(frame.prompts[fold.seq]))
