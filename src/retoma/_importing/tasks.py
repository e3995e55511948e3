"""What LangGraph has stored of one pending task, and the same in retoma's terms."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Overwrite, Send

from retoma._common.reporting import nearest
from retoma._engine.plan import Node, Plan
from retoma._importing.errors import Refusal
from retoma._journal import records as r
from retoma._journal.codec import encode
from retoma._running.questions import unplaced_key
from retoma.retry._describe import describe
from retoma.types import TimeoutPolicy

SENDS, BRANCH, JOIN = "__pregel_tasks", "branch:to:", "join:"
RESUME, _INTERRUPT, _ERROR, _NO_WRITES = "__resume__", "__interrupt__", "__error__", "__no_writes__"


@dataclass
class Pending:
    id: str
    node: Node
    send: Send | None
    writes: list[tuple[str, Any]] = field(default_factory=list)
    """Those of its result. The other fields are left from any of its attempts."""
    answers: list[Any] = field(default_factory=list)
    questions: list[Any] = field(default_factory=list)
    error: str | None = None

    def take(self, channel: str, value: Any) -> None:
        if channel == RESUME:
            self.answers = list(value)
        elif channel == _INTERRUPT:
            self.questions = list(value) if isinstance(value, list | tuple) else [value]
        elif channel == _ERROR:
            self.error = value if isinstance(value, str) else repr(value)
        elif channel == "__error_source_node__":
            raise Refusal(f"The error handler of node {self.node.name!r} has yet to finish.")
        else:
            self.writes.append((channel, value))

    @property
    def open_questions(self) -> list[Any]:
        """After an answer and an error, the stored question may be the one that was answered."""
        return [] if self.writes or (self.error and self.answers) else self.questions


def need_node(plan: Plan, name: str) -> Node:
    if (node := plan.nodes.get(plan.renamed.get(name, name))) is None:
        raise Refusal(
            f"It has pending work for node {name!r}, which the graph lacks.{nearest(name, plan.nodes)} "
            f"If the node was renamed, compile with renamed={{{name!r}: 'its new name'}}."
        )
    return node


def as_target(plan: Plan, send: Send) -> r.Target:
    limit = getattr(send, "timeout", None)
    timeout = limit and TimeoutPolicy(
        run_timeout=limit.run_timeout, idle_timeout=limit.idle_timeout, refresh_on=limit.refresh_on
    )
    return need_node(plan, send.node).name, encode(send.arg), encode(timeout) if timeout else None


def as_writes(plan: Plan, writes: Iterable[tuple[str, Any]]) -> list[r.Write]:
    packed: list[r.Write] = []
    for name, value in writes:
        if (key := plan.keys.get(name)) is None:
            raise Refusal(
                f"It has the key {name!r}, which the graph's state lacks.{nearest(name, plan.keys)}"
            )
        if forced := isinstance(value, Overwrite):
            value = value.value
        elif forced := type(value) is dict and value.keys() == {"__overwrite__"}:
            value = value["__overwrite__"]
        if key.prepare:
            key.prepare(value)
        packed.append((name, encode(value), forced))
    return packed


def as_done(plan: Plan, task: Pending, place: tuple[int, int]) -> r.Done:
    """Edges and joins follow from the node, so only where it chose to go is recorded."""
    goto: list[r.Target] = []
    state = []
    for channel, value in task.writes:
        if channel == SENDS:
            goto.append(as_target(plan, value))
        elif channel.startswith(BRANCH):
            name = need_node(plan, channel.removeprefix(BRANCH)).name
            goto += [] if name in task.node.edges else [name]
        elif not channel.startswith(JOIN) and channel != _NO_WRITES:
            state.append((channel, value))
    unrouted = bool(task.error and task.node.routers)  # a router that fails leaves its node's writes
    if unrouted and goto:
        raise Refusal(f"Node {task.node.name!r} has a result and an error, so its routers may not have run.")
    return r.Done(*place, as_writes(plan, state), goto, not unrouted)


def as_failure(task: Pending, place: tuple[int, int], key: str) -> r.Failed:
    text = describe(RuntimeError(task.error))["message"]  # LangGraph kept only the error's repr
    facts = {"class": text.partition("(")[0], "message": text, "repr": text, "traceback": ""}
    return r.Failed(*place, key, task.node.name, "failed", {**describe(Exception()), **facts})


def question_keys(task: Pending, code: Any, key: str, state: Any, answered: int) -> list[str]:
    """The keys of a task's answered questions, then of its next. In a ToolNode, a call's effect asks."""
    asker: str | None = key
    tool_node = sys.modules.get("retoma.prebuilt.tool_node")
    if tool_node is not None and isinstance(code, tool_node.ToolNode):
        from retoma.prebuilt._inside import key_of_only_call, wraps_one_call

        input = task.send.arg if task.send else state
        if not answered and wraps_one_call(code, input):
            return [unplaced_key(key)]
        asker = key_of_only_call(code, input, key)
    if asker is None:
        raise Refusal(f"It does not show which tool call, or which wrapper, in {task.node.name!r} is asking.")
    return [f"{asker}?{position}" for position in range(answered + 1)]
