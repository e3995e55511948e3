"""Through the SDK's own store functions. Its command line is never started."""

import asyncio
from uuid import uuid4

import claude_agent_sdk as sdk
import pytest
from claude_agent_sdk.testing import run_session_store_conformance

from retoma.checkpoint.memory import InMemorySaver
from retoma.integrations.claude_agent import ClaudeSessionStore
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import SqliteStore

KEY = {"project_key": "p", "session_id": "s"}


def test_conformance(store):
    async def fresh():
        for item in await store.asearch((), limit=1000):
            await store.adelete(item.namespace, item.key)
        return ClaudeSessionStore(store)

    asyncio.run(run_session_store_conformance(fresh))


def turns(session_id, *texts, parent=None):
    entries = []
    for number, text in enumerate(texts):
        role, uuid = ("user", "assistant")[number % 2], str(uuid4())
        message = {"role": role, "content": text}
        entries.append(
            {"type": role, "uuid": uuid, "parentUuid": parent, "sessionId": session_id, "message": message}
        )
        parent = uuid
    return entries


def test_a_session_is_resumed_and_forked_after_reopening(tmp_path):
    folder, first = str(tmp_path), str(uuid4())
    key = {"project_key": sdk.project_key_for_directory(folder), "session_id": first}
    begun = turns(first, "Hi", "Hello")

    async def said(sessions, session_id):
        messages = await sdk.get_session_messages_from_store(sessions, session_id, folder)
        return [message.message["content"] for message in messages]

    async def go_on(sessions):
        assert await sessions.load(key) == begun
        await sessions.append(key, turns(first, "More", "Sure", parent=begun[-1]["uuid"]))
        fork = (await sdk.fork_session_via_store(sessions, first, folder, begun[-1]["uuid"], "B")).session_id
        assert await said(sessions, first) == ["Hi", "Hello", "More", "Sure"]
        listed = await sdk.list_sessions_from_store(sessions, folder)
        assert {info.session_id: info.summary for info in listed} == {first: "Hi", fork: "B"}
        await sdk.delete_session_via_store(sessions, first, folder)
        assert (await said(sessions, first), await said(sessions, fork)) == ([], ["Hi", "Hello"])

    with SqliteStore.from_conn_string(tmp_path / "s.db") as store:
        asyncio.run(ClaudeSessionStore(store).append(key, begun))
    with SqliteStore.from_conn_string(tmp_path / "s.db") as store:
        asyncio.run(go_on(ClaudeSessionStore(store)))


def test_a_batch_sent_again_adds_only_entries_without_a_uuid(store):
    sessions, one, title = ClaudeSessionStore(store), {"type": "user", "uuid": "1"}, {"type": "title"}
    asyncio.run(sessions.append(KEY, [one, one, title]))
    asyncio.run(sessions.append(KEY, [one, title]))
    assert asyncio.run(sessions.load(KEY)) == [one, title, title]


def test_two_writers_lose_nothing_and_keep_their_order(store):
    async def write(name):
        for n in range(10):
            await ClaudeSessionStore(store).append(KEY, [{"type": name, "n": n}])

    async def both():
        await asyncio.gather(write("a"), write("b"))
        return await ClaudeSessionStore(store).load(KEY)

    entries = asyncio.run(both())
    assert [[e["n"] for e in entries if e["type"] == name] for name in "ab"] == [list(range(10))] * 2


def test_any_text_names_a_session(store):
    sessions, names = ClaudeSessionStore(store), ["a.b", "a%2Eb", "a/b", "*", "a", "ação\0"]
    for name in names:
        asyncio.run(sessions.append({"project_key": "x.y", "session_id": name}, [{"type": name}]))
    assert sorted(s["session_id"] for s in asyncio.run(sessions.list_sessions("x.y"))) == sorted(names)
    for name in names:
        assert asyncio.run(sessions.load({"project_key": "x.y", "session_id": name})) == [{"type": name}]


def test_bad_input():
    with pytest.raises(TypeError, match="long-term store"):
        ClaudeSessionStore(InMemorySaver())
    with pytest.raises(ValueError, match="non-empty string"):
        asyncio.run(ClaudeSessionStore(InMemoryStore()).load({**KEY, "subpath": ""}))
