"""Turns an error into the plain data that the journal stores.

The object itself is never stored: an SDK's error can hold the API key.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from retoma._common.secrets import redact
from retoma.retry import _evidence as evidence
from retoma.retry._triage import examine

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_LIMITS = {"class": 200, "message": 2000, "repr": 2000, "traceback": 8000, "code": 200, "request_id": 200}


def describe(error: BaseException, known: Iterable[str] = ()) -> dict[str, Any]:
    """What is kept of an error. Its text is bounded, with secrets and the `known` values masked."""
    diagnosis, source = examine(error)
    texts = {
        "class": _class_name(type(error)),
        "message": _printed(str, error),
        "repr": _printed(repr, error),
        "traceback": _printed(_user_traceback, error),
    }
    if codes := evidence.codes(source):
        texts["code"] = codes[0]
    if request_id := evidence.request_id(source):
        texts["request_id"] = request_id
    secrets = tuple(known)
    return {
        # Masking comes first, since a cut could leave half a secret that no longer looks like one.
        **{key: _shortened(redact(text, secrets), _LIMITS[key]) for key, text in texts.items()},
        "kind": diagnosis.kind,
        "status": diagnosis.status,
        "retry_after": diagnosis.retry_after,
        "advice": diagnosis.advice,
    }


def _class_name(cls: type) -> str:
    return cls.__qualname__ if cls.__module__ == "builtins" else f"{cls.__module__}.{cls.__qualname__}"


def _printed(render: Callable[[BaseException], str], error: BaseException) -> str:
    try:
        return render(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _user_traceback(error: BaseException) -> str:
    from traceback import TracebackException

    parts = [TracebackException.from_exception(error, lookup_lines=False)]
    for part in parts:  # grows with causes and members; the standard library has cut any cycle
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_PACKAGE)]
        parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
    return "".join(parts[0].format())


def _shortened(text: str, limit: int) -> str:
    """Cut the middle: a traceback begins with the first cause and ends with the error."""
    if len(text) <= limit:
        return text
    gap = " [...] "
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:]
