"""The queue beside the journal: wherever a server stops, each run is made once and gets its end."""

import itertools
import signal
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from fixtures.release_c3f7662.services import receiver
from support import postgres
from support.databases import contents
from support.serving import Server, until

import retoma
from retoma._db import Schema
from retoma._io import drivers
from retoma._journal.log import holding
from retoma._journal.records import End
from retoma._runs.request import WorkRequest
from retoma._runs.submitting import submit
from retoma.checkpoint._inside import backend_of

FAULTY = [f"{Path(__file__).with_name('faulty_flows.py')}:{name}" for name in ("plain", "approval")]
SECRET = {"RETOMA_WEBHOOK_SECRET": "the secret of these tests"}


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return postgres.shared().new_database() if request.param == "postgres" else None


def test_a_kill_after_any_commit_leaves_one_run_that_another_server_ends(tmp_path, db):
    with (
        receiver(200) as (url, notices),
        Server(tmp_path, *FAULTY, "--webhook", url, db=db, env=SECRET) as other,
    ):
        for commits in itertools.count(1):
            name, cue = f"after-{commits}", {**SECRET, "KILL_AFTER": str(commits)}
            with Server(tmp_path, *FAULTY, "--webhook", url, db=db, env=cue) as victim:
                body = {"assistant_id": "plain", "input": {"name": name, "log": ["in"]}}
                with suppress(httpx.TransportError):
                    victim.http.post(f"/threads/{name}/runs/wait", json={**body, "if_not_exists": "create"})
                    break  # the run takes fewer commits
                assert victim.process.wait() == -signal.SIGKILL
            (run,) = other.client.runs.list(name)
            assert other.client.runs.join(name, run["run_id"])["log"] == ["in", "a", "b"]
            assert other.marks(name) == ["a", "b"]
            assert other.client.threads.get(name)["status"] == "idle"
            assert until(lambda run=run: notices.get(run["run_id"]))["data"]["status"] == "success"
        # Accepted, leased (on Postgres, in the same commit), the input, each of two nodes, and ended.
        assert commits > (5 if db else 6)


def test_a_kill_after_any_commit_of_a_run_that_owes_no_notice(tmp_path, db):
    """Its row is ended in the commit of its last node."""
    with Server(tmp_path, *FAULTY, db=db) as other:
        for commits in itertools.count(4):  # until then it is like any other
            name = f"after-{commits}"
            with Server(tmp_path, *FAULTY, db=db, env={"KILL_AFTER": str(commits)}) as victim:
                body = {"assistant_id": "plain", "input": {"name": name}, "if_not_exists": "create"}
                with suppress(httpx.TransportError):
                    victim.http.post(f"/threads/{name}/runs/wait", json=body)
                    break
            (run,) = other.client.runs.list(name)
            assert other.client.runs.join(name, run["run_id"])["log"] == other.marks(name) == ["a", "b"]
        assert commits > 4


def test_a_question_is_answered_although_the_server_that_asked_it_has_not_ended_the_row(tmp_path, db):
    with (
        receiver(200) as (url, notices),
        Server(tmp_path, *FAULTY, "--webhook", url, db=db, env={**SECRET, "STALL": "1"}) as stalled,
        Server(tmp_path, *FAULTY, db=db) as other,
    ):
        asking = stalled.begin("approval", "t")
        until(lambda: other.client.threads.get_state("t")["interrupts"])
        assert other.client.runs.wait("t", "approval", command={"resume": "yes"})["log"] == ["a", "yes", "b"]
        assert [run["status"] for run in other.client.runs.list("t")] == ["success", "success"]
        # It is owed because of the server that accepted the run, whichever one ended it.
        assert until(lambda: notices.get(asking))["type"] == "run.waiting"


def test_a_run_that_new_input_from_python_has_replaced_does_not_get_its_outcome(tmp_path, served, db):
    with Server(tmp_path, *served("gated"), db=db) as server:
        run = server.begin("gated", "t")
        server.wait_until_held("t")
        server.kill()

        def start_anew():
            builder = retoma.StateGraph(dict).add_node("other", dict).add_edge(retoma.START, "other")
            with suppress(retoma.errors.ThreadBusyError), retoma.open_checkpointer(server.db) as saver:
                return builder.compile(saver).invoke({"log": ["other"]}, {"configurable": {"thread_id": "t"}})

        with pytest.warns(retoma.errors.RetomaWarning):
            until(start_anew)
        server.start()
        assert "cancelled" in server.client.runs.join("t", run)["__error__"]["message"]
        assert server.client.runs.get("t", run)["status"] == "interrupted"


def test_the_run_of_a_thread_that_was_deleted_after_a_kill_is_not_made_again(tmp_path, served, db):
    with Server(tmp_path, *served("gated"), db=db) as server:
        server.client.threads.create(thread_id="t", metadata={"title": "private"})
        run = server.begin("gated", "t", metadata={"note": "private"})
        server.wait_until_held("t")
        server.kill()

        def delete():
            with suppress(retoma.errors.ThreadBusyError), retoma.open_checkpointer(server.db) as saver:
                saver.delete_thread("t")
                return True

        until(delete)
        server.release("t")
        server.start()
        assert "was deleted" in server.client.runs.join("t", run)["__error__"]["message"]
        assert server.marks("t") == ["a", "b", "wait"]
        assert "private" not in repr(contents(server.db))


def test_runs_beyond_the_concurrency_wait_and_begin_in_order(tmp_path, served):
    with Server(tmp_path, *served("gated"), "--concurrency", 1) as server:
        runs = {name: server.begin("gated", name) for name in "xyz"}
        for name, later in (("x", "yz"), ("y", "z"), ("z", "")):
            server.wait_until_held(name)
            assert [server.client.runs.get(t, runs[t])["status"] for t in later] == ["pending"] * len(later)
            server.release(name)


def test_a_run_that_kills_the_server_before_its_first_commit_fails(tmp_path, served):
    with Server(tmp_path, *served("early_killer")) as server:
        with suppress(httpx.TransportError):
            server.begin("early_killer", "t")
        deaths = 0
        while until(lambda: server.process.poll() or "failed" in server.log) is not True:
            deaths += 1
            assert deaths < 8
            server.start()
        assert deaths == 3
        assert "kept killing the server" in server.client.runs.list("t")[0]["error"]["message"]


def test_an_entrypoint_streams_before_its_first_commit(tmp_path, served):
    with Server(tmp_path, *served("talkative")) as server:
        parts = server.client.runs.stream(None, "talkative", input={"name": "t"}, stream_mode="custom")
        assert [next(parts).event, next(parts).data] == ["metadata", "waiting"]
        server.release("t")
        assert [part.data for part in parts] == ["released"]


def test_a_run_that_continues_takes_up_the_submission_that_a_worker_left(sqlite_server, name):
    runs = sqlite_server.client.runs
    created = runs.create(name, "plain", input={}, interrupt_before=["b"], if_not_exists="create")
    assert created["status"] == "pending"
    runs.join(name, created["run_id"])

    def drained(log):
        yield from ()
        log.end(End("stopped"))

    with retoma.open_checkpointer(sqlite_server.db) as saver:
        drivers.run(submit(saver._backend, WorkRequest(name, None)))
        drivers.run(holding(saver._backend, name, drained))
    assert runs.wait(name, "plain")["log"] == ["a", "b"]


def test_the_journal_holds_the_input_once(sqlite_server, name):
    sqlite_server.client.runs.wait(name, "plain", input={"name": "planted"}, if_not_exists="create")
    with retoma.open_checkpointer(sqlite_server.db) as saver:
        rows = saver._backend.rows(saver._backend.thread(name), 0, None, 100)
    assert sum(row.count(b"planted") for _, row in rows) == 1


def test_a_thread_that_is_deleted_from_outside_takes_its_queued_runs_with_it(api, name):
    api.client.runs.wait(name, "plain", input={"name": name}, if_not_exists="create")
    for thread in (name, f"{name}-blank"):
        run = api.begin("plain", thread, after_seconds=3600)
        with api.http.stream("GET", f"/threads/{thread}/runs/{run}/join") as joined:
            with retoma.open_checkpointer(api.db) as saver:
                saver.delete_thread(thread)
            assert b"was deleted" in joined.read()
    assert name not in repr(contents(api.db))


def test_the_tables_beside_the_journal_share_their_connections():
    db = postgres.shared().new_database()
    with retoma.open_checkpointer(db) as saver:
        saver.setup()
        journal = backend_of(saver).database
        parts = [journal.beside(Schema(f"part {number}", [[]])) for number in range(20)]
        for part in parts:
            part.execute("SELECT 1")
        count = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database()"
        assert journal.query(count)[0][0] <= 8
