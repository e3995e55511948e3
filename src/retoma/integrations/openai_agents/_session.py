"""The SDK's `Session`, on a long-term store."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from uuid import uuid4

from agents import SessionSettings, TResponseInputItem

from retoma._common.current import CURRENT
from retoma._journal.codec import fingerprint
from retoma.effects import effect, idempotency_key
from retoma.integrations._transcripts import Entry, Transcripts
from retoma.store.base import BaseStore

T = TypeVar("T")


class StoreSession:
    """The items of one conversation. In a node each method is an effect, so a restart adds nothing twice."""

    def __init__(
        self, session_id: str, store: BaseStore, *, session_settings: SessionSettings | None = None
    ) -> None:
        if not isinstance(session_id, str) or not session_id:
            raise ValueError(f"A session_id is a non-empty string, not {session_id!r}.")
        self.session_id = session_id
        self.session_settings: SessionSettings | None = SessionSettings().resolve(session_settings)
        self._transcripts, self._path = Transcripts(store, "openai-agents"), (session_id,)

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The latest `limit` items, oldest first."""

        async def read() -> list[TResponseInputItem]:
            return self._latest(await self._transcripts.read(self._path), limit)

        return await self._once("get_items", limit, read)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        async def add() -> None:
            batch = idempotency_key() if CURRENT.get() else uuid4()
            await self._transcripts.append(self._path, {f"{batch}-{n}": item for n, item in enumerate(items)})

        if items:
            await self._once("add_items", items, add)

    async def pop_item(self) -> TResponseInputItem | None:
        """Remove and return the newest item."""

        async def newest() -> list[tuple[str, TResponseInputItem]]:
            return [(entry.id, entry.value) for entry in (await self._transcripts.read(self._path))[-1:]]

        # Two effects: a single one that was in doubt would remove a second item.
        if not (found := await self._once("newest_item", None, newest)):
            return None
        id, item = found[0]
        await self._once("pop_item", id, lambda: self._transcripts.remove(self._path, id))
        return item

    async def clear_session(self) -> None:
        await self._once("clear_session", None, lambda: self._transcripts.delete(self._path))

    def _latest(self, entries: list[Entry], limit: int | None) -> list[TResponseInputItem]:
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        start = 0 if limit is None else max(0, len(entries) - limit)
        return [entry.value for entry in entries[start:]]

    async def _once(self, name: str, identity: Any, work: Callable[[], Awaitable[T]]) -> T:
        @effect(name=f"session.{name}", key=lambda: (self.session_id, identity))
        async def call() -> T:
            return await work()

        return await call()


class RunnerSession(StoreSession):
    """A session as one run of an agent sees it."""

    def __init__(self, session: StoreSession) -> None:
        vars(self).update(vars(session))
        self._added = Counter[str]()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Record where the history ended. Recording the history in each turn would be quadratic."""
        end = await self._once("last_append", None, lambda: self._transcripts.last_append(self._path))
        return self._latest([e for e in await self._transcripts.read(self._path) if e.at <= end], limit)

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Each item has an id of its own: a turn that stops is saved in part, and whole when it resumes."""
        if by_id := {self._next_id(item): item for item in items}:
            await self._once("add_items", list(by_id), lambda: self._transcripts.append(self._path, by_id))

    def _next_id(self, item: TResponseInputItem) -> str:
        """Not from its content: a tool that timed out may give another output when the run is replayed."""
        kind = fingerprint([item.get(field) for field in ("type", "role", "id", "call_id")])
        self._added[kind] += 1
        return f"{idempotency_key()}-{kind}-{self._added[kind]}"
