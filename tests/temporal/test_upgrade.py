"""A workflow that the last release began is finished by today's workers, with nothing submitted again."""

import json

from support import release
from support.cli import Cli
from support.temporal import until


def test_a_workflow_in_flight_replays_on_a_new_worker(temporal, open_site, thread, tmp_path, monkeypatch):
    source, db = str(release.source(tmp_path)), str(tmp_path / "runs.db")
    # The release makes the database, which it could not open once today's code had written to it.
    with Cli(tmp_path, PYTHONPATH=source) as old:
        old.write(
            "empty.py",
            "import retoma\ngraph = retoma.StateGraph(dict).add_node('n', dict).set_entry_point('n')",
        )
        old("run", "empty.py:graph", "--db", db, code=0)
        with open_site(temporal, db) as site:
            with monkeypatch.context() as patch:
                patch.setenv("PYTHONPATH", source)
                old_worker = site.worker("graph")
            input = json.dumps({"log": ["in"], "do": ["b:hold"]})
            where = ("--db", db, "--temporal", temporal.address, "--task-queue", site.queue)
            old("submit", "graph", "--thread", thread, "--input", input, *where, code=0)
            site.wait_until_ran(thread, "ab")
            old_worker.kill()
            site.open(thread)
            site.worker("graph")
            until(lambda: site.report(thread).status == "done", "the run to end")
            assert site.ran(thread) == "abbc"
