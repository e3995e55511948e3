"""A worker that gives up on a lock in Postgres tries the run again."""

from pathlib import Path

import psycopg
from support import postgres
from support.temporal import until

IMPATIENT = "\nimport retoma._db.postgres.database\nretoma._db.postgres.database.PATIENCE_SECONDS = 0.05\n"


def test_only_the_task_that_could_not_be_committed_runs_again(temporal, open_site):
    url = postgres.shared().new_database()
    postgres.sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET lock_timeout = '20ms'")
    with open_site(temporal, url) as site:
        (site.folder / "flows.py").write_text(
            Path(__file__).with_name("fleet_flows.py").read_text() + IMPATIENT
        )
        site.workers.start("flows.py:graph")
        handle = site.submit("t", "b:hold")
        site.wait_until_ran("t", "ab")
        with psycopg.connect(url) as conn:
            conn.execute("SET lock_timeout = 0; LOCK TABLE retoma_records IN EXCLUSIVE MODE")
            site.open("t")
            until(lambda: "lock timeout" in site.workers.logs(), "the worker to give up")
        assert site.log_of(handle) == ["in", "a", "b", "c"]
        assert site.ran("t") == "abbc"
