"""Values, states, threads and runs as the protocol's JSON."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

from retoma._engine import snapshots
from retoma._engine.plan import Plan
from retoma._engine.results import INTERRUPT
from retoma._journal import ids
from retoma._journal.codec import decode, decode_plain, to_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import View
from retoma._reporting import listed
from retoma._runs.outcomes import state_keys
from retoma._threads import configs
from retoma.errors import SerializationError
from retoma.retry._describe import describe
from retoma.server._context import assistant_id
from retoma.server._errors import not_supported
from retoma.server._run_table import Run
from retoma.server._thread_table import Head
from retoma.types import PregelTask, StateSnapshot

Json = dict[str, Any]
_MAX_DEPTH = 100


def plain(value: Any, depth: int = 0) -> Any:
    """As `to_plain`, but a model or a message has all its fields and no "__type__", as clients expect."""
    if value is None or type(value) is bool or (type(value) is str and value.isascii()):
        return value
    if type(value) in (int, float) and abs(value) < 2**63 and math.isfinite(value):
        return value
    if isinstance(value, BaseException):
        return error_of(value)
    if depth < _MAX_DEPTH:
        if isinstance(value, BaseModel):
            value = dict(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
        if isinstance(value, dict) and all(type(key) is str for key in value):
            return {plain(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, depth + 1) for item in value]
    return to_plain(value)


def stored(data: bytes | bytearray) -> Any:
    try:
        return plain(decode(data))
    except SerializationError:  # its class belongs to a graph that is not served
        return decode_plain(data)


def error_of(error: BaseException) -> Json:
    return brief(describe(error))


def brief(facts: Mapping[str, Any]) -> Json:
    """A stored error, as clients expect one."""
    return {"error": facts["class"].rpartition(".")[2], "message": facts["message"]}


def dumps(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")


def respond(data: Any, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(data), media_type="application/json", headers=headers)


def values(frame: Frame, keys: str | Sequence[str] | None = None) -> Any:
    """The state at a frame's checkpoint, or some keys of it."""
    keys = keys or state_keys(frame)
    if isinstance(keys, str):
        return stored(frame.values[keys]) if keys in frame.values else None
    return {key: stored(frame.values[key]) for key in keys if key in frame.values}


def _asked(fold: Fold, task: StoredTask) -> list[Json]:
    return [
        _question(ids.public_id(fold.seed, key), stored(value), stored(schema))
        for key, value, schema in fold.open_questions(task)
    ]


def _question(question_id: str, value: Any, schema: Any) -> Json:
    return {"id": question_id, "value": value, **({"response_schema": schema} if schema else {})}


def questions(fold: Fold) -> list[Json]:
    return [question for task in fold.root.tasks.values() for question in _asked(fold, task)]


def with_questions(state: Any, fold: Fold) -> Any:
    asked = questions(fold)
    return {**(state if isinstance(state, dict) else {}), INTERRUPT: asked} if asked else state


def state(plan: Plan | None, view: View, *, latest: bool, subgraphs: bool = False) -> Json:
    """With no plan, it is what the journal says, which leaves out the writes of an unfinished step."""
    if plan:
        return _snapshot(snapshots.snapshot(plan, view, latest=latest, subgraphs=subgraphs))
    fold, frame, _ = view
    assert frame.checkpoint is not None
    tasks = [_stored_task(fold, frame, number) for number in frame.tasks]
    return {
        "values": values(frame),
        "next": [task["name"] for task in tasks],
        "tasks": tasks,
        "interrupts": [question for task in tasks for question in task["interrupts"]],
        "metadata": plain(configs.metadata_of(fold, frame)),
        "created_at": configs.timestamp(frame.checkpoint.at),
        **_places(configs.config_of(fold, frame), configs.parent_config_of(fold, frame)),
    }


def empty_state(thread_id: str) -> Json:
    return _snapshot(snapshots.empty({"configurable": {"thread_id": thread_id}}))


def _stored_task(fold: Fold, frame: Frame, number: int) -> Json:
    task = frame.tasks[number]
    writes = [(key, stored(frame.resolve(key, value))) for key, value, _ in task.writes or ()]
    return {
        "id": ids.task_id(fold.seed, frame.task_key(number)),
        "name": task.node,
        "error": task.progress.error["repr"] if task.progress and task.progress.error else None,
        "interrupts": _asked(fold, task),
        "checkpoint": None,
        "state": None,
        "result": None if task.writes is None else snapshots.writes_as_dict(writes),
    }


def _snapshot(snapshot: StateSnapshot) -> Json:
    tasks = [_task(task) for task in snapshot.tasks]
    return {
        "values": plain(snapshot.values),
        "next": list(snapshot.next),
        "tasks": tasks,
        "interrupts": [question for task in tasks for question in task["interrupts"]],
        "metadata": plain(snapshot.metadata or {}),
        "created_at": snapshot.created_at,
        **_places(snapshot.config, snapshot.parent_config),
    }


def _task(task: PregelTask) -> Json:
    inner = task.state
    return {
        "id": task.id,
        "name": task.name,
        "path": plain(task.path),
        "error": task.error,
        "interrupts": [_question(i.id, plain(i.value), plain(i.response_schema)) for i in task.interrupts],
        "checkpoint": checkpoint(inner.config if isinstance(inner, StateSnapshot) else inner),
        "state": _snapshot(inner) if isinstance(inner, StateSnapshot) else None,
        "result": plain(task.result),
    }


def checkpoint(config: Any) -> Json | None:
    return {"checkpoint_ns": "", "checkpoint_id": None, **config["configurable"]} if config else None


def _places(config: Any, parent_config: Any) -> Json:
    own, parent = checkpoint(config), checkpoint(parent_config)
    return {
        "checkpoint": own,
        "checkpoint_id": own and own["checkpoint_id"],
        "parent_checkpoint": parent,
        "parent_checkpoint_id": parent and parent["checkpoint_id"],
    }


def thread(head: Head, fold: Fold | None) -> Json:
    tasks = fold.root.tasks.items() if fold else ()
    return {
        "thread_id": head.id,
        "created_at": configs.timestamp(head.created),
        "updated_at": configs.timestamp(head.updated),
        "state_updated_at": configs.timestamp(head.updated),
        "metadata": head.metadata,
        "status": head.status,
        "values": values(fold.root) if fold and fold.root.checkpoint else None,
        "interrupts": {
            ids.task_id(fold.seed, fold.root.task_key(number)): asked
            for number, task in tasks
            if fold and (asked := _asked(fold, task))
        },
        "error": brief(fold.end.error) if fold and fold.end and fold.end.error else None,
    }


def run(run: Run) -> Json:
    return {
        "run_id": run.id,
        "thread_id": run.thread,
        "assistant_id": assistant_id(run.graph),
        "created_at": configs.timestamp(run.created),
        "updated_at": configs.timestamp(run.updated),
        "status": run.status,
        "metadata": run.settings["metadata"],
        "multitask_strategy": run.settings["multitask_strategy"],
        "error": run.error,
        "withheld": run.settings["withheld"],
    }


def selected(data: Json, fields: Sequence[str] | None) -> Json:
    if unknown := next((name for name in fields or () if name not in data), None):
        raise not_supported(f"Selecting {unknown!r}", f"The fields are {listed(data)}.")
    return {name: data[name] for name in fields} if fields else data
