"""A run that stops after any record of its journal, and resumes from that alone, ends as if undisturbed."""

import random

import pytest
from support.driving import Blocking, config
from support.killing import trials
from support.random_graphs import Calls, random_graph

from retoma._io.drivers import run
from retoma._journal import ids, log
from retoma._journal.fold import Fold
from retoma._journal.reader import Reader
from retoma._journal.records import ROOT, Done, EffectFinished, Step
from retoma._journal.rows import unpack
from retoma.checkpoint.memory import InMemorySaver
from retoma.types import Command, Migration

MOST_STOPS = 200 if trials(0) else 40  # in a longer journal, a sample

pytestmark = pytest.mark.filterwarnings("ignore:The run ended without node")


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(log, "_MIN_SNAPSHOT_WEIGHT", 1000)


def finish(drive, app, thread):
    """Take a thread to its end from wherever it is, answering one question at a time."""
    result = drive.invoke(app, None if app.get_state(thread).metadata else {"mixed": 1}, thread)
    while questions := result.get("__interrupt__"):
        result = drive.invoke(app, Command(resume={questions[-1].id: questions[-1].value * 2}), thread)
    return result


def cut(saver, until):
    """A new checkpointer that has thread "t" up to a record."""
    source, target = Reader.open(saver._backend, "t"), InMemorySaver()
    backend = target._backend
    run(log.holding(backend, "t", lambda new: backend.read(lambda: new.copy_from(source, until))))
    return target


def replay(saver):
    """Each record, with the fold of all before it, made without snapshots."""
    reader = Reader.open(saver._backend, "t")
    fold = Fold("t", reader.thread.salt)
    for seq, at, record, _ in reader.entries(fold):
        yield fold, record
        fold.apply(seq, at, record)


def recorded(saver):
    """The namespace of each task that the journal has a result of, and how many effects it has."""
    tasks, effects = set(), 0
    for fold, record in replay(saver):
        effects += isinstance(record, EffectFinished)
        if isinstance(record, Done | Step):
            frame = fold.frames[record.frame]
            for number in [record.task] if isinstance(record, Done) else frame.tasks:
                task_id = ids.task_id(fold.seed, frame.task_key(number))
                tasks.add(ids.namespace(fold.namespace(frame), frame.tasks[number].node, task_id))
    return tasks, effects


def story(app):
    return [(s.metadata["step"], s.values, s.next) for s in app.get_state_history(config())]


@pytest.mark.parametrize("seed", trials(5))
def test_a_run_stopped_after_any_record_ends_the_same(seed, drive, record_property):
    calls, whole = Calls(), InMemorySaver()
    graph = random_graph(seed, calls)
    app = graph.compile(whole)
    expected, steps = finish(drive, app, config()), story(app)
    assert app.get_state(config()).values == expected
    all_tasks, all_effects = recorded(whole)
    assert len(calls.effects) == all_effects
    last = whole._backend.thread("t").seq
    record_property("records", last)
    for until in sorted(random.Random(seed).sample(range(1, last + 1), min(last, MOST_STOPS))):
        saver = cut(whole, until)
        tasks, effects = recorded(saver)
        calls.tasks, calls.effects = [], []
        app = graph.compile(saver)
        assert finish(drive, app, config()) == expected, until
        assert not tasks & set(calls.tasks), until
        assert len(calls.effects) == all_effects - effects, until
        ended = recorded(saver)[0]
        assert set(calls.tasks) <= ended and len(ended) == len(all_tasks), until
        assert story(app) == steps, until


@pytest.mark.parametrize("seed", trials(3))
def test_a_migration_after_any_record_carries_all_pending_work_over(seed):
    drive, calls, whole = Blocking(), Calls(), InMemorySaver()
    graph = random_graph(seed, calls)
    expected = finish(drive, graph.compile(whole), config())
    all_effects, last = recorded(whole)[1], whole._backend.thread("t").seq
    there = Migration(lambda state: {"all": state}, sends={"worker": lambda arg: [arg]})
    back = Migration(lambda state: state["all"], sends={"worker": lambda arg: arg[0]})
    for until in random.Random(seed).sample(range(1, last + 1), min(last, MOST_STOPS // 4)):
        saver = cut(whole, until)
        tasks, effects = recorded(saver)
        calls.tasks, calls.effects = [], []
        app = graph.compile(saver, version=3, migrations={1: there, 2: back})
        assert finish(drive, app, config()) == expected, until
        assert not tasks & set(calls.tasks), until
        assert len(calls.effects) == all_effects - effects, until


@pytest.mark.parametrize("seed", trials(5))
def test_folding_from_a_snapshot_equals_folding_from_the_start(seed, drive, saver):
    app = random_graph(seed, Calls()).compile(saver)
    finish(drive, app, config())
    past = [s for s in app.get_state_history(config()) if s.next]
    drive.invoke(app, None, past[len(past) // 2].config)  # a second branch
    finish(drive, app, config())
    reader = Reader.open(saver._backend, "t")
    assert saver._backend.snapshot(reader.thread, None)
    for fold, _ in replay(saver):
        assert unpack(reader.fold_until(fold.seq).dump()) == unpack(fold.dump()), fold.seq
    assert unpack(reader.fold_until().dump()) == unpack(fold.dump())
    assert not fold.frames[ROOT].tasks
