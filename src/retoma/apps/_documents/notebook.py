"""Jupyter notebooks: the text and the code of each cell, and what the code printed. Nothing is run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from retoma.apps._documents import markdown
from retoma.apps._documents.cleaning import clean_block
from retoma.apps._documents.model import Passage, Unreadable


def read(data: bytes) -> Iterator[Passage]:
    blocks = count(1)
    for number, cell in enumerate(_cells(data), 1):
        source = "".join(cell.get("source", ""))  # a string, or a list of lines
        if cell["cell_type"] == "markdown":
            yield from (replace(p, unit="cell", number=number) for p in markdown.passages(source, blocks))
        else:
            for text in (source, *map(_printed, cell.get("outputs", ()))):
                yield Passage(clean_block(text).strip("\n").rstrip(), "code", "cell", number)


def _cells(data: bytes) -> list[dict[str, Any]]:
    try:
        notebook = json.loads(data)
    except ValueError as error:
        raise Unreadable(f"broken: it is not valid JSON: {error}") from None
    if not (isinstance(notebook, dict) and isinstance(notebook.get("cells"), list)):
        raise Unreadable("not a notebook of format 4: open it in Jupyter and save it again")
    return list(notebook["cells"])


def _printed(output: dict[str, Any]) -> str:
    shown = output.get("data", {})
    is_picture = any(kind.startswith("image/") for kind in shown)  # whose text is only "<Figure ...>"
    return "" if is_picture else "".join(output.get("text") or shown.get("text/plain", ""))
