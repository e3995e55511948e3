"""Tokens and the other chunks that no journal holds: from any server, at any time, until they go."""

from contextlib import closing
from itertools import islice

import pytest
from support import postgres, secrecy
from support.chats import AGENT, COUNTER, FUNCTIONAL, TOKENS, heard_until, say, text_of
from support.serving import Server, until

from retoma import open_checkpointer
from retoma._runs.streaming.table import ChunkTable
from retoma._runs.submitting import Job

WHOLE = "one two three four five"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def pair(request, tmp_path_factory):
    """A server that runs, and one that has no graph and so can only read what the first one stores."""
    folder = tmp_path_factory.mktemp("pair")
    db = postgres.shared().new_database() if request.param == "postgres" else None
    env = {secrecy.VARIABLE: secrecy.NEW}
    with (
        Server(folder, AGENT, COUNTER, FUNCTIONAL, db=db, env=env) as first,
        Server(folder, db=db, env=env) as second,
    ):
        yield first, second
        assert "Traceback" not in first.log + second.log, first.log + second.log


def begin(server, name, said, modes=TOKENS, **more):
    run = server.client.runs.create(
        name, "agent", input=say(said), stream_mode=modes, if_not_exists="create", **more
    )
    return run["run_id"]


def stored(server, thread):
    """The chunks of a thread's first run."""
    with open_checkpointer(server.db) as saver:
        return ChunkTable(saver._backend.database, read_only=True).after(Job(thread, "", 1), 0)[0]


def stored_rows(server, thread):
    with open_checkpointer(server.db) as saver:
        sql = "SELECT count(*) FROM retoma_chunks WHERE thread = ?"
        return saver._backend.database.query(sql, [thread])[0][0]


def test_another_server_gives_the_same_stream_while_the_run_goes_on(pair, name):
    first, second = pair
    run = begin(first, name, f"hold {name}")
    streams = [server.client.runs.join_stream(name, run) for server in pair]
    early = [heard_until(stream, "one two three") for stream in streams]
    first.release(name)
    here, there = (start + list(stream) for start, stream in zip(early, streams, strict=True))
    assert here == there
    assert text_of(there) == WHOLE
    assert there[-1].data["messages"][-1]["content"] == WHOLE  # the state comes after its tokens
    for index, part in enumerate(there):
        assert list(second.client.runs.join_stream(name, run, last_event_id=part.id)) == there[index + 1 :]


def test_the_text_of_a_cancelled_run_is_kept(pair, name):
    first, _ = pair
    run = begin(first, name, f"hold {name}")
    heard_until(
        first.client.runs.join_stream(name, run, cancel_on_disconnect=True), "one two three", leave=True
    )
    until(lambda: first.client.runs.get(name, run)["status"] == "interrupted")
    for server in pair:
        parts = list(server.client.runs.join_stream(name, run))
        assert (text_of(parts), parts[-1].data["error"]) == ("one two three", "RunCancelledError")


def test_an_entrypoints_chunks_do_not_wait_for_its_end(pair, name):
    first, _ = pair
    ask = {"input": {"to": 2, "hold": name}, "stream_mode": "custom", "if_not_exists": "create"}
    stream = first.client.runs.stream(name, "functional", **ask)
    assert [part.data for part in islice(stream, 1, 3)] == [0, 1]
    first.release(name)
    assert not list(stream)


def test_many_chunks_are_stored_in_few_rows_and_none_is_lost(pair, name):
    first, second = pair
    ask = {"input": {"to": 12_000}, "stream_mode": "custom", "if_not_exists": "create"}
    about, *parts = first.client.runs.stream(name, "counter", **ask)
    _, *again = second.client.runs.join_stream(name, about.data["run_id"])
    assert [part.data for part in parts] == [part.data for part in again] == list(range(12_000))
    assert 0 < stored_rows(first, name) < 1000


def test_chunks_are_sealed_hold_no_secret_and_go_with_their_thread(pair, name):
    first, second = pair
    config = {"configurable": {"db_password": "hunter2-hunter2"}}
    run = begin(
        first, name, f"{secrecy.PLANTED} hunter2-hunter2", ["messages-tuple", "events"], config=config
    )
    parts = list(second.client.runs.join_stream(name, run))
    assert text_of(parts) == f"I heard: {secrecy.PLANTED} ***"
    assert "hunter2" not in str(parts)
    assert stored_rows(first, name) and not secrecy.shows(first.db)
    first.client.threads.delete(name)
    assert not stored_rows(first, name)


def test_a_run_with_only_journaled_modes_stores_no_chunk(pair, name):
    first, _ = pair
    list(first.client.runs.stream(name, "counter", input={"to": 3}, if_not_exists="create"))
    assert not stored_rows(first, name)


def test_chunks_outlast_a_kill_and_then_expire(tmp_path):
    with Server(tmp_path, COUNTER) as server:
        runs = server.client.runs
        ask = {
            "input": {"to": 3, "hold": "t"},
            "stream_mode": ["custom", "updates"],
            "if_not_exists": "create",
        }
        run = runs.create("t", "counter", **ask)["run_id"]
        with closing(runs.join_stream("t", run)) as stream:
            before = list(islice(stream, 4))
        until(
            lambda: [chunk.data for chunk in stored(server, "t") if chunk.mode == "custom"] == ["0", "1", "2"]
        )
        server.kill()
        server.release("t")
        server.start()
        after = list(runs.join_stream("t", run, last_event_id=before[-1].id))
        assert [part.data for part in after] == [0, 1, 2, {"count": {"counted": 3}}]  # the node runs again
        assert list(runs.join_stream("t", run)) == before + after
    with Server(tmp_path, COUNTER, "--stream-ttl", 0.01) as server:
        until(lambda: not stored_rows(server, "t"))
        assert [part.event for part in server.client.runs.join_stream("t", run)] == ["metadata", "updates"]
