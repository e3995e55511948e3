"""The wording that commands share, from a thread's report to text."""

from __future__ import annotations

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from retoma._threads.status import Status
from retoma.cli import _output as output

if TYPE_CHECKING:
    from retoma._threads.report import Report
    from retoma._threads.views import ThreadView
    from retoma.cli._database import Database

_Data = Mapping[str, Any]
_STYLES: dict[str, str] = {
    **dict.fromkeys((Status.DONE, "finished"), "green"),
    **dict.fromkeys((Status.FAILED, Status.CRASHED, "rejected", "in_doubt"), "red"),
    **dict.fromkeys((Status.PAUSED, Status.STOPPED, "retry", "handled", "tool_error"), "yellow"),
    **dict.fromkeys((Status.RUNNING, Status.QUEUED, Status.SLEEPING), "cyan"),
}
BUSY = {Status.RUNNING: "is running in another process", Status.QUEUED: "is queued for a worker or a server"}
DOUBT = (
    "A call that was cut off may have happened. A resume makes it again with the same idempotency key, "
    'or asks first if it has on_doubt="ask".'
)
_PARTS_OF_CUT = {"reuse": "reuse", "run": "run", "route": "ask the routers of", "waiting": "leave waiting"}
_ANSWER_COMMANDS = 5
_WAITS_IN_FULL = 20
_WAITING = {
    "sleep": "sleeps",
    "backoff": "backs off",
    "question": "waits for an answer",
    "event": "waits for the event {}",
}
_SPENT_BUDGET = re.compile(r"The budget of (\w+)=")


def status(name: str, text: str | None = None) -> output.Part:
    return text or name.replace("_", " "), _STYLES.get(name, "")


def nodes(names: Iterable[str] | Mapping[str, int]) -> str:
    """`split, work (8 tasks)`."""
    return ", ".join(name if n == 1 else f"{name} ({n:,} tasks)" for name, n in Counter(names).items())


def moment(timestamp: str) -> str:
    """In local time."""
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text) - limit:,} more characters)"


def error(facts: _Data) -> str:
    """The runtime's own messages stand alone; others need their class."""
    name, message = facts["class"], str(facts["message"])
    return message if name.startswith("retoma.") else f"{name}: {message}".removesuffix(": ")


def dollars(amount: float) -> str:
    """With two significant digits at least, so that a small cost never shows as nothing."""
    places = max(4, 1 - math.floor(math.log10(amount))) if 0 < amount < 1 else 4
    return f"${amount:,.{places}f}"


def spending(spent: _Data) -> str:
    """What went to models, or nothing."""
    calls, tokens, usd = spent["model_calls"], spent["tokens"], spent["usd"]
    parts = (calls and output.count(calls, "model call"), tokens and output.count(tokens, "token"))
    return ", ".join(part for part in (*parts, usd and dollars(usd)) if part)


def effects(calls: Iterable[_Data]) -> str:
    """`charge in pay, fetch in crawl (3 calls)`."""
    counts = Counter(f"{call['name']} in {call['node']}" for call in calls)
    return ", ".join(name if n == 1 else f"{name} ({n:,} calls)" for name, n in counts.items())


def print_cut(cut: _Data) -> None:
    """What a resume would do."""
    rows = [
        (verb, output.count(sum(cut[part].values()), "task"), nodes(cut[part]))
        for part, verb in _PARTS_OF_CUT.items()
        if cut[part] or part in ("reuse", "run")
    ]
    rows += [
        (verb, output.count(len(cut[part]), "effect"), effects(cut[part]))
        for verb, part in (("reuse", "reuse_effects"), ("find in doubt", "in_doubt"))
        if cut[part]
    ]
    output.table((), [(verb, count, shortened(names, 300)) for verb, count, names in rows], indent="  ")
    if cut["in_doubt"]:
        output.out("  ", (DOUBT, "yellow"))


def print_questions(questions: Sequence[_Data]) -> None:
    for question in questions:
        value = question["value"]
        output.out((f"{question['node']} asks", "bold yellow"), (f" (question {question['id']})", "dim"), ":")
        text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
        output.out("  " + text.replace("\n", "\n  "), multiline=True)
        if question["response_schema"]:
            output.out(("  The answer must fit: ", "dim"), compact(question["response_schema"]))


def wait(one: _Data) -> str:
    """`pay waits for the event paid until 2026-01-05 10:00:00`."""
    doing = _WAITING[one["kind"]].format(one["event"])
    until = f" until {moment(one['until'])}" if one["until"] else ""
    return f"{one['node']} {doing}{until}" + (
        ", but as a fork it needs a resume" if one["needs_resume"] else ""
    )


def print_waiting(thread: ThreadView) -> None:
    """What a thread asks of people, and the times and events that it waits for."""
    print_questions(thread.questions_for_people())
    waits = thread.waits()
    for one in waits[:_WAITS_IN_FULL]:
        output.out((wait(one), "yellow"))
    if waits[_WAITS_IN_FULL:]:
        output.out((f"... and {len(waits) - _WAITS_IN_FULL:,} more waits", "dim"))


def ways_on(database: Database, report: Report) -> list[tuple[str, str]]:
    """The commands that continue a thread, each with its label."""
    if report.status in (Status.DONE, Status.SLEEPING, *BUSY):
        return []
    is_paused = report.status == Status.PAUSED
    questions = report.questions_for_people() if is_paused else []
    if is_paused and report.awaited and not questions:
        names = report.awaited[:_ANSWER_COMMANDS]
        sending = [(f"To send {name}", database.send_command(report, name)) for name in names]
        return [
            *sending,
            ("To continue then, unless a server or a worker does", database.resume_command(report)),
        ]
    if len(questions) == 1:
        return [("To answer", database.resume_command(report, "--answer", "JSON"))]
    if len(questions) > _ANSWER_COMMANDS:
        return [("To answer one", database.resume_command(report, "--question", "ID", "--answer", "JSON"))]
    if questions:
        return [
            (
                f"To answer {q['node']}",
                database.resume_command(report, "--question", q["id"], "--answer", "JSON"),
            )
            for q in questions
        ]
    if more := _larger_budget(report):
        return [("To continue with a larger budget", database.resume_command(report, *more))]
    return [("To continue", database.resume_command(report))]


def exceeded_limit(error: _Data | None) -> str | None:
    """Which limit of a budget a stored error is about, if any."""
    if error and error["class"] == "retoma.errors.BudgetExceededError":
        found = _SPENT_BUDGET.match(error["message"])
        return found[1] if found else None
    return None


def _larger_budget(report: Report) -> tuple[str, ...]:
    """The flag that allows twice what was spent, if a budget is what ended the run."""
    if not (name := exceeded_limit(report.error)):
        return ()
    twice = 2 * report.spent()[name] or 1
    return f"--max-{name.replace('_', '-')}", f"{twice:.3g}" if name == "usd" else str(math.ceil(twice))
