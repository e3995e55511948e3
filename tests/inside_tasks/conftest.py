import os

import pytest
from support.placing import PLACES


@pytest.fixture(params=PLACES, ids=str)
def place(request):
    return request.param


@pytest.fixture(params=[place for place in PLACES if place.keeps is not False], ids=str)
def journaled(request):
    """The places whose steps are stored."""
    return request.param


def pytest_collection_modifyitems(items):
    """Every place runs in memory and the root on every backend. Setting RETOMA_TRIALS crosses the two."""
    if "RETOMA_TRIALS" not in os.environ:
        items[:] = [item for item in items if not _is_a_subgraph_on_disk(item)]


def _is_a_subgraph_on_disk(item):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    where = given.get("place", given.get("journaled"))
    return where in PLACES[1:] and given.get("saver", "memory") != "memory"
