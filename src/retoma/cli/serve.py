"""`retoma serve`."""

from __future__ import annotations

import os
import re
from contextlib import closing
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._common.reporting import install_hint
from retoma.cli import _fleet as fleet
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import CommandError, UsageError

if TYPE_CHECKING:
    import socket

    from retoma.server._safety import Safety
    from retoma.server._webhook import Webhooks

_LIBRARIES = ("cronsim", "fastapi", "uvicorn", "httpx", "prometheus_client")
_SHORTEST_TOKEN = 16


def _safety_option(flag: str, metavar: str, text: str, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Safety", **more)


def serve(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...", help="The graphs: file.py:name, module:name or a langgraph.json."
        ),
    ] = None,
    port: Annotated[
        int, typer.Option("--port", metavar="N", min=0, max=65535, help="0 takes a free one.")
    ] = 2024,
    db: options.Db = options.DEFAULT_DB,
    concurrency: Annotated[
        int, typer.Option("--concurrency", metavar="N", min=1, help="Runs at once. The others wait.")
    ] = 500,
    user_concurrency: Annotated[
        int | None,
        typer.Option("--user-concurrency", metavar="N", min=1, help="Runs at once of each user of `auth`."),
    ] = None,
    stream_ttl: Annotated[
        float,
        typer.Option(
            "--stream-ttl", metavar="SECONDS", min=0, help="How long a run's tokens can be replayed."
        ),
    ] = 3600,
    webhook: Annotated[
        str | None,
        typer.Option(
            "--webhook",
            metavar="URL",
            envvar="RETOMA_WEBHOOK",
            help="Told when a run waits or finishes, signed with RETOMA_WEBHOOK_SECRET.",
        ),
    ] = None,
    langgraph_defaults: Annotated[
        bool | None,
        typer.Option(
            "--langgraph-defaults/--no-langgraph-defaults",
            help="Queue new input, and mirror context and configurable. On for what imports langgraph.",
        ),
    ] = None,
    host: Annotated[
        str, _safety_option("--host", "ADDRESS", "Where to listen. Beyond loopback, set RETOMA_TOKEN.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, _safety_option("--allow-host", "NAME", "A name that clients reach the server by.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, _safety_option("--allow-origin", "URL", "A site whose pages may call the API.")
    ] = None,
    allow_webhook: Annotated[
        list[str] | None, _safety_option("--allow-webhook", "URL", "A run's webhook may be at or below this.")
    ] = None,
    max_body: Annotated[int, _safety_option("--max-body", "BYTES", "The largest request.", min=1)] = 10 << 20,
    temporal: fleet.OptionalAddress = None,
    namespace: fleet.Namespace = "default",
    task_queue: fleet.Queue = None,
    tls: fleet.Tls = False,
    tls_ca: fleet.TlsCa = None,
    tls_cert: fleet.TlsCert = None,
    tls_key: fleet.TlsKey = None,
    api_key: fleet.ApiKey = None,
) -> None:
    """Serve graphs over HTTP, with an inspector. With no graph, inspect the journal read-only.

    SIGTERM or Ctrl-C lets the tasks in flight finish. Their runs go on at the next start.
    """
    if missing := [name for name in _LIBRARIES if find_spec(name) is None]:
        raise CommandError(f"retoma serve needs {', '.join(missing)}. {install_hint('server')}")
    from retoma._runs.carrier import Workers
    from retoma.cli._database import Database
    from retoma.graph._inside import found_at
    from retoma.server import _graphs, _process, _project
    from retoma.server._context import Context
    from retoma.server._service import Service

    _show_log()
    graphs = _graphs.load(targets or [], langgraph_defaults)  # first: a langgraph.json may set the token
    protection = _project.load(targets or [])
    if user_concurrency and not protection.handlers:
        raise UsageError('--user-concurrency needs users, which the "auth" of a langgraph.json provides.')
    if protection.http.disable_webhooks and allow_webhook:
        raise UsageError('--allow-webhook contradicts "http.disable_webhooks" in langgraph.json.')
    safety = _safety(host, allow_host or [], allow_origin or [], max_body, bool(protection.handlers))
    if "*" in protection.http.cors.allow_origins and not (safety.token or protection.handlers):
        output.note('warning: "http.cors" lets any site use this server, which has no token and no "auth".')
    hooks = _webhooks(webhook, allow_webhook or [])
    if not graphs and (temporal or webhook or allow_webhook):
        raise UsageError("With no graph the server is read-only, so --temporal and --webhook have no use.")
    with _listen(host, port) as listener, Database(db, create=bool(graphs)) as database:
        if not database.exists:
            raise UsageError(
                f"There is no journal at {database.name} to inspect. Name one with --db, or name a graph to "
                "serve, as in agent.py:graph or langgraph.json."
            )
        workers = timetable = None
        if temporal:
            remote = fleet.Temporal(temporal, namespace, task_queue, tls, tls_ca, tls_cert, tls_key, api_key)
            known = fleet.graph_names(targets or [])
            names = {entry.name: name for name, entry in reversed(known.items())}  # the first name wins
            workers = Workers(remote.dispatcher(database), task_queue, names)
            timetable = remote.timetable(names)
        for name, served in graphs.items():
            graph = found_at(database.bind(served.graph, served.target), served.recorded)
            graphs[name] = served._replace(graph=graph)
        store = database.store_to_serve(served.graph for served in graphs.values())
        context = Context(database.saver, graphs, database.name, store=store)
        service = Service(
            context,
            concurrency=concurrency,
            user_concurrency=user_concurrency,
            handlers=protection.handlers,
            stream_ttl=stream_ttl,
            workers=workers,
            webhooks=hooks,
            timetable=timetable,
        )
        with closing(service):
            output.note(f"Serving {', '.join(graphs) or 'a read-only inspector'} on {database.name}")
            _process.serve(service, safety, protection, listener, output.note)


def _show_log() -> None:
    """Through `output`, since a message may quote a user's text."""
    import logging

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            output.note(self.format(record), multiline=bool(record.exc_info))

    logger = logging.getLogger("retoma.server")
    logger.addHandler(Notes(logging.WARNING))
    logger.propagate = False


def _safety(
    host: str, hosts: list[str], origins: list[str], max_body: int, has_users: bool = False
) -> Safety:
    from retoma.server._safety import Safety, is_loopback

    token = os.environ.get("RETOMA_TOKEN") or None
    if token is None and not has_users and not all(map(is_loopback, [host, *hosts])):
        raise UsageError(
            "Other machines could reach this server, so it needs a token. "
            f"Set RETOMA_TOKEN to {_SHORTEST_TOKEN} or more random characters."
        )
    if token and (
        len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()) or " " in token
    ):
        raise UsageError(f"RETOMA_TOKEN needs {_SHORTEST_TOKEN} or more ASCII characters, with no space.")
    for name in hosts:
        if any(sign in name for sign in "*:/"):
            raise UsageError(
                f"--allow-host takes one name with no port, such as agents.example, not {name!r}."
            )
    origins = [origin.lower().removesuffix("/") for origin in origins]
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z0-9+.-]*://([\w.-]+|\[[0-9a-f:.]+\])(:\d+)?", origin):
            raise UsageError(f"--allow-origin takes one site, such as http://localhost:3000, not {origin!r}.")
    return Safety(token, tuple(name.lower() for name in [host, *hosts]), tuple(origins), max_body)


def _webhooks(url: str | None, allowed: list[str]) -> Webhooks:
    from retoma.server._webhook import Webhooks

    try:
        return Webhooks.of(url, allowed, os.environ.get("RETOMA_WEBHOOK_SECRET", ""))
    except ValueError as error:
        raise UsageError(str(error)) from None


def _listen(host: str, port: int) -> socket.socket:
    from retoma.server._process import listen

    try:
        return listen(host, port)
    except OSError as error:
        why = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise CommandError(
            f"Cannot listen on {host}, port {port}: {why}. Choose another --port or --host."
        ) from None
