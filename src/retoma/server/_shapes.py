"""Values, states, threads and runs as the protocol's JSON."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from starlette.responses import Response

from retoma._common.reporting import listed
from retoma._runs.admission import brief
from retoma._runs.assistants import Assistant
from retoma._runs.expiry import Expiry
from retoma._runs.plain import dumps as dumps
from retoma._runs.plain import error_of as error_of
from retoma._runs.plain import plain as plain
from retoma._runs.queued_run import Cancel, QueuedRun, RunStatus
from retoma._runs.request import Ttl
from retoma._runs.thread_table import Head
from retoma._threads import configs, revisions
from retoma._threads.values import with_questions
from retoma._threads.views import Schema, ThreadView
from retoma.server._errors import not_supported
from retoma.types import Interrupt, PregelTask, StateSnapshot

Json = dict[str, Any]
_CANCEL_REASONS = {Cancel.INTERRUPT: "interrupt", Cancel.ROLLBACK: "rollback", Cancel.ROLLED_BACK: "rollback"}


def respond(data: Any, headers: Mapping[str, str] | None = None) -> Response:
    return Response(dumps(data), media_type="application/json", headers=headers)


def _question(asked: Interrupt) -> Json:
    schema = {"response_schema": plain(asked.response_schema)} if asked.response_schema else {}
    return {"id": asked.id, "value": plain(asked.value), **schema}


def questions(thread: ThreadView) -> list[Json]:
    return [_question(asked) for asked in thread.interrupts()]


def output(thread: ThreadView, schema: Schema | None = None) -> Any:
    """What `invoke` returned."""
    return with_questions(plain(thread.output(schema)), questions(thread))


def empty_state(thread_id: str) -> Json:
    return state(StateSnapshot({}, (), {"configurable": {"thread_id": thread_id}}, None, None, None, (), ()))


def state(snapshot: StateSnapshot) -> Json:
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
        "interrupts": [_question(asked) for asked in task.interrupts],
        "checkpoint": checkpoint(inner.config if isinstance(inner, StateSnapshot) else inner),
        "state": state(inner) if isinstance(inner, StateSnapshot) else None,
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


def thread(head: Head, found: ThreadView | None = None, schema: Schema | None = None) -> Json:
    by_task = found.interrupts_by_task() if found else {}
    return {
        "thread_id": head.id,
        "created_at": configs.timestamp(head.created),
        "updated_at": configs.timestamp(head.updated),
        "state_updated_at": configs.timestamp(head.updated),
        "metadata": head.metadata,
        "status": head.status,
        "values": plain(found.values(schema)) if found and found.checkpoint else None,
        "interrupts": {task: [_question(one) for one in asked] for task, asked in by_task.items()},
        "revision": found.revision if found else revisions.UNUSED,
        "waits": found.waits() if found else [],
        "error": brief(found.error) if found and found.error else None,
        "warnings": found.warnings() if found else [],
    }


def run(run: QueuedRun, input: Any = None) -> Json:
    """The queue has a run's `input` only until the run ends."""
    return {
        "run_id": run.id,
        "thread_id": run.thread,
        "assistant_id": run.assistant_id,
        "created_at": configs.timestamp(run.created),
        "updated_at": configs.timestamp(run.updated),
        "status": run.status,
        "metadata": run.request.metadata,
        "multitask_strategy": run.request.when_busy,
        "error": run.error,
        "withheld": run.request.withheld,
        "cancel_reason": _CANCEL_REASONS.get(run.cancelled) if run.status == RunStatus.INTERRUPTED else None,
        "kwargs": {
            "input": input,
            "config": run.request.config or {},
            "context": run.request.context,
            "stream_mode": run.request.stream_modes,
            "subgraphs": run.request.stream_subgraphs,
            "interrupt_before": run.request.interrupt_before,
            "interrupt_after": run.request.interrupt_after,
        },
    }


def ttl(expiry: Expiry | None) -> Json | None:
    if expiry is None:
        return None
    strategy = Ttl.DELETE if expiry.strategy == Ttl.TEMPORARY else expiry.strategy
    return {"strategy": strategy, "ttl_minutes": expiry.minutes, "expires_at": configs.timestamp(expiry.due)}


def assistant(assistant: Assistant) -> Json:
    return {
        "assistant_id": assistant.id,
        "graph_id": assistant.graph,
        "name": assistant.name,
        "description": assistant.description,
        "config": assistant.config,
        "context": assistant.context,
        "metadata": assistant.metadata,
        "version": assistant.version,
        "created_at": configs.timestamp(assistant.created),
        "updated_at": configs.timestamp(assistant.updated),
    }


def selected_of_state(state: Json, fields: Sequence[str] | None) -> Json:
    """A field may also be one key of the values, as in `values.messages`."""
    keys = [name.removeprefix("values.") for name in fields or () if name.startswith("values.")]
    if keys and "values" not in (fields or ()) and isinstance(values := state["values"], dict):
        state = {**state, "values": {key: values[key] for key in keys if key in values}}
    return selected(state, ["values" if name.startswith("values.") else name for name in fields or ()])


def extracted(data: Any, path: str) -> Any:
    """What is at a path such as `values.messages[-1].content`, or None."""
    for name, index in re.findall(r"([^.\[\]]+)|\[(-?\d+)\]", path):
        if name:
            data = data.get(name) if isinstance(data, dict) else None
        else:
            data = (
                data[int(index)] if isinstance(data, list) and -len(data) <= int(index) < len(data) else None
            )
    return data


def page(items: list[Json], offset: int, *, has_more: bool) -> Response:
    return respond(items, {"X-Pagination-Next": str(offset + len(items))} if has_more else None)


def selected(data: Json, fields: Sequence[str] | None) -> Json:
    if unknown := next((name for name in fields or () if name not in data), None):
        raise not_supported(f"Selecting {unknown!r}", f"The fields are {listed(data)}.")
    return {name: data[name] for name in fields} if fields else data
