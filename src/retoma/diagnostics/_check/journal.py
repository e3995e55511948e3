"""Findings from what the graph has left in a journal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

from retoma._common.reporting import listed, warn
from retoma._engine import loading, snapshots, versions
from retoma._engine.plan import Plan
from retoma._journal import records as r
from retoma._journal.backend import Backend
from retoma._journal.fold import Fold
from retoma._journal.reader import Entry, Reader
from retoma.diagnostics._check.findings import Finding
from retoma.errors import CorruptJournalError, MigrationError, NewerThreadError

_UNFINISHED = ("queued", "running", "paused", "stopped", "failed")
_SAMPLE_THREADS = 50
_SAMPLE_RECORDS = 5000  # of each
_HEAVY_BYTES = 1 << 20  # in one thread
_CHEAP_MICROSECONDS = 5000  # a step and its commit together
_ENOUGH_STEPS = 20


def findings(plan: Plan, backend: Backend, target: str | None) -> Iterator[Finding]:
    for thread in chain.from_iterable(map(backend.all_threads, _UNFINISHED)):
        fold = _fold(Reader(backend, thread))
        if fold is None or not _is_ours(plan, fold, target):
            continue
        try:
            versions.steps_for(plan, fold, fold.root)
        except (MigrationError, NewerThreadError) as refusal:
            yield Finding("other-version", f"thread {thread.id}", str(refusal))
        if missing := _missing_nodes(plan, fold):
            message = f"It has pending work for {listed(sorted(missing))}, which this graph does not have."
            yield Finding("stranded-thread", f"thread {thread.id}", message)
    readers = [Reader(backend, thread) for thread in backend.threads(None, _SAMPLE_THREADS)]
    sample = [entries for reader in readers if (entries := _sample(plan, reader, target))]
    yield from _heavy_keys(sample)
    yield from _cheap_steps(sample)


def _fold(reader: Reader) -> Fold | None:
    with _passing_over_damage():
        return reader.fold_until()
    return None


def _sample(plan: Plan, reader: Reader, target: str | None) -> list[Entry]:
    with _passing_over_damage():
        if _is_ours(plan, reader.fold_until(), target):
            return [*islice(reader.entries(Fold(reader.thread.id, "")), _SAMPLE_RECORDS)]
    return []


@contextmanager
def _passing_over_damage() -> Iterator[None]:
    try:
        yield
    except CorruptJournalError as error:
        warn(f"A thread was not checked. {error}")


def _is_ours(plan: Plan, fold: Fold, target: str | None) -> bool:
    """A thread that was started from Python, or from another copy of the code, is known by its keys."""
    if (recorded := fold.run.target) and target:
        if recorded == target:
            return True
        # A key in a langgraph.json cannot be compared with a variable in a module.
        if _is_project(recorded) == _is_project(target) and _short(recorded) != _short(target):
            return False
    stored = {plan.renamed_keys.get(name, name) for name in fold.root.values}
    return 2 * len(stored & plan.keys.keys()) > len(stored)


def _is_project(target: str) -> bool:
    return ".json:" in target.lower()


def _short(target: str) -> str:
    """`flow:agent` for `/srv/app/flow.py:agent` and for `app.flow:agent`."""
    where, _, name = target.rpartition(":")
    return f"{PurePath(where).name.removesuffix('.py').rpartition('.')[2]}:{name}"


def _missing_nodes(plan: Plan, fold: Fold) -> set[str]:
    missing = set()
    for frame in fold.frames.values():
        if fold.is_active(frame) and (own := snapshots.plan_at(plan, fold.namespace(frame))):
            needed = {*frame.deferred, *(join[0] for join in frame.joins if frame.tasks)}
            for task in frame.tasks.values():
                needed |= {
                    target if isinstance(target, str) else target[0] for target in (task.target, *task.goto)
                }
            missing |= {name for name in needed if loading.find_node(own, name) is None}
    return missing


def _size(data: Any) -> int:
    if isinstance(data, bytes):
        return len(data)
    return sum(len(splice[2]) for splice in data) if isinstance(data, tuple | list) else 0


def _stored(record: r.Record) -> list[tuple[str, Any]]:
    if isinstance(record, r.Step):
        return [
            *record.changes.items(),
            *(write[:2] for write in (*(record.task_writes or ()), *(record.input or ()))),
        ]
    return [write[:2] for write in record.writes or ()] if isinstance(record, r.Done) else []


def _heavy_keys(sample: list[list[Entry]]) -> Iterator[Finding]:
    sizes = Counter[str]()
    for entries in sample:
        for entry in entries:
            for key, data in _stored(entry.record):
                sizes[key] += _size(data)
    total = sum(entry.size for entries in sample for entry in entries)
    for key, size in sizes.most_common(1):
        if size > _HEAVY_BYTES * len(sample) and 2 * size > total:
            each = size / len(sample) / 1e6
            message = f"It takes {size / total:.0%} of the journal: {each:.1f} MB for each recent thread."
            yield Finding("heavy-key", f"key {key}", message)


def _cheap_steps(sample: list[list[Entry]]) -> Iterator[Finding]:
    lengths: list[int] = []
    for entries in sample:
        since = 0
        for _, at, record, _ in entries:
            if isinstance(record, r.EffectStarted | r.Paused | r.Failed):  # work that is worth remembering
                return
            if isinstance(record, r.Step) and record.source == "loop" and record.frame == r.ROOT:
                lengths.append(at - since)
            if isinstance(record, r.Begin) or (isinstance(record, r.Step) and record.frame == r.ROOT):
                since = at
    if len(lengths) >= _ENOUGH_STEPS and sum(lengths) < _CHEAP_MICROSECONDS * len(lengths):
        message = (
            f"Its recorded steps took {sum(lengths) / len(lengths) / 1000:.2f} ms each, commit included."
        )
        yield Finding("cheap-steps", "the graph", f"{message} They are cheaper to repeat than to remember.")
