"""Release c3f7662 beside today's code: it is left alone by readers, and told to upgrade after a writer."""

import compileall
import os

import pytest
from support import postgres, release
from support.cli import Cli
from support.databases import contents, formats
from support.killing import child
from support.postgres_runs import counter, on
from support.serving import Server

from retoma import open_checkpointer

DONE = {"seen": [0, 1, 2]}
FLOW = """
    import operator, os, sys
    from typing import Annotated, TypedDict
    import retoma
    from retoma.errors import StorageError

    def step(state):
        if len(state["seen"]) == 1 and __name__ == "__main__":
            print("midway", flush=True)
            os.read(0, 1)
        return {"seen": [len(state["seen"])]}

    graph = retoma.StateGraph(TypedDict("Count", {"seen": Annotated[list, operator.add]})).add_node(step)
    graph.add_edge(retoma.START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if len(state["seen"]) < 3 else retoma.END)

    def attempt(call, *arguments):
        try:
            print(call(*arguments), flush=True)
        except StorageError as error:
            print(error, flush=True)

    def main(db):
        app = graph.compile(checkpointer=retoma.open_checkpointer(db))
        attempt(app.invoke, {"seen": []}, {"configurable": {"thread_id": "old"}})
        os.read(0, 1)
        for thread in ("old", "today", "unused"):
            attempt(app.invoke, {"seen": []}, {"configurable": {"thread_id": thread}})
        attempt(app.checkpointer.delete_thread, "today")
        os.read(0, 1)

    if __name__ == "__main__":
        attempt(main, sys.argv[1])
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    source = str(release.source(tmp_path_factory.mktemp("release")))
    compileall.compile_dir(source, quiet=1)  # or each of its many processes would
    return source


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else postgres.shared().new_database()


@pytest.fixture
def old(source, tmp_path):
    with Cli(tmp_path, PYTHONPATH=source) as cli:
        cli.write("flow.py", FLOW)
        yield cli


@pytest.fixture
def old_program(old, source, db, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", source)
    return lambda: child(old.folder / "flow.py", db)


def test_it_says_upgrade_to_a_newer_database_and_changes_nothing(db, old, old_program):
    with open_checkpointer(db) as saver:
        counter(saver).invoke({"seen": []}, on("today"))
    before = contents(db)
    with old_program() as program:
        [said] = program.finish()
    assert "format 2, newer than format 1" in said and "Upgrade retoma" in said
    for command in (
        ("run", "flow.py:graph", "--input", '{"seen": []}'),
        ("resume", "today", "--target", "flow.py:graph"),
        ("show", "today"),
        ("prune", "--keep-last", "0"),
        ("serve", "flow.py:graph", "--port", "0"),
    ):
        result = old(*command, "--db", db)
        assert result.code and "Upgrade retoma" in result.err and "Traceback" not in result.err, result
    assert contents(db) == before


def test_one_that_is_connected_ends_its_run_and_is_refused_the_next(db, old_program):
    with old_program() as program:
        program.wait_for("midway")
        with open_checkpointer(db) as saver:
            app = counter(saver)
            assert app.invoke({"seen": []}, on("today")) == DONE
            os.write(program.process.stdin.fileno(), b".")
            program.wait_for(repr(DONE))
            assert app.get_state(on("old")).values == DONE

            before = contents(db)
            os.write(program.process.stdin.fileno(), b".")
            program.wait_for(6)
            assert all(said.endswith("Nothing was changed. Upgrade retoma.") for said in program.marks[2:])
            assert contents(db) == before
            # It lives on, and holds none of the threads that it tried for.
            for thread in ("old", "today", "unused"):
                assert app.invoke({"seen": []}, on(thread))["seen"][:3] == DONE["seen"]


def test_looking_at_its_database_does_not_upgrade_it(db, old, tmp_path):
    old("run", "flow.py:graph", "--input", '{"seen": []}', "--thread", "old", "--db", db, code=0)
    before = contents(db)
    with Cli(tmp_path) as cli:
        for command in (
            ("runs",),
            ("show", "old"),
            ("history", "old"),
            ("prune", "--keep-last", "0", "--dry-run"),
        ):
            cli(*command, "--db", db, code=0)
    with Server(tmp_path, db=db) as server:
        assert server.client.threads.get("old")["values"] == DONE
    with open_checkpointer(db) as saver:
        assert counter(saver).get_state(on("old")).values == DONE
        assert contents(db) == before
        saver.setup()
    assert formats(db) == {"journal": 2}
