"""What is said when a run has ended: its outcome, and the command that continues it."""

from __future__ import annotations

from typing import Any

from retoma._threads.report import Report
from retoma._threads.status import Status, TaskState
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._database import Database
from retoma.cli._display import Display
from retoma.cli._errors import Code, describe, print_error
from retoma.errors import GraphDrained, ResumeError, StorageError, ThreadBusyError


class Ending:
    def __init__(self, database: Database, thread: str, before: Report | None, display: Display) -> None:
        self._database, self._thread, self._display = database, thread, display
        self._since = before.seq if before else 0

    def after_run(self, values: Any, error: BaseException | None, *, terminated: bool = False) -> int:
        """Print the outcome, and return the exit code."""
        if isinstance(error, ThreadBusyError):  # what the journal holds is the other run's
            raise error
        report = self._database.threads.report(self._thread)
        if report and report.ended:  # whoever holds the thread by now, this is how the run ended
            report.status = report.ended
        if error and report and report.seq > self._since:  # a stream stops short of finished siblings' writes
            values = report.output()
        if isinstance(error, KeyboardInterrupt | GraphDrained):
            return self._stopped(report, values, Code.TERMINATED if terminated else Code.INTERRUPTED)
        if error is None:
            assert report is not None
            return self.as_it_stands(report, values)
        facts = describe(error)
        if report and report.seq > self._since:
            if report.error and report.error["class"] == facts["class"]:
                # A thread stays paused after an answer that did not fit its question.
                code = Code.USAGE if report.status == Status.PAUSED else Code.FAILED
                return self._say(report, values, report.error, code)
            if not isinstance(error, ResumeError):  # it could not be recorded, as on a full disk
                return self._say(report, values, facts, Code.FAILED)
        return self._refused(facts, Code.FAILED if isinstance(error, StorageError) else Code.USAGE)

    def as_it_stands(self, report: Report, values: Any) -> int:
        code = self._say(report, values, None, Code.DONE if report.status == Status.DONE else Code.WAITING)
        return Code.FAILED if code == Code.DONE and self._display.came_to_nothing(values) else code

    def _stopped(self, report: Report | None, values: Any, code: Code) -> int:
        if report:
            return self._say(report, values, None, code)
        output.note("Stopped before anything was recorded.")
        output.result({"thread": self._thread, "status": Status.STOPPED, "command": None})
        return code

    def _refused(self, error: dict[str, Any], code: Code) -> int:
        """The run did not start, and the thread is as it was."""
        print_error(error, words.error(error))
        output.result({"thread": self._thread, "status": "error", "error": error, "command": None})
        return code

    def _say(self, report: Report, values: Any, error: dict[str, Any] | None, code: Code) -> int:
        tally, questions, waits = report.tally(self._since), report.questions(), report.waits()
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
                "waits": waits,
                "error": error,
                **tally,
                "spent": report.spent(),
                "command": commands[0][1] if commands else None,
            },
            lambda: self._display.render(values) if code == Code.DONE else words.print_waiting(report),
        )
        output.note(
            words.status(report.status, report.status.capitalize()),
            f" before {words.nodes(report.next())}" if code == Code.WAITING and not questions else "",
            f": reused {output.count(tally['reused'], 'task')}, ran {tally['ran']:,}.",
            f" Spent {spending}." if (spending := words.spending(report.spent())) else "",
        )
        if not questions and commands and (effects := report.cut()["in_doubt"]):
            output.warn(f"In doubt: {words.effects(effects)}. {words.DOUBT}")
        for hint in commands:
            output.hint(*hint)
        return code


def _print_failure(report: Report, error: dict[str, Any]) -> None:
    if words.exceeded_limit(error):  # no line of the user's is to blame
        print_error({"message": error["message"]})
    elif report.status == Status.PAUSED:
        print_error(
            {"message": f"The answer does not fit, so the question is still open. {error['message']}"}
        )
    elif error["class"].startswith("retoma."):  # its message says where, and what to do
        print_error(error)
    else:
        failed = [node for node, state in report.states() if state == TaskState.FAILED]
        callers = {node.rpartition("/")[0] for node in failed}
        where = words.nodes(node for node in failed if node not in callers)
        print_error(error, (f"In {where}: " if where else "") + words.error(error))
        if report.status == Status.FAILED:
            output.note((f"{error['kind']}: ", "dim"), error["advice"])
