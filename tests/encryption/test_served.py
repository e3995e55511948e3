"""The server's tables: sealed, rekeyed, and emptied of a thread that is deleted."""

import pytest
from fixtures.release_c3f7662.services import receiver
from support import sealed_graphs
from support.cli import Cli
from support.databases import contents, sql
from support.sealed_graphs import FINISHED, INPUT, begin
from support.secrecy import NEW, OLD, PLANTED, VARIABLE, WRONG, shows
from support.serving import Server, until

from retoma import open_checkpointer
from retoma._runs.rekeying import rekey

TARGET = f"{sealed_graphs.__file__}:graph"
SECRET = {"RETOMA_WEBHOOK_SECRET": "the secret of these tests"}
PROGRAM = """
    import retoma
    retoma.install()
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
    from langgraph.graph import START, StateGraph

    saver = InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
    builder = StateGraph(dict).add_node("n", lambda _: {"text": "planted"})
    graph = builder.add_edge(START, "n").compile(saver)
"""


def rows_by_table(db):
    tables = contents(db)[1]
    return {
        name: len(tables[name])
        for name in tables.keys() - {"retoma_formats", "sqlite_sequence"}
        if tables[name]
    }


def test_what_a_server_accepts_is_sealed_rekeyed_and_deleted(db, keys, tmp_path):
    keys(OLD)
    with receiver(500) as (url, _), Server(tmp_path, TARGET, "--webhook", url, db=db, env=SECRET) as server:
        threads, runs = server.client.threads, server.client.runs
        given = {"metadata": {"title": PLANTED}, "context": {"user": PLANTED}}
        for thread in ("asks", "fails", "blank"):
            threads.create(thread_id=thread, metadata={"title": f"{PLANTED} {thread}"})
        for thread in ("asks", "fails"):
            runs.wait(thread, "graph", input=INPUT, **given)
        with pytest.raises(Exception, match=f"{PLANTED} error"):
            runs.wait("fails", "graph", command={"resume": "fail"})
        assert rows_by_table(db)["retoma_server_notices"] == 3
        assert not shows(db)
        server.kill()

        keys(NEW, OLD)
        assert rekey(db)[2:] == ([], 0)
        server._env[VARIABLE] = NEW
        server.start()
        assert [found["thread_id"] for found in threads.search(metadata={"title": f"{PLANTED} asks"})] == [
            "asks"
        ]
        assert runs.list("asks")[0]["metadata"]["title"] == PLANTED
        assert runs.wait("asks", "graph", command={"resume": f"{PLANTED} answer"}) == FINISHED
        assert not shows(db)

        threads.delete("blank")
        threads.delete("fails")
        assert until(lambda: runs.list("asks")[0]["status"] == "success")
        server.kill()
    with open_checkpointer(db) as saver:  # which knows nothing of the server's tables
        saver.delete_thread("asks")
    assert rows_by_table(db).keys() <= {"retoma_threads"}  # the leases of the servers that were killed
    assert not sql(db, "SELECT id FROM retoma_threads WHERE id IN ('asks', 'fails', 'blank')")


def test_commands_refuse_a_wrong_key_in_a_line(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    keys(NEW)
    begin(db, "t")
    keys(WRONG)
    with Cli(tmp_path) as cli:
        cli.write("flow.py", PROGRAM)
        for command in (["show", "t"], ["serve", "flow.py:graph", "--port", "0"]):
            said = cli(*command, "--db", db, code=1).err
            assert "another key" in said
            assert "Traceback" not in said


def test_a_new_run_on_a_thread_whose_key_was_dropped_fails_and_does_not_hang(tmp_path, keys):
    db = str(tmp_path / "runs.db")
    keys(OLD)
    begin(db, "old")
    keys(NEW, OLD)
    begin(db, "new")
    keys(NEW)
    with Server(tmp_path, TARGET, db=db) as server:
        answer = server.http.post("/threads/old/runs/wait", json={"assistant_id": "graph", "input": INPUT})
        assert "another key" in answer.text
        assert "another key" in server.http.get("/threads/old/state").json()["detail"]


def test_the_key_of_a_graphs_own_saver_is_kept_by_the_command_line(tmp_path):
    with Cli(tmp_path) as cli:
        cli.write("flow.py", PROGRAM)
        assert PLANTED in cli("run", "flow.py:graph", "--input", "{}", "--db", "runs.db", code=0).out
    assert not shows(str(tmp_path / "runs.db"))
