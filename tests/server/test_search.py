"""A page of a search costs the same among 100,000 threads as among a few."""

import json
from contextlib import closing

import pytest

import retoma
from retoma._runs.tables import SCHEMA
from retoma._runs.tags import _tag
from retoma._runs.thread_table import Search, ThreadTable

COUNT = 100_000


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Thread N was updated at time N. One in 10,000 is paused, and each has a user of a thousand."""
    path = tmp_path_factory.mktemp("crowded") / "runs.db"
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {COUNT})"

    def fill(execute):
        status = "iif(i % 10000 = 1, 'paused', 'done')"
        columns = "id, salt, status, seq, created, updated, epoch"
        execute(
            f"{numbers} INSERT INTO retoma_threads ({columns}) SELECT i, '', {status}, 1, i, i, 0 FROM n", []
        )
        metadata = "json_object('app', 'x', 'user', i % 1000, 'org', json_object('id', i % 1000, 'plan', 1))"
        execute(f"{numbers} INSERT INTO retoma_server_threads SELECT i, {metadata}, i, 0 FROM n", [])
        tagging = "INSERT INTO retoma_server_tags SELECT ?, id FROM retoma_server_threads"
        execute(tagging, [_tag("app", "x")])
        execute(f"{tagging} WHERE created % 1000 = 7", [_tag("user", 7)])
        execute(f"{tagging} WHERE created % 1000 = 7", [_tag(["org", "id"], 7)])

    with retoma.open_checkpointer(path) as saver, closing(saver._backend.database.beside(SCHEMA)) as sql:
        sql.write(fill)
        yield sql, saver._backend


@pytest.mark.parametrize(
    ("changes", "second"),
    [
        ({}, COUNT - 1),
        ({"descending": False}, 2),
        ({"sort_by": "created_at"}, COUNT - 1),
        ({"status": "idle"}, COUNT - 1),
        ({"status": "idle", "sort_by": "created_at"}, COUNT - 1),
        ({"status": "interrupted"}, 80_001),
        ({"status": "interrupted", "sort_by": "created_at"}, 80_001),
        ({"status": "error"}, None),
        ({"metadata": {"app": "x"}}, COUNT - 1),
        ({"metadata": {"app": "x", "user": 7}}, 98_007),
        ({"metadata": {"app": "x"}, "status": "interrupted"}, 80_001),
        ({"metadata": {"user": "nobody"}}, None),
        ({"metadata": {"org": {"id": 7}}}, 98_007),
        ({"allows": lambda head: head.metadata["user"] % 50 == 0}, COUNT - 50),
    ],
)
def test_a_search_does_not_scan_the_threads(crowded, changes, second):
    thousands = []  # of SQLite's instructions; a scan takes several for each thread
    crowded[1].database.read(lambda conn: conn.set_progress_handler(lambda: thousands.append(1), 1000))
    page = ThreadTable(*crowded).search(Search(**changes), 5, 1)
    assert [int(head.id) for head in page[:1]] == ([second] if second else [])
    assert len(thousands) * 1000 < COUNT / 2


def test_nested_metadata_from_before_it_was_indexed_is_found(tmp_path):
    earlier = SCHEMA._replace(migrations=SCHEMA.migrations[:1], tables=[])
    with retoma.open_checkpointer(tmp_path / "runs.db") as saver:
        database = saver._backend.database
        with closing(database.beside(earlier)) as sql:
            for user in (1, 2):
                row = [str(user), json.dumps({"user": {"id": user, "name": "Ana"}})]
                sql.execute("INSERT INTO retoma_server_threads VALUES (?, ?, 1, 1)", row)
        with closing(database.beside(SCHEMA)) as sql:
            found = ThreadTable(sql, saver._backend).search(Search(metadata={"user": {"id": 2}}))
    assert [head.id for head in found] == ["2"]
