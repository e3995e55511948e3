"""A cache that lasts as long as the process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from retoma._common.locks import RLock
from retoma.cache._encoded import EncodedCache, Entry
from retoma.cache.base import FullKey, Namespace, ValueT
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

__all__ = ["InMemoryCache"]

_T = TypeVar("_T")


class InMemoryCache(EncodedCache[ValueT]):
    """Keeps encoded values, so that changing a result does not change the cache."""

    def __init__(self, *, serde: EncryptedSerializer | None = None) -> None:
        super().__init__(serde=serde)
        self._lock = RLock()
        self._entries: dict[FullKey, Entry] = {}
        self._writes_until_sweep = 0

    def _read(self, keys: list[FullKey], now: float) -> dict[FullKey, bytes]:
        with self._lock:
            found = {key: self._entries.get(key) for key in keys}
        return {key: entry.data for key, entry in found.items() if entry and entry.expires_at > now}

    def _write(self, entries: dict[FullKey, Entry], now: float) -> None:
        with self._lock:
            self._entries.update(entries)
            # One sweep per as many writes as there are entries keeps the cost of a write constant.
            self._writes_until_sweep -= len(entries)
            if self._writes_until_sweep <= 0:
                self._entries = {key: entry for key, entry in self._entries.items() if entry.expires_at > now}
                self._writes_until_sweep = len(self._entries)

    def _delete(self, namespaces: list[Namespace] | None) -> None:
        with self._lock:
            if namespaces is None:
                self._entries = {}
            else:
                gone = set(namespaces)
                self._entries = {key: entry for key, entry in self._entries.items() if key[0] not in gone}
            self._writes_until_sweep = len(self._entries)

    async def _offload(self, method: Callable[[Any], _T], argument: object) -> _T:
        return method(argument)
