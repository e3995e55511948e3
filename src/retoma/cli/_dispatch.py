"""From arguments to a command, and from whatever it raises to a message and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType
from typing import Annotated

import typer

from retoma.cli import _output as output
from retoma.cli._errors import Code, CommandError, describe, print_error
from retoma.errors import ResumeError, RetomaError
from retoma.graph._targets import TargetError


def dispatch(commands: Mapping[str, str], args: list[str]) -> int:
    output.prepare()
    try:
        try:
            if args and args[0] in commands:
                args = getattr(_module(args[0]), "prepare_arguments", list)(args)
            return _app(commands, args)(args or ["--help"], prog_name="retoma", standalone_mode=False) or 0
        except (typer.TyperException, typer.Abort, CommandError, RetomaError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise
            if "--json" in args:  # the arguments may have been refused before this one was read
                output.use_json()
            return _refuse(error, args[0] if args and args[0] in commands else None)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Code.FAILED
    except KeyboardInterrupt:
        return Code.INTERRUPTED
    finally:
        output.finish()


def _app(commands: Mapping[str, str], args: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="markdown",
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    app.callback()(_retoma)
    for name in args[:1] if args and args[0] in commands else commands:
        command = getattr(_module(name), name.replace("-", "_"))
        app.command(name, rich_help_panel=commands[name])(command)
    return app


def _module(command: str) -> ModuleType:
    return import_module(f"retoma.cli.{command.replace('-', '_')}")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        output.out(f"retoma {version('retoma')}")
        raise typer.Exit


def _retoma(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run state graphs on a journal, and resume them without repeating finished work.

    Exit codes: 0 done, 1 failed, 2 bad usage, 3 paused for an answer or an event.
    """


def _refuse(error: Exception, command: str | None) -> int:
    facts = {name: value for name, value in describe(error).items() if name in ("class", "message")}
    hint, code = None, int(Code.FAILED)
    if isinstance(error, typer.TyperException):
        facts["message"], code = error.format_message(), error.exit_code
        hint = ("For help", f"retoma {command} --help" if command else "retoma --help")
    elif isinstance(error, typer.Abort):
        facts["message"] = "Cancelled."
    elif isinstance(error, CommandError):
        hint, code = error.hint, error.code
    elif isinstance(error, TargetError | ResumeError):
        code = Code.USAGE
    cause = error.__cause__ if isinstance(error, TargetError) else None
    facts["traceback"] = describe(cause)["traceback"] if cause else None
    print_error(facts)
    if hint:
        output.hint(*hint)
    output.result({"status": "error", "error": facts, "command": hint and hint[1]})
    return code
