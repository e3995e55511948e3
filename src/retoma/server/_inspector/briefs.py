"""The little that lists and the overview need to know of a thread's records, such as why it failed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from retoma._threads.catalog import Listed
from retoma._threads.status import Status, TaskState
from retoma._threads.views import ThreadView
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._inspector.overview import graph_of
from retoma.server._inspector.reading import Remembered

_KEPT = 200_000
_LONGEST_MESSAGE = 300
# What differs between two failures of one cause: a word with a digit in it, and a quotation within the text.
_PARTICULAR = re.compile(r"""[\w./:@-]*\d[\w./:@-]*|(?<=\s)(?:'[^']*'|"[^"]*")""")


class Cause(NamedTuple):
    error: str
    node: str | None
    pattern: str
    status: int | None = None  # of an HTTP response


class Brief(NamedTuple):
    graph: str | None = None
    served: bool = False
    revision: str | None = None
    metadata: Mapping[str, Any] = {}  # of its latest run's config
    asks: bool = False
    cause: Cause | None = None
    message: str = ""


def briefs(context: Context) -> Remembered[Brief]:
    def read(listed: Listed) -> Brief:
        try:
            thread = context.threads.read(listed)
        except CorruptJournalError:
            return Brief(cause=Cause("Damaged", None, ""), message="Its journal is damaged.")
        cause, message = _cause(thread)
        return Brief(
            **graph_of(context, thread),
            revision=thread.revision,
            metadata=thread.metadata,
            asks=bool(thread.questions_for_people()),
            cause=cause,
            message=message,
        )

    return Remembered(read, _KEPT, while_running=30)


def _cause(thread: ThreadView) -> tuple[Cause | None, str]:
    if thread.status == Status.CRASHED:
        return Cause("Crashed", None, ""), "Its process ended in the middle of the run."
    if thread.status != Status.FAILED or not (error := thread.error):
        return None, ""
    failed = [node for node, state in thread.states() if state in (TaskState.FAILED, TaskState.RETRYING)]
    message = error["message"][:_LONGEST_MESSAGE]
    pattern = _PARTICULAR.sub("…", message.partition("\n")[0])
    innermost = max(failed, key=lambda node: node.count("/"), default=None)
    return Cause(error["class"], innermost, pattern, error.get("status")), message
