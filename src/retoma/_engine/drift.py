"""Stored state that the code no longer fits: a key that was renamed or removed, or lost its reducer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from retoma._common.reporting import listed, nearest
from retoma._engine.plan import Plan
from retoma._engine.running import RunningGraph
from retoma._io.drivers import Program
from retoma._journal import patch
from retoma._journal import records as r
from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.log import Log
from retoma.errors import CorruptJournalError


def check(graph: RunningGraph, plan: Plan, frame: Frame) -> None:
    """Say what `plan` would ignore or overwrite of a frame's values and of its finished tasks' writes."""
    held = {name for name, data in frame.values.items() if patch.length(data) != 0} | _written(frame).keys()
    where = f"thread {graph.thread_id!r}"
    if frame.parent:
        where = f"the subgraph of node {frame.parent[2]!r} in {where}"
    if lacking := sorted(name for name in held if not _stores(plan, name)):
        _say(
            graph,
            f"The state of {where} has data for {listed(lacking)}, which this graph's state does not keep."
            f"{nearest(lacking[0], plan.keys.keys() - held)} The data stays stored, but no node sees it. "
            f"If a key was renamed, compile with renamed={{{lacking[0]!r}: 'its new name'}}.",
        )
    if replaced := sorted(held & plan.plain.intersection(frame.reduced) - plan.untracked):
        _say(
            graph,
            f"The state of {where} was built with a reducer for {listed(replaced)}, and this graph has none. "
            "The next write will replace all that was gathered there. To keep it, put the reducer back.",
        )


def recall_reducers(log: Log) -> Program[None]:
    """A journal that lists no reducers shows them in its steps, but a snapshot of it has left that out."""
    fold = log.fold

    def replay() -> None:
        whole = Fold(fold.thread_id, fold.salt)
        with suppress(CorruptJournalError):  # the run itself needs nothing from before the snapshot
            for entry in log.reader.entries(whole, log.first_seq - 1):
                whole.apply(entry.seq, entry.at, entry.record)
        for number in fold.frames.keys() & whole.frames.keys():
            frame = fold.frames[number]
            frame.reduced = sorted({*frame.reduced, *whole.frames[number].reduced})

    if log.reader.snapshot_size and not fold.root.lists_reducers:
        yield from log.backend.read(replay)


def _say(graph: RunningGraph, message: str) -> None:
    run = graph.run
    if message in run.warned:
        return
    if run.log and message in run.log.fold.warnings:
        # Someone chose to go on. The data stays for good, and must not stop a strict graph for good.
        run.warn(message)
    else:
        graph.doubt(message)


def _stores(plan: Plan, name: str) -> bool:
    return name in plan.keys and name not in plan.untracked


def _written(frame: Frame) -> dict[str, list[r.Write]]:
    found: dict[str, list[r.Write]] = {}
    for task in frame.tasks.values():
        for write in task.writes or ():
            found.setdefault(write[0], []).append(write)
    return found


def reducers_to_record(plan: Plan, frame: Frame) -> Sequence[str] | None:
    """The keys with reducers, unless the frame lists just those. A key that the code lacks stays listed."""
    reduced = (plan.keys.keys() | set(frame.reduced)) - plan.plain
    return None if frame.lists_reducers and reduced == set(frame.reduced) else sorted(reduced)


def stray_changes(plan: Plan, frame: Frame) -> dict[str, r.Change]:
    """How to store what finished tasks wrote to keys that the code lacks, and so has no reducer for."""
    changes: dict[str, r.Change] = {}
    for name, writes in _written(frame).items():
        if _stores(plan, name):
            continue
        if name not in frame.reduced or name not in frame.values or any(forced for _, _, forced in writes):
            changes[name] = r.TAKE
        elif are_lists(frame.values[name], *(frame.resolve(name, data) for _, data, _ in writes)):
            changes[name] = r.EXTEND
        # Otherwise the value stays as it is, and history has the write.
    return changes


def are_lists(*encoded: bytes | bytearray) -> bool:
    return all(patch.length(data) is not None and type(decode_plain(bytes(data))) is list for data in encoded)
