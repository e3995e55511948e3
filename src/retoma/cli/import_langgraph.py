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
    from retoma._importing.items import Copied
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
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Keep the journal in SOURCE, beside LangGraph's tables.")
    ] = False,
    json: options.Json = False,
) -> int:
    """Copy the current state and pending work of threads, and the store, from a LangGraph database.

    TARGET is the graph that wrote them. No node runs, and LangGraph's tables are only read. Exits with 1
    if a thread cannot be carried over.
    """
    from retoma import _loading
    from retoma.cli._database import Database

    if in_place:
        db = source
    else:
        _check_apart(source, db)
    graph, recorded = _loading.load(target), _loading.absolute(target)
    moved: list[dict[str, Any]] = []
    refused: list[dict[str, str]] = []
    with _opened(source, _module_of(target)) as origin, Database(db, create=True) as database:
        from retoma._importing.items import copy_items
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
        stores = [] if thread else copy_items(origin, [database.store(), graph.store])
    result = {"imported": moved, "refused": refused, "stores": [store._asdict() for store in stores]}
    output.result(result, lambda: _show(moved, refused, stores, database.name))
    return Code.FAILED if refused else Code.DONE


def _check_apart(source: str, db: str) -> None:
    """A database that retoma has never opened gets our tables only when that is asked for by name."""
    from retoma.checkpoint._open import journal_exists

    files = [Path(where.removeprefix("sqlite:///")).expanduser() for where in (source, db)]
    is_same = source == db or (all(map(Path.exists, files)) and Path.samefile(*files))
    if is_same and not journal_exists(db):
        raise UsageError("--db names the source. To add retoma's tables to it, give --in-place.")


@contextmanager
def _opened(source: str, script: ModuleType | None) -> Iterator["Source"]:
    from retoma._importing.errors import SourceError
    from retoma._importing.unhooked import real_langgraph

    with real_langgraph(), ExitStack() as stack:
        try:
            from retoma._importing.source import open_source

            origin = stack.enter_context(open_source(source, script))
        except ImportError as error:
            raise UsageError(
                f"Reading this source needs {error.name or 'its driver'}. {install_hint('langgraph')}"
            ) from None
        except SourceError as error:
            raise UsageError(str(error)) from None
        yield origin


def _module_of(target: str) -> ModuleType | None:
    from retoma import _loading

    where = _loading.each(target)[0].target.rpartition(":")[0]
    return sys.modules.get(Path(where).name.removesuffix(".py"))


def _reason(error: Exception) -> str:
    from retoma.errors import RetomaError

    return (
        str(error) if isinstance(error, RetomaError) else f"Reading it raised {type(error).__name__}: {error}"
    )


def _show(
    moved: list[dict[str, Any]], refused: list[dict[str, str]], stores: list["Copied"], db: str
) -> None:
    if moved:
        rows = [
            (t["thread"], words.status(t["status"]), words.nodes(t["next"]), str(t["questions"] or ""))
            for t in moved
        ]
        output.table(("thread", "status", "next", "questions"), rows)
    for thread in refused:
        output.out(("not imported ", "bold red"), (thread["thread"], "bold"), ": ", thread["reason"])
    output.out(f"Imported {len(moved):,} of {output.count(len(moved) + len(refused), 'thread')} into {db}.")
    for store in stores:
        kept = f", and left {store.kept:,} that it had already" if store.kept else ""
        output.out(f"Copied {output.count(store.copied, 'item')} into the store in {store.into}{kept}.")
