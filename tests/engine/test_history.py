"""Reading a thread's past, editing it, going back in it, and its upkeep."""

import pytest
from support.driving import config
from support.small_graphs import chain, counting, fails_once, says, side_by_side, talkers

from retoma._journal import log, reader
from retoma.errors import InvalidUpdateError, ResumeError
from retoma.graph import END
from retoma.types import Command, interrupt


def outline(history):
    return [(s.metadata["source"], s.metadata["step"], "".join(s.values["log"]), s.next) for s in history]


def before(drive, app, node, thread="t"):
    return next(s.config for s in drive.history(app, config(thread)) if s.next == (node,))


def test_the_checkpoints_of_two_runs(drive, saver):
    app = chain(**talkers("ab")).compile(saver)
    drive.invoke(app, {"log": ["1"]}, config())
    drive.invoke(app, {"log": ["2"]}, config(), interrupt_before=["a"])
    history = drive.history(app, config())
    assert outline(history[::-1]) == [
        ("input", -1, "", ("__start__",)),
        ("loop", 0, "1", ("a",)),
        ("loop", 1, "1a", ("b",)),
        ("loop", 2, "1ab", ()),
        ("input", 3, "1ab", ("__start__",)),
        ("loop", 4, "1ab2", ("a",)),
    ]
    assert [s.parent_config for s in history] == [*(s.config for s in history[1:]), None]
    assert history[3].tasks[0].result == {"log": ["b"]}
    assert [drive.state(app, s.config) for s in history] == history


def test_unknown_threads_and_checkpoints(drive, saver):
    app = chain(a=says("a")).compile(saver)
    empty = drive.state(app, config())
    assert (empty.values, empty.next, empty.metadata, drive.history(app, config())) == ({}, (), None, [])
    with pytest.raises(ValueError, match="thread_id"):
        drive.invoke(app, {})
    for thread in "tu":
        drive.invoke(app, {}, config(thread))
    history = drive.history(app, config())
    for unknown in ("nonsense", "f" * 32, before(drive, app, "a", "u")["configurable"]["checkpoint_id"]):
        with pytest.raises(ResumeError, match=unknown):
            drive.invoke(app, {}, config(checkpoint_id=unknown))
    assert drive.history(app, config()) == history


@pytest.fixture
def branched(drive, saver, monkeypatch):
    """A thread of three branches over many snapshots and pages, and its checkpoints as they were streamed."""
    monkeypatch.setattr(log, "_MIN_SNAPSHOT_WEIGHT", 1500)
    monkeypatch.setattr(reader, "_ROWS_PER_READ", 4)
    monkeypatch.setattr(reader, "_BYTES_PER_PAGE", 1000)
    app = counting(lambda state: {"log": [str(state["value"])]}, 30).compile(saver)
    made = drive.stream(app, {"value": 0}, config(metadata={"run": 0}), stream_mode="checkpoints")
    for run, index in enumerate([20, 5], 1):
        start = {**made[index]["config"], "metadata": {"run": run}}
        made += drive.stream(app, None, start, stream_mode="checkpoints")
    return app, made[::-1]


def test_history_lists_every_branch_newest_first(branched, drive):
    app, made = branched
    fields = ("config", "parent_config", "values", "metadata")
    history = drive.history(app, config())
    assert [[getattr(s, f) for f in fields] for s in history] == [[c[f] for f in fields] for c in made]
    assert [drive.state(app, s.config) for s in history] == history


def test_before_limit_and_filter_select_from_the_whole_history(branched, drive, saver):
    app, _ = branched
    history = drive.history(app, config())
    for index, state in enumerate(history):
        assert drive.history(app, config(), before=state.config, limit=3) == history[index + 1 : index + 4]
    for wanted in ({"run": 1}, {"source": "fork"}, {"step": 25, "source": "loop"}):
        matching = [s for s in history if wanted.items() <= s.metadata.items()]
        assert drive.history(app, config(), filter=wanted) == matching != []
        assert (
            drive.history(app, config(), filter=wanted, before=matching[0].config, limit=1) == matching[1:2]
        )
    assert drive.history(app, config(), limit=0) == []
    assert [found.config for found in saver.list(config())] == [s.config for s in history]


def test_an_edit_goes_through_reducers_and_keeps_pending_work(drive, saver):
    app = chain(**talkers("ab")).compile(saver, interrupt_before=["b"])
    drive.invoke(app, {}, config())
    edited = drive.update(app, config(), {"log": ["!"]})
    assert outline([drive.state(app, edited)]) == [("update", 2, "a!", ("b",))]
    assert drive.invoke(app, None, config()) == {"log": list("a!b")}


@pytest.mark.parametrize(("as_node", "log"), [("b", "a!c"), ("a", "a!bc"), ("c", "a!"), (END, "a!")])
def test_an_edit_as_a_node_goes_on_from_that_node(as_node, log, drive, saver):
    app = chain(**talkers("abc")).compile(saver)
    drive.invoke(app, {}, config(), interrupt_before=["b"])
    drive.update(app, config(), {"log": ["!"]}, as_node)
    assert drive.invoke(app, None, config()) == {"log": list(log)}


def test_an_edit_routes_again(drive, saver):
    graph = chain(a=says("a")).add_node("b", says("b")).add_node("c", says("c"))
    app = graph.add_conditional_edges("a", lambda s: s["value"]).compile(saver, interrupt_after=["a"])
    drive.invoke(app, {"value": "b"}, config())
    drive.update(app, config(), {"value": "c"})
    assert drive.invoke(app, None, config())["log"] == ["a", "c"]


def test_an_edit_of_an_empty_thread_acts_as_input(drive, saver):
    app = chain(a=says("a")).compile(saver)
    drive.update(app, config(), {"log": ["!"]})
    assert drive.invoke(app, None, config()) == {"log": ["!", "a"]}


@pytest.mark.parametrize(("as_node", "log"), [(None, "a!bz"), ("b", "a!z")])
def test_an_edit_keeps_a_finished_sibling(as_node, log, drive, saver):
    calls = []
    graph = side_by_side(a=says("a", calls), b=fails_once(says("b"))).add_node("z", says("z"))
    app = graph.add_edge(["a", "b"], "z").compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config())
    drive.update(app, config(), {"log": ["!"]}, as_node)
    assert drive.invoke(app, None, config()) == drive.state(app, config()).values == {"log": list(log)}
    assert calls == ["a"]


@pytest.mark.parametrize("as_node", [None, "nowhere"])
def test_a_refused_edit_changes_nothing(as_node, drive, saver):
    app = side_by_side(**talkers("ab")).compile(saver)
    drive.invoke(app, {}, config())
    history = drive.history(app, config())
    with pytest.raises(InvalidUpdateError, match=as_node or "as_node"):
        drive.update(app, config(), {"log": ["!"]}, as_node)
    assert drive.history(app, config()) == history


def test_replay_runs_what_followed_on_a_new_branch(drive, saver):
    calls = []
    app = chain(**talkers("abc", calls)).compile(saver)
    drive.invoke(app, {}, config())
    old, start = drive.history(app, config()), before(drive, app, "b")
    assert drive.invoke(app, None, start) == {"log": list("abc")}
    history = drive.history(app, config())
    assert calls == list("abcbc")
    assert (history[2].metadata["source"], history[2].parent_config, history[3:]) == ("fork", start, old)


def test_an_edit_or_new_input_in_the_past_branches(drive, saver):
    app = chain(**talkers("ab")).compile(saver)
    drive.invoke(app, {}, config())
    end, middle = drive.state(app, config()).config, before(drive, app, "b")
    assert drive.invoke(app, None, drive.update(app, middle, {"log": ["!"]})) == {"log": list("a!b")}
    assert drive.invoke(app, {"log": ["?"]}, end) == {"log": list("ab?ab")}


def test_a_fork_copies_the_history_and_leaves_the_original_alone(drive, saver):
    app = chain(**talkers("abc")).compile(saver)
    drive.invoke(app, {}, config())
    original = drive.history(app, config())
    forked = drive.fork(app, before(drive, app, "b"), thread_id="new")
    assert outline(drive.history(app, forked)) == outline(original[2:])
    drive.update(app, forked, {"log": ["!"]})
    assert drive.invoke(app, None, forked) == {"log": list("a!bc")}
    assert drive.history(app, config()) == original


def test_a_copy_needs_a_source_and_an_unused_target(drive, saver):
    app = chain(a=says("a")).compile(saver)
    drive.invoke(app, {}, config())
    with pytest.raises(ValueError, match="already exists"):
        drive.fork(app, config(), thread_id="t")
    with pytest.raises(ResumeError, match="'missing'"):
        saver.copy_thread("missing", "new")
    assert {found.config["configurable"]["thread_id"] for found in saver.list(None)} == {"t"}


@pytest.fixture
def half_done(drive, saver):
    """Thread "t", paused beside a sibling that has finished."""
    calls = []
    app = side_by_side(a=says("a", calls), b=lambda _: {"log": [interrupt("?")]}).compile(saver)
    drive.invoke(app, {"value": "x" * 100_000}, config())
    yield app
    assert calls == ["a"]


def test_copies_go_their_own_ways(half_done, drive, saver):
    saver.copy_thread("t", "copy")
    drive.fork(half_done, config(), thread_id="fork")
    for thread in ("copy", "fork", "t"):
        assert drive.invoke(half_done, Command(resume=thread), config(thread))["log"] == ["a", thread]


def test_pruning_keeps_all_that_a_resume_needs(half_done, drive, saver):
    head, first = drive.state(half_done, config()), drive.history(half_done, config())[-1]
    for _ in range(2):
        saver.prune(["t", "never used"])
    assert drive.state(half_done, config()) == head
    assert [s.config for s in drive.history(half_done, config())] == [head.config]
    with pytest.raises(ResumeError):
        drive.state(half_done, first.config)
    drive.fork(half_done, head.config, thread_id="fork")
    assert drive.invoke(half_done, Command(resume=1), config("fork"))["log"] == ["a", 1]
    assert drive.invoke(half_done, Command(resume={head.interrupts[0].id: 2}), config())["log"] == ["a", 2]


def test_the_checkpoint_that_pruning_kept_can_be_gone_back_to(drive, saver):
    app = chain(**talkers("abc")).compile(saver)
    drive.invoke(app, {}, config(), interrupt_before=["b"])
    saver.prune(["t"])
    drive.invoke(app, None, config())
    kept = before(drive, app, "b")
    assert drive.invoke(app, None, drive.fork(app, kept, thread_id="new")) == {"log": list("abc")}
    assert drive.invoke(app, None, kept) == {"log": list("abc")}


def test_a_deleted_thread_starts_from_nothing_and_its_neighbours_stay(drive, saver):
    app = chain(a=says("a")).compile(saver)
    for thread in "stu":
        drive.invoke(app, {"value": thread * 100_000}, config(thread))
    for _ in range(2):
        saver.delete_thread("t")
    assert drive.history(app, config()) == []
    assert drive.invoke(app, {}, config()) == {"log": ["a"]}
    assert [drive.state(app, config(thread)).values["value"][0] for thread in "su"] == ["s", "u"]
