"""Changing a thread's values and pending tasks by hand: `update_state`, and a `Command` as input.

An edit is treated as the result of a *stand-in*: a task that never ran, of the node that the caller named,
or of no node. So it goes through the same checks, reducers, routers and edges as any result.

What is particular to an edit is the step that it lands in. That may be half done, and its finished tasks,
open questions and recorded effects must survive unless the edit really replaces them. A pending task is
kept, with all that it holds, whenever the edit would have scheduled the same one again. Some tasks hold a
copy of the state, and `reach` says what becomes of those.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any

from retoma._common.reporting import listed, nearest
from retoma._engine import loading, reach, results, state, versions
from retoma._engine.plan import Node
from retoma._engine.running import Place, RunningGraph
from retoma._engine.scheduler import Scheduler
from retoma._engine.task import FINISHED, Task
from retoma._io.drivers import Program
from retoma.constants import END, START
from retoma.errors import InvalidUpdateError, TaskNotFound
from retoma.types import Command, Send


def resume(scheduler: Scheduler, command: Command[Any] | None, answered: Sequence[str] = ()) -> None:
    """Take up the stored step, with the update and targets of a command that came with those answers."""
    scheduler.load()
    if command and (command.update is not None or command.goto):
        Editor(scheduler).apply_command(command, answered)
    if scheduler.events:
        scheduler.events.resumed()


class Editor:
    """Edits the step that a scheduler has loaded."""

    def __init__(self, scheduler: Scheduler) -> None:
        assert scheduler.recorder is not None and scheduler.graph.frame is not None
        self._scheduler = scheduler
        self._graph = scheduler.graph
        self._plan = scheduler.graph.plan
        self._agenda = scheduler.agenda
        self._recorder = scheduler.recorder
        self._frame = scheduler.graph.frame
        entry = self._plan.entry
        self._no_node = Node(START, entry.action, entry.read, as_update=entry.as_update)  # it has no edges

    def apply_command(self, command: Command[Any], answered: Sequence[str]) -> None:
        """Apply the update, and add the targets to the step that is pending."""
        pending = self._agenda.tasks
        stand_in = self._stand_in(self._no_node, dataclasses.replace(command, resume=None))
        merged = state.preview(self._plan, self._graph.values, stand_in)
        state.update(self._graph.values, merged)
        self._reschedule(pending, [], self._agenda.advance([stand_in], busy=bool(pending)))
        changed = self._record(stand_in, merged, self._frame.writers, hidden=True, answers=answered)
        for inner, update in self._subgraphs_to_edit(stand_in, changed):
            inner.apply_command(Command(update=update), answered)
        self._report_missed(stand_in, changed, self._sends_among(pending) if changed else [])

    def update_state(self, values: Any, as_node: str | None, task_id: str | None) -> Program[None]:
        """Make a checkpoint as if `as_node` had written `values`. With no node, pending work stays."""
        graph, agenda = self._graph, self._agenda
        if self._frame.checkpoint is None:
            as_node = as_node or self._plan.entry.name
        elif task_id:
            as_node = as_node or self._task_by_id(task_id).name
        node = self._node_named(as_node) if as_node else self._last_writer()
        stand_in = self._stand_in(node, values)
        absorbed = self._absorb_finished(stand_in, may_drop=as_node == END)

        own_tasks = [task for task in agenda.tasks if task.node is node]
        if as_node and own_tasks and all(task.phase is FINISHED for task in own_tasks):
            # The node has finished in this very step, and its edges will fire when that ends.
            as_node = None
            node = stand_in.node = self._no_node
        stand_in.preview = state.preview(self._plan, graph.values, stand_in)

        if as_node == END:
            kept = []
            agenda.deferred = set()
            agenda.joins = {}
        elif as_node:
            yield from self._scheduler.performer.route(stand_in)
            kept = self._kept_beside(node, task_id)
        elif node.routers and not any(map(_is_under_way, agenda.tasks)):
            # The last writer's routers may choose otherwise now, and nothing is lost by asking them.
            yield from self._scheduler.performer.route(stand_in, again=True)
            kept = [task for task in agenda.tasks if not _may_have_routed_to(node, task)]
        else:
            kept = list(agenda.tasks)
        if as_node:
            agenda.at_breakpoint = False
        else:
            stand_in.node = self._no_node  # its edges and joins took effect when it really ran

        state.update(graph.values, stand_in.preview)
        graph.step = max(graph.step + 1, 0)
        staying = set(kept)
        others = [task for task in agenda.tasks if task not in staying and task.name != as_node]
        targets = self._without_finished(kept, agenda.advance([stand_in], busy=bool(kept)))
        dropped = self._reschedule(kept, others, targets)

        if as_node != END and (lost := [task.name for task in dropped if _is_under_way(task)]):
            graph.doubt(
                f"Updating the state as node {as_node!r} drops tasks that were under way: {listed(lost)}."
            )
        writers = [node.name] if as_node and as_node != END else self._frame.writers
        changed = self._record(stand_in, [*absorbed, *stand_in.preview], writers, hidden=False)

        for inner, update in self._subgraphs_to_edit(stand_in, changed):
            yield from inner.update_state(update, None, None)
        sends = self._sends_among(kept) if changed else []
        if sends and graph.request.edit_must_reach:
            sends = yield from self._not_sent_again(sends)
        self._report_missed(stand_in, changed, sends)

    def _record(
        self,
        edit: Task,
        keys: Iterable[str],
        writers: Sequence[str],
        *,
        hidden: bool,
        answers: Sequence[str] = (),
    ) -> set[str]:
        """Returns the keys that the edit has really changed."""
        stored = self._frame.values
        before = {name: bytes(stored.get(name, b"")) for name, _ in edit.writes or ()}
        self._recorder.edit(keys, writers, hidden=hidden, answers=answers)
        return {name for name, old in before.items() if stored.get(name, b"") != old}

    # Who writes

    def _node_named(self, name: str) -> Node:
        if name == END:
            return self._no_node
        node = loading.find_node(self._plan, START if name == "__input__" else name)
        if node is None:
            raise InvalidUpdateError(f"Node {name} does not exist.{nearest(name, self._plan.nodes)}")
        return node

    def _task_by_id(self, task_id: str) -> Task:
        for task in self._agenda.tasks:
            if task.id == task_id:
                return task
        raise TaskNotFound(f"No pending task has the id {task_id!r}.")

    def _last_writer(self) -> Node:
        writers = set(self._frame.writers)
        if len(writers) == 1:
            return loading.find_node(self._plan, writers.pop()) or self._no_node
        if writers and not self._agenda.tasks:
            raise InvalidUpdateError(
                f"Ambiguous update, specify as_node: {listed(sorted(writers))} wrote the last step together."
            )
        return self._no_node

    def _stand_in(self, node: Node, update: Any) -> Task:
        task = Task(self._graph, node, 0)
        task.recorded = True  # by the edit itself
        results.take_result(self._plan, task, update)
        if task.for_parent:
            raise InvalidUpdateError("There is no parent graph for Command(graph=Command.PARENT) to go to.")
        if self._plan.factories:  # the edit may be what begins the thread
            self._scheduler.defaults.make(task)
            state.start_values(self._plan, self._graph.values)
        return task

    # What becomes of the values

    def _absorb_finished(self, edit: Task, *, may_drop: bool) -> dict[str, Any]:
        """The editor has seen the writes of finished tasks, so the edit comes on top of them."""
        replaced = {name for name, _ in edit.writes or () if name in self._plan.plain}
        for task in self._agenda.tasks:
            if task.writes:  # which also settles a conflict between them
                task.writes = [write for write in task.writes if write[0] not in replaced]
        try:
            merged = state.merge(self._plan, self._graph.values, self._agenda.tasks)
        except InvalidUpdateError as conflict:
            if not may_drop:
                raise
            self._graph.doubt(f"The writes of the pending step were dropped. {conflict}")
            return {}
        state.update(self._graph.values, merged)
        return merged

    # The tasks that hold a copy of them

    def _subgraphs_to_edit(self, edit: Task, changed: Collection[str]) -> Iterator[tuple[Editor, Any]]:
        run = self._graph.run
        for task in self._agenda.tasks if changed else ():
            if not (run.log and (shared := reach.shared_with(task))):
                continue
            plan, frame = shared
            if (update := reach.as_update_of(plan, edit, changed)) is None:
                continue
            versions.migrate(plan, run.log, frame)
            request = dataclasses.replace(self._graph.request, plan=plan, stream=None, hooks=())
            inner = Scheduler(
                RunningGraph(request, run, frame, Place(frame.key, run.log.fold.namespace(frame)))
            )
            inner.load()
            yield Editor(inner), update

    def _sends_among(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if task.is_sent and task.writes is None]

    def _not_sent_again(self, sends: list[Task]) -> Program[list[Task]]:
        """Those that the routers of the last step would not make of the edited state."""
        same: set[Hashable] = set()
        for name in set(self._frame.writers):
            if (node := loading.find_node(self._plan, name)) and node.routers:
                asker = Task(self._graph, node, 0)
                yield from self._scheduler.performer.route(asker, again=True)
                same.update(map(self._identity, asker.goto))
        return [task for task in sends if self._identity(task) not in same]

    def _report_missed(self, edit: Task, changed: set[str], sends: Sequence[Task]) -> None:
        written = {name for name, _ in edit.writes or ()}
        for task in self._agenda.tasks:
            if not task.is_sent:
                reach.report_subgraphs(
                    task, written - changed if reach.shared_with(task) else written, changed
                )
        reach.report_sends(self._graph, sends, changed)

    # What becomes of the tasks

    def _kept_beside(self, node: Node, task_id: str | None) -> list[Task]:
        """Standing in for a pending task leaves its siblings pending. Any other node starts a new step."""
        tasks = self._agenda.tasks
        if task_id:
            replaced = {self._task_by_id(task_id)}
        else:
            replaced = {task for task in tasks if task.node is node and task.phase is not FINISHED}
        if replaced:
            return [task for task in tasks if task not in replaced]
        return [task for task in tasks if task.phase is FINISHED]

    def _without_finished(self, kept: Sequence[Task], targets: Sequence[str | Send]) -> list[str | Send]:
        """A router that is asked again names the Sends that have finished too."""
        finished = Counter(self._identity(task) for task in kept if task.send and task.phase is FINISHED)
        left = []
        for target in targets:
            if finished and finished[self._identity(target)] > 0:
                finished[self._identity(target)] -= 1
            else:
                left.append(target)
        return left

    def _reschedule(
        self, kept: Sequence[Task], others: list[Task], targets: Sequence[str | Send]
    ) -> list[Task]:
        """Set the pending tasks to `kept` and `targets`. Returns the `others` that no target names."""
        spare: dict[Hashable, list[Task]] = {}
        for task in reversed(others):
            spare.setdefault(self._identity(task), []).append(task)
        due = {task.name for task in kept if task.send is None and task.phase is not FINISHED}
        tasks = list(kept)
        new: list[str | Send] = []
        has_new_send = False
        for target in targets:
            is_send = isinstance(target, Send)
            same = spare.get(self._identity(target)) if spare else None
            # Old Sends write before new ones. One that has to follow is made anew, if that loses nothing.
            if same and not (is_send and has_new_send and not _is_under_way(same[-1])):
                tasks.append(same.pop())
            elif is_send or target not in due:
                new.append(target)
                has_new_send = has_new_send or is_send
        tasks += self._agenda.new_tasks(self._graph, new)
        # The order of a step's writes: nodes by name, then Sends as they were sent.
        self._agenda.tasks = sorted(tasks, key=lambda task: (1, "") if task.send else (0, task.name))
        return [task for left in spare.values() for task in left]

    def _identity(self, target: Task | str | Send) -> Hashable:
        """Equal for a task and a target that would make the same task again."""
        if isinstance(target, Task):
            if target.send and target.stored:
                return tuple(target.stored.target)
            target = target.send or target.name
        return self._recorder.pack_targets([target], "The edit")[0]


def _is_under_way(task: Task) -> bool:
    """Whether dropping it would lose something."""
    if task.writes is not None:
        return True
    progress = task.stored and task.stored.progress
    return bool(progress and (progress.waiting or progress.effects or progress.subgraphs))


def _may_have_routed_to(node: Node, task: Task) -> bool:
    if task.send:
        return True
    if task.name in node.edges or any(join.target == task.name for join in node.joins):
        return False
    return any(router.ends is None or task.name in router.ends.values() for router in node.routers)
