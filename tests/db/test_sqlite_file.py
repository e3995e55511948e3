"""A SQLite file among other processes, and when it is damaged, too new or out of room."""

import re
import sqlite3
from contextlib import closing
from typing import Annotated

import pytest
from support import sqlite_children
from support.driving import config
from support.killing import child
from support.small_graphs import Logged, chain, counting, says, talkers

import retoma
from retoma._journal import log
from retoma.channels import UntrackedValue
from retoma.errors import CorruptJournalError, RetomaWarning, StorageError, ThreadBusyError
from retoma.graph import START
from retoma.types import Send

CHILDREN = sqlite_children.__file__


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def saver(path):
    with retoma.open_checkpointer(path) as opened:
        yield opened


def sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        assert connection.execute(statement).rowcount > 0


@pytest.mark.parametrize("fork", ["", "fork"])
def test_a_thread_is_busy_while_its_owner_lives_and_free_once_it_dies(fork, drive, saver, path):
    app = chain(**talkers("ab")).compile(saver)
    with child(CHILDREN, "hold", path, fork) as owner:
        owner.wait_for("holding")
        with pytest.raises(ThreadBusyError):
            drive.invoke(app, None, config())
        assert drive.invoke(app, {}, config("other")) == {"log": ["a", "b"]}
        owner.kill()
        assert drive.invoke(app, None, config()) == {"log": ["a", "b"]}


def test_closing_a_second_checkpointer_does_not_free_a_running_thread(saver, path):
    def b(state):
        retoma.open_checkpointer(path).close()
        with child(CHILDREN, "hold", path) as rival:
            return {"value": rival.finish()}

    assert "someone else" in chain(b=b).compile(saver).invoke({}, config())["value"][0]


@pytest.mark.parametrize("delete", [False, True])
def test_an_owner_that_was_taken_over_cannot_write(delete, path):
    with child(CHILDREN, "hold", path) as stale:
        stale.wait_for("holding")
        path.with_name("runs.db-lock").unlink()  # as a careless clean-up would
        with retoma.open_checkpointer(path) as saver:
            app = chain(**talkers("ab")).compile(saver)
            if delete:
                saver.delete_thread("t")
            app.invoke({} if delete else None, config())
            assert "taken over" in stale.finish()[-1]
            assert app.get_state(config()).values == {"log": ["a", "b"]}


def test_a_forked_child_has_its_own_connections_and_none_of_the_leases(path):
    with child(CHILDREN, "use_after_fork", path) as parent:
        assert parent.finish() == ["['child']", "busy", "['a', 'parent']"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
def test_a_full_disk_fails_the_run_and_leaves_it_resumable(durability, drive, saver, path):
    with child(CHILDREN, "fill_the_disk", path, drive.name, durability) as filler:
        marks = filler.finish()
    (error,) = [mark for mark in marks if mark.startswith("full")]
    assert str(path) in error
    values = sqlite_children.filling(None).compile(saver).get_state(config()).values
    assert values["value"] == len(values["log"]) == 40
    if durability == "sync":  # only the step that did not fit ran twice
        assert len(marks) == 40 + 2


RECORD_5 = "place = (SELECT min(place) + 4 FROM retoma_records)"


@pytest.mark.parametrize(
    "damage",
    [
        f"UPDATE retoma_records SET data = substr(data, 1, length(data) - 1) WHERE {RECORD_5}",
        f"UPDATE retoma_records SET data = 'text' WHERE {RECORD_5}",
        f"UPDATE retoma_records SET data = (SELECT data FROM retoma_records LIMIT 1) WHERE {RECORD_5}",
        f"DELETE FROM retoma_records WHERE {RECORD_5}",
        f"DELETE FROM retoma_records WHERE {RECORD_5.replace('=', '>=')}",
    ],
    ids=["cut", "retyped", "misplaced", "missing", "missing tail"],
)
def test_damage_names_the_last_good_checkpoint_which_can_be_forked(damage, drive, saver, path):
    app = chain(**talkers("abc")).compile(saver)
    drive.invoke(app, {}, config())
    sql(path, damage)
    for use in (drive.state, drive.history, lambda app, thread: drive.invoke(app, None, thread)):
        with pytest.raises(CorruptJournalError, match="thread 't'") as caught:
            use(app, config())
    good = config(checkpoint_id=re.search(r"checkpoint is ([\w-]+)", str(caught.value))[1])
    assert drive.state(app, good).values == {"log": ["a"]}
    assert drive.invoke(app, None, drive.fork(app, good, thread_id="new")) == {"log": list("abc")}
    saver.delete_thread("t")
    assert drive.history(app, config()) == []


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM retoma_snapshots",
        "UPDATE retoma_snapshots SET data = substr(data, 2)",
        "UPDATE retoma_snapshots SET data = x'' WHERE place = (SELECT max(place) FROM retoma_snapshots)",
    ],
)
def test_snapshots_are_only_a_cache(damage, drive, saver, path, monkeypatch):
    monkeypatch.setattr(log, "_MIN_SNAPSHOT_WEIGHT", 1500)
    app = counting(lambda state: {"log": [state["value"]]}, 40).compile(saver)
    drive.invoke(app, {"value": 0}, config())
    history = drive.history(app, config())
    sql(path, damage)
    assert drive.history(app, config()) == history
    assert drive.invoke(app, {"value": 0}, config())["log"] == [*range(40)] * 2


def test_a_newer_format_is_refused_untouched(path):
    retoma.open_checkpointer(path).close()
    sql(path, "UPDATE retoma_formats SET version = version + 1")
    before = path.read_bytes()
    with pytest.raises(StorageError, match=r"newer.*Upgrade"):
        retoma.open_checkpointer(path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database_is_refused_untouched(path):
    path.write_text("my notes\n" * 100)
    with pytest.raises(StorageError, match=r"runs\.db"):
        retoma.open_checkpointer(path)
    assert path.read_text() == "my notes\n" * 100


def test_a_closed_checkpointer_says_so(drive, saver):
    saver.close()
    with pytest.raises(StorageError, match="closed"):
        drive.invoke(chain(a=says("a")).compile(saver), {}, config())


def test_secrets_never_reach_the_file(drive, saver, path):
    class State(Logged):
        client: Annotated[str, UntrackedValue]

    def leak(state, config):
        raise ValueError(
            f"Refused {config['configurable']['api_key']} at {config['configurable']['database']}"
        )

    inner = chain(State, leak=leak).compile()
    graph = chain(State, a=says("a")).add_node("inner", lambda s: inner.invoke(s, {"token": "hush-inner"}))
    app = graph.add_conditional_edges(START, lambda state: Send("inner", state)).compile(saver)
    settings = config(
        api_key="hush-api-key",
        password="hush-password",
        database="postgresql://me:hush-url@localhost/db",
        user="visible-user",
        metadata={"access_token": "hush-token", "nested": {"secret": "hush-nested"}},
    )
    with pytest.raises(ValueError, match="hush-api-key"):
        drive.invoke(app, {"client": "hush-untracked"}, settings, context={"key": "hush-context"})
    with pytest.warns(RetomaWarning, match="failed Sends"):
        drive.update(app, settings, {"value": 1})
    stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"visible-user" in stored and b"Refused" in stored
    assert re.findall(rb"hush-[a-z-]+", stored) == []


def test_deleting_a_thread_gives_its_space_back_while_the_file_is_open(saver, path):
    chain(big=says("x" * 2_000_000)).compile(saver).invoke({"log": []}, config())
    saver.delete_thread("t")
    assert sum(file.stat().st_size for file in path.parent.glob("runs.db*")) < 200_000
