"""`retoma resume`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma.cli import _fleet as fleet
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._errors import UsageError
from retoma.types import Command

if TYPE_CHECKING:
    from retoma._threads.report import Report
    from retoma.cli._database import Database


def resume(
    thread: options.ThreadArgument,
    answer: Annotated[
        str | None, typer.Option("--answer", metavar="JSON|@FILE", help="The answer to its open question.")
    ] = None,
    question: Annotated[
        str | None,
        typer.Option(
            "--question", metavar="ID", help="Which question is answered: its id, or how that starts."
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Take back the answer that a node failed on, and ask again.")
    ] = False,
    if_revision: Annotated[
        str | None,
        typer.Option(
            "--if-revision",
            metavar="REVISION",
            help="Refuse if the thread has moved on since `show` gave this.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(
            "--target", metavar="TARGET", help="The graph. By default, the one that `run` recorded."
        ),
    ] = None,
    context: options.Context = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would be reused and run, and run nothing.")
    ] = False,
    durability: options.Durability = options.Durable.SYNC,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    max_steps: options.MaxSteps = None,
    temporal: fleet.OptionalAddress = None,
    wait: fleet.Wait = False,
    key: fleet.Key = None,
    namespace: fleet.Namespace = "default",
    task_queue: fleet.Queue = None,
    tls: fleet.Tls = False,
    tls_ca: fleet.TlsCa = None,
    tls_cert: fleet.TlsCert = None,
    tls_key: fleet.TlsKey = None,
    api_key: fleet.ApiKey = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Continue a thread, reusing all its finished work."""
    from retoma import _loading
    from retoma._threads.status import Status
    from retoma.cli._database import Database
    from retoma.cli._display import display_for
    from retoma.cli._ending import Ending
    from retoma.cli._running import check_idle, run_thread
    from retoma.graph._inside import at_revision

    limits = options.limits(max_model_calls, max_tokens, max_usd, max_seconds, max_steps)
    _check_fleet_options(temporal, durability, context, wait or key is not None)
    shared = options.read_context(context)
    with Database(db) as database:
        database.remind_of_context(context)
        report = database.report(thread)
        if again:
            report, if_revision = _reopened(database, report, if_revision, answer, dry_run), None
        answers = _answers(database, report, answer, question)
        # With no answer, this command does not run a thread that can only ask its questions again.
        is_stuck = report.needs_answer and not database.threads.can_go_on(report)
        if dry_run:
            _show_cut(report, answers, is_stuck)
            return 0
        input = None if answer is None else Command[Any](resume=answers)
        if temporal is not None:
            from retoma._runs.request import WorkRequest

            server = fleet.Temporal(temporal, namespace, task_queue, tls, tls_ca, tls_cert, tls_key, api_key)
            graph = target and fleet.graph_name(target)
            request = WorkRequest(
                thread, input, graph, task_queue, key, limits=limits, if_revision=if_revision
            )
            return fleet.dispatch(server, database, request, wait=wait)
        check_idle(database, report)
        report.check_revision(if_revision, input)
        if answer is None and (is_stuck or report.status == Status.DONE):
            ending = Ending(database, thread, report, display_for(report.target))
            return ending.as_it_stands(report, report.output(plain=True))
        chosen = _loading.absolute(target) if target else _recorded_target(database, report)
        output.note(f"Loading {chosen}")
        return run_thread(
            at_revision(_loading.load(chosen), if_revision, input),
            input,
            database,
            thread,
            target=chosen,
            limits=limits,
            durability=durability.value,
            context=shared,
            display=display_for(chosen),
        )


def _reopened(
    database: Database, report: Report, seen: str | None, answer: str | None, dry_run: bool
) -> Report:
    if dry_run:
        raise UsageError("--again changes the thread, so it takes no --dry-run.")
    if answer is not None:
        options.read_json(answer, "--answer")  # for its error, before the old answer is gone
    database.threads.reopen(report.id, seen or report.revision)
    return database.report(report.id)


def _check_fleet_options(
    temporal: str | None, durability: options.Durable, context: str | None, needs_fleet: bool
) -> None:
    if temporal is None and needs_fleet:
        raise UsageError("--wait and --key need --temporal ADDRESS.")
    if temporal is not None and durability != options.Durable.SYNC:
        raise UsageError("A worker commits each step before the next, so --temporal takes no --durability.")
    if temporal is not None and context is not None:
        raise UsageError("--temporal takes no --context. Give workers their settings in their environment.")


def _recorded_target(database: Database, report: Report) -> str:
    if (target := report.target) and database.is_local:
        return target
    why = "is in a shared database" if target else "was not started by `retoma run`"
    raise UsageError(
        f"Thread {report.id!r} {why}, so name its graph with --target.",
        ("To continue", database.resume_command(report)),
    )


def _answers(database: Database, report: Report, text: str | None, question: str | None) -> dict[str, Any]:
    """The answer by its question's id, so that it cannot reach one that was asked since."""
    if text is None:
        if question is not None:
            raise UsageError("--question needs an --answer.")
        return {}
    thread, answer = report.id, options.read_json(text, "--answer")
    waiting = [asked["id"] for asked in report.questions_for_people()]
    taken = report.answered()
    if question is not None or isinstance(answer, dict) or report.went_unanswered:
        # It may be for one that has timed out. The run then refuses it, and says what was decided.
        taken = list(dict.fromkeys([*report.timed_out(), *taken]))
    if not waiting and not taken:
        raise UsageError(
            f"Thread {thread!r} has no open question (it is {report.status}), so the answer was not used.",
            next(iter(words.ways_on(database, report)), None),
        )
    if question is None and isinstance(answer, dict) and answer.keys() & {*waiting, *taken}:
        return answer
    # Giving an answer again is how the same command goes on after a crash. The run refuses another one.
    candidates = (waiting or taken[-1:]) if question is None else waiting + taken
    fitting = [id for id in candidates if id.startswith(question or "")]
    if len(fitting) != 1:
        problem = f"{len(fitting)} open questions" if fitting else f"no open question {question!r}"
        raise UsageError(
            f"Thread {thread!r} has {problem}. Say which one is answered with --question ID.",
            ("To see them", database.command("show", thread)),
        )
    return {fitting[0]: answer}


def _show_cut(report: Report, answers: dict[str, Any], is_stuck: bool) -> None:
    cut = report.cut(answered=answers if answers or is_stuck else None)
    questions = [question for question in report.questions() if question["id"] not in answers]

    def render() -> None:
        output.out(f"Thread {report.id} is ", words.status(report.status), ". A resume would:")
        words.print_cut(cut)
        words.print_questions(questions)

    facts = {"thread": report.id, "status": report.status, "target": report.target}
    counts = {
        "reused": sum(cut["reuse"].values()),
        "to_run": sum([*cut["run"].values(), *cut["route"].values()]),
    }
    output.result({**facts, **counts, "next": report.next(), "cut": cut, "questions": questions}, render)
