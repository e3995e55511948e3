"""When records reach the backend, how much they weigh, and who may write them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from support.driving import config
from support.small_graphs import Logged, chain, counting, fails_once, says, side_by_side, talkers

from retoma.errors import ThreadBusyError
from retoma.graph.message import add_messages


@pytest.mark.parametrize(("durability", "seen"), [(None, ["a"]), ("sync", ["a"]), ("exit", None)])
def test_what_is_stored_when_the_next_step_starts(durability, seen, drive, saver):
    app = chain(a=says("a"), b=lambda _: {"value": app.get_state(config()).values.get("log")}).compile(saver)
    assert drive.invoke(app, {}, config(), durability=durability)["value"] == seen


@pytest.mark.parametrize(("durability", "checkpoints"), [("sync", 4), ("async", 4), ("exit", 1)])
def test_all_is_stored_by_the_time_a_run_returns(durability, checkpoints, drive, saver):
    app = chain(**talkers("ab")).compile(saver)
    result = drive.invoke(app, {}, config(), durability=durability)
    history = drive.history(app, config())
    assert (history[0].values, len(history)) == (result, checkpoints)


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("shape", [chain, side_by_side])
def test_finished_tasks_survive_an_error(durability, shape, drive, saver):
    calls = []
    app = shape(a=says("a", calls), b=fails_once(says("b"))).compile(saver)
    with pytest.raises(ConnectionError):
        drive.invoke(app, {}, config(), durability=durability)
    assert drive.invoke(app, None, config(), durability=durability) == {"log": ["a", "b"]}
    assert calls == ["a"]


@pytest.mark.parametrize("shape", [chain, side_by_side])
def test_a_streamed_update_is_already_stored(shape, saver):
    app = shape(**talkers("abc")).compile(saver)
    stored = [name in app.get_state(config()).values["log"] for (name,) in app.stream({}, config())]
    assert stored == [True] * 3


def test_an_unknown_durability_is_refused(drive, saver):
    with pytest.raises(ValueError, match="'later'"):
        drive.invoke(chain(a=says("a")).compile(saver), {}, config(), durability="later")


class Growing(Logged):
    lines: list
    text: str
    table: dict
    merged: Annotated[dict, lambda old, new: {**old, **new}]
    messages: Annotated[list, add_messages]


def line(state):
    return f"{state['value']:04}" * 50


GROWTH = {
    "reducer": lambda s: {"log": [line(s)]},
    "whole list": lambda s: {"lines": [*s.get("lines", ()), line(s)]},
    "whole string": lambda s: {"text": s.get("text", "") + line(s)},
    "whole dict": lambda s: {"table": {**s.get("table", {}), s["value"]: line(s)}},
    "own reducer": lambda s: {"merged": {s["value"]: line(s)}},
    "messages": lambda s: {"messages": [("ai", line(s))]},
}


@pytest.mark.parametrize("growth", GROWTH)
def test_storage_grows_linearly(growth, saver):
    def weight(steps):
        counting(GROWTH[growth], steps, Growing).compile(saver).invoke(
            {"value": 0}, config(steps), durability="async"
        )
        backend, until = saver._backend, None
        thread = backend.thread(str(steps))
        total = sum(len(row) for _, row in backend.rows(thread, 0, None, 10 * steps))
        while snapshot := backend.snapshot(thread, until):
            total, until = total + len(snapshot[1]), snapshot[0] - 1
        return total

    assert weight(800) < 5 * weight(200) < 5 * 200 * 1000


def test_a_running_thread_can_be_read_but_not_written(drive, saver):
    entered, leave = threading.Event(), threading.Event()

    def hold(state):
        entered.set()
        assert leave.wait(20)

    app = chain(a=says("a"), hold=hold).compile(saver)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(drive.invoke, app, {}, config())
        try:
            assert entered.wait(20)
            for write in (
                lambda: drive.invoke(app, {}, config()),
                lambda: drive.invoke(app, None, config()),
                lambda: drive.update(app, config(), {"value": 1}),
                lambda: saver.prune(["t"]),
                lambda: saver.delete_thread("t"),
            ):
                with pytest.raises(ThreadBusyError, match="'t'"):
                    write()
            assert drive.state(app, drive.fork(app, config(), thread_id="copy")).next == ("hold",)
        finally:
            leave.set()
    assert running.result() == drive.state(app, config()).values == {"log": ["a"]}


def test_of_racing_runs_each_is_refused_or_kept(drive, saver):
    app = chain(a=lambda _: None).compile(saver)

    def attempt(number):
        try:
            return drive.invoke(app, {"log": [number]}, config())["log"][-1]
        except ThreadBusyError:
            return None

    with ThreadPoolExecutor(6) as pool:
        accepted = [number for number in pool.map(attempt, range(60)) if number is not None]
    assert sorted(app.get_state(config()).values["log"]) == accepted
