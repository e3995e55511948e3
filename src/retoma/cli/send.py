"""`retoma send`."""

from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import UsageError


def send(
    thread: options.ThreadArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The event's name, as `wait_for` has it.")],
    payload: Annotated[
        str, typer.Option("--payload", metavar="JSON|@FILE", help="What `wait_for` returns.")
    ] = "null",
    key: Annotated[
        str | None,
        typer.Option("--key", metavar="TEXT", help="Events of one name with the same key are one event."),
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Give a thread an event, which is kept until the thread takes it.

    A server or a worker that has the thread's graph wakes it. Otherwise, resume it.
    """
    from retoma.cli._database import Database

    value = options.read_json(payload, "--payload")
    with Database(db, create=True) as database:
        try:
            is_new = database.threads.send(thread, name, value, key)
        except ValueError as error:
            raise UsageError(str(error)) from None
        sent = f"Sent {name} to thread {thread}."
        ignored = f"Thread {thread} has had {name} with this key, so this one was ignored."
        facts = {"thread": thread, "name": name, "repeated": not is_new}
        output.result(facts, lambda: output.out(sent if is_new else ignored))
        if database.threads.find(thread) is None:
            output.note(f"There is no thread {thread!r} in {database.name} yet. The event is kept for it.")
        output.hint("To look at it", database.command("show", thread))
