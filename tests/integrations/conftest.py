import pytest
from support import postgres

from retoma.store.memory import InMemoryStore
from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "memory":
        yield InMemoryStore()
        return
    if request.param == "sqlite":
        opening = SqliteStore.from_conn_string(tmp_path / "store.db")
    else:
        opening = PostgresStore.from_conn_string(postgres.shared().emptied_database())
    with opening as opened:
        yield opened
