"""Between our values and the JSON of the server's protocol."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import Any
from uuid import UUID

from langchain_core.runnables.graph import Edge, Graph, Node

from retoma._engine.options import PLACE
from retoma.types import UNSET, Command, Interrupt, PregelTask, Send, StateSnapshot

Json = dict[str, Any]

_CHECKPOINT = ("thread_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map")
_UNSENDABLE = object()


def request_for(input: Any) -> Json:
    """The `input` and `command` of a run."""
    if not isinstance(input, Command):
        return {"input": input, "command": None}
    command: Json = {}
    if input.resume is not UNSET:
        command["resume"] = input.resume
    if input.update is not None:
        command["update"] = input.update
    if input.goto:
        targets = input.goto if isinstance(input.goto, list | tuple) else [input.goto]
        command["goto"] = [{"node": t.node, "input": t.arg} if isinstance(t, Send) else t for t in targets]
    return {"input": None, "command": command}


def config_for(config: Mapping[str, Any]) -> Json:
    """What of a config means something elsewhere: no callbacks, no objects, no place in a journal."""
    sent = {name: config[name] for name in ("tags", "metadata", "recursion_limit") if name in config}
    own = {name: value for name, value in config["configurable"].items() if name not in {*PLACE, "thread_id"}}
    return dict(_sendable({**sent, "configurable": own}))


def _sendable(value: Any) -> Any:
    if isinstance(value, Mapping):
        pairs = ((name, _sendable(item)) for name, item in value.items() if not str(name).startswith("__"))
        return {name: item for name, item in pairs if item is not _UNSENDABLE}
    if isinstance(value, list | tuple):
        return [item for item in map(_sendable, value) if item is not _UNSENDABLE]
    return value if isinstance(value, str | int | float | UUID | Enum | None) else _UNSENDABLE


def checkpoint_of(config: Mapping[str, Any] | None) -> Json | None:
    where = (config or {}).get("configurable", {})
    return {name: where[name] for name in _CHECKPOINT if name in where} or None


def config_at(checkpoint: Json | None) -> Any:
    return checkpoint and {
        "configurable": {name: checkpoint[name] for name in _CHECKPOINT if name in checkpoint}
    }


def interrupts_in(found: list[Json] | None) -> tuple[Interrupt, ...]:
    return tuple(
        Interrupt(one["value"], one["id"], response_schema=one.get("response_schema")) for one in found or ()
    )


def snapshot(state: Json) -> StateSnapshot:
    tasks = tuple(map(_task, state["tasks"]))
    return StateSnapshot(
        values=state["values"],
        next=tuple(state["next"] or ()),
        config=config_at(state["checkpoint"]),
        metadata=state["metadata"],
        created_at=state["created_at"],
        parent_config=config_at(state["parent_checkpoint"]),
        tasks=tasks,
        interrupts=tuple(question for task in tasks for question in task.interrupts),
    )


def _task(task: Json) -> PregelTask:
    return PregelTask(
        id=task["id"],
        name=task["name"],
        path=tuple(task.get("path") or ()),
        error=Exception(task["error"]) if task.get("error") else None,
        interrupts=interrupts_in(task.get("interrupts")),
        state=snapshot(task["state"]) if task.get("state") else config_at(task.get("checkpoint")),
        result=task.get("result"),
    )


def drawable(graph: Json) -> Graph:
    nodes = {}
    for node in graph["nodes"]:
        id, data = str(node["id"]), node.get("data")
        name = node.get("name") or (data.get("name") if isinstance(data, dict) else None) or id
        nodes[id] = Node(id, name, data, node.get("metadata"))
    edges = [
        Edge(e["source"], e["target"], e.get("data"), e.get("conditional", False)) for e in graph["edges"]
    ]
    return Graph(nodes, edges)
