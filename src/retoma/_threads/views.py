"""A thread and a checkpoint as the upper layers see them. One fold, from the latest snapshot, is enough.

`fold` and `frame` are for the inner layers. The server, the fleet and the command line use only the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypedDict

from retoma._journal import ids
from retoma._journal.backend import Backend, Thread
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.reader import View
from retoma._journal.records import Target
from retoma._threads import configs, reopening, revisions, rules, values, waits
from retoma._threads.configs import timestamp
from retoma._threads.status import Status, TaskState
from retoma._threads.values import Keys
from retoma._threads.waits import WaitData
from retoma.constants import END, START
from retoma.types import Interrupt

Data: TypeAlias = dict[str, Any]
"""A JSON object."""


class QuestionData(TypedDict):
    id: str
    node: str  # the path of the node that asked, through any subgraphs
    task: str
    value: Any
    response_schema: Any


class TaskData(TypedDict):
    node: str
    task: str
    status: TaskState
    input: Any  # what a Send gave it, or None for a task that reads the state
    started: str | None  # when its latest attempt began, if that is on record
    writes: Data | None  # None until its node has finished


class Schema(Protocol):
    """What a graph knows and its journal may not. A reader that has the graph passes it."""

    is_entrypoint: bool
    output_keys: Keys

    def state_keys(self, namespace: str, version: int) -> Keys | None:
        """None for a subgraph that the graph's code does not show, and for a state of another version."""

    def reduce(self, frame: Frame) -> dict[str, Any]:
        """The state with the writes of the finished tasks, by the graph's own reducers."""


@dataclass(frozen=True)
class StoredValue:
    """Two are equal if their encodings are."""

    _data: bytes | bytearray

    @property
    def size(self) -> int:
        return len(self._data)

    def plain(self) -> Any:
        return decode_plain(self._data)


def status_of(backend: Backend, thread: Thread) -> Status:
    """A thread that is stored as running has crashed if no living process holds it."""
    while not backend.is_owned(thread):
        if thread.status != Status.RUNNING:
            return Status(thread.status)
        again = backend.thread(thread.id)  # its run may have ended since it was read
        if again is None or again == thread:
            return Status.CRASHED
        thread = again
    return Status.RUNNING


def _decoder(plain: bool) -> values.Decode:
    return decode_plain if plain else values.load


class CheckpointView:
    """A checkpoint of a thread's own graph or of a subgraph, with what happened at it."""

    def __init__(self, view: View) -> None:
        made, checkpoint_id = view.frame.checkpoint, view.frame.checkpoint_id
        assert made and checkpoint_id
        self.fold, self.frame, self.is_head = view
        self.id = checkpoint_id
        self.step = made.step
        self.parent = made.parent and ids.checkpoint_id(made.parent[0], self.frame.id, made.parent[1])
        self._made = made

    @property
    def thread(self) -> ThreadView:
        """The thread as it stood then."""
        return ThreadView(self.fold)

    @property
    def subgraph(self) -> str:
        """The path of the node that it is in, or "" for the thread's own graph."""
        return rules.node_path(self.fold, self.frame, "").removesuffix("/")

    def values(self, *, plain: bool = False) -> Any:
        """The state as it was made: objects, or `plain` JSON data."""
        return values.select(values.stored_state(self.frame, _decoder(plain), latest=False))

    def stored_values(self) -> dict[str, StoredValue]:
        """The same by key, for a reader that decodes only some."""
        return {key: StoredValue(data) for key, data in self.frame.values.items()}

    def entry(self) -> Data:
        """Its line in a history."""
        return {
            "checkpoint": self.id,
            "parent": self.parent,
            "step": self.step,
            "time": timestamp(self._made.at),
            "source": self._made.source,
            "version": self.frame.version,
            "ran": list(self.frame.writers),
            "next": rules.next_nodes(self.frame, latest=False),
        }


class ThreadView:
    """A thread as of one record. Without a `status`, it has that of its latest run."""

    def __init__(self, fold: Fold, status: Status | None = None) -> None:
        self.fold = fold
        self.id = fold.thread_id
        self.status = status or rules.last_status(fold)

    @property
    def seq(self) -> int:
        """The number of its last record, which grows whenever anything happens on it."""
        return self.fold.seq

    @property
    def version(self) -> str:
        """Differs whenever the thread does, even from a deleted one of the same id."""
        return f"{self.fold.salt}.{self.seq}.{self.status}"

    @property
    def revision(self) -> str:
        """What an action can be tied to."""
        return revisions.of(self.fold)

    @property
    def graph_version(self) -> int:
        """The `version=` of the graph that its state is for."""
        return self.fold.root.version

    @property
    def updated(self) -> str:
        return timestamp(self.fold.at)

    @property
    def target(self) -> str | None:
        """Where its graph was found, if its runs recorded that."""
        return self.fold.run.target

    @property
    def metadata(self) -> Data:
        """The plain values of its latest run's config."""
        return self.fold.run.metadata

    @property
    def budget(self) -> dict[str, float] | None:
        return self.fold.run.budget

    @property
    def size(self) -> int:
        """The bytes that its values take."""
        return self.fold.size()

    @property
    def ended(self) -> Status | None:
        """How its latest run ended, whoever holds the thread by now. None if that run has no end."""
        return rules.last_status(self.fold) if self.fold.end else None

    @property
    def error(self) -> Data | None:
        """What its latest run ended with. On a paused thread, that is why an answer did not fit."""
        return self.fold.end.error if self.fold.end else None

    @property
    def checkpoint(self) -> CheckpointView | None:
        """Its latest, if it has one."""
        root = self.fold.root
        return CheckpointView(View(self.fold, root, True)) if root.checkpoint else None

    def subgraph_checkpoints(self) -> list[CheckpointView]:
        """The latest of each subgraph that is under way."""
        frames = {frame.id: frame for frame, _, _ in self._pending() if frame.parent and frame.checkpoint}
        return [CheckpointView(View(self.fold, frame, True)) for frame in frames.values()]

    @property
    def needs_answer(self) -> bool:
        """Whether all that is left of a paused thread waits on its questions."""
        left = {rules.task_state(self.fold, task) for _, _, task in self._pending() if not task.routed}
        return self.status == Status.PAUSED and left == {TaskState.WAITING}

    @property
    def due(self) -> float | None:
        """When its first sleep, back-off or deadline ends, in seconds by the journal's clock."""
        return waits.due(self.fold)

    @property
    def awaited(self) -> list[str]:
        """The names of the events that it waits for."""
        return waits.awaited(self.fold)

    @property
    def went_unanswered(self) -> bool:
        """Whether the last of its questions to be settled timed out."""
        return self.fold.went_unanswered is not None

    @property
    def needs_schema(self) -> bool:
        """Whether, without one, `values` and `output` lack the writes of finished tasks."""
        return values.needs_reducers(self.fold.root)

    def values(self, schema: Schema | None = None, *, plain: bool = False) -> Any:
        """The state, with the writes of the tasks that have finished: objects, or `plain` JSON data.

        After a crash nobody has recorded what those writes make of it, so that takes the graph's `schema`.
        """
        keys = schema.state_keys("", self.graph_version) if schema else None
        return values.select(self._state(schema, plain), keys)

    def output(self, schema: Schema | None = None, *, plain: bool = False) -> Any:
        """What `invoke` returned, questions aside."""
        keys = values.output_keys(self.fold)
        if keys is None and schema:
            keys = schema.output_keys
        if keys == END and self.fold.root.tasks:  # an unfinished entrypoint still holds its last run's result
            return None
        return values.output(self._state(schema, plain), keys)

    def _state(self, schema: Schema | None, plain: bool) -> dict[str, Any]:
        root = self.fold.root
        if schema is None or not self.needs_schema:
            return values.stored_state(root, _decoder(plain), latest=True)
        state = schema.reduce(root)
        return {key: values.as_plain(value) for key, value in state.items()} if plain else state

    def next(self) -> list[str]:
        return rules.next_nodes(self.fold.root)

    def interrupts(self) -> list[Interrupt]:
        """The open questions, as `invoke` gives them."""
        return [interrupt for found in self.interrupts_by_task().values() for interrupt in found]

    def interrupts_by_task(self) -> dict[str, list[Interrupt]]:
        fold = self.fold
        return {
            self._task_id(fold.root, number): [configs.as_interrupt(fold.seed, q, values.load) for q in asked]
            for number, task in fold.root.tasks.items()
            if (asked := fold.open_questions(task))
        }

    def questions(self) -> list[QuestionData]:
        """The open questions, as JSON data."""
        fold = self.fold
        # A subgraph's question is also its caller's, and the innermost task comes last.
        askers = {q[0]: (f, n) for f, n, task in self._pending() for q in fold.open_questions(task)}
        return [
            {
                "id": ids.public_id(fold.seed, key),
                "node": self._path(*askers[key]),
                "task": self._task_id(*askers[key]),
                "value": decode_plain(value),
                "response_schema": decode_plain(schema),
            }
            for key, value, schema in rules.open_questions(fold)
        ]

    def questions_for_people(self) -> list[QuestionData]:
        """Without the waits for events, which `invoke` gives as questions too."""
        events = {wait["id"] for wait in self.waits() if wait["event"]}
        return [question for question in self.questions() if question["id"] not in events]

    def timed_out(self) -> list[str]:
        """The ids of the questions whose deadlines have been applied, oldest first."""
        return [ids.public_id(self.fold.seed, key) for key in self.fold.timed_out]

    def waits(self) -> list[WaitData]:
        """Its sleeps, long back-offs, deadlines and awaited events."""
        return [waits.as_data(self.fold, wait) for wait in waits.open_waits(self.fold)]

    def answered(self) -> list[str]:
        """The ids of the questions of the current step that have their answers, oldest first."""
        return [ids.public_id(self.fold.seed, key) for key in self.fold.answers]

    def failed_answers(self) -> list[Data]:
        """The answers that a node failed on, and that can be taken back, each with its question."""
        return [
            {"question": decode_plain(value), "answer": decode_plain(self.fold.answers[key])}
            for key, value, _ in reopening.failed_on(self.fold)
        ]

    def check_revision(self, seen: str | None, input: Any) -> None:
        """Raises the `ResumeError` that a run with this input would."""
        revisions.check(self.fold, seen, input)

    def check_same_run(self, seen: str | None) -> None:
        """Raises `ResumeError` unless the run that was going at that revision still is."""
        revisions.check_same_run(self.fold, seen)

    def states(self) -> Iterator[tuple[str, TaskState]]:
        """The node and the state of each of `tasks`, without decoding their values."""
        for frame, number, task in self._pending():
            if task.node != START:
                yield self._path(frame, number), rules.shown_state(self.fold, frame, task)

    def tasks(self) -> list[TaskData]:
        """The current step, and then those of the subgraphs that its tasks are in."""
        return [
            {
                "node": self._path(frame, number),
                "task": self._task_id(frame, number),
                "status": rules.shown_state(self.fold, frame, task),
                "input": sent_input(task.target),
                "started": timestamp(task.started) if task.started else None,
                "writes": _writes(frame, task),
            }
            for frame, number, task in self._pending()
            if task.node != START
        ]

    def warnings(self) -> list[Data]:
        return [
            {"time": timestamp(at), "node": node, "message": message}
            for message, (at, node) in self.fold.warnings.items()
        ]

    def _pending(self) -> Iterator[tuple[Frame, int, StoredTask]]:
        for frame in self.fold.frames.values():
            if self.fold.is_active(frame):
                yield from ((frame, number, task) for number, task in frame.tasks.items())

    def _path(self, frame: Frame, number: int) -> str:
        return rules.node_path(self.fold, frame, frame.tasks[number].node)

    def _task_id(self, frame: Frame, number: int) -> str:
        return ids.task_id(self.fold.seed, frame.task_key(number))


def sent_input(target: Target) -> Any:
    return None if isinstance(target, str) else decode_plain(target[1])


def _writes(frame: Frame, task: StoredTask) -> Data | None:
    if task.writes is None:
        return None
    return {key: decode_plain(frame.resolve(key, value)) for key, value, _ in task.writes}
