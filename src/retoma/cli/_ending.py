"""What is said when a run has ended: its outcome, and the command that continues it."""

from __future__ import annotations

from typing import Any

from retoma._journal.report import Report
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._database import Database
from retoma.cli._display import Display
from retoma.cli._errors import Code, describe, print_error
from retoma.errors import GraphDrained, StorageError, ThreadBusyError


class Ending:
    def __init__(self, database: Database, thread: str, before: Report | None, display: Display) -> None:
        self._database, self._thread, self._display = database, thread, display
        self._since = before.fold.seq if before else 0

    def after_run(self, values: Any, error: BaseException | None, *, terminated: bool = False) -> int:
        """Print the outcome, and return the exit code."""
        if isinstance(error, ThreadBusyError):  # what the journal holds is the other run's
            raise error
        report = Report.open(self._database.backend, self._thread)
        if isinstance(error, KeyboardInterrupt | GraphDrained):
            code = Code.TERMINATED if terminated else Code.INTERRUPTED
            if report is None:
                output.note("Stopped before anything was recorded.")
                output.result({"thread": self._thread, "status": "stopped"})
                return code
            return self._say(report, values, None, code)
        if error is None:
            assert report is not None
            return self.as_it_stands(report, values)
        if report is None or report.fold.seq == self._since:
            return self._refused(error)
        facts = (report.fold.end and report.fold.end.error) or describe(error)
        return self._say(report, values, facts, Code.USAGE if report.status == "paused" else Code.FAILED)

    def as_it_stands(self, report: Report, values: Any) -> int:
        return self._say(report, values, None, Code.DONE if report.status == "done" else Code.WAITING)

    def _refused(self, error: BaseException) -> int:
        """The run did not start, and the thread is as it was."""
        facts = describe(error)
        print_error(facts, words.error(facts))
        output.result({"thread": self._thread, "status": "error", "error": facts, "command": None})
        return Code.FAILED if isinstance(error, StorageError) else Code.USAGE

    def _say(self, report: Report, values: Any, error: dict[str, Any] | None, code: Code) -> int:
        tally, questions = report.timeline.tally(self._since), report.questions()
        commands = words.ways_on(self._database, report)
        if error:
            _print_failure(report, error)
        output.result(
            {
                "thread": self._thread,
                "status": report.status,
                **(self._display.fields(values) if output.is_json() else {}),
                "next": report.next(),
                "questions": questions,
                "error": error,
                **tally,
                "spent": report.spent(),
                "command": commands[0][1] if commands else None,
            },
            lambda: self._display.render(values) if code == Code.DONE else words.print_questions(questions),
        )
        output.note(
            words.status(report.status, report.status.capitalize()),
            f" before {words.nodes(report.next())}" if code == Code.WAITING and not questions else "",
            f": reused {output.count(tally['reused'], 'task')}, ran {tally['ran']:,}.",
            f" Spent {spending}." if (spending := words.spending(report.spent())) else "",
        )
        for effect in report.cut()["in_doubt"] if not questions else ():
            output.warn(words.doubt(effect))
        for hint in commands:
            output.hint(*hint)
        return code


def _print_failure(report: Report, error: dict[str, Any]) -> None:
    failed = [task["node"] for task in report.tasks() if task["status"] == "failed"]
    is_ours = error["class"].startswith("retoma.")  # its message says where, and what to do
    where = f"In {words.nodes(failed)}: " if failed and not is_ours else ""
    print_error(error, where + words.error(error))
    if not is_ours and report.status == "failed":
        output.note((f"{error['kind']}: ", "dim"), error["advice"])
