"""The rules that our caches share. A backend only keeps bytes until a given time."""

from __future__ import annotations

import math
import warnings
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from time import time
from typing import NamedTuple

from retoma._db.keys import of_serializer
from retoma._journal import codec
from retoma.cache.base import BaseCache, FullKey, Namespace, ValueT
from retoma.checkpoint.serde.encrypted import EncryptedSerializer
from retoma.errors import RetomaWarning, SerializationError


class Entry(NamedTuple):
    data: bytes
    expires_at: float


class EncodedCache(BaseCache[ValueT]):
    def __init__(self, *, serde: EncryptedSerializer | None = None) -> None:
        self._key = of_serializer(serde)
        super().__init__(serde=None if self._key else serde)

    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        values = {}
        for key, data in self._read([(_labels(namespace), key) for namespace, key in keys], time()).items():
            try:
                values[key] = codec.decode(data)
            except SerializationError as error:
                # Its class has changed or gone. The work can be done again, which replaces the entry.
                message = f"The cache entry {key!r} cannot be rebuilt, and counts as a miss: {error}"
                warnings.warn(message, RetomaWarning, stacklevel=2)
        return values

    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        now = time()
        entries = {
            (_labels(namespace), key): Entry(codec.encode(value), math.inf if ttl is None else now + ttl)
            for (namespace, key), (value, ttl) in pairs.items()
        }
        if entries:
            self._write(entries, now)

    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        self._delete(None if namespaces is None else [_labels(namespace) for namespace in namespaces])

    @abstractmethod
    def _read(self, keys: list[FullKey], now: float) -> dict[FullKey, bytes]:
        """The entries that expire after `now`."""

    @abstractmethod
    def _write(self, entries: dict[FullKey, Entry], now: float) -> None:
        """Store all entries or none, and keep expired ones from piling up."""

    @abstractmethod
    def _delete(self, namespaces: list[Namespace] | None) -> None: ...


def _labels(namespace: Sequence[str]) -> Namespace:
    if isinstance(namespace, str):
        raise TypeError(f"A cache namespace is a tuple of strings, such as ({namespace!r},), not a string.")
    return tuple(namespace)
