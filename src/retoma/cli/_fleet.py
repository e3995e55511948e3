"""What the commands of a fleet share: Temporal's options, graphs' names, and following a submission."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma.cli import _output as output
from retoma.cli._errors import Code, UsageError

if TYPE_CHECKING:
    from retoma._loading import Entry
    from retoma._runs.crons.firing import Timetable
    from retoma._runs.outcomes import EndedRun
    from retoma._runs.remote import RemoteDispatcher
    from retoma._runs.request import WorkRequest
    from retoma._threads.views import ThreadView
    from retoma.cli._database import Database
    from retoma.temporal._connection import Connection

DEFAULT_ADDRESS = "localhost:7233"


def _option(flag: str, metavar: str | None, text: str, envvar: str | None = None) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, envvar=envvar, rich_help_panel="Temporal")


Address = Annotated[str, _option("--temporal", "ADDRESS", "Temporal's HOST:PORT.", "TEMPORAL_ADDRESS")]
OptionalAddress = Annotated[
    str | None, _option("--temporal", "ADDRESS", "Have a worker run it, through Temporal at HOST:PORT.")
]
Namespace = Annotated[str, _option("--namespace", "NAME", "Temporal's namespace.", "TEMPORAL_NAMESPACE")]
Queue = Annotated[
    str | None, _option("--task-queue", "NAME", "Which workers: retoma by default.", "RETOMA_TASK_QUEUE")
]
Tls = Annotated[bool, _option("--tls", None, "Use TLS. An API key or a certificate implies it.")]
TlsCa = Annotated[Path | None, _option("--tls-ca", "FILE", "The authority that signed the server.")]
TlsCert = Annotated[Path | None, _option("--tls-cert", "FILE", "This client's certificate.")]
TlsKey = Annotated[Path | None, _option("--tls-key", "FILE", "The private key of --tls-cert.")]
ApiKey = Annotated[
    str | None, _option("--api-key", "KEY", "Prefer the variable, which ps cannot show.", "TEMPORAL_API_KEY")
]
Wait = Annotated[bool, _option("--wait", None, "Wait for the run to end or pause, and print its outcome.")]
Key = Annotated[
    str | None, _option("--key", "TEXT", "Submissions with the same key are one. By default, the input.")
]


@dataclass(frozen=True, repr=False)
class Temporal:
    address: str
    namespace: str
    queue: str | None
    tls: bool
    ca: Path | None
    cert: Path | None
    private_key: Path | None
    api_key: str | None

    def connection(self) -> Connection:
        from retoma.temporal._errors import require_sdk

        require_sdk()
        from retoma.temporal._connection import Connection

        return Connection(self.address, self.namespace, self._tls(), self.api_key)

    def dispatcher(self, database: Database) -> RemoteDispatcher:
        from retoma._runs.remote import RemoteDispatcher

        return RemoteDispatcher(database.saver, self.connection())

    def timetable(self, names: dict[str, str]) -> Timetable:
        connection = self.connection()
        from retoma.temporal._timetable import TemporalTimetable  # only now is the SDK known to be there

        return TemporalTimetable(connection, self.queue, names)

    def _tls(self) -> Any:
        from temporalio.service import TLSConfig

        if bool(self.cert) != bool(self.private_key):
            raise UsageError("Give --tls-cert and --tls-key together.")
        if not (self.ca or self.cert):
            return self.tls or None
        ca, cert, key = (
            path.read_bytes() if path else None for path in (self.ca, self.cert, self.private_key)
        )
        return TLSConfig(server_root_ca_cert=ca, client_cert=cert, client_private_key=key)

    def words(self) -> list[str]:
        """The options that lead back to this server, to print. They leave out the API key."""
        files = {"--tls-ca": self.ca, "--tls-cert": self.cert, "--tls-key": self.private_key}
        given = {"--temporal": self.address, "--namespace": self.namespace != "default" and self.namespace}
        words = [word for flag, value in {**given, **files}.items() if value for word in (flag, str(value))]
        return [*words, "--tls"] if self.tls else words


def graph_name(target: str) -> str:
    """`flow:agent` for `app/flow.py:agent` and for `app.flow:agent`. Nothing is imported."""
    from retoma._loading.project import Project, split
    from retoma._runs.graphs import check_name

    path, key = split(target)
    if path:
        return re.sub(r"[^\w.-]", "_", Project(path).choose(key))
    where, _, name = target.rpartition(":")
    module = Path(where).stem if where.lower().endswith(".py") else Path(where).name.rpartition(".")[2]
    try:
        check_name(name := f"{module}:{name}" if module else name)
    except ValueError:
        raise UsageError(f"A graph is named as in agent.py:graph, or just graph, not {target!r}.") from None
    return name


def graph_names(arguments: list[str]) -> dict[str, Entry]:
    """The graphs, by the names that a fleet knows them by. A graph's first name is the one to submit to.

    Runs reach a worker by the variable's name, so no two may share one. A project's graph also goes by its
    key, and by that alone if its variable does not tell it apart.
    """
    from retoma import _loading
    from retoma._runs.graphs import variable_of

    entries = {entry.given: entry for argument in arguments for entry in _loading.each(argument)}.values()
    uses = Counter(variable_of(graph_name(entry.target)) for entry in entries)
    names: dict[str, Entry] = {}
    for entry in entries:
        by_code, by_key = graph_name(entry.target), graph_name(entry.given)
        own = [by_code] if uses[variable_of(by_code)] == 1 else []
        if by_key not in own and by_key not in map(variable_of, own):
            own.append(by_key)
        for name in own:
            if (variable := variable_of(name)) in map(variable_of, names):
                raise UsageError(
                    f"Two targets are named {variable!r}. Workers know a graph by that name, so rename one."
                )
            names[name] = entry
    return names


def dispatch(temporal: Temporal, database: Database, request: WorkRequest, *, wait: bool) -> int:
    """Submit, say so, and with `wait` print the outcome. Returns the exit code."""
    from retoma._io.drivers import run

    dispatcher, thread = temporal.dispatcher(database), request.thread_id
    job, route, repeated = run(dispatcher.submit(request))
    if repeated:
        output.note(
            "Thread ", (thread, "bold"), " has had this submission already, so nothing new was started."
        )
        if request.fresh and not route:
            output.note("To run the same input again, give it a --key of its own.")
    else:
        output.note("Submitted thread ", (thread, "bold"))
    if route and run(dispatcher.lacks_workers(route)):
        graph, queue = route
        output.warn(f"No worker on the task queue {queue!r} has the graph {graph!r}. The run waits for one.")
    if not wait:
        output.result(
            {"thread": thread, "status": "submitted", "repeated": repeated}, lambda: output.out(thread)
        )
        output.hint("To look at it", database.command("show", thread))
        return Code.DONE
    try:
        ended = run(dispatcher.wait(job))
    except KeyboardInterrupt:
        output.hint("The run goes on. To stop it", database.command("cancel", thread, *temporal.words()))
        raise
    return _say_outcome(temporal, database, ended)


def _say_outcome(temporal: Temporal, database: Database, ended: EndedRun) -> int:
    from retoma._threads.status import Status
    from retoma.cli._display import Display
    from retoma.cli._ending import Ending

    report = database.report(ended.id, until=ended.seq)
    ending = Ending(_OnFleet(database, temporal), ended.id, None, Display())  # type: ignore[arg-type]
    if ended.cancelled:
        output.note("The run was cancelled.")
        return ending._say(report, ended.output(), None, Code.FAILED)
    if ended.error:
        code = Code.USAGE if ended.status == Status.PAUSED else Code.FAILED
        return ending._say(report, ended.output(), ended.error, code)
    return ending.as_it_stands(report, ended.output())


@dataclass
class _OnFleet:
    """Stands in for the database where commands are suggested, so that they go to the fleet too."""

    database: Database
    temporal: Temporal

    def send_command(self, thread: ThreadView, event: str) -> str:
        return self.database.send_command(thread, event)

    def resume_command(self, thread: ThreadView, *options: str) -> str:
        return self.database.command("resume", thread.id, *self.temporal.words(), *options)
