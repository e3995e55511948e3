"""The little that a store needs from its backend: rows of bytes. Every rule lives above this."""

from __future__ import annotations

from collections.abc import Collection, Generator, Mapping, Sequence
from typing import NamedTuple, Protocol

Namespace = tuple[str, ...]
Address = tuple[Namespace, str]


class Row(NamedTuple):
    """One item. Times are seconds since the epoch; `ttl` is in seconds; infinity means no expiry."""

    namespace: Namespace
    key: str
    created_at: float
    updated_at: float
    expires_at: float
    ttl: float
    value: bytes
    dims: int
    vectors: bytes = b""


class Shortlist(NamedTuple):
    """The rows that are closest to a query, with their vectors, in the order of a scan."""

    rows: list[Row]
    ceiling: float | None  # no other row scores higher. None if there is no other


class Table(Protocol):
    """Safe to call from any thread. No method shows a row that has expired at `now`."""

    def open(self) -> None: ...

    def close(self) -> None: ...

    def get(self, address: Address, now: float) -> Row | None: ...

    def scan(
        self, prefix: Namespace, now: float, *, limit: int | None, vectors: bool
    ) -> Generator[Row, None, None]:
        """The rows at or below `prefix`. The caller reads at most `limit`, and `vectors` if it asks."""

    def nearest(self, prefix: Namespace, now: float, query: Sequence[float], count: int) -> Shortlist | None:
        """`count` of the rows at or below `prefix`. None if it has no better way than a scan."""

    def namespaces(self, prefix: Namespace, now: float) -> list[Namespace]: ...

    def write(self, changes: Mapping[Address, Row | None], refresh: Collection[Address], now: float) -> None:
        """In one transaction, restart the ttl of `refresh`, then store each row or delete for `None`.

        A row that replaces a live one keeps the older `created_at`. Expired rows must not pile up.
        """

    def sweep(self, now: float) -> int:
        """Delete the expired rows, and count them."""
