"""The tool calls of one message, side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from langchain_core.messages import ToolCall, ToolMessage

from retoma._engine.options import max_concurrency
from retoma._engine.task import Task, task_of
from retoma._io.crew import DEFAULT_THREADS, Crew
from retoma._io.drivers import Program
from retoma._io.requests import Mailbox
from retoma._running.effect import EffectCall
from retoma._running.scope import Scope, is_fault
from retoma.errors import GraphInterrupt, ParentCommand
from retoma.prebuilt._calling import Caller, check_call
from retoma.prebuilt._shapes import Updates


def run_calls(
    caller: Caller, calls: Sequence[ToolCall], scope: Scope, ready: Sequence[ToolMessage], *, is_node: bool
) -> Program[Any]:
    """After a failure, the calls in flight finish and no more start. A pause holds no other call up.

    `ready` are the answers to calls that cannot run. If it `is_node`, no code of users' gets the results.
    """
    for call in calls:
        check_call(call, needs_id=not caller.box.wrapper)  # a wrapper may supply one
    outcomes: list[Any] = [None] * len(calls)
    unstarted: dict[int, EffectCall] = {}

    def work(index: int) -> Program[bool]:
        try:
            outcomes[index] = yield from unstarted.pop(index).perform(partial(caller.body, calls[index]))
        except Exception as error:
            outcomes[index] = error
            return isinstance(error, GraphInterrupt | ParentCommand)
        return True

    width = max_concurrency(caller.config) or DEFAULT_THREADS
    try:
        for index, call in enumerate(calls):
            unstarted[index] = caller.admit(scope, call)
        if len(calls) == 1:
            unstarted[0].end_may_lag = is_node and _syncs_its_result(task_of(scope))
            yield from work(0)
        elif calls:
            yield from Crew(range(len(calls)), work, width).run(Mailbox(), threads=not caller.is_async)
    finally:
        for effect in list(unstarted.values()):
            effect.flight.end()
    outcomes += ready
    if any(isinstance(outcome, Exception) for outcome in outcomes):
        raise _why_unfinished(outcomes, caller.updates)
    return caller.updates.of(outcomes)


def _syncs_its_result(task: Task) -> bool:
    """Whether the task's own commit follows at once, and is waited for. Otherwise the next node would act."""
    return task.graph.frame is not None and task.run.durability == "sync"


def _why_unfinished(outcomes: list[Any], updates: Updates) -> Exception:
    stops = [o for o in outcomes if isinstance(o, Exception) and not isinstance(o, ParentCommand)]
    if stops:
        return min(stops, key=lambda error: (not is_fault(error), isinstance(error, GraphInterrupt)))
    # A graph inside a tool has handed control to this one. The other calls' results go with its Commands.
    commands = [
        command
        for outcome in outcomes
        for command in (
            getattr(outcome, "commands", outcome.args)
            if isinstance(outcome, ParentCommand)
            else updates.as_commands(outcome)
        )
    ]
    handoff = next(outcome for outcome in outcomes if isinstance(outcome, ParentCommand))
    handoff.commands = commands  # type: ignore[attr-defined]
    return handoff
