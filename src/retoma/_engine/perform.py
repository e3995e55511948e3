"""One task from start to finish: its node, under its policies, then its routers, and the record of both.

Nothing here raises the task's own errors. A task that pauses or fails is moved to that phase and recorded,
its siblings go on, and the scheduler decides what the step as a whole comes to.

A task that is `alone` in its step has the state to itself, and is recorded and streamed with the step.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from retoma._common.empty import EMPTY
from retoma._engine import foreign, results, state
from retoma._engine.baseline import Baseline
from retoma._engine.caching import CacheSlot
from retoma._engine.events import Events
from retoma._engine.plan import Router
from retoma._engine.recorder import Recorder
from retoma._engine.running import RunningGraph
from retoma._engine.task import FINISHED, ROUTING, RUNNING, Task
from retoma._io.drivers import Program, Request
from retoma._journal.codec import decode, encode, encode_for
from retoma._journal.records import Asked, Failed, Paused
from retoma._running.action import Call, with_timeout
from retoma._running.attempts import attempts
from retoma._running.scope import Question, Scope, is_fault
from retoma.errors import GraphBubbleUp, GraphInterrupt, NodeError, ParentCommand, SerializationError
from retoma.types import Send


class Performer:
    """Performs the tasks of one graph, from any number of threads."""

    def __init__(self, graph: RunningGraph, recorder: Recorder | None, events: Events | None) -> None:
        self._graph = graph
        self._recorder = recorder
        self._events = events

    def perform_in_hooks(self, task: Task, alone: bool) -> Program[None]:
        work = self.perform(task, alone)
        for hook in self._graph.hooks:
            work = hook.task(task, work)
        return work

    def perform(self, task: Task, alone: bool) -> Program[None]:
        graph, recorder = self._graph, self._recorder
        try:
            if task.writes is None:
                task.move_to(RUNNING)
                if task.node.has_policies:
                    yield from self._run_under_policies(task, alone)
                else:
                    try:
                        result = yield from self._attempt(task, 1)
                    except ParentCommand as handoff:
                        result = _take_handoff(task, handoff)
                    results.take_result(graph.plan, task, result)
                if recorder:
                    recorder.pack(task)
            routers = task.node.routers  # an error handler that has taken over has none
            if task.preview is None and (alone or routers):
                task.preview = state.preview(graph.plan, graph.values, task, shared=not alone)
            if task.phase is not FINISHED:
                if routers and not task.for_parent:
                    task.move_to(ROUTING)
                    # A router is code that may wait or crash, so its node's result is committed first.
                    if recorder and task.node.routers_may_act:
                        _record_result(recorder, task, alone)
                        # Its task is in flight until the router has chosen.
                        if sent := graph.run.commit(may_lag=True):
                            yield sent
                    try:
                        yield from self.route(task, again=task.reused and _was_absorbed(task))
                    except Exception:
                        if recorder:  # one that only looks can fail too, and its node will not run again
                            _record_result(recorder, task, alone)
                        raise
                task.move_to(FINISHED)
            if alone:
                return
            if recorder:
                recorder.done(task)
        except Exception as error:
            self.record_stop(task, foreign.explained(error, task.name))
        if not alone:
            if recorder and (sent := graph.run.commit()):
                yield sent
            if self._events and task.phase is FINISHED:
                self._events.finished(task, graph.step + 1)

    def record_stop(self, task: Task, error: Exception) -> None:
        """Move a task that did not finish to PAUSED or FAILED, and record why."""
        run, recorder = self._graph.run, self._recorder
        asked: list[Asked] = []
        questions: list[Question] = getattr(error, "questions", [])
        try:
            if recorder and isinstance(error, GraphInterrupt):
                asked = [_packed(task, question) for question in questions]
        except SerializationError as unstorable:
            error = unstorable
        if isinstance(error, GraphInterrupt):
            task.pause(questions, getattr(error, "wakes_at", None))
        else:
            task.fail(error)

        if task.rejected:
            task.writes = None
        elif recorder and task.packed is not None and not task.recorded:
            recorder.done(task)  # its node has finished, and need not run again

        if isinstance(error, GraphInterrupt):
            if recorder:
                run.note(Paused(*task.place, asked, task.wakes_at), task.progress)
        elif not isinstance(error, GraphBubbleUp):
            note = f"In node {task.name!r} (task {task.id})"
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
            if recorder:
                self._note_failure(task, "rejected" if task.rejected else "failed", error)

    def _note_failure(self, task: Task, outcome: str, error: Exception) -> None:
        run = self._graph.run
        run.note(Failed(*task.place, task.key, task.name, outcome, run.describe(error)), task.progress)

    # The node

    def _attempt(self, task: Task, number: int) -> Program[Any]:
        node = task.node
        # An error handler has a key of its own, since it asks its own questions and calls its own effects.
        scope = Scope(task, number, f"{task.key}h" if task.handling else None)
        arg = task.input()
        task.sent = ()
        if self._recorder:
            self._recorder.started(task)
        work: Request | Program[Any]
        work = node.action.program(scope, arg) if node.action.program else Call(node.action, scope, (arg,))
        sent_timeout = task.send and not task.handling and task.send.timeout
        if timeout := sent_timeout or node.timeout:
            if node.action.is_sync_only:
                raise ValueError(f"Timeouts are only supported for async nodes, and {node.name!r} is sync.")
            work = with_timeout(work, scope, node.name, timeout)  # type: ignore[arg-type]
        work = scope.guard(work)
        for hook in self._graph.hooks:
            work = hook.attempt(scope, node.name, arg, work)
        return work

    def _run_under_policies(self, task: Task, alone: bool) -> Program[None]:
        """The cache, then attempts under the retry policy and the rate limit, then the error handler."""
        graph, node = self._graph, task.node
        slot = None
        if node.cache and graph.request.cache is not None:
            slot = CacheSlot(
                graph.request.cache, node.action, node.cache, (task.input(),), {}, graph.plan.version
            )
            if cached := (yield from slot.get()):
                task.writes, task.goto = cached[0]
                task.reused = True
                return

        # With a journal, that holds what the step found.
        baseline = Baseline(task) if self._recorder is None and (node.policies or node.handler) else None
        attempt = partial(self._fresh_attempt, task, alone, baseline)
        try:
            result = yield from attempts(task, task.key, node.name, node.policies, node.limit, attempt)
        except Exception as error:
            handler = node.handler
            if handler is None or not is_fault(error):
                raise
            self._note_failure(task, "handled", error)
            task.handling = NodeError(node.name, error)
            task.node = handler
            if sent := graph.run.commit():
                yield sent
            result = yield from attempts(task, task.key, handler.name, handler.policies, None, attempt)
        results.take_result(graph.plan, task, result)

        # An answer is given once, for one thread, and a handler's result stands for a failure.
        if slot and not (task.for_parent or task.handling or task.progress.asked or task.answered):
            yield from slot.set((task.writes, task.goto))

    def _fresh_attempt(self, task: Task, alone: bool, baseline: Baseline | None, number: int) -> Program[Any]:
        if number > 1 or task.handling:  # an attempt has failed, and may have mutated what it was given
            if baseline:
                baseline.restore(alone=alone)
            elif self._recorder:
                self._recorder.mutations.before_retry(task, alone=alone)
                _restore_send(task)
        task.note_first_attempt()
        try:
            return (yield from self._attempt(task, number))
        except ParentCommand as handoff:
            return _take_handoff(task, handoff)

    # Its routers

    def route(self, task: Task, *, again: bool = False) -> Program[None]:
        """Add its routers' choices to a task's `goto`. `again` says that the state has its writes already."""
        graph = self._graph
        written = task.preview or {}
        if graph.plan.fleeting and not again:  # what the step before left is gone when this one ends
            written = dict.fromkeys(graph.plan.fleeting, EMPTY) | written
        view = graph.readable(written)
        chosen: list[str | Send] = []
        for index, router in enumerate(task.node.routers):
            key = f"{graph.key}.{task.number}r{index}"
            if policies := task.node.policies:
                ask = partial(self._ask_router, task, router, view, key)
                result = yield from attempts(task, key, router.action.name, policies, None, ask)
            else:
                result = yield from self._ask_router(task, router, view, key, 1)
            chosen += results.routes(graph.plan, task, router, result)
        if self._recorder:
            task.packed_goto = [*task.packed_goto, *self._recorder.pack_targets(chosen, task)]
        task.goto = [*task.goto, *chosen]

    def _ask_router(
        self, task: Task, router: Router, view: dict[str, Any], key: str, number: int
    ) -> Program[Any]:
        scope = Scope(task, number, key)
        arg = router.read(view)
        work = scope.guard(Call(router.action, scope, (arg,)))
        for hook in self._graph.hooks:
            work = hook.attempt(scope, router.action.name, arg, work)
        return work


def _record_result(recorder: Recorder, task: Task, alone: bool) -> None:
    """That of a node whose routers have yet to choose, with what it has changed in place."""
    if not task.recorded:
        recorder.done(task)
        watched = recorder.mutations.watched
        if alone and watched and (unwritten := watched.keys() - (task.preview or ())):
            recorder.mutations.keep(unwritten)


def _take_handoff(task: Task, handoff: ParentCommand) -> list[Any]:
    """A subgraph's commands for this graph are the result of the task that called it."""
    task.handed_off = True
    return list(getattr(handoff, "commands", handoff.args))


def _restore_send(task: Task) -> None:
    """Make a Send's argument what it was before an attempt could mutate it."""
    if task.send is None or task.stored is None:
        return
    used = task.send.arg
    arg = decode(task.stored.target[1])  # type: ignore[arg-type]
    untracked = task.graph.plan.untracked
    if untracked and isinstance(used, dict):  # those were left out of the record
        arg |= {name: value for name, value in used.items() if name in untracked}
    task.send = replace(task.send, arg=arg)


def _was_absorbed(task: Task) -> bool:
    """Whether an edit has moved a finished node's writes into the state."""
    checkpoint = task.graph.frame.checkpoint if task.graph.frame else None
    return not task.writes and checkpoint is not None and checkpoint.source == "update"


def _packed(task: Task, question: Question) -> Asked:
    key, shown = question
    return key, encode_for(shown.value, f"Node {task.name!r}", "interrupt()"), encode(shown.response_schema)
