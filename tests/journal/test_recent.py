"""A long thread's next run starts from what its last one left in memory, unless anything has changed."""

import operator
import sqlite3
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.small_graphs import chain

from retoma import open_checkpointer
from retoma._journal import recent
from retoma._journal.reader import Reader
from retoma.graph import MessagesState

LONG = "x" * 40_000


class Chat(TypedDict):
    lines: Annotated[list, operator.add]


def chat(saver):
    return chain(Chat, reply=lambda state: {"lines": [len(state["lines"])]}).compile(saver)


def say(app, line, thread="t"):
    return app.invoke({"lines": [line]}, config(thread))["lines"][1:]


@pytest.fixture
def reads(monkeypatch):
    threads, fold_until = [], Reader.fold_until
    monkeypatch.setattr(
        Reader, "fold_until", lambda self, *until: threads.append(self.thread.id) or fold_until(self, *until)
    )
    return threads


def test_the_next_turn_reads_nothing_and_leaves_what_a_reader_finds(saver, drive, reads):
    app = chat(saver)
    for turn in range(30):
        result = drive.invoke(app, {"lines": [LONG[: 40_000 // (turn + 1)]]}, config())
    assert reads == []
    assert drive.state(app, config()).values == result
    assert result["lines"][1::2] == list(range(1, 60, 2))


def test_what_another_process_wrote_is_seen(tmp_path):
    with open_checkpointer(tmp_path / "runs.db") as here, open_checkpointer(tmp_path / "runs.db") as there:
        say(chat(here), LONG)
        say(chat(there), "theirs")
        assert say(chat(here), "ours") == [1, "theirs", 3, "ours", 5]

        there.delete_thread("t")
        say(chat(there), LONG)
        assert say(chat(here), "anew") == [1, "anew", 3]


def test_a_backup_that_was_restored_and_went_on_as_far_is_seen(tmp_path):
    path = tmp_path / "runs.db"
    with open_checkpointer(path) as here, open_checkpointer(path) as there:
        say(chat(here), LONG)
        with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(":memory:")) as backup:
            live.backup(backup)
            say(chat(here), "lost")
            backup.backup(live)
        say(chat(there), "theirs")
        assert say(chat(here), "ours") == [1, "theirs", 3, "ours", 5]


@pytest.mark.parametrize(("limit", "most"), [("MOST_THREADS", 2), ("MOST_BYTES", 100_000)])
def test_only_the_latest_are_kept(limit, most, tmp_path, monkeypatch, reads):
    monkeypatch.setattr(recent, limit, most)
    with open_checkpointer(tmp_path / "runs.db") as saver:
        app = chat(saver)
        for thread in "abc":
            say(app, LONG, thread)
        for thread in "cba":
            say(app, "more", thread)
    assert reads == ["a"]


def test_only_the_latest_chats_are_kept_decoded(tmp_path, monkeypatch, reads):
    monkeypatch.setattr(recent, "MOST_TEMPLATE_BYTES", 400_000)
    with open_checkpointer(tmp_path / "runs.db") as saver:
        app = chain(MessagesState, reply=lambda state: None).compile(saver)
        for thread, text in zip("aabbccbca", [LONG, "more"] * 3 + ["more"] * 3, strict=True):
            app.invoke({"messages": [text]}, config(thread))
    assert reads == ["a"]
