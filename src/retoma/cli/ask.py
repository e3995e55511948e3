"""`retoma ask`."""

from __future__ import annotations

import io
import re
import sys
import textwrap
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retoma._threads.status import Status
from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._display import Display
from retoma.cli._errors import UsageError
from retoma.cli._model import BaseUrl, Model, choice

if TYPE_CHECKING:
    from retoma.cli._database import Database

TARGET = "retoma.apps.ask:cyclic"
_SKIPPED_IN_FULL = 20
_TAKE_A_NAME = ("--", "--thread", "--db")
_SAYINGS = {
    "en": {
        "offline": "Offline: the answer quotes the documents, with no model. For a written one, add --model.",
        "not_found": "No answer was found in the documents.",
        "rejected": "The draft was rejected.",
        "nearest": "Nearest passages:",
        "note": "note: ",
        "again": "Searching again for: ",
    },
    "pt": {
        "offline": "Offline: a resposta cita os documentos, sem modelo. Para uma redigida, use --model.",
        "not_found": "Nenhuma resposta foi encontrada nos documentos.",
        "rejected": "O rascunho foi rejeitado.",
        "nearest": "Trechos mais próximos:",
        "note": "nota: ",
        "again": "Buscando de novo por: ",
    },
}


def prepare_arguments(args: list[str]) -> list[str]:
    """A question such as "--force does what?" is not an option. A space in front of it says so."""
    return [
        f" {arg}" if re.match(r"-[^=]*[\s?]", arg) and before not in _TAKE_A_NAME else arg
        for before, arg in zip(["", *args], args, strict=False)
    ]


def ask(
    folder: Annotated[str, typer.Argument(metavar="FOLDER", help="The documents: a folder, or one file.")],
    question: Annotated[str, typer.Argument(metavar="QUESTION", help="In English or Portuguese.")],
    model: Model = None,
    base_url: BaseUrl = None,
    review: Annotated[
        bool, typer.Option("--review", help="Pause on the draft, to approve, edit or reject it.")
    ] = False,
    thread: options.Thread = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop the thread's unfinished question, and take this one.")
    ] = False,
    semantic: Annotated[
        bool | None,
        typer.Option(
            "--semantic/--no-semantic",
            help="Search by meaning too. By default, if the semantic extra is installed.",
            show_default=False,
        ),
    ] = None,
    context_tokens: Annotated[
        int | None,
        typer.Option(
            "--context-tokens",
            metavar="N",
            min=50,
            max=2**31,
            help="The most tokens of sources that the model is shown. By default, 2000.",
        ),
    ] = None,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Answer a question from a folder of documents, with citations.

    Reads text, Markdown, RST, HTML, CSV, notebooks, PDF and docx. With no --model it works offline, and
    quotes the sentence, list, row or code that best answers. A question may make 6 model calls, unless
    --max-model-calls says otherwise. Give the same --thread again to continue a conversation.
    """
    from retoma.apps.ask import cyclic
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id, run_thread

    choices = {"review": review or None, "context_tokens": context_tokens, "semantic": semantic}
    request = {**_checked(folder, question, semantic), **choices}
    context, thread = choice(model, base_url), thread or new_thread_id()
    with Database(db, create=True) as database:
        continues = _is_under_way(database, thread, request, model) and not restart
        return run_thread(
            cyclic(),
            None if continues else request,
            database,
            thread,
            target=TARGET,
            restart=restart,
            limits=options.limits(max_model_calls, max_tokens, max_usd),
            context=context,
            display=AskDisplay(),
        )


def _checked(folder: str, question: str, semantic: bool | None) -> dict[str, str]:
    from retoma.apps._documents.cleaning import clean
    from retoma.apps._index import Index, IndexUnavailable, meaning

    if not clean(question):
        raise UsageError("The question is empty.")
    try:
        checked = {"folder": str(Index(folder).folder), "question": clean(question)}
        if semantic:
            meaning.Models(_say_downloading)  # the run finds them loaded
    except (IndexUnavailable, meaning.ModelUnavailable) as error:
        raise UsageError(str(error)) from None
    return checked


def _is_under_way(database: Database, thread: str, request: dict[str, Any], model: str | None) -> bool:
    """Whether the thread was cut off, or paused, in the middle of this very request."""
    if (report := database.threads.open(thread)) is None:
        return False
    if not (report.target or "").startswith("retoma.apps.ask:"):
        raise UsageError(f"Thread {thread!r} was not started by `retoma ask`. Choose another --thread.")
    state = report.values(plain=True)
    is_same = all(state.get(key) == value for key, value in request.items())
    has_same_model = "index" in report.next() or bool(state.get("model")) == bool(model)
    return report.status != Status.DONE and is_same and has_same_model


class AskDisplay(Display):
    """On stderr, what was skipped and searched for; then the answer and its citations."""

    modes = ("updates", "custom")
    _language = "en"

    def chunk(self, mode: str, data: Any) -> None:
        if mode == "custom":
            _say_progress(data)
        elif started := data.get("index"):
            self._language = started["language"]
            _say_what_was_read(started)
        elif queries := (data.get("reformulate") or {}).get("queries"):
            output.note((_SAYINGS[self._language]["again"], "dim"), queries[-1])

    def render(self, values: Any) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8")  # `> answer.txt` is the same file in any locale
        sayings = _SAYINGS[values["language"]]
        output.out(values["answer"] or sayings[values["outcome"]], multiline=True)
        if values["citations"]:
            output.out()
        for citation in values["citations"]:
            output.out((f"[{citation['number']}] ", "dim"), f"{citation['path']}, {citation['place']}")
        if values["outcome"] == "not_found" and values["sources"]:
            output.out(f"\n{sayings['nearest']}", multiline=True)
            for source in values["sources"]:
                opening = textwrap.shorten(source["text"], 80, placeholder="…")
                output.out(f"  {source['path']}, {source['place']}: ", (opening, "dim"))
        for note in values["notes"]:
            output.note((sayings["note"], "yellow"), note)

    def fields(self, values: Any) -> dict[str, Any]:
        values = values or {}
        return {
            **{key: values.get(key) for key in ("answer", "outcome", "model")},
            **{key: values.get(key, []) for key in ("citations", "sources", "queries", "notes", "skipped")},
            "model_calls": values.get("model_calls", 0),
        }


def _say_progress(news: dict[str, Any]) -> None:
    if "read" in news:
        output.note((f"Indexed {news['read']:,} of {output.count(news['total'], 'file')}.", "dim"))
    elif "embedded" in news:
        output.note((f"Embedded {news['embedded']:,} of {output.count(news['total'], 'passage')}.", "dim"))
    elif "downloading" in news:
        _say_downloading(news["downloading"])
    else:
        output.note(("Loading the models for search by meaning. --no-semantic does without them.", "dim"))


def _say_downloading(model: str) -> None:
    output.note((f"Downloading {model}, which is kept for later questions.", "dim"))


def _say_what_was_read(started: dict[str, Any]) -> None:
    for file in started["skipped"][:_SKIPPED_IN_FULL]:
        output.note(("skipped ", "yellow"), f"{file['path']}: {file['reason']}")
    if (more := len(started["skipped"]) - _SKIPPED_IN_FULL) > 0:
        output.note(("skipped ", "yellow"), f"{more:,} more, which --json lists.")
    if not started["documents"]:
        output.warn(f"There is no readable document in {started['folder']}.")
    if not started["model"]:
        output.note(_SAYINGS[started["language"]]["offline"])


DISPLAY = AskDisplay
