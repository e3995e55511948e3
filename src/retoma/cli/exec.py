"""`retoma exec`."""

import os
import re
import signal
from pathlib import Path
from typing import Annotated

import typer

from retoma.cli._errors import Code, CommandError, UsageError

_STARTUP = Path(__file__).parent / "_startup"


def prepare_arguments(args: list[str]) -> list[str]:
    """The options after the command's name are that command's."""
    return [args[0], "--", *args[1:]] if args[1:] and not args[1].startswith("-") else args


def exec(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND...", help="Such as: uvicorn app:app")],
) -> None:
    """Run a command so that `import langgraph` gives retoma, in it and in its child processes.

    The command replaces this process, so signals, streams and the exit code are its own.
    """
    _check_reads_environment(command)
    paths = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, {**os.environ, "PYTHONPATH": paths})
    except OSError as error:
        hint = ("For a script", f"retoma exec python {command[0]}") if command[0].endswith(".py") else None
        refusal = CommandError(f"Cannot run {command[0]!r}: {error.strerror}.", hint)
        refusal.code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.NOT_EXECUTABLE
        raise refusal from None


def _check_reads_environment(command: list[str]) -> None:
    if not command[0]:
        raise UsageError("The command's name is empty.")
    if not re.fullmatch(r"python[\d.]*t?", Path(command[0]).name):
        return
    arguments = iter(command[1:])
    for argument in arguments:
        if argument in ("-W", "-X"):
            next(arguments, None)
        elif not argument.startswith("-") or re.match(r"-[bBdiOPqRsuvx]*[cm]", argument):
            return  # the rest is the program's
        elif re.match(r"-[bBdiOPqRsuvx]*[EIS]", argument):
            raise UsageError(
                f"With {argument}, Python skips what `retoma exec` sets up, and would run on LangGraph. "
                "Drop that option, or call retoma.install() at the top of the program."
            )
