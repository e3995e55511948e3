"""Which paused tasks a continued run starts again, because their time or their event has come."""

from __future__ import annotations

from collections import defaultdict

from retoma._io.drivers import Program
from retoma._journal.fold import Fold
from retoma._journal.frame import StoredTask
from retoma._journal.log import Log
from retoma._running.run import Run
from retoma._threads import rules, waits
from retoma._threads.waits import OpenWait


def look(run: Run, log: Log) -> Program[None]:
    """Find the waits that can end now."""
    found = waits.open_waits(log.fold)
    if not found:
        return
    now = run.continued_at = yield from run.now()
    run.ready = {wait.key for wait in found if wait.until is not None and wait.until <= now}
    run.ready |= yield from log.backend.read(lambda: _with_an_event(log, found))
    if run.ready:  # that is what the run has come for, so the other questions stay as they are
        run.asks_again = False


def _with_an_event(log: Log, found: list[OpenWait]) -> set[str]:
    """As many waits for each name as it has events."""
    keys_by_name = defaultdict(list)
    for wait in found:
        if wait.event:
            keys_by_name[wait.event].append(wait.key)
    ready: set[str] = set()
    for name, keys in keys_by_name.items():
        events = log.backend.events.untaken(log.fold.thread_id, log.fold.events_taken, name, len(keys))
        ready.update(keys[: len(events)])
    return ready


def stays_paused(run: Run, fold: Fold, task: StoredTask) -> bool:
    asked = rules.still_waiting(fold, task, asking_again=run.asks_again)
    if any(key in run.ready for key, _, _ in asked):
        return False
    wakes_at = rules.wakes_at(task)
    if wakes_at is None:
        return bool(asked)
    was_answered = task.progress is not None and len(asked) < len(task.progress.asked)
    is_still_long = run.continued_at is not None and run.parks(wakes_at - run.continued_at)
    return is_still_long and not (run.asks_again or was_answered)
