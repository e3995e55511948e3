"""One LangGraph thread's latest checkpoint, and those of its running subgraphs, as a new journal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from langgraph.types import Send

from retoma._common.reporting import listed
from retoma._common.secrets import storable_metadata
from retoma._importing import tasks
from retoma._importing.errors import Refusal
from retoma._importing.mirror import code_of, joins, subgraph_of
from retoma._importing.source import Source
from retoma._importing.tasks import BRANCH, JOIN, RESUME, SENDS, Pending
from retoma._io.drivers import Program, run
from retoma._journal import records as r
from retoma._journal.backend import Backend
from retoma._journal.codec import encode
from retoma._journal.frame import Frame
from retoma._journal.log import Log, holding
from retoma._journal.unimported import settle
from retoma.channels import BinaryOperatorAggregate, DeltaChannel, LastValue
from retoma.checkpoint._inside import database_of
from retoma.constants import START
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import plan_of

_NO_TASK = "00000000-0000-0000-0000-000000000000"
_BOOKKEEPING = frozenset({"source", "step", "parents", "run_id"})


class Moved(NamedTuple):
    status: str
    next: list[str]
    questions: int


class _Thread(NamedTuple):
    """What all the frames of a thread share."""

    source: Source
    mirror: Any
    log: Log
    namespaces: Sequence[str]


def move_thread(
    source: Source,
    mirror: Any,
    app: CompiledGraph,
    thread_id: str,
    backend: Backend,
    target: str | None = None,
) -> Moved:
    """All of it is written, or nothing. `target` is recorded for `retoma resume`."""

    def write(log: Log) -> Program[Moved]:
        if log.lease.thread and log.lease.thread.seq:
            raise Refusal("The journal already has a thread with this id, which was left as it is.")
        thread = _Thread(source, mirror, log, source.threads[thread_id])
        return backend.read(lambda: _write(thread, app, target))

    if thread_id not in source.threads:
        raise Refusal("The source has no such thread.")
    try:
        moved = run(holding(backend, thread_id, write, load=False))
    finally:
        source.release()
    if database := database_of(backend):
        settle(database, "thread", thread_id)
    return moved


def _write(thread: _Thread, app: CompiledGraph, target: str | None) -> Moved:
    log, root = thread.log, _Checkpoint(thread, app, "")
    if kept := [name for name in thread.namespaces if name and ":" not in name]:
        raise Refusal(f"Its subgraph {listed(kept)} keeps a state of its own, with checkpointer=True.")
    metadata = {k: v for k, v in root.metadata.items() if k not in _BOOKKEEPING}
    log.begin(r.Begin(storable_metadata({"metadata": metadata}), "sync", True, target=target))
    questions, pending = root.write(log.fold.root), log.fold.root.tasks.values()
    errors = (t.progress.error for t in pending if t.progress and t.progress.error and not t.routed)
    error = next(errors, None)
    status = "failed" if error else "paused" if pending else "done"
    log.end(r.End(status, error))
    return Moved(status, [task.node for task in pending if not task.routed], len(questions))


class _Checkpoint:
    """The latest checkpoint in one namespace."""

    def __init__(self, thread: _Thread, app: CompiledGraph, namespace: str) -> None:
        self._thread, self._app, self._plan, self._namespace = thread, app, plan_of(app), namespace
        where = {"thread_id": thread.log.fold.thread_id, "checkpoint_ns": namespace}
        self._stored = stored = thread.source.saver.get_tuple({"configurable": where})
        if stored is None or stored.checkpoint["v"] < 4:
            raise Refusal("It has no checkpoint in the format of LangGraph 1. Run or update it there once.")
        self.metadata: Mapping[str, Any] = stored.metadata
        self._channels: Mapping[str, Any] = stored.checkpoint["channel_values"]
        self._snapshot = thread.mirror.get_state(stored.config)
        self._state, self._tasks = self._read_state(), self._read_tasks()

    def _read_state(self) -> dict[str, Any]:
        state = {k: v for k, v in self._channels.items() if not _is_control(k)}
        for name in self._stored.checkpoint["channel_versions"].keys() & self._plan.keys.keys():
            channel = self._plan.keys[name].channel
            if isinstance(channel, DeltaChannel):
                state[name] = self._snapshot.values[name]
            elif name not in state and type(channel) in (LastValue, BinaryOperatorAggregate):
                raise Refusal(
                    f"Its key {name!r} is not stored as a whole value. Keep that key's channel type."
                )
        return state

    def _read_tasks(self) -> list[Pending]:
        """In the order of their writes: nodes by name, then Sends as sent."""
        plan, found = self._plan, {}
        for channel in self._channels:
            if channel.startswith(BRANCH):
                tasks.need_node(plan, channel.removeprefix(BRANCH))
        sends = self._channels.get(SENDS, ())
        for send in sends:
            tasks.need_node(plan, send.node)
        for task in sorted(self._snapshot.tasks, key=lambda task: task.path[:2]):
            send = sends[task.path[1]] if task.path[0] == "__pregel_push" else None
            node = plan.entry if task.name == START else tasks.need_node(plan, task.name)
            if node is plan.entry and node.name != START:
                send = Send(node.name, self._channels[START])
            found[task.id] = Pending(task.id, node, send)
        for task_id, channel, value in self._stored.pending_writes or ():
            if task_id in found:
                found[task_id].take(channel, value)
            elif task_id != _NO_TASK and found:
                raise Refusal(
                    "It has work of a @task or an error handler, or of a node whose joins have changed, "
                    "and a resume would do that again. Let it finish its step on LangGraph first."
                )
            elif task_id == _NO_TASK and channel != RESUME:
                raise Refusal("A Command was given as its input, and the step that applies it has not ended.")
        return list(found.values())

    def write(self, frame: Frame) -> list[r.Asked]:
        """Record it in `frame`, and return its open questions."""
        plan, input = self._plan, None
        if any(task.node.name == START for task in self._tasks):  # the input is taken up afresh
            given = self._channels[START]
            pairs = [(plan.root, given)] if plan.root else dict(getattr(given, "__dict__", given)).items()
            input = tasks.as_writes(plan, (pair for pair in pairs if pair[0] in plan.input_keys))
        step = r.Step(
            frame.id,
            self.metadata["source"],
            self.metadata["step"],
            {name: data for name, data, _ in tasks.as_writes(plan, self._state.items())},
            [tasks.as_target(plan, task.send) if task.send else task.node.name for task in self._tasks],
            joins=self._joins(),
            deferred=self._deferred(),
            input=input,
            writers=self._writers(),
        )
        made = datetime.fromisoformat(self._stored.checkpoint["ts"])
        self._thread.log.append(step, round(made.timestamp() * 1e6))
        numbered = zip(list(frame.tasks), self._tasks, strict=True)
        return [question for number, task in numbered for question in self._write_task(frame, number, task)]

    def _joins(self) -> list[tuple[str, Sequence[str], Sequence[str]]]:
        """Those that have begun and not fired. A deferred node's also says whether it has been released."""
        known = {
            f"{JOIN}{'+'.join(sources)}:{target}": (sources, target) for sources, target in joins(self._app)
        }
        waiting: list[tuple[str, Sequence[str], Sequence[str]]] = []
        for channel, value in self._channels.items():
            if not channel.startswith(JOIN):
                continue
            seen, released = value if isinstance(value, list | tuple) else (value, True)
            if seen and channel not in known:
                raise Refusal(f"It is part of the way through {channel!r}, and the graph lacks that join.")
            if seen and not (released and seen == set(known[channel][0])):
                sources, target = known[channel]
                waiting.append((target, sorted(set(sources)), sorted(seen)))
        return waiting

    def _renamed(self, name: str) -> str:
        return self._plan.renamed.get(name, name)

    def _deferred(self) -> list[str]:
        """A deferred node's trigger holds a pair, whose second half says whether it has been released."""
        held = (c for c, value in self._channels.items() if c.startswith(BRANCH) and value and not value[1])
        return sorted(self._renamed(channel.removeprefix(BRANCH)) for channel in held)

    def _writers(self) -> list[str]:
        """The nodes that ran last, which `update_state` stands in for unless it is told otherwise."""
        seen = {
            self._renamed(node): max(int(str(version).partition(".")[0]) for version in versions.values())
            for node, versions in self._stored.checkpoint["versions_seen"].items()
            if versions and (node == START or self._renamed(node) in self._plan.nodes)
        }
        return sorted(node for node, version in seen.items() if version == max(seen.values()))

    def _write_task(self, frame: Frame, number: int, task: Pending) -> list[r.Asked]:
        log, place, key = self._thread.log, (frame.id, number), frame.task_key(number)
        if task.node.name == START:
            return []
        if task.writes:
            log.append(tasks.as_done(self._plan, task, place))
            return []
        questions, inner_ids = self._write_subgraph(task, place, key)
        own = [question for question in task.open_questions if question.id not in inner_ids]
        if len(own) > 1:
            raise Refusal(f"Node {task.node.name!r} has several questions open at once.")
        answers = task.answers if inner_ids else self._answers(task)
        if own or answers:
            *answered, unanswered = self._question_keys(task, key, len(answers))
            for asked, answer in zip(answered, answers, strict=True):
                log.append(r.Answered(asked, encode(answer)))
            if own and len(answers) == len(task.answers):
                schema = getattr(own[0], "response_schema", None)
                questions.append((unanswered, encode(own[0].value), encode(schema)))
        if questions:
            log.append(r.Paused(*place, questions))
        elif task.error:
            log.append(tasks.as_failure(task, place, key))
        return questions

    def _answers(self, task: Pending) -> list[Any]:
        """With one that was stored for the only open question, if the run died before its node ended."""
        given = [value for task_id, _, value in self._stored.pending_writes or () if task_id == _NO_TASK]
        asking = [other for other in self._tasks if other.questions]
        nested = any(self._inner_namespaces(other) for other in self._tasks)
        unused = given and not nested and not any(given[0] in other.answers for other in self._tasks)
        return [*task.answers, given[0]] if unused and asking == [task] and not task.error else task.answers

    def _question_keys(self, task: Pending, key: str, answered: int) -> list[str]:
        code = code_of(self._app, task.node.name)
        if isinstance(code, CompiledGraph):
            raise Refusal(f"The subgraph {task.node.name!r} is asking, and has stored no checkpoint.")
        return tasks.question_keys(task, code, key, self._plan.show(self._state), answered)

    def _inner_namespaces(self, task: Pending) -> list[str]:
        """Those of the subgraphs that a task has called itself."""
        found = (name.partition(f":{task.id}") for name in self._thread.namespaces)
        return [head + id + rest for head, id, rest in found if id and ":" not in rest]

    def _write_subgraph(
        self, task: Pending, place: tuple[int, int], key: str
    ) -> tuple[list[r.Asked], set[str]]:
        """The open questions inside, and LangGraph's ids of all that were asked there."""
        if not (namespaces := self._inner_namespaces(task)):
            return [], set()
        app, log = subgraph_of(self._app, task.node.name), self._thread.log
        if app is None or len(namespaces) > 1:
            raise Refusal(
                f"Node {task.node.name!r} has called subgraphs that its code does not tell apart. "
                "Let it finish its step on LangGraph first."
            )
        inner = _Checkpoint(self._thread, app, namespaces[0])
        # A call from a node's own code is known again by its graph, whatever its input.
        call = "" if code_of(self._app, task.node.name) is app else f"{plan_of(app).shape}:"
        log.append(r.Opened(*place, f"{key}>0", key, call, "", None, {}))
        asked = {question.id for pending in inner._tasks for question in pending.questions}
        if not call:  # the node is the graph, so every question that it ever had came from inside
            asked.update(question.id for question in task.questions)
        return inner.write(log.fold.frames[log.fold.seq]), asked


def _is_control(channel: str) -> bool:
    return channel in (START, SENDS) or channel.startswith((BRANCH, JOIN))
