"""runs, show, history, fork, delete and prune."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

import retoma
from retoma._io.drivers import run
from retoma._runs.request import WorkRequest
from retoma._runs.submitting import submit
from retoma._threads.catalog import Threads


def thread(name):
    return {"configurable": {"thread_id": name}}


def echo(saver, **settings):
    builder = retoma.StateGraph(dict).add_node("echo", lambda state: state).add_edge(retoma.START, "echo")
    return builder.compile(saver, **settings)


@pytest.fixture
def journal(cli):
    with retoma.open_checkpointer(cli.folder / ".retoma/runs.db") as saver:
        yield saver


def sql(cli, statement):
    with closing(sqlite3.connect(cli.folder / ".retoma/runs.db")) as conn, conn:
        conn.execute(statement)


def ids(cli, *args):
    return [entry["thread"] for entry in cli("runs", "--json", *args, code=0).json]


def test_runs_tells_the_statuses_apart(cli):
    cli("run", "flows.py:chain", "--thread", "done")
    cli("run", "flows.py:chain", "--thread", "failed", env={"FAIL": "a"})
    cli("run", "flows.py:approval", "--thread", "paused")
    for name in ("crashed", "running"):
        process = cli.start("run", "flows.py:chain", "--thread", name, env={"HOLD": "b"})
        process.wait_for("holding")
        if name == "crashed":
            process.signal(signal.SIGKILL)
    lines = [line.split()[:2] for line in cli("runs").out.splitlines()[1:]]
    assert lines == [[name, name] for name in ("running", "crashed", "paused", "failed", "done")]
    assert ids(cli, "--status", "crashed") == ["crashed"]
    assert ids(cli, "--limit", 1) == ["running"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("runs", 0),
        ("prune --keep-last 0", 0),
        *((f"{c} t", 2) for c in ("show", "history", "resume", "fork", "delete")),
    ],
)
def test_only_run_creates_a_journal(cli, command, code):
    assert cli(*command.split(), "--json", code=code).json is not None
    assert not (cli.folder / ".retoma").exists()


def test_other_files_are_left_as_they_are(cli):
    with closing(sqlite3.connect(cli.folder / "theirs.db")) as conn:
        conn.execute("CREATE TABLE theirs (x)")
    before = (cli.folder / "theirs.db").read_bytes()
    assert ids(cli, "--db", "theirs.db") == []
    assert (cli.folder / "theirs.db").read_bytes() == before
    assert cli("runs", "--db", "flows.py", code=1).err.count("\n") == 1


def test_threads_are_read_and_forked_without_the_users_code(cli):
    cli("run", "flows.py:points", "--thread", "t", env={"FAIL": "b"}, code=1)
    (cli.folder / "flows.py").unlink()
    shown = cli("show", "t", "--json", code=0).json
    assert (shown["status"], shown["next"]) == ("failed", ["b"])
    assert shown["values"] == {"log": [], "text": {"__type__": "Point", "x": 1}}
    assert "flows.py" in cli("show", "t", "--full").out.partition("Traceback")[2]
    history = cli("history", "t", "--json", "--values").json
    assert [(entry["step"], entry["next"]) for entry in history] == [
        (1, ["b"]),
        (0, ["make"]),
        (-1, ["__start__"]),
    ]
    assert history[0]["values"] == shown["values"]
    assert cli("show", "t", "--step", 0, "--json").json["values"] == {"log": []}
    assert history[1]["checkpoint"] in cli("history", "t", "--before", shown["checkpoint"], "--limit", 1).out
    assert cli("fork", "t", "copy").out == "copy\n"
    cli("delete", "t", code=0)
    assert ids(cli) == ["copy"]
    assert "Did you mean 'copy'?" in cli("show", "coppy", code=2).err


def test_show_lists_each_attempt_with_its_kind_and_advice(cli):
    cli("run", "flows.py:flaky", "--thread", "t", code=0)
    section = cli("show", "t").out.partition("Attempts\n")[2].splitlines()
    assert [line.split()[2:6] for line in section[1:4]] == [
        ["connect", "1", "retry", "transient"],
        ["connect", "2", "retry", "transient"],
        ["connect", "3", "finished"],
    ]
    assert section[4].startswith("  transient: The connection failed")


def test_show_gives_spending_in_total_and_by_node(cli):
    cli("run", "flows.py:costly", "--thread", "t", code=0)
    shown = cli("show", "t").out
    assert "3 model calls, 300 tokens, $0.7500" in shown
    assert shown.splitlines()[-1].split() == ["b", "2", "140", "60", "$0.5000"]


def test_text_from_state_is_never_markup_or_an_escape(cli):
    text = "[/bold] [red]x :smile: \x1b[2J\x9b \u202e"
    ran = cli("run", "flows.py:chain", "--thread", text, "--input", json.dumps({"text": text}), code=0)
    assert ran.json["text"] == text
    for result in (ran, cli("show", text), cli("runs"), cli("history", text, "--values")):
        assert "[/bold] [red]x :smile: \\u001b[2J\\u009b \\u202e" in result.out
        assert not set(result.out + result.err) & set("\x1b\x9b\u202e")


def test_a_fork_goes_its_own_way(cli, calls):
    cli("run", "flows.py:approval", "--thread", "t")
    cli("resume", "t", "--answer", '"yes"', code=0)
    forked = cli("fork", "t", "--step", 1, code=0)
    assert cli(*forked.hint[:-1], '"no"', code=0).json == {"log": ["a", "no", "c"]}
    assert cli("show", "t", "--json").json["values"] == {"log": ["a", "yes", "c"]}
    assert calls() == ["a", "c", "c"]
    assert "already exists" in cli("fork", "t", forked.out.strip(), code=2).err
    assert "no checkpoint" in cli("fork", "t", "--checkpoint", "nope", code=2).err


def test_a_damaged_thread_gives_the_journals_error_and_its_advice_works(cli):
    cli("run", "flows.py:chain", "--thread", "t", code=0)
    sql(cli, "UPDATE retoma_records SET data = zeroblob(9) WHERE place & 255 = 5")
    for command in ("show", "history", "resume", "fork"):
        (line,) = cli(command, "t", code=1).err.splitlines()
        assert "thread 't', record 5 is damaged" in line
    good = line.partition("checkpoint is ")[2].partition(":")[0]
    assert cli(*cli("fork", "t", "--checkpoint", good, code=0).hint, code=0).json == {"log": ["a", "b", "c"]}
    cli("delete", "t", code=0)


def test_prune_deletes_what_is_done_and_what_both_limits_allow(cli, journal):
    echo(journal, interrupt_before=["echo"]).invoke({}, thread("paused"))
    for name in ("old1", "old2", "old3", "new1", "new2"):
        echo(journal).invoke({}, thread(name))
    sql(cli, "UPDATE retoma_threads SET updated = updated - 40 * 86400e6 WHERE id NOT LIKE 'new%'")

    def would_go(*limits):
        return cli("prune", *limits, "--dry-run", "--json", code=0).json["deleted"]

    assert would_go("--older-than", "30d") == ["old3", "old2", "old1"]
    assert would_go("--older-than", "6w") == []
    assert would_go("--keep-last", 1) == ["new1", "old3", "old2", "old1"]
    assert would_go("--keep-last", 1, "--older-than", "30d") == ["old3", "old2", "old1"]
    assert cli("prune", "--keep-last", 3, "--older-than", "30d").out == "Deleted 2 threads.\n"
    assert ids(cli) == ["new2", "new1", "old3", "paused"]
    cli("prune", code=2)
    cli("prune", "--older-than", "30", code=2)


def test_prune_shrinks_the_file_and_spares_a_fork(cli):
    path = cli.folder / ".retoma/runs.db"
    with retoma.open_checkpointer(path) as saver:
        for number in range(250):
            echo(saver).invoke({"blob": os.urandom(10_000)}, thread(str(number)), durability="exit")
        echo(saver).fork(thread("0"), thread_id="fork")
    assert path.stat().st_size > 2_500_000
    cli("prune", "--keep-last", 1, code=0)
    assert sum(file.stat().st_size for file in path.parent.iterdir()) < 200_000
    assert "blob" in cli("show", "fork", "--json").json["values"]


def test_prune_spares_what_was_used_after_it_was_listed(saver):
    for name in ("idle", "paused", "reused", "held", "gone"):
        echo(saver).invoke({}, thread(name))
    listed = list(Threads(saver._backend).done())
    echo(saver, interrupt_before=["echo"]).invoke({}, thread("paused"))
    echo(saver).invoke({}, thread("reused"))
    saver.delete_thread("gone")
    with closing(echo(saver).stream({}, thread("held"), stream_mode="values", durability="exit")) as held:
        next(held)
        assert Threads(saver._backend).delete_unchanged(listed) == ["idle"]
    assert {entry.id for entry in saver._backend.all_threads()} == {"paused", "reused", "held"}


def test_a_queued_thread_is_left_to_its_worker(cli, journal):
    run(submit(journal._backend, WorkRequest("t", {}, "flows:chain")))
    assert ids(cli, "--status", "queued") == ["t"]
    assert "retoma resume" not in cli("show", "t", code=0).err
    assert "is queued" in cli("resume", "t", code=1).err
    assert "is queued" in cli("fork", "t", code=2).err
