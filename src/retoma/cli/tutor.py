"""`retoma tutor`."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.checkpoint._open import is_postgres
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._display import Display
from retoma.cli._errors import Code, UsageError
from retoma.cli._model import BaseUrl, Model, choice

if TYPE_CHECKING:
    from retoma.cli._database import Database
    from retoma.graph.state import CompiledStateGraph

TARGET = "retoma.apps.tutor:build_graph"
_FIELDS = ("answer", "steps", "sources", "language", "controller")
_LEAVING = re.compile(r"/?(sair|tchau|exit|quit|bye|goodbye)[.!]*", re.IGNORECASE)


def prepare_arguments(args: list[str]) -> list[str]:
    """A message such as "-4 + 1" is not an option. A space in front of it says so."""
    return [
        f" {arg}" if re.match(r"-([^a-zA-Z-]|[a-z]{2})", arg) and not _takes_value(before) else arg
        for before, arg in zip(["", *args], args, strict=False)
    ]


def _takes_value(arg: str) -> bool:
    return arg in ("--student", "--material", "--model", "--base-url", "--db")


def tutor(
    message: Annotated[
        str | None, typer.Argument(metavar="[MESSAGE]", help="One turn. Without it, a chat.")
    ] = None,
    student: Annotated[
        str, typer.Option("--student", metavar="NAME", help="Whose memory to use.")
    ] = "student",
    material: Annotated[
        str | None, typer.Option("--material", metavar="FOLDER", help="The documents to search.")
    ] = None,
    model: Model = None,
    base_url: BaseUrl = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Study with a tutor that calculates, sets exercises, cites your material and remembers you.

    It speaks English and Portuguese, and works offline by rules unless given --model. Say "show my memory"
    to see what it knows of you, and "forget everything" to erase that.
    """
    from retoma.apps.tutor import build_graph
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id, run_thread

    if not student.strip():
        raise UsageError("--student needs a name.")
    if message is not None and (problem := _problem_with(message)):
        raise UsageError(problem)
    settings = {
        **choice(model, base_url),
        "student": student,
        "memory_file": _memory_file(db),
        "material": _indexed(material),
        "default_language": _locale_language(),
    }
    output.note((f"Using {model}." if model else "Offline: replying by rules. --model uses a model.", "dim"))
    with Database(db, create=True) as database:
        if message is None:
            return _chat(database.bind(build_graph(), TARGET), database, settings)
        request = {**settings, "message": message}
        return run_thread(
            build_graph(), request, database, new_thread_id(), target=TARGET, display=TutorDisplay()
        )


def _problem_with(message: str) -> str | None:
    from retoma.apps.tutor._graph import LONGEST_MESSAGE

    if not message.strip():
        return "The message is empty. Leave it out to chat."
    if len(message) > LONGEST_MESSAGE:
        return f"A message has at most {LONGEST_MESSAGE:,} characters. Send it in parts."
    return None


def _memory_file(db: str) -> str | None:
    if is_postgres(db):
        return None  # `Database.bind` gives the graph a store there, and the address stays out of the state
    path = db.removeprefix("sqlite:///")
    if "://" in path or path.startswith("file:"):
        raise UsageError("The tutor keeps its memory in a SQLite file or in Postgres. Give --db one of them.")
    return None if path == ":memory:" else str(Path(path).expanduser().absolute())


def _indexed(material: str | None) -> str | None:
    """Read the material before the first question, and name what cannot be read."""
    from retoma.apps._index import Index, IndexUnavailable

    if material is None:
        return None
    try:
        with Index(os.path.expanduser(material)) as index:  # noqa: PTH111  # as Path("") would be "."
            contents = index.update(_show_reading)
    except IndexUnavailable as error:
        raise UsageError(str(error)) from None
    for skipped in contents.skipped:
        output.note(("skipped ", "yellow"), f"{skipped.path}: {skipped.reason}")
    if not contents.documents:
        output.warn(f"There is no document to search in {material!r}.")
    return str(index.folder)


def _show_reading(done: int, total: int) -> None:
    if done < total:
        output.note((f"Reading the material: {done:,} of {total:,} files", "dim"))


def _locale_language() -> str:
    names = (os.environ.get(variable) for variable in ("LC_ALL", "LC_MESSAGES", "LANG"))
    return "pt" if next(filter(None, names), "").startswith("pt") else "en"


def _chat(graph: CompiledStateGraph, database: Database, settings: dict[str, Any]) -> int:
    """Each turn is a thread, so one that fails can be resumed while the chat goes on."""
    from retoma.cli._ending import Ending
    from retoma.cli._running import new_thread_id
    from retoma.graph._inside import found_at

    display, code = TutorDisplay(), int(Code.DONE)
    turns: list[dict[str, Any]] = []
    for message in _messages():
        if problem := _problem_with(message):
            output.warn(problem)
            continue
        thread = new_thread_id()
        try:
            values = found_at(graph, TARGET).invoke({**settings, "message": message}, {"thread_id": thread})
        except (Exception, KeyboardInterrupt) as error:
            output.result({"status": "error", "thread": thread, "turns": turns})
            code = Ending(database, thread, None, display).after_run(None, error)
            if output.is_json() or not sys.stdin.isatty():
                return code
        else:
            code = Code.DONE
            turns.append({"thread": thread, "message": message, **display.fields(values)})
            if not output.is_json() or sys.stdin.isatty():
                display.render(values)
    output.result({"status": Status.DONE, "turns": turns})
    return code


def _messages() -> Iterator[str]:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if is_typed := sys.stdin.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  # for line editing and history in `input`
        output.note(('Type "help" or "ajuda" for examples, and "exit", "sair" or Ctrl-D to leave.', "dim"))
    while True:
        try:
            line = input("\n> " if is_typed else "").strip("\ufeff \t\r")
        except EOFError:
            if is_typed:
                output.note()
            return
        if _LEAVING.fullmatch(line):
            return
        if line:
            yield line


class TutorDisplay(Display):
    """Only the reply."""

    modes = ()

    def render(self, values: Any) -> None:
        output.out(values["answer"], multiline=True)

    def fields(self, values: Any) -> dict[str, Any]:
        return {key: (values or {}).get(key) for key in _FIELDS}


DISPLAY = TutorDisplay
