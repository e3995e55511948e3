"""The Claude Agent SDK's `SessionStore`, on a long-term store."""

from __future__ import annotations

from typing import Any
from uuid import uuid4

from retoma.integrations._extras import needs_extra
from retoma.integrations._transcripts import Path, Transcripts
from retoma.store.base import BaseStore

with needs_extra("claude-agent"):
    from claude_agent_sdk import (
        SessionKey,
        SessionListSubkeysKey,
        SessionStore,
        SessionStoreEntry,
        SessionStoreListEntry,
    )

__all__ = ["ClaudeSessionStore"]


class ClaudeSessionStore(SessionStore):
    """Pass it as `session_store=`. An entry whose `uuid` the transcript already has is ignored."""

    def __init__(self, store: BaseStore) -> None:
        self._transcripts = Transcripts(store, "claude-agent")

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        by_id: dict[str, Any] = {}
        for entry in entries:
            by_id.setdefault(str(entry.get("uuid") or uuid4()), entry)
        await self._transcripts.append(_path(key), by_id)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return [entry.value for entry in await self._transcripts.read(_path(key))] or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        sessions = await self._transcripts.children(("main", project_key))
        return [{"session_id": name, "mtime": at // 1_000_000} for name, at in sessions.items()]

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return sorted(await self._transcripts.children(("sub", key["project_key"], key["session_id"])))

    async def delete(self, key: SessionKey) -> None:
        """Deleting a session deletes the transcripts of its subagents too."""
        subpaths = await self.list_subkeys(key) if key.get("subpath") is None else []
        await self._transcripts.delete(_path(key), *(_path({**key, "subpath": sub}) for sub in subpaths))


def _path(key: SessionKey) -> Path:
    session, subpath = (key["project_key"], key["session_id"]), key.get("subpath")
    return ("main", *session) if subpath is None else ("sub", *session, subpath)
