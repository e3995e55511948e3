"""Killing and stopping the real server. RETOMA_TRIALS sets how many runs are in flight at the kills."""

import asyncio
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import postgres
from support.cli import Cli
from support.killing import trials
from support.serving import Server, until

import retoma
from retoma._threads.report import Report

WHOLE = ["a", "b", "wait", "c"]


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return postgres.shared().new_database() if request.param == "postgres" else None


def finished(server):
    """The nodes of each thread that the journal has as finished."""
    with retoma.open_checkpointer(server.db) as saver:
        backend = saver._backend
        return {t.id: set(Report.open(backend, t.id).timeline.finished()) for t in backend.all_threads()}


def test_kills_lose_no_accepted_run_and_repeat_no_committed_task(tmp_path, served, db):
    names = [f"run-{number}" for number in trials(8)]
    with Server(tmp_path, *served("gated", "plain"), db=db) as server, ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda name: server.begin("gated", name), names))
        behind = server.client.runs.create(
            names[0], "plain", input={"name": "x"}, multitask_strategy="enqueue"
        )
        seen = []
        for is_last in (False, True):
            server.kill()
            seen.append((finished(server), {name: Counter(server.marks(name)) for name in names}))
            server.start()
            if not is_last:
                for name in names:
                    server.wait_until_held(name, seen[0][1][name]["wait"] + 1)
                for name in names:
                    server.release(name)
                until(lambda: "c" in server.marks(names[-1]))
        for name, run in zip(names, runs, strict=True):
            assert server.client.runs.join(name, run) == {"name": name, "log": WHOLE}
            for committed, marks in seen:
                for node in committed.get(name, set()) & {*WHOLE} if name != names[0] else ():
                    assert server.marks(name).count(node) == marks[name][node], (name, node)
        assert server.client.runs.join(names[0], behind["run_id"])["log"] == [*WHOLE, "a", "b"]
        assert server.client.threads.search(status="busy") == []


def test_a_restart_keeps_answers_breakpoints_streams_and_threads_of_the_command_line(tmp_path, served):
    targets = served("gated", "gated_approval", "gated_configured")
    with Server(tmp_path, *targets) as server, Cli(tmp_path) as cli:
        runs = server.client.runs
        stopping = server.begin("gated", "stops", interrupt_before=["c"])
        runs.join("paused", server.begin("gated", "paused", interrupt_before=["b"]))
        runs.join("answered", server.begin("gated_approval", "answered"))
        answering = runs.create("answered", "gated_approval", command={"resume": "yes"})["run_id"]
        secret = server.begin("gated_configured", "secret", context={"tone": "dry", "password": "hidden"})
        blank = server.client.threads.create(metadata={"kept": True})
        local = cli.start(
            "run", targets[0], "--input", '{"name": "cli"}', "--thread", "cli", "--db", server.db
        )

        stream = runs.stream(
            "live", "gated", input={"name": "live"}, stream_mode="updates", if_not_exists="create"
        )
        before = [next(stream) for _ in range(3)]
        for name in ("stops", "answered", "secret", "cli", "live"):
            server.wait_until_held(name)
        local.signal(signal.SIGKILL)
        server.kill()
        stream.close()
        for name in ("stops", "answered", "secret", "cli", "live", "paused"):
            server.release(name)
        server.start()

        after = list(runs.join_stream("live", before[0].data["run_id"], last_event_id=before[1].id))
        assert [[*part.data] for part in [before[1], *after]] == [[node] for node in WHOLE]
        assert runs.join("stops", stopping)["log"] == ["a", "b", "wait"]
        assert runs.join("answered", answering)["__interrupt__"][0]["value"] == "Send it?"
        assert server.marks("answered") == ["acted on yes", "wait", "wait"]
        assert runs.join("secret", secret)["log"] == ["wait", "dry", 0, 0]
        assert "without 'context.password'" in server.log
        assert runs.join("cli", runs.list("cli")[0]["run_id"])["log"] == WHOLE
        assert server.client.threads.get(blank["thread_id"]) == blank
        assert server.client.threads.get_state("paused")["next"] == ["b"]


def test_a_run_that_keeps_killing_the_server_fails_alone(tmp_path, served):
    with Server(tmp_path, *served("gated", "killer")) as server:
        innocent = server.begin("gated", "innocent")
        server.wait_until_held("innocent")
        killer = server.begin("killer", "killer")
        server.release("killer")
        deaths = 0
        while until(lambda: server.process.poll() or "failed" in server.log) is not True:
            deaths += 1
            assert deaths < 8
            server.start()
        assert deaths == len(server.marks("killer")) == 4
        assert "kept killing the server" in server.client.runs.join("killer", killer)["__error__"]["message"]
        assert server.client.threads.get("killer")["status"] == "error"
        server.release("innocent")
        assert server.client.runs.join("innocent", innocent)["log"] == WHOLE


def test_sigterm_drains_and_clients_rejoin_another_server_that_takes_over(tmp_path, served):
    async def follow(server):
        async with server.async_client() as client:
            run = server.begin("gated", "moved")  # so a rejoin that forgot its mode would get values
            parts = client.runs.join_stream("moved", run, stream_mode="updates")
            return [next(iter(part.data)) async for part in parts if part.event == "updates"]

    targets, db = served("gated"), postgres.shared().new_database()
    with Server(tmp_path, *targets, db=db) as first, Server(tmp_path, *targets, db=db) as second:
        cancelled = first.begin("gated", "cancelled")
        first.wait_until_held("cancelled")
        second.client.runs.cancel("cancelled", cancelled, wait=True)
        with ThreadPoolExecutor(1) as pool:
            following = pool.submit(asyncio.run, follow(first))
            first.wait_until_held("moved")
            first.process.send_signal(signal.SIGTERM)
            until(lambda: "Stopping" in first.log)
            first.release("moved")
            assert first.process.wait() == 0 and "Traceback" not in first.log
            until(lambda: second.client.threads.get("moved")["status"] == "idle")
            first.start()
            assert following.result() == WHOLE
        assert first.marks("moved") == WHOLE and first.marks("cancelled") == WHOLE[:3]
