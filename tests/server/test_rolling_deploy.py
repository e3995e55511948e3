"""Servers of two versions on one Postgres, while the newer keeps being killed."""

from contextlib import suppress

import httpx
import pytest
from support import postgres, two_versions
from support.serving import Server, until

from retoma import open_checkpointer
from retoma._threads.catalog import Threads


def test_an_old_server_leaves_a_newer_threads_run_to_a_newer_one(tmp_path):
    db, target = postgres.shared().new_database(), f"{two_versions.__file__}:graph"
    old, new = (Server(tmp_path, target, db=db, env={"SHOP_VERSION": version}) for version in "12")

    def answer(server, thread, dollars, **more):
        return server.client.runs.create(thread, "graph", command={"resume": dollars}, **more)["run_id"]

    def status(thread, run):
        return old.client.runs.get(thread, run)["status"]

    def answer_and_die(thread, place):
        (tmp_path / f"{place}.die").touch()
        with suppress(httpx.TransportError):  # it may die before it has replied
            answer(new, thread, 2)
        new.process.wait()
        return old.client.runs.list(thread)[0]["run_id"]

    with old, new, open_checkpointer(db) as saver:
        threads = Threads(saver._backend)
        for thread in ("a", "b"):
            old.client.runs.wait(thread, "graph", input={"paid": []}, if_not_exists="create")

        # A kill in the middle of a migration leaves version 1, so the old server takes the run over.
        run = answer_and_die("a", "migration")
        until(lambda: status("a", run) == "success")
        assert threads.open("a").graph_version == 1

        # A kill just after one leaves version 2, and a run that only a newer server can finish.
        new.start()
        run = answer_and_die("b", "node")
        seq = threads.open("b").seq
        until(lambda: f"Run {run} is left to a newer server" in old.log)
        old.client.runs.join("a", answer(old, "a", 3))  # it goes on serving what it can
        assert (status("b", run), threads.open("b").seq) == ("running", seq)
        new.start()
        until(lambda: status("b", run) == "success")
        assert old.log.count(f"Run {run} is left") == 1

        # Secrets stay in the memory of the server that got them, so it does not accept what it cannot run.
        with pytest.raises(httpx.HTTPStatusError, match="at version 2, and this code is version 1"):
            answer(old, "b", 3, config={"configurable": {"api_key": "made-up"}})
        chunks = old.client.runs.stream("b", "graph", command={"resume": 3}, stream_mode="values")
        assert [*chunks][-1].data == {"paid": [100, 200, 300]}
        for thread in ("a", "b"):
            two_versions.assert_settled(saver, tmp_path, thread)

        # A run that waits for a newer server can be cancelled at the old one, and is then never made.
        new.client.runs.wait("c", "graph", input={"paid": []}, if_not_exists="create")
        new.kill()
        run = answer(old, "c", 9)
        until(lambda: f"Run {run} is left to a newer server" in old.log)
        old.client.runs.cancel("c", run)
        until(lambda: status("c", run) == "interrupted")
        new.start()
        for dollars in (2, 3):
            new.client.runs.join("c", answer(new, "c", dollars))
        assert (tmp_path / "c.charges").read_text().split() == ["deposit", "2", "3"]
