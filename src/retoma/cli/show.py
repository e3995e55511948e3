"""`retoma show`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words

if TYPE_CHECKING:
    from retoma._threads.views import ThreadView

_Data = Mapping[str, Any]
_ROWS = 20
_VALUE_WIDTH = 300


def show(
    thread: options.ThreadArgument,
    checkpoint: options.Checkpoint = None,
    step: options.Step = None,
    full: Annotated[bool, typer.Option("--full", help="Shorten nothing, and add the traceback.")] = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Show a thread: its state, warnings, attempts, effects, spending, and what it waits for.

    With --checkpoint or --step, show the state as it was there.
    """
    from retoma.cli._database import Database

    with Database(db) as database:
        events = database.threads.events(thread)
        if events and database.threads.find(thread) is None:
            output.note(f"There is no thread {thread!r} yet, but events are kept for it.")
            output.result(
                {"thread": thread, "status": None, "events": events}, lambda: _print_events(events, full)
            )
            return
        if made := database.checkpoint(thread, checkpoint, step):
            past = {"thread": thread, **made.entry(), "values": made.values(plain=True)}
            output.result(past, lambda: _print_checkpoint(past, full))
            return
        found = database.report(thread)
        data = {**found.everything(), "events": events}
        output.result(data, lambda: _print_thread(found, data, full))
        for hint in words.ways_on(database, found):
            output.hint(*hint)


def _heading(title: str) -> None:
    output.out()
    output.out((title, "bold"))


def _print_facts(facts: Mapping[str, output.Part | None]) -> None:
    output.table((), [((name, "dim"), value) for name, value in facts.items() if value])


def _where(data: _Data) -> dict[str, output.Part | None]:
    return {
        "Checkpoint": data["checkpoint"] and f"{data['checkpoint']} (step {data['step']})",
        "Version": str(data["version"]),
        "Next": words.nodes(data["next"]),
    }


def _print_checkpoint(data: _Data, full: bool) -> None:
    _print_facts({"Thread": data["thread"], "Time": words.moment(data["time"]), **_where(data)})
    _print_values(data["values"], full)


def _print_thread(thread: ThreadView, data: _Data, full: bool) -> None:
    _print_facts(
        {
            "Thread": data["thread"],
            "Status": words.status(data["status"]),
            "Updated": words.moment(data["updated"]),
            "Target": data["target"],
            **_where(data),
            "Error": data["error"] and words.error(data["error"]),
        }
    )
    if full and data["error"]:
        _heading("Traceback")
        output.out(data["error"]["traceback"].rstrip(), multiline=True)
    _print_values(data["values"], full)
    _print_warnings(data["warnings"], full)
    _print_attempts(data["attempts"], full)
    _print_effects(data["effects"], full)
    _print_spending(data["spent"], data["spent_in_all"], data["budget"] or {})
    _print_events(data["events"], full)
    if data["status"] not in (Status.DONE, Status.SLEEPING, *words.BUSY):
        _heading("A resume would")
        words.print_cut(data["cut"])
    is_queued = data["status"] == Status.QUEUED  # an answer may be on its way
    if (data["questions"] or data["waits"]) and not is_queued:
        output.out()
        words.print_waiting(thread)


def _print_values(values: Any, full: bool) -> None:
    _heading("State")
    pairs = values.items() if isinstance(values, dict) and values else [("", values)]
    output.table((), [((key, "cyan"), _value(value, full)) for key, value in pairs], indent="  ")


def _value(value: Any, full: bool) -> str:
    text = words.compact(value)
    return text if full else words.shortened(text, _VALUE_WIDTH)


def _note_left_out(number: int) -> None:
    if number:
        output.out((f"  ... and {number:,} more, which --full shows", "dim"))


def _print_warnings(warnings: Sequence[_Data], full: bool) -> None:
    if not warnings:
        return
    _heading("Warnings")
    shown = warnings if full else warnings[-_ROWS:]
    for warning in shown:
        output.out((f"  {words.moment(warning['time'])}  ", "dim"), warning["message"])
    _note_left_out(len(warnings) - len(shown))


def _print_attempts(attempts: Sequence[_Data], full: bool) -> None:
    if not attempts:
        return
    _heading("Attempts")
    shown = attempts if full else attempts[-_ROWS:]
    rows = [
        (
            words.moment(attempt["time"]),
            attempt["node"] + (f" > {attempt['effect']}" if attempt["effect"] else ""),
            str(attempt["attempt"]),
            words.status(attempt["outcome"]),
            attempt["kind"] or "",
            _error_of(attempt, full),
        )
        for attempt in shown
    ]
    output.table(("TIME", "NODE", "ATTEMPT", "OUTCOME", "KIND", "ERROR"), rows, indent="  ")
    _note_left_out(len(attempts) - len(shown))
    for kind, advice in dict.fromkeys((a["kind"], a["advice"]) for a in shown if a["advice"]):
        output.out((f"  {kind}: ", "dim"), advice)


def _error_of(attempt: _Data, full: bool) -> str:
    if not attempt["class"]:
        return ""
    text = words.error(attempt) if full else words.shortened(words.error(attempt), _VALUE_WIDTH)
    return text + (f" (retry at {words.moment(attempt['retry_at'])})" if attempt["retry_at"] else "")


def _print_effects(effects: Sequence[_Data], full: bool) -> None:
    if not effects:
        return
    _heading("Effects")
    first = 0 if full else len(effects) - _ROWS
    shown = [e for index, e in enumerate(effects) if index >= first or e["status"] == "in_doubt"]
    rows = [(e["name"], e["node"], words.status(e["status"]), str(e["calls"]), e["id"]) for e in shown]
    output.table(("EFFECT", "NODE", "STATUS", "CALLS", "IDEMPOTENCY KEY"), rows, indent="  ")
    _note_left_out(len(effects) - len(shown))


def _print_events(events: Sequence[_Data], full: bool) -> None:
    if not events:
        return
    _heading("Events that nobody has taken")
    shown = events if full else events[:_ROWS]
    rows = [(words.moment(e["sent"]), e["name"], e["key"] or "", _value(e["payload"], full)) for e in shown]
    output.table(("SENT", "NAME", "KEY", "PAYLOAD"), rows, indent="  ")
    _note_left_out(len(events) - len(shown))


def _print_spending(spent: _Data, in_all: _Data, budget: _Data) -> None:
    _heading("Spent")
    totals = [output.count(spent["steps"], "step"), f"{spent['seconds']:,.2f} s", words.spending(spent)]
    output.out("  " + ", ".join(filter(None, totals)))
    if words.spending(in_all) != words.spending(spent):
        output.out(("  with its earlier inputs: ", "dim"), words.spending(in_all))
    if limits := [f"{name}={limit:g}" for name, limit in budget.items() if limit is not None]:
        output.out(("  budget: ", "dim"), ", ".join(limits))
    rows = [
        (
            node,
            *(f"{used[name]:,}" for name in ("model_calls", "input_tokens", "output_tokens")),
            words.dollars(used["usd"]),
        )
        for node, used in spent["nodes"].items()
    ]
    if rows:
        output.table(("NODE", "MODEL CALLS", "TOKENS IN", "TOKENS OUT", "COST"), rows, indent="  ")
