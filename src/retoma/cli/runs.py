"""`retoma runs`."""

from itertools import islice
from typing import Annotated

import typer

from retoma._threads.status import Status
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words


def runs(
    status: Annotated[
        Status | None, typer.Option("--status", case_sensitive=False, help="Only threads with this status.")
    ] = None,
    limit: options.Limit = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """List the threads and their statuses, most recently updated first."""
    from retoma.cli._database import Database

    with Database(db) as database:
        threads = [listed.entry() for listed in islice(database.threads.each(status), limit)]
    rows = [(t["thread"], words.status(t["status"]), words.moment(t["updated"])) for t in threads]
    output.result(threads, lambda: output.table(("THREAD", "STATUS", "UPDATED") if rows else (), rows))
    if not database.exists:
        output.note(f"There is no journal at {database.name} yet. `retoma run` makes one.")
    elif not threads:
        output.note(f"There are no {f'{status.value} ' if status else ''}threads in {database.name}.")
