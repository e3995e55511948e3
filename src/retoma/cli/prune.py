"""`retoma prune`."""

from __future__ import annotations

import re
import time
from itertools import islice
from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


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
        threads = database.threads
        past_the_newest = islice(threads.done(), keep_last, None)
        chosen = [thread for thread in past_the_newest if older_than is None or thread.updated < cutoff]
        if dry_run:
            gone = [thread.id for thread in chosen if not threads.is_in_use(thread)]
        else:
            gone = threads.delete_unchanged(chosen)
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
