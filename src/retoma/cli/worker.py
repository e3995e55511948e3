"""`retoma worker`."""

from __future__ import annotations

import os
import signal
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated

import typer

from retoma.cli import _fleet as fleet
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import Code

if TYPE_CHECKING:
    from retoma.temporal._worker import FleetWorker


def worker(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TARGET...", help="The graphs: file.py:name, module:name or a langgraph.json."
        ),
    ],
    concurrency: Annotated[
        int,
        typer.Option("--concurrency", metavar="N", min=1, max=10_000, help="Runs at once, of each graph."),
    ] = 50,
    temporal: fleet.Address = fleet.DEFAULT_ADDRESS,
    namespace: fleet.Namespace = "default",
    task_queue: fleet.Queue = None,
    tls: fleet.Tls = False,
    tls_ca: fleet.TlsCa = None,
    tls_cert: fleet.TlsCert = None,
    tls_key: fleet.TlsKey = None,
    api_key: fleet.ApiKey = None,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Run what is submitted to these graphs, and to no others.

    SIGTERM or Ctrl-C lets the tasks in flight finish, and hands their runs to other workers.
    """
    import asyncio

    from retoma import _loading
    from retoma._runs.graphs import DEFAULT_TASK_QUEUE
    from retoma.cli._database import Database

    server = fleet.Temporal(temporal, namespace, task_queue, tls, tls_ca, tls_cert, tls_key, api_key)
    names, queue = fleet.graph_names(targets), task_queue or DEFAULT_TASK_QUEUE
    load = cache(partial(_loading.load, per_run=True))
    loaded = {name: (load(entry.given), entry.target) for name, entry in names.items()}
    with Database(db, create=True) as database:
        connection = server.connection()
        from retoma.temporal._worker import FleetWorker  # only now is the SDK known to be there

        _set_up_logging()
        graphs = {name: database.bind(graph, target) for name, (graph, target) in loaded.items()}
        database.check_keys()
        working = FleetWorker(graphs, database.saver, connection, queue=queue, concurrency=concurrency)
        asyncio.run(_work(working, f"Serving {', '.join(graphs)} on the task queue {queue!r} at {temporal}."))
    output.note("Drained.")


def _set_up_logging() -> None:
    import logging

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")  # unless a target has done it
    logging.getLogger("retoma.temporal").setLevel(logging.INFO)
    # The SDK prints a traceback for each busy lease, and the worker says in a line what matters.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)


async def _work(working: FleetWorker, greeting: str) -> None:
    import asyncio

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int) -> None:
        if stop.is_set():  # as after a kill, the runs move to other workers
            os._exit(Code.TERMINATED if number == signal.SIGTERM else Code.INTERRUPTED)
        stop.set()
        output.note("Stopping when the tasks in flight have finished. Send the signal again to stop now.")

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(on_signal, number))
    await working.run(stop, lambda: output.note(greeting))
