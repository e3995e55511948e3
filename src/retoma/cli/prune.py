"""`retoma prune`."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Annotated

import typer

from retoma._io.drivers import Request
from retoma._journal.backend import Backend, Lease, Thread
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import UsageError
from retoma.errors import ThreadBusyError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_THREADS_PER_COMMIT = 200


def prune(
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than", metavar="AGE", help="Only those not updated for this long: 30d, 12h, 2w."
        ),
    ] = None,
    keep_last: Annotated[
        int | None,
        typer.Option(
            "--keep-last", metavar="N", min=0, max=2**31, help="Keep the N newest of those that are done."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Delete old threads that are done, and free their space.

    With both limits, a thread goes only if both allow it. An unfinished thread always stays.
    """
    from retoma.cli._database import Database

    if older_than is None and keep_last is None:
        raise UsageError("Say what to prune: --older-than AGE (such as 30d), --keep-last N, or both.")
    cutoff = (time.time() - (0 if older_than is None else _seconds(older_than))) * 1e6
    with Database(db) as database:
        backend = database.backend
        past_the_newest = islice(backend.all_threads("done"), keep_last, None)
        chosen = [thread for thread in past_the_newest if older_than is None or thread.updated < cutoff]
        gone = (
            [t.id for t in chosen if not backend.is_owned(t)]
            if dry_run
            else delete_unchanged(backend, chosen)
        )
    in_use = len(chosen) - len(gone)

    def render() -> None:
        for thread in gone if dry_run else ():
            output.out(thread)
        say, verb = (output.note, "Would delete") if dry_run else (output.out, "Deleted")
        say(f"{verb} {output.count(len(gone), 'thread')}.")

    output.result({"deleted": gone, "in_use": in_use, "dry_run": dry_run}, render)
    if not database.exists:
        output.note(f"There is no journal at {database.name}. Name the right one with --db or RETOMA_DB.")
    if in_use:
        output.note(f"Left {output.count(in_use, 'thread')} that another process is using, or has just used.")


def _seconds(age: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", age.strip())):
        raise UsageError(f"--older-than takes a number and s, m, h, d or w, such as 30d, not {age!r}.")
    return float(found[1]) * _SECONDS[found[2]]


def delete_unchanged(backend: Backend, threads: Sequence[Thread]) -> list[str]:
    """Delete the threads that, once leased, are still as they were listed. Returns their ids."""
    gone = []
    for start in range(0, len(threads), _THREADS_PER_COMMIT):
        gone += _delete_together(backend, threads[start : start + _THREADS_PER_COMMIT])
    if gone:
        backend.compact()
    return gone


def _delete_together(backend: Backend, threads: Sequence[Thread]) -> list[str]:
    leases, unchanged = [Lease(thread.id) for thread in threads], set[str]()
    try:
        _write_each(leases, backend.acquire)
        unchanged = {t.id for t, lease in zip(threads, leases, strict=True) if lease.thread == t}
    finally:
        _write_each(leases, lambda lease: backend.release(lease, delete=lease.thread_id in unchanged))
    return [lease.thread_id for lease in leases if lease.thread_id in unchanged and not lease.error]


def _write_each(leases: Sequence[Lease], write: Callable[[Lease], Request | None]) -> None:
    """Send all before waiting on any, so that they share a commit. A busy thread is passed over."""
    requests = []
    for lease in leases:
        with suppress(ThreadBusyError):
            requests.append(write(lease))
    for request in filter(None, requests):
        with suppress(ThreadBusyError):
            request.block()
