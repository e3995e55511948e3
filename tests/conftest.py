import gc
import os

import pytest
from support import postgres
from support.driving import Asyncio, Blocking
from support.hooked import pytest_configure, pytest_ignore_collect  # noqa: F401

import retoma
from retoma.checkpoint.memory import InMemorySaver

_NOT_INHERITED = ("LANGSMITH_", "LANGCHAIN_", "LANGGRAPH_AES_KEY", "RETOMA_DB", "RETOMA_ENCRYPTION_KEYS")
for name in [name for name in os.environ if name.startswith(_NOT_INHERITED)]:
    del os.environ[name]
os.environ["RETOMA_SEMANTIC"] = "0"  # so that `ask` answers the same whether or not its extra is installed


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported and collected stays for good, so the garbage collector need never walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """Have each folder that waits a lot begin a worker's share, so that it waits while others compute.

    Left at the end, they would be split among all workers, and each would start their servers and wait.
    """
    yield
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    if workers > 1:
        share, folders = len(items) // workers, ("tests/server/", "tests/temporal/")
        waiting = [[item for item in items if item.nodeid.startswith(folder)] for folder in folders]
        items[:] = [item for item in items if not item.nodeid.startswith(folders)]
        for worker, tests in enumerate(waiting):
            items[worker * share : worker * share] = tests


@pytest.fixture(params=[Blocking(), Asyncio()], ids=lambda driver: driver.name)
def drive(request):
    return request.param


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def saver(request, tmp_path):
    if request.param == "memory":
        opened = InMemorySaver()
    elif request.param == "sqlite":
        opened = retoma.open_checkpointer(tmp_path / "runs.db")
    else:
        opened = retoma.open_checkpointer(postgres.shared().emptied_database())
    with opened:
        yield opened
