"""The overview of all threads: why they fail, what they spend, what resuming has spared, and the crons."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from retoma._runs.finding import Wanted
from retoma._threads.accounts import Amounts
from retoma._threads.catalog import Listed
from retoma._threads.status import Status
from retoma._threads.views import Data
from retoma.errors import CorruptJournalError
from retoma.server._context import Context
from retoma.server._cron_routes import shown
from retoma.server._inspector.briefs import Brief, Cause
from retoma.server._inspector.reading import Allowance, Remembered, find
from retoma.server._service import Service

_SECONDS = 0.5  # for reading records, in one request
_MOST_CAUSES = 50
_MOST_THREADS = 1000  # of one cause, which are resumed together
_MOST_CRONS = 200
_KEPT = 200_000
_STALE_AFTER = 30  # seconds, for the spending of a thread that runs


class Operating:
    def __init__(self, context: Context, briefs: Remembered[Brief]) -> None:
        self._context, self._briefs = context, briefs
        self._accounts = Remembered(self._read_accounts, _KEPT, _STALE_AFTER)

    def failures(self, service: Service | None) -> Data:
        """The threads that stand failed or crashed, by cause, the commonest first."""
        allowance = Allowance(_SECONDS)
        groups: dict[Cause, list[tuple[Listed, Brief]]] = defaultdict(list)
        for listed in self._failed(service):
            if (brief := self._briefs.get(listed, allowance)) and brief.cause:
                groups[brief.cause].append((listed, brief))
        causes = sorted(groups, key=lambda cause: -len(groups[cause]))
        return {
            "causes": [_group(cause, groups[cause]) for cause in causes[:_MOST_CAUSES]],
            "other_causes": len(causes[_MOST_CAUSES:]),
            "failed": sum(map(len, groups.values())),
            "unread": allowance.unread,
        }

    def _failed(self, service: Service | None) -> Iterator[Listed]:
        for status in (Status.FAILED, Status.CRASHED):
            yield from (listed for listed, _ in find(self._context, service, Wanted(status)))

    def spending(self, service: Service | None, since: int) -> Data:
        """By slots of time, in ms, which the page adds up to its own hours or days."""
        allowance = Allowance(_SECONDS)
        slots: Amounts = defaultdict(Counter)
        for listed, _ in find(self._context, service, Wanted(since=since)):
            for start, amounts in (self._accounts.get(listed, allowance) or {}).items():
                if start >= since:
                    slots[start].update(amounts)
        return {
            "slots": [{"time": start // 1000, **amounts} for start, amounts in sorted(slots.items())],
            "unread": allowance.unread,
        }

    def _read_accounts(self, listed: Listed) -> Amounts:
        try:
            return self._context.threads.accounts(listed)
        except CorruptJournalError:  # opening the thread says so
            return {}


def _group(cause: Cause, members: list[tuple[Listed, Brief]]) -> Data:
    newest, brief = members[0]
    return {
        **cause._asdict(),
        "message": brief.message,
        "count": len(members),
        "latest": newest.entry()["updated"],
        "threads": [
            {"thread": listed.id, "graph": one.graph, "served": one.served, "revision": one.revision}
            for listed, one in members[:_MOST_THREADS]
        ],
    }


def crons(service: Service | None) -> Data:
    if service is None:
        return {"crons": [], "total": 0}
    seen = [
        cron for cron in service.crons.table.all() if service.access.sees("crons", cron.definition.metadata)
    ]
    return {
        "crons": [{**shown(cron), "graph": cron.graph} for cron in seen[:_MOST_CRONS]],
        "total": len(seen),
    }
