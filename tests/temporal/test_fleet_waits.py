"""Sleeps, deadlines and events on a fleet."""

import base64
import os
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.killing import trials
from support.serving import Server
from support.temporal import PATIENCE, until
from support.waiting_flows import DAY, LONG, TARGETS, marks

from retoma._io.drivers import run
from retoma._runs import submitting
from retoma._runs.request import WorkRequest
from retoma.errors import ResumeError
from retoma.temporal import RunCancelledError

OURS = [target for target in TARGETS if target.endswith((":sleeper", ":asking", ":collecting"))]


@pytest.fixture(scope="module")
def waiting(temporal, open_site):
    """Its worker has one slot for each graph, so that a wait which held it would stop every other run."""
    with open_site(temporal) as site:
        site.first = site.workers.start(*OURS, "--concurrency", 1)
        yield site
        assert "Traceback" not in site.workers.logs()


def submit(site, graph, name, **input):
    return site.fleet.submit(graph, {"name": name, **input}, thread_id=name)


def pause(site, graph, name, **input):
    return submit(site, graph, name, **input).result(PATIENCE)["__interrupt__"][0].id


def reaches(site, name, status):
    return until(
        lambda: (found := site.report(name)) and found.status == status and found, f"{name}: {status}"
    )


def log_when_done(site, name):
    return reaches(site, name, "done").values()["log"]


def test_waits_hold_no_worker_and_outlast_its_death(waiting):
    """One test, so that its waits overlap. A server in front has its runs woken as well."""
    site = waiting
    options = ("--temporal", site.temporal.address, "--task-queue", site.queue, "--concurrency", 1)
    with Server(site.folder, *OURS, *options, db=site.db) as server:
        runs, new = server.client.runs, {"if_not_exists": "create"}
        sleeping = submit(site, "sleeper", "sleeps", seconds=LONG)
        served = runs.create("served", "sleeper", input={"name": "served", "seconds": LONG}, **new)["run_id"]
        runs.wait("served-payment", "collecting", input={"name": "served-payment"}, **new)
        for name in ("sleeps", "served"):
            reaches(site, name, "sleeping")
        pause(site, "asking", "unanswered", seconds=3)
        pause(site, "collecting", "payment")
        pause(site, "collecting", "half-woken")
        site.first.kill()
        site.first.wait()

        assert [site.fleet.send("payment", "paid", 7, key="k") for _ in range(2)] == [True, False]
        for name in ("served-payment", "half-woken"):
            site.fleet.send(name, "paid", 8)
        # As a worker leaves it that dies after the journal has its wake-up, and before Temporal has.
        run(submitting.submit(site.fleet._saver._backend, WorkRequest("half-woken", None, key="wake")))
        site.workers.start(*OURS, "--concurrency", 1)
        assert site.log_of(sleeping) == runs.join("served", served)["log"] == [True]
        logs = [
            log_when_done(site, name) for name in ("unanswered", "payment", "served-payment", "half-woken")
        ]
        assert logs == [["nobody said"], [7], [8], [8]]
        assert len(runs.list("served-payment")) == 2
    assert marks(site.folder, "sleeps") == marks(site.folder, "served") == ["before", "after"]
    assert any(event.HasField("timer_fired_event_attributes") for event in site.history(sleeping).events)
    with pytest.raises(ResumeError, match="nobody said"):
        site.fleet.resume("unanswered", answer="yes")


def test_cancel_ends_a_sleep_and_a_wait_for_an_event(waiting):
    handle = submit(waiting, "sleeper", "tomorrow", seconds=DAY)
    reaches(waiting, "tomorrow", "sleeping")
    assert waiting.fleet.cancel("tomorrow", timeout=PATIENCE)
    with pytest.raises(RunCancelledError):
        handle.result(PATIENCE)

    for name in ("cancelled", "witness"):
        pause(waiting, "collecting", name)
    assert [waiting.fleet.cancel("cancelled") for _ in range(2)] == [True, False]
    for name in ("cancelled", "witness"):
        waiting.fleet.send(name, "paid", 1)
    log_when_done(waiting, "witness")  # by now the worker has heard of both events
    assert waiting.report("cancelled").status == "stopped"
    assert waiting.log_of(waiting.fleet.resume("cancelled")) == [1]


def test_of_an_answer_and_its_deadline_exactly_one_wins(waiting):
    def race(number):
        name, winner = f"race-{number}", "yes"
        question = pause(waiting, "asking", name, seconds=0.6)
        time.sleep(0.15 * (number % 6))
        try:
            waiting.fleet.resume(name, answer={question: "yes"})
        except ResumeError as error:
            winner = "nobody said"
            assert winner in str(error)
        assert log_when_done(waiting, name) == [winner]
        assert marks(waiting.folder, name) == [f"acted on {winner}"]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(race, trials(6)))


def test_a_fleet_with_a_key_wakes_its_threads_and_stores_nothing_in_the_clear(
    temporal, open_site, monkeypatch
):
    monkeypatch.setenv("RETOMA_ENCRYPTION_KEYS", base64.b64encode(os.urandom(32)).decode())
    with open_site(temporal) as site:
        site.workers.start(*OURS)
        handle = site.fleet.submit("collecting", {"name": "a", "log": ["private input"]}, thread_id="a")
        handle.result(PATIENCE)
        site.fleet.send("a", "paid", "private payload")
        pause(site, "asking", "b", seconds=0.5)
        assert log_when_done(site, "a") == ["private input", "private payload"]
        assert log_when_done(site, "b") == ["nobody said"]
        with psycopg.connect(site.db) as connection:
            tables = connection.execute("SELECT tablename FROM pg_tables WHERE tablename LIKE 'retoma%'")
            rows = [connection.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()]
        assert any(rows)
        assert "private" not in repr(rows) + site.history(handle).to_json()
