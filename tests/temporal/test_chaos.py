"""Runs with effects, on three workers, through kills, a freeze and a restart of each server.

RETOMA_TRIALS is the number of runs. `pytest -s` prints the figures.
"""

import os
import signal
import time
from collections import defaultdict

import pytest
from support.postgres import Postgres
from support.temporal import Temporal, until

from retoma.errors import StorageError

RUNS = int(os.environ.get("RETOMA_TRIALS", "24"))
KILLS = max(1, RUNS // 60)
STEPS = 6


class Chaos:
    def __init__(self, site, database):
        self.site, self.database, self.handles, self.takeovers = site, database, [], []
        self.workers = [site.worker("orders") for _ in range(3)]
        self.frozen = None

    def submit(self, count):
        for _ in range(count):
            self.handles.append(self.site.submit(f"t{len(self.handles)}", graph="orders"))

    def stop_a_busy_worker(self):
        """Submit until a worker is stopped in the middle of a run. Gives it and its threads."""
        while True:
            self.submit(1)
            newest = self.handles[-1].thread_id
            pid = until(lambda newest=newest: self.site.ledger(newest), "a run to start")[-1][1]
            worker = next(worker for worker in self.workers if worker.pid == pid)
            worker.send_signal(signal.SIGSTOP)
            if held := self.held_by(pid):
                return worker, held
            worker.send_signal(signal.SIGCONT)

    def held_by(self, pid):
        ledgers = {handle.thread_id: self.site.ledger(handle.thread_id) for handle in self.handles}
        last_step = f":{STEPS}:"  # it may have been committed
        return [t for t, ran in ledgers.items() if ran and ran[-1][1] == pid and last_step not in ran[-1][0]]

    def wait_for_takeover(self, worker, threads):
        """When each of the threads next ran on another worker."""
        since = {t: max(at for _, pid, at in self.site.ledger(t) if pid == worker.pid) for t in threads}

        def moved(thread):
            return next((at for _, pid, at in self.site.ledger(thread) if at > since[thread]), None)

        return [until(lambda thread=thread: moved(thread), f"{thread} to move") for thread in threads]

    def kill(self):
        worker, held = self.stop_a_busy_worker()
        killed = time.time()
        worker.kill()
        worker.wait()
        self.workers[self.workers.index(worker)] = self.site.worker("orders", ready=False)
        self.takeovers += [at - killed for at in self.wait_for_takeover(worker, held)]

    def freeze(self):
        self.frozen, held = self.stop_a_busy_worker()
        frozen = time.time()
        self.thawed_after = max(self.wait_for_takeover(self.frozen, held)) - frozen
        self.frozen.send_signal(signal.SIGCONT)

    def restart_postgres(self):
        worker, _ = self.stop_a_busy_worker()
        self.database.stop()
        worker.send_signal(signal.SIGCONT)
        self.database.start()
        until(self._is_connected, "the submitter to reconnect")

    def _is_connected(self):
        try:
            return self.site.report("t0")
        except StorageError:
            return False

    def restart_temporal(self):
        worker, _ = self.stop_a_busy_worker()
        self.site.temporal.stop()
        worker.send_signal(signal.SIGCONT)
        self.site.temporal.start()

    def check(self, handle):
        """Check a run's state against what really ran, and count the calls that were made again."""
        first, *log = handle.result(300)["log"]
        assert [first, *(number for number, _, _ in log)] == ["in", *range(1, STEPS + 1)]
        calls, keys = defaultdict(list), defaultdict(set)
        for what, pid, _ in self.site.ledger(handle.thread_id):
            kind, number, mark, key = what.split(":")
            calls[kind, int(number)].append((mark, pid))
            keys[kind, int(number)].add(key)
        for number, visit, receipt in log:
            for kind, committed in (("task", visit), ("effect", receipt)):
                made = calls[kind, number]
                later = made[[mark for mark, _ in made].index(committed) + 1 :]
                # A worker that wakes makes the call that it was about to make, and is then fenced out.
                assert [pid for _, pid in later] in ([], [self.frozen.pid]), (handle, kind, number, made)
                assert len(keys[kind, number]) == 1
        again = {kind: sum(len(calls[kind, n]) - 1 for n, _, _ in log) for kind in ("task", "effect")}
        return again["task"], again["effect"]


@pytest.mark.timeout(240 + 2 * RUNS)
def test_every_run_finishes_and_no_committed_work_repeats(open_site):
    with (
        Postgres(fsync=True) as database,
        Temporal() as temporal,
        open_site(temporal, database.new_database()) as site,
    ):
        chaos, began = Chaos(site, database), time.time()
        kills = [chaos.kill] * KILLS
        events = [*kills[::2], chaos.freeze, chaos.restart_postgres, *kills[1::2], chaos.restart_temporal]
        for number, event in enumerate(events, 1):
            chaos.submit(RUNS * number // len(events) - len(chaos.handles) - 1)
            event()
        tasks, effects = map(sum, zip(*map(chaos.check, chaos.handles), strict=True))
        assert all(worker.poll() is None for worker in chaos.workers), site.workers.logs()
    takeovers = sorted(chaos.takeovers)
    print(
        f"\n{len(chaos.handles)} runs in {time.time() - began:.0f} s, through {KILLS} kills. "
        f"{len(takeovers)} takeovers: median {takeovers[len(takeovers) // 2]:.1f} s, longest "
        f"{takeovers[-1]:.1f} s; after the freeze, {chaos.thawed_after:.1f} s. "
        f"Cut off and made again: {tasks} tasks, {effects} effects."
    )
