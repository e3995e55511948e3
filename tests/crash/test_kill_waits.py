"""`kill -9` in a sleep, while another process sends events."""

import sys
import time

import pytest
from support import postgres
from support.driving import config
from support.killing import child, mark
from support.placing import GO, chain

import retoma
from retoma._threads.catalog import Threads
from retoma.testing import skip_time

HOUR = 3600


def build(saver, say):
    @retoma.effect
    def ship(order):
        say(f"shipped {order}")

    def node(state):
        ship(retoma.wait_for("order"))
        say("sleeping")
        retoma.sleep(HOUR)
        ship(retoma.wait_for("order"))

    return chain(node).compile(saver)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
def test_a_killed_sleep_waits_what_is_left_and_takes_the_events_sent_meanwhile(tmp_path, backend):
    where = tmp_path / "runs.db" if backend == "sqlite" else postgres.shared().emptied_database()
    after = []
    with retoma.open_checkpointer(where) as saver:
        app, threads = build(saver, after.append), Threads(saver._backend)
        app.send(config(), "order", 1)
        with child(__file__, where) as victim:
            victim.wait_for("sleeping")
            while (due := threads.open("t").due) is None:
                time.sleep(0.01)
            app.send(config(), "order", 2)
            assert threads.open("t").status == "running"
            assert victim.kill() == ["shipped 1", "sleeping"]
        while threads.open("t").status == "running":  # until the database has seen its connection go
            time.sleep(0.01)
        with skip_time() as clock:
            clock.advance(HOUR / 2)
            app.invoke(None, config())
            assert clock.now().timestamp() == pytest.approx(due, abs=60)
        assert (after, app.get_events(config())) == (["sleeping", "shipped 2"], [])


if __name__ == "__main__":
    build(retoma.open_checkpointer(sys.argv[1]), mark).invoke(GO, config())
