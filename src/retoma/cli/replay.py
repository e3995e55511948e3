"""`retoma replay`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import Code, UsageError
from retoma.errors import CorruptJournalError, ResumeError

if TYPE_CHECKING:
    from retoma.cli._database import Database
    from retoma.diagnostics import ReplayReport

_THREADS_NAMED = 5
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def replay(
    target: options.Target,
    threads: Annotated[
        list[str] | None, typer.Argument(metavar="[THREAD]...", help="By default, the unfinished threads.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="The finished threads too.")] = False,
    context: options.Context = None,
    allow_network: Annotated[
        bool, typer.Option("--allow-network", help="Let the code outside effects use the network.")
    ] = False,
    enter_paused: Annotated[
        bool,
        typer.Option("--enter-paused", help="Run a tool or task that a thread is paused in, up to there."),
    ] = False,
    strict: Annotated[
        bool, typer.Option("--strict", help="Also exit with 1 if anything was left out.")
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Try new code on recorded threads, and show where it would go another way.

    Effects, model calls, tool calls, answers, sleeps and events come from the journal, and nothing is written
    to it or to the store. Code outside effects does run, with the network blocked. Exits with 1 on a finding.
    """
    from retoma import _loading
    from retoma.cli._database import Database

    if threads and everything:
        raise UsageError("Name some threads, or give --all, but not both.")
    settings = {
        "context": options.read_context(context),
        "allow_network": allow_network,
        "enter_paused": enter_paused,
    }
    graph = _loading.load(target)
    with Database(db) as database:
        if not database.exists:  # a gate that looks in the wrong place must not pass
            raise UsageError(f"There is no journal at {database.name}. Name it with --db or RETOMA_DB.")
        app = database.bind(graph, target)
        chosen = [database.find(thread).id for thread in dict.fromkeys(threads or ())]
        others: list[str] = []
        if not threads:
            chosen, others = _choose(database, app, target, everything)
        if chosen:
            network = "allowed" if allow_network else "blocked"
            called = "No effect is called" + (
                ", but for those that a thread is paused in" if enter_paused else ""
            )
            output.note(f"{called}. Code outside effects does run, with the network {network}.")
        reports = [_replay_one(app, database, thread, settings) for thread in _with_progress(chosen)]

    groups = _grouped(reports)
    each = [{"thread": report.thread_id, "ok": report.ok, **_details(report)} for report in reports]
    is_complete = not others and all(report.complete for report in reports)
    ok = not groups and (is_complete or not strict)
    document = {"ok": ok, "complete": is_complete, "findings": groups, "threads": each, "passed_over": others}
    output.result(document, lambda: _show(reports, groups))
    if others:
        output.note(f"Passed over as another graph's: {_named(others)}. To replay one, name it.")
    elif not (chosen or everything):
        output.note(f"No thread in {database.name} is unfinished. To replay finished ones, add --all.")
    return Code.DONE if ok else Code.FAILED


def _choose(database: "Database", app: Any, target: str, everything: bool) -> tuple[list[str], list[str]]:
    """The threads to replay, and those that are passed over as another graph's."""
    from retoma import _loading
    from retoma.diagnostics._replay.choosing import is_anothers

    (entry,) = _loading.each(target)
    other_graphs = entry.project.graphs.keys() - {entry.name} if entry.project else ()
    own: list[str] = []
    others: list[str] = []
    for listed in database.threads.each():
        if everything or listed.status != Status.DONE:
            try:
                is_own = not is_anothers(app, database.threads.read(listed), other_graphs)
            except CorruptJournalError:  # its replay will say so
                is_own = True
            (own if is_own else others).append(listed.id)
    return own, others


def _replay_one(app: Any, database: "Database", thread: str, settings: dict[str, Any]) -> "ReplayReport":
    """One thread that cannot be read must not hide the findings of the others."""
    from retoma.diagnostics import ReplayFinding, ReplayReport, replay

    try:
        return replay(app, database.saver, thread, **settings)
    except CorruptJournalError as error:
        return ReplayReport(thread, (ReplayFinding("journal-damaged", "__start__", str(error), ""),), 0)
    except ResumeError:
        if database.threads.find(thread):
            raise
        return ReplayReport(thread, (), 0, ("It was deleted before its turn.",))


def _with_progress(threads: Sequence[str]) -> Iterator[str]:
    console = output.console(stderr=True)
    if console.is_interactive:
        from rich.progress import track

        yield from track(threads, "Replaying", console=console, transient=True)
        return
    every = max(1, len(threads) // 20)  # a log gets some twenty lines
    for number, thread in enumerate(threads):
        if number % every == 0:
            output.note(f"Replaying {number + 1:,} of {len(threads):,}: {thread}")
        yield thread


def _details(report: "ReplayReport") -> dict[str, Any]:
    return {"steps": report.steps, "findings": list(map(asdict, report.findings)), "notes": report.notes}


def _grouped(reports: Iterable["ReplayReport"]) -> list[dict[str, Any]]:
    """The commonest first. Each has the diff of its first thread, since each thread has its own values."""
    groups: dict[tuple[str, ...], dict[str, Any]] = {}
    for report in reports:
        for found in report.findings:
            group = groups.setdefault(
                (found.code, found.node, found.message), {**asdict(found), "threads": []}
            )
            group["threads"].append(report.thread_id)
    return sorted(groups.values(), key=lambda group: -len(group["threads"]))


def _show(reports: Sequence["ReplayReport"], groups: Sequence[dict[str, Any]]) -> None:
    for group in groups:
        output.out(
            (group["code"], "bold red"), " in ", (group["node"], "bold"), f", {_named(group['threads'])}"
        )
        output.out("  ", group["message"])
        for line in group["diff"].splitlines():
            output.out("    ", (line, _DIFF_STYLES.get(line[:1], "")))
        if group["fix"]:
            output.out(("  Fix: ", "cyan"), group["fix"])
        output.out()
    notes: dict[str, list[str]] = {}
    for report in reports:
        for note in report.notes:
            notes.setdefault(note, []).append(report.thread_id)
    for note, threads in notes.items():
        output.out(("note: ", "bold yellow"), f"{note} ({_named(threads)})")
    differing = sum(not report.ok for report in reports)
    steps = output.count(sum(report.steps for report in reports), "step")
    verdict = f"{output.count(len(groups), 'finding')}, in {output.count(differing, 'thread')}."
    output.out(
        f"Replayed {steps} of {output.count(len(reports), 'thread')}. ",
        verdict if groups else ("No findings.", "yellow" if notes else "green"),
    )
    if partial := [report.thread_id for report in reports if not report.complete]:
        advice = "--enter-paused runs a tool or task that one is paused in, and --strict fails on any note."
        output.out((f"Not replayed in full, {_named(partial)}.", "bold yellow"), f" {advice}")


def _named(threads: Sequence[str]) -> str:
    more = f" and {len(threads) - _THREADS_NAMED:,} more" if len(threads) > _THREADS_NAMED else ""
    return f"{output.count(len(threads), 'thread')}: {', '.join(threads[:_THREADS_NAMED])}{more}"
