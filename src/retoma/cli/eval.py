"""`retoma eval`."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma.cli import _model
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import UsageError
from retoma.cli._eval_display import EvaluationDisplay

if TYPE_CHECKING:
    from retoma.diagnostics._evaluation.cases import Case
    from retoma.graph._compiled import CompiledGraph

TARGET = "retoma.diagnostics._evaluation:build_graph"


def eval(
    target: options.Target,
    cases_file: Annotated[str, typer.Option("--cases", metavar="FILE", help="JSONL, CSV or SQuAD JSON.")],
    against: Annotated[
        str | None, typer.Option("--against", metavar="TARGET", help="A graph to compare it with.")
    ] = None,
    folder: Annotated[
        str | None, typer.Option("--folder", metavar="PATH", help="Documents: every case's input `folder`.")
    ] = None,
    input: Annotated[
        str, typer.Option("--input", metavar="JSON|@FILE", help="More input, merged into every case.")
    ] = "{}",
    limit: Annotated[
        int | None, typer.Option("--limit", metavar="N", min=1, help="Only N cases, drawn at random.")
    ] = None,
    seed: Annotated[
        int, typer.Option("--seed", metavar="N", help="For that draw and for the intervals.")
    ] = 0,
    jobs: Annotated[int, typer.Option("--jobs", metavar="N", min=1, max=32, help="Cases at once.")] = 1,
    model: _model.Model = None,
    base_url: _model.BaseUrl = None,
    thread: options.Thread = None,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Score a graph on cases, alone or against another.

    Reports exact match, F1, retrieval recall, calls, cost, latency and how often a cycle ran. With --against,
    also each paired difference and its 95% interval. If it is cut off, `retoma resume` finishes it.
    """
    from retoma import _loading
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id, run_thread
    from retoma.diagnostics._evaluation import build_graph

    cases, shared, load = _read(cases_file), _shared_input(input, folder), cache(_loading.load)
    sides = {"target": target, "against": against}
    targets = {side: _loading.absolute(name) for side, name in sides.items() if name is not None}
    chosen = _model.choice(model, base_url)
    graphs = {name: load(name) for name in targets.values()}
    _check_fit(cases, shared, graphs)
    thread, display = thread or new_thread_id(), EvaluationDisplay()
    with Database(db, create=True) as database:
        if database.threads.find(thread):
            raise UsageError(
                f"Thread {thread!r} is taken. An evaluation needs a new one.",
                ("To finish that one, or see its report", database.command("resume", thread)),
            )
        cases, shared = _with_documents(cases, shared, graphs, db)
        settings: dict[str, Any] = {"targets": targets, "input": shared, "context": chosen if model else None}
        settings |= {"language": _language(cases), "seed": seed, "jobs": jobs}
        return run_thread(
            build_graph(load),
            {"settings": settings, "cases": _sample(cases, limit, seed)},
            database,
            thread,
            target=TARGET,
            limits=options.limits(max_model_calls, max_tokens, max_usd, max_seconds),
            display=display,
        )


def _read(name: str) -> list[Case]:
    from retoma._common.decoding import decode_text
    from retoma.apps._documents.cleaning import clean_block
    from retoma.diagnostics._evaluation.cases import CaseError, read_cases

    try:
        data = Path(name).expanduser().read_bytes()
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise CaseError("it is a workbook or an archive. Save the sheet as CSV.")
        return read_cases(clean_block(decode_text(data)))
    except OSError as error:
        raise UsageError(f"Cannot read --cases {name}: {error.strerror}.") from None
    except (CaseError, UnicodeError) as error:
        raise UsageError(f"{name}: {error}") from None


def _shared_input(text: str, folder: str | None) -> dict[str, Any]:
    if not isinstance(shared := options.read_json(text, "--input"), dict):
        raise UsageError("""--input is merged into every case, so it is an object: '{"key": "text"}'.""")
    if folder is None:
        return shared
    if not folder or not (path := Path(folder).expanduser()).exists():
        raise UsageError(f"There is no folder {folder!r}.")
    return {**shared, "folder": str(path.resolve())}


def _check_fit(cases: list[Case], shared: dict[str, Any], graphs: dict[str, CompiledGraph]) -> None:
    from retoma._common.reporting import listed
    from retoma.diagnostics._evaluation.trial import accepts
    from retoma.graph._inside import plan_of

    own = dict.fromkeys(key for case in cases for key in case["input"])
    has_documents = "folder" in own | shared or all("paragraph" in case for case in cases)
    for name, graph in graphs.items():
        if not any(accepts(graph, key) for key in own):
            taken = sorted(plan_of(graph).input_keys)
            raise UsageError(
                f"The cases give {listed(own)}, but {name} takes {listed(taken)}. "
                "Name a column or field after one of those."
            )
        if name.startswith("retoma.apps.ask:") and not has_documents:
            raise UsageError(f"{name} answers from documents. Say where they are with --folder PATH.")
        if unused := [key for key in own | shared if not accepts(graph, key)]:
            output.warn(f"Left out, since {name} has no such input: {listed(unused)}.")


def _with_documents(
    cases: list[Case], shared: dict[str, Any], graphs: dict[str, CompiledGraph], db: str
) -> tuple[list[Case], dict[str, Any]]:
    """SQuAD's paragraphs become the folder, beside the journal so that a resume finds them."""
    from retoma.diagnostics._evaluation.paragraphs import lay_out
    from retoma.diagnostics._evaluation.trial import accepts

    wanted = "folder" not in shared and any(accepts(graph, "folder") for graph in graphs.values())
    if not wanted or not all("paragraph" in case for case in cases):
        return cases, shared
    journal = Path(options.DEFAULT_DB if "://" in db or db.startswith("file:") else db)
    try:
        cases, folder = lay_out(cases, journal.expanduser().resolve().parent / "eval-paragraphs")
    except OSError as error:
        raise UsageError(f"Cannot write the cases' paragraphs: {error}. Give --folder.") from None
    output.note(f"The paragraphs are in {folder}, one to a file.")
    return cases, {**shared, "folder": str(folder)}


def _language(cases: list[Case]) -> str:
    from retoma.apps._documents.language import detect_language

    texts = (text for case in cases for text in (*case["input"].values(), *case["answers"]))
    return detect_language(" ".join(text for text in texts if isinstance(text, str)))


def _sample(cases: list[Case], limit: int | None, seed: int) -> list[Case]:
    import random

    drawn = random.Random(seed).sample(range(len(cases)), min(limit or len(cases), len(cases)))
    return [cases[index] for index in sorted(drawn)]
