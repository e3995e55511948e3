"""Where a node or an `@task` with a `CachePolicy` keeps its results."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from retoma._io.drivers import Program
from retoma._io.requests import Either
from retoma._journal.codec import fingerprint
from retoma._running.action import Action
from retoma.errors import SerializationError
from retoma.types import CachePolicy


class CacheSlot:
    """The entry for one input."""

    def __init__(
        self,
        cache: Any,
        action: Action,
        policy: CachePolicy,
        args: tuple[Any, ...],
        keywords: Mapping[str, Any],
        version: int,
    ) -> None:
        try:
            digest = fingerprint(policy.key_func(*args, **keywords) if policy.key_func else (args, keywords))
        except SerializationError as error:
            raise SerializationError(f"{action.name!r} needs a CachePolicy(key_func=...). {error}") from None
        if version != 1:  # a migration does not reach what an earlier version has cached
            digest += f".{version}"
        self._cache = cache
        self._key = (cache_namespace(action), digest)
        self._ttl = policy.ttl

    def get(self) -> Program[list[Any]]:
        """The cached result, in a list that is empty if there is none."""
        found = yield Either(self._cache.get, self._cache.aget, [self._key])
        return list(found.values())

    def set(self, result: Any) -> Program[None]:
        yield Either(self._cache.set, self._cache.aset, {self._key: (result, self._ttl)})


def cache_namespace(action: Action) -> tuple[str, ...]:
    fn = action.sync or action.awaitable
    qualname = getattr(fn, "__qualname__", type(fn).__qualname__)
    return f"{getattr(fn, '__module__', '')}.{qualname}", action.name
