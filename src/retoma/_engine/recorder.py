"""From one graph's live tasks and values to records.

A task's result is encoded (*packed*) the moment that its node returns, so that no later mutation can reach
it. A task with siblings or routers is then recorded by itself, with `Done`. A step's only task waits for
the step and shares its record, which makes the usual step one row and one commit.

The recorder only appends. When to commit is the scheduler's business.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from time import time_ns
from typing import Any

from retoma._common.empty import EMPTY
from retoma._engine import drift
from retoma._engine.agenda import Agenda
from retoma._engine.changes import Changes, ran_no_code
from retoma._engine.mutations import IMMUTABLE, Mutations
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, Task
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import encode, encode_for
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma.constants import START
from retoma.errors import SerializationError
from retoma.types import Overwrite, Send


class Recorder:
    def __init__(self, graph: RunningGraph, agenda: Agenda, log: Log, frame: Frame) -> None:
        """The graph's values must be those of the frame."""
        self._graph = graph
        self._plan = graph.plan
        self._values = graph.values
        self._agenda = agenda
        self._log = log
        self._frame = frame
        self.mutations = Mutations(graph, log, frame)
        self._changes = Changes(graph.values, frame, self.mutations)
        # What the next checkpoint has to take along, if the code has changed since the last:
        self._reduced = drift.reducers_to_record(graph.plan, frame)
        self._version = None if frame.version == graph.plan.version else graph.plan.version
        self._strays = drift.stray_changes(graph.plan, frame)
        for name, value in graph.values.items():
            self.mutations.watch_loaded(name, value)

    # Tasks

    def started(self, task: Task) -> None:
        self._log.starts[self._frame.id, task.number] = time_ns() // 1000

    def pack(self, task: Task) -> None:
        packed: list[r.Write] = []
        try:
            if task.goto:
                task.packed_goto = self.pack_targets(task.goto, task)
            for name, value in task.writes or ():
                if name in self._plan.untracked:
                    continue
                overwrites = type(value) is Overwrite
                if overwrites:
                    value = value.value
                try:
                    data = encode(value)
                except SerializationError:  # again, for the message, which is too dear to prepare each time
                    data = encode_for(value, _who(task), f"key {name!r}")
                splices = None
                if len(data) >= patch.SMALLEST_PATCHED and name in self._frame.values:
                    splices = patch.diff(self._frame.values[name], data)
                packed.append((name, data if splices is None else splices, overwrites))
        except SerializationError:
            task.writes = task.preview = None
            raise
        task.packed = packed  # last: from here on, the task counts as worth saving

    def pack_targets(self, targets: Sequence[str | Send], sender: Task | str) -> list[r.Target]:
        packed: list[r.Target] = []
        for target in targets:
            packed.append(self._pack_send(target, sender) if isinstance(target, Send) else target)
        return packed

    def _pack_send(self, send: Send, sender: Task | str) -> r.Target:
        arg = send.arg
        if self._plan.untracked and isinstance(arg, dict):
            arg = {name: value for name, value in arg.items() if name not in self._plan.untracked}
        name = self._plan.nodes[send.node].name
        try:
            data = encode(arg)
        except SerializationError:
            data = encode_for(arg, sender if isinstance(sender, str) else _who(sender), f"node {name!r}")
        return name, data, encode(send.timeout) if send.timeout else None

    def done(self, task: Task) -> None:
        """Record a node's result; or, if that has been recorded, what its routers chose."""
        self._log.append(
            r.Done(
                self._frame.id,
                task.number,
                None if task.recorded else task.packed,
                task.packed_goto,
                task.phase is FINISHED,
                encode_for(task.for_parent, _who(task), "the parent graph") if task.for_parent else None,
                self._log.starts.pop((self._frame.id, task.number), None),
            )
        )
        task.recorded = True

    def keep_result(self, task: Task) -> None:
        """The run is leaving the task's step unfinished. Record what the journal lacks of its result."""
        stored = task.stored
        if stored is None or task.writes is None or task.packed is None:
            return
        if not task.recorded or task.for_parent or stored.routed != (task.phase is FINISHED):
            self.done(task)

    # Checkpoints

    def step(self, finished: Sequence[Task], merged: dict[str, Any], following: Sequence[Any]) -> set[str]:
        """Record a step whose new values, `merged`, have not replaced the old ones yet.

        Returns the keys that it has recorded by their writes alone, without a look at their values.
        """
        plan, mutations = self._plan, self.mutations
        first = finished[0]
        task_writes = first.packed if len(finished) == 1 and not first.recorded else None

        changes: dict[str, r.Change] = {}
        if mutations.watched and not mutations.watched.keys() <= merged.keys() and not ran_no_code(first):
            changes = mutations.find([name for name in mutations.watched if name not in merged])
        if self._strays:
            changes |= self._take_strays()
        newest: dict[str, int] = {}  # for each list that grew, where its newest items begin
        by_writes = set(merged)
        # One task's writes to plain keys speak for themselves.
        if changes or task_writes is None or not plan.lasting.issuperset(merged):
            for name, value in merged.items():
                if name in plan.untracked:
                    continue
                if name in plan.plain and value is not EMPTY:
                    changes[name] = r.TAKE
                else:
                    changes[name], newest[name] = self._changes.of(plan.keys[name], value, finished)
                    if not isinstance(changes[name], int):
                        by_writes.remove(name)

        if following and type(following[-1]) is not str:
            following = _with_packed_sends(following, finished)
        started = self._log.starts.pop((self._frame.id, first.number), None)
        self._log.append(self._checkpoint("loop", changes, following, task_writes, started))

        for name, value in merged.items():
            if (name in mutations.watched or type(value) not in IMMUTABLE) and name not in plan.untracked:
                mutations.watch(name, value, newest.get(name, 0), as_written=changes.get(name) == r.TAKE)
        for name in changes:
            if name in mutations.watched and name not in merged:
                mutations.watch(name, self._values[name])
        return by_writes

    def input(self, task: Task, changed: Iterable[str]) -> None:
        """Record new input, on top of the values that were `changed` to make way for it."""
        frame = self._frame
        changes = self._whole_changes({*changed, *self._unstored_keys()})
        strays = self._take_strays()
        if not any(stored.node == START for stored in frame.tasks.values()):  # earlier input is replaced
            changes |= strays
        if task.send is None:
            self.pack(task)
            task.packed = [  # a patch would be on a value that this very record replaces
                (name, frame.resolve(name, data) if name in changes else data, overwrites)
                for name, data, overwrites in task.packed or ()
            ]
        targets = self.pack_targets([task.send or task.name], "The input")
        self._log.append(self._checkpoint("input", changes, targets)._replace(input=task.packed, writers=()))
        task.recorded = task.send is None

    def edit(
        self, keys: Iterable[str], writers: Sequence[str], *, hidden: bool, answers: Sequence[str] = ()
    ) -> None:
        """Record values and tasks that were set by hand, perhaps along with `answers`."""
        changes = self._whole_changes({*keys, *self._unstored_keys()})
        if not hidden:
            changes |= self._take_strays()
        targets: list[r.Target | int] = []
        for task in self._agenda.tasks:
            targets += (
                [task.number] if task.stored else self.pack_targets([task.send or task.name], "The edit")
            )
        step = self._checkpoint("update", changes, targets)
        self._log.append(
            step._replace(writers=writers, hidden=hidden, includes_finished=not hidden, answers=answers)
        )
        self._reread_writes()

    def amend(self, keys: Iterable[str]) -> None:
        """Add values to the current checkpoint."""
        if changes := self._whole_changes(keys):
            self._log.append(r.Amended(self._frame.id, changes))
            self._reread_writes()

    def shown(self, values: dict[str, Any], finished: Sequence[Task]) -> dict[str, r.Patch | None] | None:
        """What makes `values` of the stored ones, in the keys that these tasks wrote."""
        changes: dict[str, r.Patch | None] = {}
        for name in {write[0] for task in finished for write in task.packed or ()}:
            try:
                data = encode(values[name]) if name in values else None
            except SerializationError:  # the step's own commit will report it
                return None
            changes[name] = data and patch.smallest(self._frame.values.get(name), data)
        return changes

    def _checkpoint(
        self,
        source: str,
        changes: dict[str, r.Change],
        targets: Sequence[r.Target | int],
        task_writes: Sequence[r.Write] | None = None,
        started: int | None = None,
    ) -> r.Step:
        agenda = self._agenda
        reduced, self._reduced = self._reduced, None
        version, self._version = self._version, None
        return r.Step(
            self._frame.id,
            source,
            self._graph.step,
            changes,
            targets,
            task_writes,
            agenda.stored_joins() if agenda.joins else (),
            sorted(agenda.deferred) if agenda.deferred else (),
            agenda.at_breakpoint,
            reduced=reduced,
            started=started,
            version=version,
        )

    def _whole_changes(self, names: Iterable[str]) -> dict[str, r.Change]:
        changes: dict[str, r.Change] = {}
        for name in sorted(set(names) - self._plan.untracked):
            value = self._values.get(name, EMPTY)
            if value is EMPTY:
                changes[name] = None
            else:
                data = encode_for(value, "The update", f"key {name!r}")
                changes[name] = patch.smallest(self._frame.values.get(name), data)
            self.mutations.watch(name, value)
        return changes

    def _unstored_keys(self) -> set[str]:
        """Those that have only their starting value."""
        return self._values.keys() - self._frame.values.keys()

    def _take_strays(self) -> dict[str, r.Change]:
        strays, self._strays = self._strays, {}
        return strays

    def _reread_writes(self) -> None:
        """The frame has rewritten pending writes that were patches on values which have now changed."""
        for task in self._agenda.tasks:
            task.packed = task.stored.writes if task.stored else None


def _with_packed_sends(targets: Sequence[str | Send], senders: Sequence[Task]) -> list[r.Target]:
    """The Sends come last, and were encoded by the tasks that sent them."""
    names: list[r.Target] = [target for target in targets if isinstance(target, str)]
    return names + [target for task in senders for target in task.packed_goto if not isinstance(target, str)]


def _who(task: Task) -> str:
    return "The input" if task.is_input else f"Node {task.node.name!r}"
