"""Pages of threads, and the inbox. A page takes about the same time however many threads there are."""

from __future__ import annotations

import heapq
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

from retoma._common.containment import contains
from retoma._runs.finding import Position, Wanted, position_of
from retoma._runs.thread_table import Head
from retoma._threads.catalog import Listed
from retoma._threads.status import Status
from retoma._threads.views import Data
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._errors import Refusal
from retoma.server._inspector.briefs import Brief
from retoma.server._inspector.overview import asked, graph_of
from retoma.server._inspector.reading import Allowance, Remembered, find
from retoma.server._service import Service

THREADS_PER_PAGE = 40
INBOX_PER_PAGE = 20
_MOST_COUNTED = 100
_SECONDS = 0.25  # for reading records, in one request
_MOST_CHECKED = 5000  # threads that only their records could rule out, for one page
_MAY_ASK = (Status.FAILED, Status.STOPPED, Status.CRASHED)  # a question stays open when its sibling fails


def metadata_filter(entries: Sequence[str], graph: str | None) -> list[list[Mapping[str, Any]]]:
    """From `key=value`, where a key may be a path with dots, and `3` is the number or the text."""
    groups: list[list[Mapping[str, Any]]] = [[{"graph_id": graph}]] if graph else []
    for entry in entries:
        key, sign, text = (part.strip() for part in entry.partition("="))
        if not (key and sign):
            raise Refusal("invalid", f"Write metadata as key=value, such as team=sales, not as {entry!r}.")
        values: list[Any] = [text, [text]]
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
        paths = dict.fromkeys([(key,), tuple(key.split("."))])
        groups.append([_nested(path, value) for path in paths for value in values])
    return groups


def _nested(path: Sequence[str], value: Any) -> Any:
    return reduce(lambda inner, name: {name: inner}, reversed(path), value)


class Lists:
    def __init__(self, context: Context, briefs: Remembered[Brief]) -> None:
        self._context, self._briefs = context, briefs
        self._rows = Remembered(self._read, 4 * THREADS_PER_PAGE)

    def threads(self, service: Service | None, wanted: Wanted, before: Position | None) -> Data:
        """A search that has to read records may end its page early. `searched_to` says where."""
        allowance, found, searched_to = Allowance(_SECONDS), [], None
        for checked, (listed, head) in enumerate(find(self._context, service, wanted, before), 1):
            if self._holds(listed, head, wanted, allowance):
                found.append(listed)
            if len(found) > THREADS_PER_PAGE:
                break
            if allowance.is_spent or checked == _MOST_CHECKED:
                searched_to = listed
                break
        page = self._page(found, THREADS_PER_PAGE)
        if searched_to:
            page |= {"next": _cursor(searched_to), "searched_to": searched_to.entry()["updated"]}
        rows = [{**row, "questions": [], "failed_answers": []} for row in page["threads"]]
        waiting = sum(1 for _ in islice(self._waiting(service, None), _MOST_COUNTED))
        return {**page, "threads": rows, "waiting": waiting}

    def _holds(self, listed: Listed, head: Head | None, wanted: Wanted, allowance: Allowance) -> bool:
        if not wanted.metadata:
            return True
        metadata = head.metadata if head else {}
        if not metadata and (brief := self._briefs.get(listed, allowance)):  # it was run outside a server
            metadata = {**brief.metadata, "graph_id": brief.graph}
        return all(any(contains(metadata, dict(part)) for part in parts) for parts in wanted.metadata)

    def inbox(self, service: Service | None, before: Position | None) -> Data:
        return self._page(islice(self._waiting(service, before), INBOX_PER_PAGE + 1), INBOX_PER_PAGE)

    def _waiting(self, service: Service | None, before: Position | None) -> Iterator[Listed]:
        """Only its records say whether a broken-off thread asks something. Later requests read the rest."""
        allowance = Allowance(_SECONDS)
        by_status = [find(self._context, service, Wanted(s), before) for s in (Status.PAUSED, *_MAY_ASK)]
        for listed, _ in heapq.merge(*by_status, key=lambda found: position_of(found[0]), reverse=True):
            if listed.status == Status.PAUSED or (
                (brief := self._briefs.get(listed, allowance)) and brief.asks
            ):
                yield listed

    def _page(self, found: Iterable[Listed], size: int) -> Data:
        listed = list(found)
        rows = [self._rows.get(one) for one in listed[:size]]
        return {"threads": rows, "next": _cursor(listed[size - 1]) if len(listed) > size else None}

    def _read(self, listed: Listed) -> Data:
        try:
            thread = self._context.threads.read(listed)
        except CorruptJournalError:
            return {
                **listed.entry(),
                "next": {},
                "questions": [],
                "waits": [],
                "error": "Its journal is damaged.",
            }
        return {
            **listed.entry(),
            **graph_of(self._context, thread),
            **asked(thread),
            "next": Counter(thread.next()),
            "error": thread.error and thread.error.get("class"),
        }


def _cursor(listed: Listed) -> str:
    return "{}.{}".format(*position_of(listed))
