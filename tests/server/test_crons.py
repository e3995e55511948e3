"""Crons on real servers. Their schedules have seconds, and an outage is made by moving a due time back."""

import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import httpx
import pytest
from support import postgres, secrecy
from support.cron_flows import EVERY_SECOND, TARGET, fetch, firings_of, soon, statuses
from support.serving import Server, until

YEARLY = "0 0 1 1 *"
KEYED = {secrecy.VARIABLE: secrecy.NEW}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def server(request, tmp_path_factory):
    db = postgres.shared().new_database() if request.param == "postgres" else None
    with Server(tmp_path_factory.mktemp("crons"), TARGET, db=db, env=KEYED) as server:
        yield server


@pytest.fixture
def thread(server):
    return server.client.threads.create()["thread_id"]


def fall_due(server, cron, when):
    statement = f"UPDATE retoma_crons SET due = {int(when)} WHERE id = '{cron['cron_id']}'"
    if server.db.startswith("postgres"):
        postgres.sql(server.db, statement)
    else:
        with closing(sqlite3.connect(server.db, timeout=30, isolation_level=None)) as connection:
            connection.execute(statement)


def fire(server, cron, when=None):
    """Returns the cron as that leaves it."""
    before = fetch(server, cron)
    fall_due(server, cron, when or time.time())

    def moved_on():
        after = fetch(server, cron)
        return any(after[name] != before[name] for name in ("last_run", "skipped")) and after

    return until(moved_on)


def test_each_firing_runs_once_across_replicas_and_kills(server, thread):
    with Server(server.folder, TARGET, db=server.db, env=KEYED) as replica:
        crons = server.client.crons
        timing = {"schedule": EVERY_SECOND, "end_time": soon(5)}
        on_thread = crons.create_for_thread(thread, "ticker", **timing)
        stateless = [crons.create("ticker", on_run_completed="keep", **timing) for _ in range(8)]
        until(lambda: len(statuses(server, thread)) >= 2)
        replica.kill()
        server.kill()
        server.start()
    until(lambda: not any(fetch(server, cron)["next_run_date"] for cron in [on_thread, *stateless]))
    until(lambda: statuses(server, thread) == ["success"] * firings_of(on_thread))
    assert server.client.threads.get(thread)["values"]["ticks"] == [1] * firings_of(on_thread)
    for cron in stateless:
        made = server.client.threads.search(metadata={"cron_id": cron["cron_id"]}, limit=100)
        assert (len(made), fetch(server, cron)["skipped"]) == (firings_of(cron), 0)


def test_missed_firings_make_one_run_and_are_counted(server, thread):
    this_year = datetime.fromisoformat(f"{time.gmtime().tm_year}-01-01T00:00Z")
    cron = server.client.crons.create_for_thread(thread, "ticker", schedule=YEARLY)
    after = fire(server, cron, this_year.replace(year=this_year.year - 3).timestamp())
    assert (after["skipped"], after["next_run_date"]) == (3, cron["next_run_date"])
    assert "One run stands for all" in after["last_skip"]["reason"]
    until(lambda: statuses(server, thread) == ["success"])
    until(lambda: "skipped 3 of its firings" in server.log)

    server.client.crons.update(cron["cron_id"], end_time=soon(-100))
    after = fire(server, cron, time.time() - 200)
    assert (after["skipped"], after["next_run_date"], statuses(server, thread)) == (4, None, ["success"])


def test_a_busy_thread_makes_a_firing_wait_or_be_skipped(server, thread, tmp_path):
    server.client.runs.create(thread, "ticker", input={"hold": str(tmp_path / "go")})
    create = server.client.crons.create_for_thread
    refused = fire(server, create(thread, "ticker", schedule=YEARLY, multitask_strategy="reject"))
    assert (refused["skipped"], refused["last_run"]) == (1, None)
    assert "is busy" in refused["last_skip"]["reason"]
    waiting = fire(server, create(thread, "ticker", schedule=YEARLY, metadata={"team": "a"}))
    (tmp_path / "go").touch()
    until(lambda: statuses(server, thread) == ["success", "success"])
    run = server.client.runs.get(thread, waiting["last_run"]["run_id"])
    assert run["metadata"].items() >= {"team": "a", "cron_id": waiting["cron_id"]}.items()


def test_a_stateless_runs_thread_is_deleted_by_default(server):
    server.client.store.delete_item(["ticks"], "last")
    made = fire(server, server.client.crons.create("ticker", schedule=YEARLY))["last_run"]["thread_id"]
    until(lambda: server.http.get(f"/threads/{made}").status_code == 404)
    assert server.client.store.get_item(["ticks"], "last")["value"] == {"number": 1}


def test_a_cron_is_sealed_and_goes_with_its_thread(server, thread):
    text = secrecy.PLANTED
    given = {"input": {"ticks": [text]}, "metadata": {"note": text}, "context": {"note": text}}
    cron = server.client.crons.create_for_thread(thread, "ticker", schedule=YEARLY, **given)
    assert fetch(server, cron)["payload"].items() >= given.items()
    assert not secrecy.shows(server.db)
    server.client.threads.delete(thread)
    assert server.client.crons.count(thread_id=thread) == 0


def test_edits_at_once_all_apply(server):
    cron = server.client.crons.create("ticker", schedule=YEARLY)

    async def edit():
        async with server.async_client() as client:
            await asyncio.gather(*(client.crons.update(cron["cron_id"], metadata={n: 1}) for n in "abcde"))

    asyncio.run(edit())
    assert fetch(server, cron)["metadata"] == dict.fromkeys("abcde", 1)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"schedule": "61 * * * *"}, "Bad minute"),
        ({"schedule": "every day", "enabled": False}, "Wrong number of fields"),
        ({"schedule": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"timezone": "Europe/Lisbom"}, "Europe/Lisbon"),
        ({"timezone": "../UTC"}, "no time zone"),
        ({"interrupt_before": ["tock"]}, "tock"),
        ({"webhook": "http://127.0.0.1:1/"}, "webhook"),
        ({"context": {"api_key": "abc"}}, "context.api_key"),
    ],
)
def test_a_cron_that_could_not_run_is_refused(server, thread, given, words):
    crons = server.client.crons
    cron = crons.create_for_thread(thread, "ticker", schedule=YEARLY)
    with pytest.raises(httpx.HTTPStatusError) as made:
        crons.create_for_thread(thread, "ticker", **{"schedule": YEARLY, **given})
    with pytest.raises(httpx.HTTPStatusError) as edited:
        crons.update(cron["cron_id"], **given)
    for reply in (made.value.response, edited.value.response):
        assert (reply.status_code, words in reply.text) == (422, True), reply.text
    assert (crons.count(thread_id=thread), fetch(server, cron)) == (1, cron)


def test_a_thread_does_not_expire_while_its_cron_is_to_fire(server, thread):
    client = server.client
    cron = client.crons.create_for_thread(thread, "ticker", schedule=YEARLY)
    client.threads.update(thread, metadata={}, ttl=0.0001)
    other = client.threads.create(ttl=0.0001)["thread_id"]
    until(lambda: not client.threads.search(ids=[other]))
    assert fetch(server, cron)["thread_id"] == thread
    client.crons.update(cron["cron_id"], enabled=False)
    until(lambda: not client.threads.search(ids=[thread]))
