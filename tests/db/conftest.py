import pytest
from support import postgres


@pytest.fixture(scope="module")
def bouncer():
    with postgres.PgBouncer(postgres.shared()) as bouncer:
        yield bouncer


@pytest.fixture(params=["sqlite", "postgres", "pooled"])
def db(request, tmp_path):
    """The path or the URL of a database with nothing in it."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    url = postgres.shared().new_database()
    return request.getfixturevalue("bouncer").in_front_of(url) if request.param == "pooled" else url
