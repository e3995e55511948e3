import json
from pathlib import Path
from uuid import uuid4

import pytest
from support import postgres, warm
from support.serving import Server
from support.users import Guarded

FLOWS = Path(__file__).with_name("served_flows.py")
GRAPHS = """plain gated approval gated_approval flaky configured asking_configured budgeted nested fanned
    functional chat typed"""


@pytest.fixture(scope="session")
def served():
    """From names in served_flows.py to their targets."""
    return lambda *names: [f"{FLOWS}:{name}" for name in names]


@pytest.fixture(scope="session")
def sqlite_server(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("served"), None)


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    yield from _shared(tmp_path_factory.mktemp("served"), postgres.shared().new_database())


def _shared(folder, db):
    graphs = {name: f"{FLOWS}:{name}" for name in GRAPHS.split()}
    (folder / "langgraph.json").write_text(json.dumps({"graphs": graphs, "env": ".env"}))
    (folder / ".env").write_text("RETOMA_TOKEN=the-token-of-the-tests")
    options = (
        "--allow-origin",
        "http://localhost:3000",
        "--allow-host",
        "agents.example",
        "--max-body",
        200_000,
    )
    server = Server(folder, "langgraph.json", *options, db=db, imported=warm.NOTHING)
    server.token = "the-token-of-the-tests"  # the process has it only from the file
    with server:
        yield server
        assert "Traceback" not in server.log, server.log


@pytest.fixture(params=["sqlite", "postgres"])
def api(request):
    """A server that tests share, on each database."""
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A server with users, which tests share."""
    yield from _guarded(tmp_path_factory.mktemp("guarded"), None)


@pytest.fixture(scope="session")
def guarded_on_postgres(tmp_path_factory):
    yield from _guarded(tmp_path_factory.mktemp("guarded"), postgres.shared().new_database())


@pytest.fixture(params=["guarded", "guarded_on_postgres"], ids=["sqlite", "postgres"])
def guarded_on_each(request):
    return request.getfixturevalue(request.param)


def _guarded(folder, db):
    http = {
        "cors": {"allow_origin_regex": r"https://\w+\.shop\.example", "allow_credentials": True},
        "configurable_headers": {"includes": ["x-*"], "excludes": ["X-Private"]},
    }
    options = ("--user-concurrency", 2, "--max-body", 1_000_000)
    with Guarded(folder, *options, db=db, **http) as server:
        yield server
        assert "Traceback" not in server.log, server.log
