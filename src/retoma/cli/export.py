"""`retoma export`."""

from pathlib import Path
from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import UsageError


def export(
    thread: options.ThreadArgument,
    path: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The SQLite file to make.")],
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Write one thread to a file of its own, for a bug report or a test.

    The file holds the whole conversation: every input, prompt, reply, tool result and answer.
    """
    from retoma.checkpoint._export import export_thread
    from retoma.cli._database import Database

    path = path.expanduser()
    with Database(db) as database:
        database.find(thread)
        try:
            is_encrypted = export_thread(database.backend, thread, path)
        except FileExistsError:
            raise UsageError(f"{path} already exists. Remove it, or give another --output.") from None
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    holds = "The file holds the whole conversation: every input, prompt, reply, tool result and answer. " + (
        "It is encrypted with this environment's key." if is_encrypted else "Read it before you share it."
    )
    output.result({"thread": thread, "output": str(path), "warning": holds}, lambda: output.out(str(path)))
    output.note(f"Exported thread {thread}. {holds}")
    output.hint("To replay it", output.command("replay", "FILE.py:NAME", "--db", str(path), "--", thread))
