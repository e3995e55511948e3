"""A store that lasts as long as the process."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping, Sequence
from itertools import islice

from retoma._common.locks import RLock
from retoma.store._batch import Batch
from retoma.store._stores import SyncStore
from retoma.store._table import Address, Namespace, Row
from retoma.store.base import IndexConfig, TTLConfig

__all__ = ["InMemoryStore"]


class InMemoryStore(SyncStore):
    """Keeps encoded copies of its values. A search lists items namespace by namespace, oldest first."""

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        super().__init__(_MemoryTable(), index, ttl)

    def _is_slow(self, batch: Batch) -> bool:
        return bool(batch.queries)


class _MemoryTable:
    def __init__(self) -> None:
        self._lock = RLock()
        self._rows: dict[Namespace, dict[str, Row]] = {}
        self._writes_until_sweep = 0

    def open(self) -> None:
        """There is nothing to open."""

    def close(self) -> None:
        """There is nothing to release."""

    def get(self, address: Address, now: float) -> Row | None:
        with self._lock:
            row = self._rows.get(address[0], {}).get(address[1])
        return row if row and row.expires_at > now else None

    def scan(
        self, prefix: Namespace, now: float, *, limit: int | None, vectors: bool
    ) -> Generator[Row, None, None]:
        with self._lock:
            live = (row for _, rows in self._below(prefix) for row in rows.values() if row.expires_at > now)
            found = list(islice(live, limit))
        yield from found

    def nearest(self, prefix: Namespace, now: float, query: Sequence[float], count: int) -> None:
        """It has no better way than a scan."""

    def namespaces(self, prefix: Namespace, now: float) -> list[Namespace]:
        with self._lock:
            return [ns for ns, rows in self._below(prefix) if any(r.expires_at > now for r in rows.values())]

    def write(self, changes: Mapping[Address, Row | None], refresh: Collection[Address], now: float) -> None:
        with self._lock:
            for address in refresh:
                if old := self.get(address, now):
                    self._rows[old.namespace][old.key] = old._replace(expires_at=now + old.ttl)
            for address, row in changes.items():
                if row and (old := self.get(address, now)):
                    self._rows[row.namespace][row.key] = row._replace(created_at=old.created_at)
                    continue
                self._delete(*address)
                if row:
                    self._rows.setdefault(row.namespace, {})[row.key] = row
            # One sweep per as many writes as there are rows keeps the cost of a write constant.
            self._writes_until_sweep -= len(changes)
            if self._writes_until_sweep < 0:
                self.sweep(now)

    def sweep(self, now: float) -> int:
        with self._lock:
            expired = [row for rows in self._rows.values() for row in rows.values() if row.expires_at <= now]
            for row in expired:
                self._delete(row.namespace, row.key)
            self._writes_until_sweep = sum(map(len, self._rows.values()))
        return len(expired)

    def _below(self, prefix: Namespace) -> list[tuple[Namespace, dict[str, Row]]]:
        return [(ns, rows) for ns, rows in self._rows.items() if ns[: len(prefix)] == prefix]

    def _delete(self, namespace: Namespace, key: str) -> None:
        rows = self._rows.get(namespace, {})
        if rows.pop(key, None) and not rows:
            del self._rows[namespace]
