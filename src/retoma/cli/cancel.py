"""`retoma cancel`."""

from retoma.cli import _fleet as fleet
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import CommandError


def cancel(
    thread: options.ThreadArgument,
    temporal: fleet.Address = fleet.DEFAULT_ADDRESS,
    namespace: fleet.Namespace = "default",
    tls: fleet.Tls = False,
    tls_ca: fleet.TlsCa = None,
    tls_cert: fleet.TlsCert = None,
    tls_key: fleet.TlsKey = None,
    api_key: fleet.ApiKey = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Stop a submitted run once its tasks in flight finish, or a wait for a time or an event.

    The thread can be resumed.
    """
    from retoma._io.drivers import run
    from retoma._threads.status import Status
    from retoma.cli._database import Database

    server = fleet.Temporal(temporal, namespace, None, tls, tls_ca, tls_cert, tls_key, api_key)
    with Database(db) as database:
        is_running = database.find(thread).status == Status.RUNNING
        dispatcher = server.dispatcher(database)
        job = run(dispatcher.find(thread))
        if is_running:
            if job is None and database.find(thread).status == Status.RUNNING:
                raise CommandError(f"Thread {thread!r} is not running on a worker. Send its process SIGTERM.")
            output.note("Waiting for the tasks in flight to finish.")
        cancelled = run(dispatcher.cancel(job, None) if job else dispatcher.end_wait(thread))
        status = database.find(thread).status
        said = f"Cancelled thread {thread}." if cancelled else f"Nothing to cancel: {thread} is {status}."
        output.result({"thread": thread, "status": status, "cancelled": cancelled}, lambda: output.out(said))
        if cancelled:
            output.hint("To continue", database.command("resume", thread, *server.words()))
