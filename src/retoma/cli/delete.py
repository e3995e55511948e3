"""`retoma delete`."""

from retoma.cli import _options as options
from retoma.cli import _output as output


def delete(
    thread: options.ThreadArgument, db: options.Db = options.DEFAULT_DB, json: options.Json = False
) -> None:
    """Delete a thread and its history, unless it is running."""
    from retoma.cli._database import Database

    with Database(db) as database:
        if not database.threads.events(thread):  # they may have been sent to one that does not exist
            database.find(thread)
        database.saver.delete_thread(thread)
    output.result({"deleted": [thread]}, lambda: output.out(f"Deleted thread {thread}."))
