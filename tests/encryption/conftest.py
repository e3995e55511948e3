import pytest
from support import postgres
from support.secrecy import VARIABLE


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    return str(tmp_path / "runs.db") if request.param == "sqlite" else postgres.shared().new_database()


@pytest.fixture
def keys(monkeypatch):
    """Sets the keys of whatever is opened next."""
    return lambda *listed: monkeypatch.setenv(VARIABLE, ",".join(listed))
