"""`retoma summarize`."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.cli import _model
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._display import Display
from retoma.cli._errors import UsageError

if TYPE_CHECKING:
    from rich.progress import Progress

    from retoma._threads.report import Report
    from retoma.cli._database import Database

TARGET = "retoma.apps.summarize:build_graph"
_REQUEST = ("paths", "base", "output", "model", "base_url")


def summarize(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders.")],
    output_file: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the report instead of printing it."),
    ] = None,
    model: _model.Model = None,
    base_url: _model.BaseUrl = None,
    thread: options.Thread = None,
    restart: Annotated[
        bool,
        typer.Option("--restart", help="Drop an unfinished thread's pending work, and take these paths."),
    ] = False,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Summarise documents into a Markdown report, with five key points for each.

    Reads text, Markdown, RST, HTML, CSV, notebooks, PDF and docx. Without --model the summaries are
    extractive: they quote the documents. Give the same --thread again to finish a run that was cut off, or to
    redo only what changed.
    """
    from retoma.apps.summarize import build_graph
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id, run_thread

    _check_paths(paths, output_file)
    request = {
        "paths": paths,
        "base": str(Path.cwd()),
        "output": output_file,
        **_model.choice(model, base_url),
    }
    limits = options.limits(max_model_calls, max_tokens, max_usd, max_seconds)
    thread, display = thread or new_thread_id(), SummaryDisplay()
    with Database(db, create=True) as database:
        earlier = _unfinished_request(database, thread)
        restart = restart or earlier == {}  # cut off before it took its input, so there is nothing to lose
        input = None if earlier and not restart and _essence(earlier) == _essence(request) else request
        graph = build_graph()
        return run_thread(
            graph, input, database, thread, target=TARGET, restart=restart, limits=limits, display=display
        )


def _check_paths(paths: list[str], output_file: str | None) -> None:
    from retoma.apps._documents import find_files
    from retoma.apps.summarize._report import is_report

    if "" in paths:
        raise UsageError("A path is empty. For the current folder, give a dot.")
    if not any(map(os.path.lexists, paths)):
        raise UsageError(f"There is no file or folder {' or '.join(map(repr, paths))}.")
    if output_file is None:
        return
    target = Path(os.path.realpath(output_file))
    if not target.exists():
        folder = next(parent for parent in target.parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise UsageError(f"Cannot write {output_file!r}: {str(folder)!r} is not a writable folder.")
    elif not target.is_file():
        raise UsageError(f"--output takes the name of a file, and {output_file!r} is not one.")
    elif not is_report(target) and any(file.path == str(target) for file in find_files(paths, Path.cwd())):
        raise UsageError(
            f"--output would overwrite {output_file!r}, one of the documents. Choose another name."
        )


def _unfinished_request(database: Database, thread: str) -> dict[str, Any] | None:
    """What the thread was doing when it was cut off, if it was."""
    if (report := database.threads.open(thread)) is None:
        return None
    if report.target != TARGET:
        raise UsageError(f"Thread {thread!r} was not started by `retoma summarize`. Choose another --thread.")
    state = report.values(plain=True)
    return None if report.status == Status.DONE else {key: state[key] for key in _REQUEST if key in state}


def _essence(request: dict[str, Any]) -> list[str | None]:
    names = (request.get("output"), *request["paths"])
    places = [name and os.path.realpath(Path(request.get("base", ""), name)) for name in names]
    return [request.get("model"), request.get("base_url"), *places]


class SummaryDisplay(Display):
    """A bar on a terminal, and elsewhere a line for each file; then the report."""

    modes = ("values", "updates")

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._done: set[str] = set()
        self._total = 0

    @contextmanager
    def running(self, before: Report | None) -> Iterator[None]:
        if not (console := output.console(stderr=True)).is_interactive:
            yield
            return
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as self._bar:
            self._bar.add_task("Summarising", total=None)
            yield

    def chunk(self, mode: str, data: Any) -> None:
        if mode == "values":
            self._done, self._total = set(data.get("outcomes", ())), len(data.get("files", ()))
        elif "summarize" in data:
            for path, outcome in data["summarize"]["outcomes"].items():
                self._done.add(path)
                self._say(outcome, reused="__metadata__" in data)
        if self._bar and self._total:
            self._bar.update(self._bar.task_ids[0], completed=len(self._done), total=self._total)

    def render(self, values: Any) -> None:
        if not values["documents"]:
            reason = "every file was skipped" if values["skipped"] else "there are no files in those folders"
            output.note(("error: ", "bold red"), f"Nothing was summarised: {reason}.")
        elif values["output"]:
            output.note(f"Wrote {values['output']}, on {output.count(len(values['documents']), 'document')}.")
        else:
            if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
                sys.stdout.reconfigure(encoding="utf-8")  # `> report.md` is the same file in any locale
            output.out(values["report"].rstrip("\n"), multiline=True)

    def came_to_nothing(self, values: Any) -> bool:
        return not values["documents"]

    def fields(self, values: Any) -> dict[str, Any]:
        return {
            key: (values or {}).get(key) for key in ("method", "documents", "skipped", "report", "output")
        }

    def _say(self, outcome: dict[str, Any], *, reused: bool) -> None:
        position, name = (f"[{len(self._done)}/{self._total}] ", "dim"), outcome["job"]["name"]
        if "reason" in outcome:
            output.note(position, ("skipped ", "yellow"), f"{name}: {outcome['reason']}")
        elif self._bar is None:
            output.note(position, "reused " if reused else "summarised ", name)


DISPLAY = SummaryDisplay
