"""The base class of other distributions' async stores, which define only `abatch`."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable

from retoma._io.requests import running_loop
from retoma.store.base import BaseStore, Op, Result


class AsyncBatchedBaseStore(BaseStore):
    """It is made in an event loop, and its sync methods wait for that loop. Each call is its own batch."""

    _task = None  # subclasses cancel this when they close, if there is one

    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if running_loop() is self._loop:
            raise asyncio.InvalidStateError(
                f"A sync method of {type(self).__name__} was called in the store's own event loop, where it "
                "would wait forever. Await its async twin instead, such as aget or aput."
            )
        return asyncio.run_coroutine_threadsafe(self.abatch(ops), self._loop).result()
