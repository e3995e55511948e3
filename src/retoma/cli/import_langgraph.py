"""`retoma import-langgraph`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._common.reporting import install_hint
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli import _words as words
from retoma.cli._errors import Code, UsageError

if TYPE_CHECKING:
    from retoma._importing.source import Source


def import_langgraph(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="LangGraph's SQLite file, or its postgresql:// URL.")
    ],
    target: options.Target,
    thread: Annotated[
        list[str] | None, typer.Option("--thread", metavar="ID", help="Only this thread. Repeat it.")
    ] = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Copy the current state and pending work of threads from a LangGraph database.

    TARGET is the same graph, on retoma. No node runs, and SOURCE is only read. Exits with 1 if a thread
    cannot be carried over.
    """
    from retoma.cli._database import Database
    from retoma.graph import _targets

    graph, recorded = _targets.load(target), _targets.absolute(target)
    moved: list[dict[str, Any]] = []
    refused: list[dict[str, str]] = []
    with _opened(source, db, _module_of(target)) as origin, Database(db, create=True) as database:
        from retoma._importing.mirror import mirror
        from retoma._importing.source import hide_password
        from retoma._importing.threads import move_thread

        twin = mirror(graph, origin.saver)
        for name in dict.fromkeys(thread or origin.threads):
            try:
                done = move_thread(origin, twin, graph, name, database.backend, recorded)
            except Exception as error:  # whatever is wrong with one thread must not hold up the others
                refused.append({"thread": name, "reason": hide_password(_reason(error), source)})
            else:
                moved.append({"thread": name, **done._asdict()})
    output.result({"imported": moved, "refused": refused}, lambda: _show(moved, refused, database.name))
    return Code.FAILED if refused else Code.DONE


@contextmanager
def _opened(source: str, db: str, script: ModuleType | None) -> Iterator["Source"]:
    from retoma._importing.errors import SourceError

    with ExitStack() as stack:
        try:
            from retoma._importing.source import file_of, open_source

            origin = stack.enter_context(open_source(source, script))
        except ImportError as error:
            raise UsageError(
                f"Reading this source needs {error.name or 'its driver'}. {install_hint('langgraph')}"
            ) from None
        except SourceError as error:
            raise UsageError(str(error)) from None
        files = [file_of(where) for where in (source, db)]
        if source == db or (all(map(Path.exists, files)) and Path.samefile(*files)):
            raise UsageError("--db names the source, which is never changed. Give the journal its own place.")
        yield origin


def _module_of(target: str) -> ModuleType | None:
    return sys.modules.get(Path(target.rpartition(":")[0]).name.removesuffix(".py"))


def _reason(error: Exception) -> str:
    from retoma.errors import RetomaError

    return (
        str(error) if isinstance(error, RetomaError) else f"Reading it raised {type(error).__name__}: {error}"
    )


def _show(moved: list[dict[str, Any]], refused: list[dict[str, str]], db: str) -> None:
    if moved:
        rows = [
            (t["thread"], words.status(t["status"]), words.nodes(t["next"]), str(t["questions"] or ""))
            for t in moved
        ]
        output.table(("thread", "status", "next", "questions"), rows)
    for thread in refused:
        output.out(("not imported ", "bold red"), (thread["thread"], "bold"), ": ", thread["reason"])
    output.out(f"Imported {len(moved):,} of {output.count(len(moved) + len(refused), 'thread')} into {db}.")
