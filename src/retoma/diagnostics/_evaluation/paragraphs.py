"""A folder of documents for cases that bring their own paragraphs, as SQuAD's do."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from retoma.diagnostics._evaluation.cases import Case


def lay_out(cases: list[Case], home: Path) -> tuple[list[Case], Path]:
    """Put each paragraph in a file, which becomes the expected source of its cases.

    The folder is named after its contents, so a later evaluation finds it, and any index of it, unchanged.
    """
    paragraphs = dict.fromkeys(case["paragraph"] for case in cases)
    names = {text: f"{number:05}.txt" for number, text in enumerate(paragraphs, 1)}
    folder = home / hashlib.sha256(json.dumps(list(names)).encode()).hexdigest()[:16]
    if not folder.is_dir():
        _write(names, folder)
    placed = [
        Case(name=c["name"], input=c["input"], answers=c["answers"], sources=[names[c["paragraph"]]])
        for c in cases
    ]
    return placed, folder


def _write(names: dict[str, str], folder: Path) -> None:
    """All the files appear, or none."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".draft-", dir=folder.parent))
    try:
        for text, name in names.items():
            with (draft / name).open("w", encoding="utf-8", errors="replace") as file:
                file.write(text + "\n")
                file.flush()
                os.fsync(file.fileno())
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # otherwise another evaluation got there first
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
