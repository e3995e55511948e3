"""The store that a replay's nodes get: it reads the real one, and keeps its own writes in memory.

A store has no history, but its items have times. One that was made after a task had begun is hidden from
that task. One that was changed after that cannot be shown as it was, and whoever is told may be lenient.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from retoma._common.current import CURRENT, LENT
from retoma.store.base import BaseStore, GetOp, Item, ListNamespacesOp, Op, PutOp, Result, SearchOp
from retoma.store.memory import InMemoryStore

_SPARE = 1000  # a search reads this many more items, in place of those that are hidden

IsVisible = Callable[[Item], bool]


class Overlay(BaseStore):
    supports_ttl = True

    def __init__(self, real: BaseStore) -> None:
        self.is_visible: IsVisible = lambda item: True
        self._real = real
        self._own = InMemoryStore()
        self._written: set[tuple[tuple[str, ...], str]] = set()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return [self._perform(op) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def _perform(self, op: Op) -> Any:
        if isinstance(op, PutOp):
            self._written.add((op.namespace, op.key))
            return self._in_memory(op._replace(ttl=None))
        if isinstance(op, GetOp):
            real = self._read(op._replace(refresh_ttl=False))
            shown = real if real and self.is_visible(real) else None
            return self._in_memory(op) if (op.namespace, op.key) in self._written else shown
        wider = op._replace(offset=0, limit=op.offset + op.limit + _SPARE)
        if isinstance(wider, ListNamespacesOp):
            found = sorted({*self._read(wider), *self._in_memory(wider)})
        else:
            found = self._search(wider._replace(refresh_ttl=False))
        return found[op.offset : op.offset + op.limit]

    def _search(self, op: SearchOp) -> list[Item]:
        """In the real store's order, followed by what only this one has."""
        own = {(item.namespace, item.key): item for item in self._in_memory(op._replace(query=None))}
        found = []
        for item in self._read(op):
            is_visible, address = self.is_visible(item), (item.namespace, item.key)
            if address in own:
                found.append(own.pop(address))
            elif is_visible and address not in self._written:
                found.append(item)
        return [*found, *own.values()]

    def _read(self, op: Op) -> Any:
        return self._real.batch([op])[0]

    def _in_memory(self, op: Op) -> Any:
        """Outside the node, whose writes to any other store are stopped."""
        tokens = [(variable, variable.set(None)) for variable in (CURRENT, LENT)]
        try:
            return self._own.batch([op])[0]
        finally:
            for variable, token in tokens:
                variable.reset(token)
