"""`retoma fork`."""

from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._errors import UsageError


def fork(
    thread: options.ThreadArgument,
    new: Annotated[
        str | None,
        typer.Argument(
            metavar="[NEW]", callback=options.check_thread, help="The copy's id. By default, a new one."
        ),
    ] = None,
    checkpoint: options.Checkpoint = None,
    step: options.Step = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Copy a thread to a new one, whole or up to a checkpoint, and print the new id.

    The original is left alone. The copy's pending tasks are new ones, so their effects run again.
    """
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id

    name = new or new_thread_id()
    with Database(db) as database:
        made = database.checkpoint(thread, checkpoint, step)
        # The copy would wait for a run that nobody was asked for.
        if made is None and database.find(thread).is_queued:
            raise UsageError(
                f"Thread {thread!r} is queued. Wait for its run, or give --checkpoint or --step."
            )
        if database.threads.find(name):
            raise UsageError(f"Thread {name!r} already exists. Give the copy another id.")
        database.threads.fork(thread, made.id if made else None, name)
        report = database.report(name)
        commands = words.ways_on(database, report)
    at = report.checkpoint and report.checkpoint.id
    output.note(f"Copied thread {thread} up to checkpoint {at}.")
    output.result(
        {
            "thread": name,
            "source": thread,
            "checkpoint": at,
            "status": report.status,
            "next": report.next(),
            "command": commands[0][1] if commands else None,
        },
        lambda: output.out(name),
    )
    for hint in commands:
        output.hint(*hint)
