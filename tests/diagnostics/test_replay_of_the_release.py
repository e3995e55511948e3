"""Every thread that the last release stored replays on the graph that wrote it."""

import pytest
from fixtures.release_c3f7662 import data, world
from fixtures.release_c3f7662.threads import THREADS

from retoma import open_checkpointer
from retoma.diagnostics import replay


@pytest.mark.parametrize("backend", data.BACKENDS)
def test_the_releases_threads_pass(backend, tmp_path, monkeypatch):
    monkeypatch.setenv(world.LEDGER, str(tmp_path / "ledger"))
    with open_checkpointer(data.restore(backend, tmp_path)) as saver:
        reports = []
        for name, thread in THREADS.items():
            (tmp_path / "ledger").write_text("")  # plain nodes count their work in it, and return the count
            reports.append(replay(thread.graph(saver), saver, name))
    assert [str(report) for report in reports if not report.ok] == []
    assert sum(report.steps for report in reports) > len(reports)
