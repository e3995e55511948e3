"""What one task or effect was given and what it gave back, read from the journal when somebody asks."""

from __future__ import annotations

from typing import Any

from retoma._journal import ids
from retoma._journal import records as r
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import Reader
from retoma._threads import messages, values
from retoma._threads.prompts import model_request
from retoma._threads.views import Data, sent_input


def of_task(reader: Reader, row: Data) -> Data:
    """For a row of a trace. A task that no Send made has the state of its `checkpoint` as its input."""
    fold, record = _at_the_end(reader, row)
    found = _find(fold, row["task"])
    if found is None:
        return {}
    frame, task = found
    was_sent = not isinstance(task.target, str)
    details = {
        "checkpoint": frame.checkpoint_id,
        "was_sent": was_sent,
        "input": sent_input(task.target) if was_sent else _state(frame),
        "traceback": _traceback(record),
    }
    writes = record.task_writes if isinstance(record, r.Step) else getattr(record, "writes", task.writes)
    if writes is not None:
        details["result"] = values.result_of(
            (key, decode_plain(frame.resolve(key, new))) for key, new, _ in writes
        )
    return details


def of_effect(reader: Reader, row: Data) -> Data:
    """An effect's arguments are not stored, but a chat model's prompt is."""
    _, record = _at_the_end(reader, row)
    details: Data = {"traceback": _traceback(record)}
    if isinstance(record, r.EffectFinished):
        details["result"] = decode_plain(record.result)
        details["reply"] = _reply(details["result"])
    if request := model_request(reader, row["seq"]):
        prompt = request.prompt()
        details["prompt"] = {**prompt, "messages": [*filter(None, map(messages.read, prompt["messages"]))]}
    return details


def _at_the_end(reader: Reader, row: Data) -> tuple[Fold, r.Record | None]:
    """The record that ended it, if one has, and the thread just before that."""
    ended = row.get("ended")
    fold = reader.fold_until(ended - 1 if ended else row["seq"])
    return fold, next(reader.entries(fold, ended)).record if ended else None


def _find(fold: Fold, task_id: str) -> tuple[Frame, StoredTask] | None:
    for frame in fold.frames.values():
        for number, task in frame.tasks.items():
            if ids.task_id(fold.seed, frame.task_key(number)) == task_id:
                return frame, task
    return None


def _state(frame: Frame) -> Any:
    return values.select(values.stored_state(frame, decode_plain, latest=False))


def _traceback(record: r.Record | None) -> str | None:
    return record.error.get("traceback") if isinstance(record, r.Failed) and record.error else None


def _reply(result: Any) -> Data | None:
    """A model's result is a message, or a `ChatResult` that holds one."""
    match result:
        case {"generations": [{"message": message}, *_]}:
            return messages.read(message)
    return messages.read(result)
