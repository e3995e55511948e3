"""`retoma runs`."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.errors import CorruptJournalError

if TYPE_CHECKING:
    from retoma._threads.catalog import Listed, Threads

_MAY_WAIT = (Status.PAUSED, Status.SLEEPING, Status.RUNNING)
_MOST_NAMED = 10


def runs(
    status: Annotated[
        Status | None, typer.Option("--status", case_sensitive=False, help="Only threads with this status.")
    ] = None,
    limit: options.Limit = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """List the threads, their statuses and what they wait for, most recently updated first."""
    from retoma.cli._database import Database

    with Database(db) as database:
        catalog, sent = database.threads, database.threads.events_sent()
        threads = [_entry(catalog, one, one.id in sent) for one in islice(catalog.each(status), limit)]
        unknown = {thread: number for thread, number in sent.items() if catalog.find(thread) is None}
    output.result(threads, lambda: _print(threads))
    if not database.exists:
        output.note(f"There is no journal at {database.name} yet. `retoma run` makes one.")
    elif not threads:
        output.note(f"There are no {f'{status.value} ' if status else ''}threads in {database.name}.")
    if unknown:  # a mistyped id would otherwise go unnoticed
        names = [f"{thread} ({output.count(number, 'event')})" for thread, number in unknown.items()]
        output.note(f"Events are kept for threads that do not exist yet: {_first(names, _MOST_NAMED)}.")


def _entry(catalog: Threads, listed: Listed, has_had_events: bool) -> dict[str, Any]:
    """Records are read only for a thread that may have something to add."""
    entry = {**listed.entry(), "waits": [], "events": 0}
    if listed.status in _MAY_WAIT or has_had_events:
        with suppress(CorruptJournalError):  # `show` says so, and one thread must not hide the others
            thread = catalog.read(listed)
            entry["waits"] = thread.waits()
            entry["events"] = catalog.count_untaken(thread) if has_had_events else 0
    return entry


def _print(threads: list[dict[str, Any]]) -> None:
    header = ("THREAD", "STATUS", "UPDATED", "WAITING")
    rows = [
        (t["thread"], words.status(t["status"]), words.moment(t["updated"]), _waiting(t)) for t in threads
    ]
    width = 4 if any(row[3] for row in rows) else 3
    output.table(header[:width] if rows else (), [row[:width] for row in rows])


def _waiting(entry: dict[str, Any]) -> str:
    soonest = sorted(entry["waits"], key=lambda wait: (wait["until"] is None, wait["until"]))
    untaken = f"{output.count(entry['events'], 'event')} not taken" if entry["events"] else ""
    return "; ".join(filter(None, [_first([words.wait(wait) for wait in soonest], 2), untaken]))


def _first(texts: list[str], most: int) -> str:
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")
