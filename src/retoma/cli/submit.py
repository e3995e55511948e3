"""`retoma submit`."""

from typing import Annotated

import typer

from retoma.cli import _fleet as fleet
from retoma.cli import _options as options


def submit(
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="The graph, as its workers were given it, or its name.")
    ],
    input: options.Input = "{}",
    thread: options.Thread = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop an unfinished thread's pending work, and take this input.")
    ] = False,
    wait: fleet.Wait = False,
    key: fleet.Key = None,
    temporal: fleet.Address = fleet.DEFAULT_ADDRESS,
    namespace: fleet.Namespace = "default",
    task_queue: fleet.Queue = None,
    tls: fleet.Tls = False,
    tls_ca: fleet.TlsCa = None,
    tls_cert: fleet.TlsCert = None,
    tls_key: fleet.TlsKey = None,
    api_key: fleet.ApiKey = None,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    max_steps: options.MaxSteps = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Have a worker run a graph on a thread.

    The graph's code is not needed here. Repeating a submission to the same thread starts nothing new.
    """
    from retoma._runs.request import WorkRequest
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id

    server = fleet.Temporal(temporal, namespace, task_queue, tls, tls_ca, tls_cert, tls_key, api_key)
    request = WorkRequest(
        thread or new_thread_id(),
        options.read_input(input),
        fleet.graph_name(target),
        task_queue,
        key,
        limits=options.limits(max_model_calls, max_tokens, max_usd, max_seconds, max_steps),
        restart=restart,
    )
    with Database(db, create=True) as database:
        return fleet.dispatch(server, database, request, wait=wait)
