"""Exit codes, the errors of commands, and how an error is printed."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import Any

import typer

from retoma.cli import _output as output
from retoma.graph._targets import TargetError
from retoma.retry import _describe

# The frames of the standard library and pydantic that lie between retoma's own, which are already gone.
_PLUMBING = re.compile(
    r'^  File "(<frozen .*|.*[/\\]'
    r'(contextlib|importlib.__init__|asyncio.(runners|base_events)|pydantic.(main|type_adapter))\.py)", .*\n'
    r"(    .*\n)*",
    re.MULTILINE,
)
_USERS_FRAME = re.compile(r'File "(?![^"]*[/\\](site-packages|dist-packages|lib[/\\]python3[.\d]*)[/\\])')


class Code(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    WAITING = 3
    NOT_EXECUTABLE = 126  # these two are for `exec`, as in a shell
    NOT_FOUND = 127
    INTERRUPTED = 130  # as shells report SIGINT
    TERMINATED = 143  # and SIGTERM


class CommandError(Exception):
    """Ends a command with one line. `hint` is a label, and a command to run instead."""

    code = Code.FAILED

    def __init__(self, message: str, hint: tuple[str, str] | None = None) -> None:
        super().__init__(message)
        self.hint = hint


class UsageError(CommandError):
    """The command was asked for something that it cannot do, and changed nothing."""

    code = Code.USAGE


def describe(error: BaseException) -> dict[str, Any]:
    """An error as the journal would store it: with no secrets, and only the user's frames."""
    facts = _describe.describe(error)
    if isinstance(error, UsageError | TargetError | typer.TyperException):  # scripts see no private names
        facts["class"] = "UsageError"
    elif isinstance(error, CommandError | typer.Abort):
        facts["class"] = "CommandError"
    return {**facts, "traceback": _PLUMBING.sub("", facts["traceback"])}


def print_error(facts: dict[str, Any], headline: str | None = None) -> None:
    """The traceback, if the error passed through the user's own code, and then one line."""
    if _USERS_FRAME.search(trace := _PLUMBING.sub("", facts.get("traceback") or "")):
        output.note(trace.rstrip(), multiline=True)
    output.note(("error: ", "bold red"), headline or facts["message"], multiline=True)
