"""Ordered lists of entries in a long-term store, which both agent SDKs keep their sessions in.

Each entry is an item of its own, so an append costs the same however long the transcript is, and two
writers cannot overwrite each other. A *head* item holds the time of the transcript's last append.
"""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from retoma.store.base import BaseStore, GetOp, Item, PutOp, SearchItem

Path = tuple[str, ...]
"""Names a transcript. No transcript's path may begin with another's."""

_ALL = 2**31 - 1  # one read, since pages could shift under a writer


class Entry(NamedTuple):
    at: int  # nanoseconds since the epoch, shared by the entries of one append
    place: int  # within that append
    id: str
    value: Any


class Transcripts:
    def __init__(self, store: BaseStore, root: str) -> None:
        if not isinstance(store, BaseStore):
            raise TypeError(
                f"Sessions are kept in a long-term store, such as SqliteStore('sessions.db'), not in "
                f"{type(store).__name__}. In a node, get_store() gives the one passed to compile(store=...)."
            )
        self._store, self._root = store, root

    async def append(self, path: Path, values: Mapping[str, Any]) -> None:
        """Add the values, in one transaction, except those whose id is there already."""
        body, head = self._namespace("entries", path), self._head(path)
        found = await self._store.abatch([GetOp(*head), *(GetOp(body, _label(id)) for id in values)])
        new = [id for id, item in zip(values, found[1:], strict=True) if item is None]
        if not new:
            return
        # The clock of this machine may be behind that of the last writer.
        at = max(time.time_ns(), found[0].value["at"] + 1 if isinstance(found[0], Item) else 0)
        puts = [
            PutOp(body, _label(id), {"at": at, "place": place, "value": values[id]}, index=False)
            for place, id in enumerate(new)
        ]
        await self._store.abatch([*puts, PutOp(*head, {"at": at}, index=False)])

    async def read(self, path: Path) -> list[Entry]:
        items = await self._below("entries", path)
        entries = [Entry(id=_text(item.key), **item.value) for item in items]
        return sorted(entries, key=lambda entry: entry[:3])

    async def last_append(self, path: Path) -> int:
        head = await self._store.aget(*self._head(path))
        return head.value["at"] if head else 0

    async def children(self, parent: Path) -> dict[str, int]:
        """The last name of each transcript under `parent`, with the time of its last append."""
        return {_text(item.key): item.value["at"] for item in await self._below("heads", parent)}

    async def remove(self, path: Path, id: str) -> None:
        await self._store.adelete(self._namespace("entries", path), _label(id))

    async def delete(self, *paths: Path) -> None:
        """Delete whole transcripts, in one transaction."""
        items = [item for path in paths for item in await self._below("entries", path)]
        addresses = [*((item.namespace, item.key) for item in items), *map(self._head, paths)]
        await self._store.abatch([PutOp(*address, None) for address in addresses])

    async def _below(self, kind: str, path: Path) -> list[SearchItem]:
        return await self._store.asearch(self._namespace(kind, path), limit=_ALL)

    def _head(self, path: Path) -> tuple[Path, str]:
        return self._namespace("heads", path[:-1]), _label(path[-1])

    def _namespace(self, kind: str, path: Path) -> Path:
        return (self._root, kind, *map(_label, path))


def _label(text: str) -> str:
    """Any text, as a label that every store accepts."""
    if not isinstance(text, str) or not text:
        raise ValueError(f"Each part of a session's name must be a non-empty string, not {text!r}.")
    return quote(text, safe="", errors="surrogatepass").replace(".", "%2E")


def _text(label: str) -> str:
    return unquote(label, errors="surrogatepass")
