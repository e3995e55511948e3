"""A rollback that was acknowledged is carried out once, whatever becomes of the server."""

import sqlite3
from contextlib import closing

from support.serving import Server, until


def test_a_rollback_outlasts_its_server(tmp_path, served, name):
    def edit(sql):
        with closing(sqlite3.connect(server.db)) as db, db:
            db.execute(sql)

    with Server(tmp_path, *served("plain", "gated"), "--langgraph-defaults") as server:
        runs, threads = server.client.runs, server.client.threads
        before = runs.join(name, server.begin("plain", name))
        history = threads.get_history(name, limit=100)
        run = server.begin("gated", name)
        server.wait_until_held(name)
        # Killed just after it has taken the request; and then just before the row would have ended.
        for _ in range(2):
            server.kill()
            edit(f"UPDATE retoma_server_runs SET status = 'running', cancelled = 2 WHERE id = '{run}'")
            server.start()
            until(lambda: len(runs.list(name)) == 1)
            assert threads.get(name)["values"] == before
            assert threads.get_history(name, limit=100) == history
        assert server.marks(name).count("wait") == 1
        # The option gives a retoma program the default of waiting its turn.
        server.begin("gated", name)
        assert runs.get(name, server.begin("plain", name))["multitask_strategy"] == "enqueue"
