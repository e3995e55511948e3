"""What the commands of a fleet share: Temporal's options, graphs' names, and following a submission."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma.cli import _output as output
from retoma.cli._errors import Code, UsageError

if TYPE_CHECKING:
    from retoma._runs.submitting import Order
    from retoma.cli._database import Database
    from retoma.temporal import Fleet, RunHandle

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

    def open(self, database: Database) -> Fleet:
        from retoma.temporal import Fleet

        return Fleet(
            self.address,
            database.saver,
            namespace=self.namespace,
            task_queue=self.queue,
            tls=self._tls(),
            api_key=self.api_key,
        )

    def _tls(self) -> Any:
        from retoma.temporal._errors import require_sdk

        require_sdk()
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
    from retoma._runs.submitting import check_name

    where, _, name = target.rpartition(":")
    module = Path(where).stem if where.lower().endswith(".py") else Path(where).name.rpartition(".")[2]
    try:
        check_name(name := f"{module}:{name}" if module else name)
    except ValueError:
        raise UsageError(f"A graph is named as in agent.py:graph, or just graph, not {target!r}.") from None
    return name


def graph_names(targets: list[str]) -> dict[str, str]:
    """By target. Runs reach a worker by the variable's name, so no two may share one."""
    from retoma._runs.submitting import variable_of

    names = {target: graph_name(target) for target in targets}
    variables = [variable_of(name) for name in names.values()]
    if twice := next((variable for variable in variables if variables.count(variable) > 1), None):
        raise UsageError(
            f"Two targets are named {twice!r}. Workers know a graph by that name, so rename one."
        )
    return names


def dispatch(temporal: Temporal, database: Database, order: Order, *, wait: bool) -> int:
    """Submit, say so, and with `wait` print the outcome. Returns the exit code."""
    from retoma._io.drivers import run

    handle = run(temporal.open(database)._submit(order))
    thread = (handle.thread_id, "bold")
    if handle.repeated:
        output.note("Thread ", thread, " has had this submission already, so nothing new was started.")
        if order.fresh and not handle._submission:
            output.note("To run the same input again, give it a --key of its own.")
    else:
        output.note("Submitted thread ", thread)
    if handle._submission and handle._lacks_workers():
        graph, queue = handle._submission.graph, handle._submission.queue
        output.warn(f"No worker on the task queue {queue!r} has the graph {graph!r}. The run waits for one.")
    if wait:
        return _follow(temporal, database, handle)
    document = {"thread": handle.thread_id, "status": "submitted", "repeated": handle.repeated}
    output.result(document, lambda: output.out(handle.thread_id))
    output.hint("To look at it", database.command("show", handle.thread_id))
    return Code.DONE


def _follow(temporal: Temporal, database: Database, handle: RunHandle) -> int:
    from retoma._io.drivers import run
    from retoma._runs.outcomes import output_of
    from retoma.cli._display import Display
    from retoma.cli._ending import Ending

    try:
        fold = run(handle._wait(None))
    except KeyboardInterrupt:
        output.hint(
            "The run goes on. To stop it", database.command("cancel", handle.thread_id, *temporal.words())
        )
        raise
    end = fold.end
    assert end is not None

    report = database.report(handle.thread_id, until=fold.seq)
    ending = Ending(_OnFleet(database, temporal), handle.thread_id, None, Display())  # type: ignore[arg-type]
    if end.verdict == "cancelled":
        output.note("The run was cancelled.")
        return ending._say(report, output_of(fold), None, Code.FAILED)
    if end.error:
        code = Code.USAGE if end.status == "paused" else Code.FAILED
        return ending._say(report, output_of(fold), end.error, code)
    return ending.as_it_stands(report, output_of(fold))


@dataclass
class _OnFleet:
    """Stands in for the database where commands are suggested, so that they go to the fleet too."""

    database: Database
    temporal: Temporal

    def resume_command(self, report: Any, *options: str) -> str:
        return self.database.command("resume", report.fold.thread_id, *self.temporal.words(), *options)
