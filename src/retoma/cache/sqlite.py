"""A cache in a SQLite file, which several processes may share."""

from __future__ import annotations

import json
import os
from typing import Self

from retoma._db import Execute
from retoma._db.sqlite import SqliteDatabase
from retoma.cache._encoded import EncodedCache, Entry
from retoma.cache._table import ENTRIES, SCHEMA
from retoma.cache.base import FullKey, Namespace, ValueT
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

__all__ = ["SqliteCache"]


class SqliteCache(EncodedCache[ValueT]):
    """Keeps values across restarts. Every write also deletes the entries that have expired."""

    def __init__(self, *, path: str | os.PathLike[str], serde: EncryptedSerializer | None = None) -> None:
        super().__init__(serde=serde)
        self._database = SqliteDatabase(os.fspath(path), SCHEMA)
        self._database.keys.put_first(self._key)
        self._database.open()

    def close(self) -> None:
        """Release the file. A cache that is garbage-collected does so by itself."""
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _read(self, keys: list[FullKey], now: float) -> dict[FullKey, bytes]:
        query = "SELECT value FROM retoma_cache WHERE namespace = ? AND key = ? AND expires_at > ?"
        found = {}
        for key in keys:
            place = _columns(key)
            for (stored,) in self._database.query(query, (*place, now)):
                found[key] = self._database.keys.unseal(ENTRIES, "value", stored, *place)
        return found

    def _write(self, entries: dict[FullKey, Entry], now: float) -> None:
        def put(execute: Execute) -> None:
            execute("DELETE FROM retoma_cache WHERE expires_at <= ?", (now,))
            for key, entry in entries.items():
                place = _columns(key)
                value = self._database.keys.seal(ENTRIES, "value", entry.data, *place)
                row = (*place, entry.expires_at, value)
                execute("INSERT OR REPLACE INTO retoma_cache VALUES (?, ?, ?, ?)", row)

        self._database.check_keys()
        self._database.write(put)

    def _delete(self, namespaces: list[Namespace] | None) -> None:
        def delete(execute: Execute) -> None:
            if namespaces is None:
                execute("DELETE FROM retoma_cache", ())
            for namespace in namespaces or ():
                execute("DELETE FROM retoma_cache WHERE namespace = ?", (json.dumps(namespace),))

        self._database.write(delete)


def _columns(key: FullKey) -> tuple[str, str]:
    return json.dumps(key[0]), json.dumps(key[1])
