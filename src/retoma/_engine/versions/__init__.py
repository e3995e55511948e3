"""Bringing a stored thread up to the version of the graph that is about to run it.

Each frame has a version, 1 unless a step has said otherwise. A run compares it with its graph's:

    the frame is older    it is migrated, and so are the subgraphs that are its nodes
    the frame is newer    the run is refused

A migration is one more `Step`: a checkpoint with the new values, which carries the pending tasks over with
their effects and questions. So the past is never rewritten, and going back to it migrates the new branch.
All the steps are worked out before any is appended, and they share a commit with the version that they
reach. That is why a failure or a kill changes nothing, and why no thread is migrated twice.

`conversion` calls the user's functions, `draft` is a frame on its way, and `writes` has finished tasks' part.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeGuard

from retoma._common.reporting import listed
from retoma._engine import loading
from retoma._engine.plan import Plan
from retoma._engine.versions.conversion import Conversion, State
from retoma._engine.versions.draft import Draft
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma._journal.records import ROOT, Step
from retoma.errors import NewerThreadError


class _Outer(NamedTuple):
    """What is being done to the graph that has a subgraph as its node, and so shares keys with it."""

    renamed: Mapping[str, str]
    conversion: Conversion | None  # None if no value changes
    state: State  # from before the conversion


_NO_OUTER = _Outer({}, None, {})


def refuse_if_newer(plan: Plan, fold: Fold, frame: Frame) -> None:
    if frame.version > plan.version:
        raise NewerThreadError(fold.thread_id, frame.version, plan.version, frame.node)


def is_too_new(error: BaseException, thread_id: str) -> TypeGuard[NewerThreadError]:
    """Whether a run was refused for its own thread, rather than for one that a node of it has invoked."""
    return isinstance(error, NewerThreadError) and error.thread_id == thread_id


def migrate(plan: Plan, log: Log, frame: Frame, *, drops_tasks: bool = False) -> None:
    """`drops_tasks` says that the pending tasks are about to be given up, so only their writes matter."""
    with log.lock:  # so that no commit comes between two of the steps
        for step in steps_for(plan, log.fold, frame, drops_tasks=drops_tasks):
            log.append(step)


def steps_for(plan: Plan, fold: Fold, frame: Frame, *, drops_tasks: bool = False) -> list[Step]:
    """What `migrate` would append. Raises what it would raise."""
    if frame.checkpoint is None:  # its first step will say which version it has
        return []
    return list(_steps(plan, fold, frame, _NO_OUTER, drops_tasks))


def _steps(plan: Plan, fold: Fold, frame: Frame, outer: _Outer, drops_tasks: bool) -> Iterator[Step]:
    refuse_if_newer(plan, fold, frame)
    shared = {old: new for old, new in outer.renamed.items() if new in plan.keys and old not in plan.keys}
    renamed = {**shared, **plan.renamed_keys}
    outer = outer._replace(renamed=renamed)
    if frame.version < plan.version or renamed or outer.conversion:
        conversion = _conversion(plan, fold, frame, outer.conversion)
        draft = Draft(frame, conversion, renamed, drops_tasks=drops_tasks)
        if conversion.changes_state:
            outer = _Outer(renamed, conversion, draft.state)
        elif conversion.steps:  # its author has said that it needs none of the outer graph's
            outer = outer._replace(conversion=None)
        elif outer.conversion:
            _check_shared_keys(draft, conversion, outer.conversion, outer.state)
        step = draft.migrate()
        if conversion.steps:
            draft.validate()
        if step:
            yield step
    for inner_plan, inner, is_node in _subgraphs(plan, fold, frame, with_lasting=outer != _NO_OUTER):
        goes_on = not drops_tasks and inner.has_input and fold.is_active(inner)
        if outer.conversion and goes_on and any(task.for_parent for task in inner.tasks.values()):
            raise outer.conversion.refusal(f"node {inner.node!r} is handing it a Command")
        if is_node and (goes_on or inner.name):
            yield from _steps(inner_plan, fold, inner, outer, not goes_on)
        elif outer.conversion and goes_on and inner.tasks and inner.version == inner_plan.version:
            # Which graph a node's code calls is sure only once it does, so that one is migrated then.
            unchanged = _conversion(inner_plan, fold, inner, None)
            draft = Draft(inner, unchanged, inner_plan.renamed_keys, drops_tasks=False)
            _check_shared_keys(draft, unchanged, outer.conversion, outer.state)


def _conversion(plan: Plan, fold: Fold, frame: Frame, outer: Conversion | None) -> Conversion:
    """A subgraph's own migrations come first. Failing those, one with the same state takes its parent's."""
    if frame.version == plan.version and outer and outer.plan.keys.keys() == plan.keys.keys():
        return Conversion(plan, fold.thread_id, frame.node, outer.versions, outer.migrations)
    versions = range(frame.version, plan.version)
    return Conversion(plan, fold.thread_id, frame.node, versions, plan.migrations)


def _check_shared_keys(draft: Draft, own: Conversion, outer: Conversion, outer_state: State) -> None:
    """A subgraph ends by writing its copy of these keys to its parent, which would undo the migration."""
    for state in (draft.state, draft.state_with_writes()):
        copies = {
            name: data
            for name, data in state.items()
            if name in outer_state or name in outer.plan.keys or name not in own.plan.keys
        }
        converted = outer.state(outer_state | copies)
        if stale := sorted(name for name, data in copies.items() if converted.get(name) != data):
            raise outer.refusal(
                f"the subgraph of node {own.node!r} has its own copy of {listed(stale)}",
                "Compile that subgraph with a version and a migration too",
            )


def _subgraphs(
    plan: Plan, fold: Fold, frame: Frame, *, with_lasting: bool
) -> Iterator[tuple[Plan, Frame, bool]]:
    """Those that the graph's code shows, and whether each is a node or is called by one."""
    unfinished = [task for task in frame.tasks.values() if task.writes is None]
    frames = {inner.id: inner for task in unfinished for inner in fold.subgraphs(task)}
    if with_lasting or frame.id == ROOT:
        frames |= {f.id: f for f in fold.frames.values() if f.name and f.parent and f.parent[0] == frame.id}
    for inner in frames.values():
        node = loading.find_node(plan, inner.node or "")
        if inner.checkpoint and node and (inner_plan := node.subgraph()):
            yield inner_plan, inner, node.action.program is not None
