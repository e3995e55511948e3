"""`retoma history`."""

from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words


def history(
    thread: options.ThreadArgument,
    limit: options.Limit = None,
    before: Annotated[
        str | None, typer.Option("--before", metavar="ID", help="Only checkpoints older than this one.")
    ] = None,
    values: Annotated[bool, typer.Option("--values", help="Add the state at each checkpoint.")] = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """List a thread's checkpoints, newest first."""
    from retoma.cli._database import Database

    with Database(db) as database:
        database.find(thread)
        entries = [
            view.entry() | ({"values": view.values(plain=True)} if values else {})
            for view in database.threads.history(thread, before=before, limit=limit)
        ]
    header = ("STEP", "CHECKPOINT", "TIME", "AFTER", "NEXT", "STATE" if values else "")
    rows = (
        (
            str(entry["step"]),
            entry["checkpoint"],
            words.moment(entry["time"]),
            words.nodes(entry["ran"]) if entry["source"] == "loop" else f"({entry['source']})",
            words.nodes(entry["next"]),
            words.compact(entry["values"]) if values else "",
        )
        for entry in entries
    )
    output.result(entries, lambda: output.table(header, rows))
