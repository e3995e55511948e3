"""The Markdown report, in which whatever comes from a document stays text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from retoma.apps.summarize._summary import Summary

_OPENING = "# Summary of "
_MARKUP = re.compile(r"[\\`*\[<~]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)|^[#>+=-]|#$")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")


class Summarised(Summary):
    path: str
    title: str | None
    words: int
    unread_pages: list[int]


class Skipped(TypedDict):
    path: str
    reason: str


def render(documents: Sequence[Summarised], skipped: Sequence[Skipped], notice: str) -> str:
    count = f"{len(documents)} document{'' if len(documents) == 1 else 's'}"
    blocks = [_OPENING + count + (f" ({len(skipped)} skipped)" if skipped else ""), notice]
    for document in documents:
        blocks += _section(document)
    if skipped:
        blocks += ["## Skipped", "\n".join(f"- {_text(s['path'])}: {_text(s['reason'])}" for s in skipped)]
    return "\n\n".join(blocks) + "\n"


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rf"{_OPENING}\d+ document".encode(), file.read(100)) is not None


def save(report: str, path: Path) -> None:
    """Write the whole report or none of it, and to disk before the run is recorded as done."""
    path = path.resolve()  # replace a link's target, not the link
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8") as file:
            file.write(report)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _section(document: Summarised) -> Iterator[str]:
    yield f"## {_text(document['path'])}"
    length = f"{document['words']:,} word{'' if document['words'] == 1 else 's'}"
    yield f"*{_text(document['title'])}*, {length}" if document["title"] else length
    if pages := document["unread_pages"]:
        yield f"Pages that are only pictures, and were not read: {', '.join(map(str, pages))}."
    yield _text(document["summary"])
    yield "### Key points"
    yield "\n".join(
        f"{n}. {_text(p['text'])} ({p['place']})" for n, p in enumerate(document["key_points"], 1)
    )


def _text(text: str) -> str:
    return _LIST_NUMBER.sub(r"\1\\\2", _MARKUP.sub(r"\\\g<0>", text))
