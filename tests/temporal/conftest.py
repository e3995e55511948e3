import contextlib
import itertools
from pathlib import Path

import pytest
from support import postgres, warm
from support.temporal import PATIENCE, Temporal, Workers, until

from retoma._threads.report import Report
from retoma.temporal import Fleet

FLOWS = Path(__file__).with_name("fleet_flows.py")
_numbers = itertools.count()


class Site:
    """A database, a task queue and a folder, with a fleet and workers on them."""

    def __init__(self, temporal, db, folder):
        self.temporal, self.db, self.folder, self.queue = temporal, db, folder, f"queue-{next(_numbers)}"
        self.options = ("--db", db, "--temporal", temporal.address)
        self.workers = Workers(folder, *self.options, "--task-queue", self.queue)
        self.fleet = Fleet(temporal.address, db, task_queue=self.queue)

    def target(self, name):
        return f"{FLOWS}:{name}"

    def worker(self, *names, concurrency=20, **how):
        return self.workers.start(*map(self.target, names), "--concurrency", concurrency, **how)

    def submit(self, thread, *do, graph="graph", **more):
        return self.fleet.submit(graph, {"log": ["in"], "do": list(do)}, thread_id=thread, **more)

    def log_of(self, handle):
        return handle.result(PATIENCE)["log"]

    def ledger(self, thread):
        """What ran on a thread, as (what, pid, time)."""
        path = self.folder / f"{thread}.ledger"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [(what, int(pid), float(at)) for what, pid, at in map(str.split, lines)]

    def ran(self, thread):
        return "".join(what for what, _, _ in self.ledger(thread))

    def wait_until_ran(self, thread, nodes):
        until(lambda: self.ran(thread) == nodes, f"{nodes} to run on {thread}")

    def open(self, thread, gate="go"):
        (self.folder / f"{thread}.{gate}").touch()

    def report(self, thread):
        return Report.open(self.fleet._saver._backend, thread)

    def history(self, handle):
        from retoma.temporal._connection import workflow_id

        return self.temporal.ask(lambda c: c.get_workflow_handle(workflow_id(handle._job)).fetch_history())


@pytest.fixture(scope="session")
def temporal():
    with Temporal() as server:
        yield server


@pytest.fixture(scope="session")
def open_site(tmp_path_factory):
    @contextlib.contextmanager
    def opened(temporal, db=None):
        site = Site(temporal, db or postgres.shared().new_database(), tmp_path_factory.mktemp("site"))
        with site.fleet, site.workers:
            yield site

    return opened


@pytest.fixture
def site(temporal, open_site):
    """With no worker yet."""
    with open_site(temporal) as site:
        yield site


@pytest.fixture(scope="session")
def served(temporal, open_site):
    """With one worker, which the tests share and leave running."""
    with open_site(temporal) as site:
        site.worker("graph", "gated", "awaited", "double", imported=warm.NOTHING)
        yield site


@pytest.fixture
def thread():
    return f"thread-{next(_numbers)}"
