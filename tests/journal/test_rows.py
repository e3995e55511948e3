"""Records and snapshots name their fields, so a reader can tell what it may pass over."""

import operator
import os
import tracemalloc
from typing import Annotated, TypedDict

import pytest
from support.driving import config
from support.placing import GO, beside, chain

import retoma
from retoma._journal import records as r
from retoma._journal.reader import Reader
from retoma._journal.rows import from_row, pack, seal, to_row, unpack, unseal
from retoma.checkpoint.memory import InMemorySaver
from retoma.errors import StorageError
from retoma.types import Command, interrupt


def ask(state):
    return {"out": interrupt("?")}


def sibling(state):
    return {"other": 1}


def as_a_later_release_wrote(saver, change):
    """Pass each row's kind and fields through `change`."""
    rows = saver._backend._journals["t"].rows
    first = saver._backend._journals["t"].first
    for seq, row in enumerate(rows, first):
        kind, at, fields = unpack(unseal(seq, row))
        kind, fields = change(kind, fields)
        rows[seq - first] = seal(seq, pack((kind, at, fields)))


@pytest.fixture
def paused():
    app = beside(ask, sibling).compile(InMemorySaver())
    app.invoke(GO, config())
    return app


def test_a_row_names_its_kind_and_the_fields_that_are_not_at_their_defaults():
    row = to_row(7, 1234, r.Warned("careful"))
    assert unpack(unseal(7, row)) == ("Warned", 1234, {"message": "careful"})
    assert from_row(7, row) == (1234, r.Warned("careful", None))


def test_added_fields_are_passed_over(paused):
    as_a_later_release_wrote(paused.checkpointer, lambda kind, fields: (kind, {**fields, "colour": "red"}))
    assert paused.invoke(Command(resume=2), config()) == {"out": 2, "other": 1}


def test_a_kind_that_may_be_skipped_is_skipped_and_survives_a_copy(paused):
    saver = paused.checkpointer
    as_a_later_release_wrote(saver, lambda kind, fields: ("Note?" if kind == "End" else kind, fields))
    saver.copy_thread("t", "copy")
    assert unpack(saver._backend._journals["copy"].rows[-1][4:])[0] == "Note?"
    assert paused.invoke(Command(resume=2), config()) == {"out": 2, "other": 1}


def in_every_map(value, name):
    """A saved fold in which each frame and task has one more field."""
    state = unpack(value)
    for frame in state["frames"]:
        for each in (frame, frame["checkpoint"], *frame["tasks"].values()):
            each[name] = 1
    return pack(state)


def test_a_saved_state_with_added_fields_is_read(paused):
    paused.checkpointer.prune(["t"])
    as_a_later_release_wrote(
        paused.checkpointer,
        lambda kind, fields: (kind, fields | {"state": in_every_map(fields["state"], "new")}),
    )
    assert paused.invoke(Command(resume=2), config()) == {"out": 2, "other": 1}


@pytest.mark.parametrize(
    "change",
    [
        lambda kind, fields: ("Slept" if kind == "Paused" else kind, fields),
        lambda kind, fields: (kind, {**fields, "encrypted!": True}),
    ],
    ids=["kind", "field"],
)
def test_what_cannot_be_passed_over_says_upgrade_and_changes_nothing(paused, change):
    as_a_later_release_wrote(paused.checkpointer, change)
    before = list(paused.checkpointer._backend._journals["t"].rows)
    for call in (paused.get_state, lambda thread: paused.invoke(Command(resume=2), thread)):
        with pytest.raises(StorageError, match="Upgrade retoma"):
            call(config())
    assert paused.checkpointer._backend._journals["t"].rows == before


def test_every_task_has_its_start_recorded_at_no_extra_commit(drive, monkeypatch):
    def commits_and_starts(app):
        backend, batches = app.checkpointer._backend, []
        append = backend.append
        monkeypatch.setattr(
            backend, "append", lambda lease, batch: batches.append(batch) or append(lease, batch)
        )
        drive.invoke(app, GO, config())
        reader = Reader.open(backend, "t")
        records = [entry.record for entry in reader.entries(reader.start(0))]
        starts = sum(len(record.tasks) for record in records if isinstance(record, r.Started))
        starts += sum(bool(record.started) for record in records if isinstance(record, r.Done | r.Step))
        kinds = [{type(from_row(seq, row)[1]) for seq, row in enumerate(b.rows, b.first)} for b in batches]
        assert {r.Started} not in kinds
        return starts

    assert commits_and_starts(chain(sibling, ask).compile(InMemorySaver())) == 2
    assert commits_and_starts(beside(sibling, ask).compile(InMemorySaver())) == 2


def test_a_large_state_is_stored_once_and_held_a_few_times(tmp_path):
    class Pages(TypedDict):
        pages: Annotated[list, operator.add]

    size, thread = 10_000_000, {"configurable": {"thread_id": "t"}}
    builder = retoma.StateGraph(Pages).add_node("read", lambda _: {"pages": [os.urandom(size // 4).hex()]})
    builder.add_conditional_edges("read", lambda state: "read" if len(state["pages"]) < 2 else retoma.END)
    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        app = builder.add_edge(retoma.START, "read").compile(saver)
        tracemalloc.start()
        try:
            pages = app.invoke({}, thread)["pages"]
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert [state.values["pages"] for state in app.get_state_history(thread)] == [
            pages,
            pages[:1],
            [],
            [],
        ]
    assert peak < 6 * size  # with the room that growing buffers reserve and never touch
    assert (tmp_path / "runs.db").stat().st_size < 1.2 * size
