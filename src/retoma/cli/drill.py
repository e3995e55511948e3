"""`retoma drill`."""

import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import Code, UsageError
from retoma.errors import InvalidUpdateError

if TYPE_CHECKING:
    from retoma.diagnostics import DrillReport


def drill(
    target: options.Target,
    input: options.Input = "{}",
    answer: Annotated[
        list[str] | None,
        typer.Option("--answer", metavar="JSON|@FILE", help="For the graph's next question. Repeat it."),
    ] = None,
    context: options.Context = None,
    samples: Annotated[int, typer.Option(min=1, metavar="N", help="The most stops to try.")] = 50,
    seed: Annotated[int, typer.Option(metavar="N", help="Chooses the stops, when there are more.")] = 0,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask before running the graph.")] = False,
    json: options.Json = False,
) -> int:
    """Find out what a crash would repeat, lose or change.

    Runs the graph once, and then resumes it from each boundary. These runs are real: calls to models and
    services are made again. Exits with 1 on a finding.
    """
    from retoma import _loading, diagnostics

    value = options.read_input(input)
    answers = [options.read_json(text, "--answer") for text in answer or ()]
    shared = options.read_context(context)
    graph = _loading.load(target)
    _get_consent(
        f"The drill really runs {target} up to {samples + 2} times, with every call that it makes.", yes
    )
    try:
        report = diagnostics.drill(graph, value, answers=answers, samples=samples, seed=seed, context=shared)
    except (InvalidUpdateError, TypeError, ValueError) as error:  # a node's own errors are findings
        raise UsageError(f"The graph refused the input or the context: {error}") from None
    output.result({"ok": report.ok, **asdict(report)}, lambda: _show(report))
    return Code.DONE if report.ok else Code.FAILED


def _get_consent(warning: str, given: bool) -> None:
    if not (given or sys.stdin.isatty()):
        raise UsageError(f"{warning} There is no terminal to ask on: add --yes to agree.")
    output.note(warning)
    if not given:
        typer.confirm("Go on?", abort=True, err=True)


def _show(report: "DrillReport") -> None:
    output.out(f"Stopped and resumed at {report.stops:,} of {report.boundaries:,} boundaries.")
    output.out()
    rows = [
        (
            name,
            *(f"{count:,}" for count in (node.tasks, node.reused, node.ran_again, node.effects_reused)),
            ", ".join(node.in_doubt) or "-",
            ("differs", "yellow") if node.state_differs else "same",
        )
        for name, node in report.nodes.items()
    ]
    output.table(("node", "tasks", "reused", "ran again", "effects reused", "in doubt", "final state"), rows)
    for note in report.notes:
        output.out()
        output.out(("note: ", "bold yellow"), note)
    for finding in report.findings:
        output.out()
        output.out((finding.code, "bold red"), " in ", (finding.node, "bold"))
        output.out("  ", finding.message)
        output.out(("  Fix: ", "cyan"), finding.fix)
    output.out()
    output.out(
        ("No findings.", "green") if report.ok else f"{output.count(len(report.findings), 'finding')}."
    )
