"""A store over any `Table`. The two subclasses differ only in whether their upkeep is awaited."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from time import time
from typing import TYPE_CHECKING, Any, Self, TypeVar

from retoma._common.current import about_to_use
from retoma._common.locks import RLock
from retoma.errors import StorageError
from retoma.store._batch import Batch, field_paths, seconds
from retoma.store._table import Table
from retoma.store.base import BaseStore, IndexConfig, Op, PutOp, Result, TTLConfig, ensure_embeddings

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future

_T = TypeVar("_T")
_SWEEP_MINUTES = 5


class TableStore(BaseStore):
    supports_ttl = True

    def __init__(self, table: Table, index: IndexConfig | None, ttl: TTLConfig | None) -> None:
        _check_settings("index", index, IndexConfig)
        _check_settings("ttl", ttl, TTLConfig)
        if ttl and ttl.get("default_ttl") is not None:
            seconds("default_ttl", ttl["default_ttl"])
        self.index_config, self.ttl_config = index, ttl
        self.embeddings: Any = ensure_embeddings(index.get("embed")) if index else None
        self._fields = field_paths(index.get("fields") or None, ["$"]) if index else None
        self._table = table
        self._sweeper: _Sweeper | None = None
        self._sweeper_lock = RLock()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch = self._plan(ops)
        if batch.texts or batch.queries:
            texts = self.embeddings.embed_documents(list(batch.texts)) if batch.texts else []
            batch.embedded(texts, [self.embeddings.embed_query(query) for query in batch.queries])
        return self._run(batch)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        import asyncio

        batch = self._plan(ops)
        if batch.texts or batch.queries:
            texts = await self.embeddings.aembed_documents(list(batch.texts)) if batch.texts else []
            batch.embedded(texts, await asyncio.gather(*map(self.embeddings.aembed_query, batch.queries)))
        return await _in_thread(self._run, batch) if self._is_slow(batch) else self._run(batch)

    def _plan(self, ops: Iterable[Op]) -> Batch:
        ops = list(ops)
        if any(isinstance(op, PutOp) for op in ops):
            about_to_use("a store that the graph did not give it")
        return Batch(ops, self._fields)

    def _is_slow(self, batch: Batch) -> bool:
        """Whether running the batch would hold up an event loop."""
        return True

    def _run(self, batch: Batch) -> list[Result]:
        return batch.run(self._table, time())

    def _sweep(self) -> int:
        return self._table.sweep(time())

    def _start_sweeper(self, minutes: float | None) -> Future[None]:
        if minutes is None:
            minutes = (self.ttl_config or {}).get("sweep_interval_minutes") or _SWEEP_MINUTES
        interval = seconds("sweep_interval_minutes", minutes)
        with self._sweeper_lock:
            if self._sweeper is None or self._sweeper.stopping.is_set():
                self._sweeper = _Sweeper(self._sweep, interval)
            return self._sweeper.done

    def _stop_sweeper(self, timeout: float | None) -> bool:
        return self._sweeper is None or self._sweeper.stop(timeout)

    def _close(self) -> None:
        self._stop_sweeper(None)
        self._table.close()


class SyncStore(TableStore):
    def setup(self) -> None:
        """Open the database and create its tables now, rather than on first use."""
        self._table.open()

    def sweep_ttl(self) -> int:
        """Delete the expired items, and return how many there were."""
        return self._sweep()

    def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> Future[None]:
        """Sweep in the background. The future is done when the sweeper has stopped."""
        return self._start_sweeper(sweep_interval_minutes)

    def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        """Stop the sweeper, and say whether it ended within `timeout` seconds."""
        return self._stop_sweeper(timeout)

    def close(self) -> None:
        """Stop the sweeper and release the database."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class AsyncStore(TableStore):
    """The methods of `SyncStore`, awaited."""

    async def setup(self) -> None:
        await _in_thread(self._table.open)

    async def sweep_ttl(self) -> int:
        return await _in_thread(self._sweep)

    async def start_ttl_sweeper(self, sweep_interval_minutes: float | None = None) -> asyncio.Future[None]:
        import asyncio

        return asyncio.wrap_future(self._start_sweeper(sweep_interval_minutes))

    async def stop_ttl_sweeper(self, timeout: float | None = None) -> bool:
        return await _in_thread(self._stop_sweeper, timeout)

    async def aclose(self) -> None:
        await _in_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


class _Sweeper:
    """A thread that sweeps at intervals, until it is stopped or its future is cancelled."""

    def __init__(self, sweep: Callable[[], int], interval: float) -> None:
        from concurrent.futures import Future

        self.stopping = threading.Event()
        self.done: Future[None] = Future()
        self.done.add_done_callback(lambda _: self.stopping.set())
        self._thread = threading.Thread(
            target=self._loop, args=(sweep, interval), name="retoma-sweeper", daemon=True
        )
        self._thread.start()

    def stop(self, timeout: float | None) -> bool:
        self.stopping.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _loop(self, sweep: Callable[[], int], interval: float) -> None:
        try:
            while not self.stopping.wait(interval):
                try:
                    sweep()
                except StorageError as error:
                    logging.getLogger("retoma").warning("A sweep of the store failed: %s", error)
        finally:
            if self.done.set_running_or_notify_cancel():
                self.done.set_result(None)


async def _in_thread(function: Callable[..., _T], *args: object) -> _T:
    import asyncio

    return await asyncio.to_thread(function, *args)


def _check_settings(name: str, settings: object, kind: type) -> None:
    if settings is None:
        return
    known = ", ".join(kind.__annotations__)
    if not isinstance(settings, Mapping):
        raise TypeError(f"{name}= of a store is a dict with the keys {known}; got {type(settings).__name__}.")
    for key in settings:
        if key not in kind.__annotations__:
            raise ValueError(f"{name}= of a store has no setting {key!r}. It takes {known}.")
