"""Every public method of the official Python client is called, and its effect checked, on each database.

The checks are in the files checks_*.py beside this one. See `support.client_checks`.
"""

import importlib
import inspect

import langgraph_sdk
import pytest
from support import postgres
from support.client_checks import CHECKS, FOLDER, serving

for file in sorted(FOLDER.glob("checks_*.py")):
    module = f"server.client_methods.{file.stem}"
    pytest.register_assert_rewrite(module)
    importlib.import_module(module)


def methods_of(client):
    parts = {name: part for name, part in vars(client).items() if name != "http" and name[0] != "_"}
    return {
        f"{prefix}.{name}": part
        for prefix, part in parts.items()
        for name, _ in inspect.getmembers(part, inspect.ismethod)
        if not name.startswith("_")
    }


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def project(request, tmp_path_factory):
    db = postgres.shared().new_database() if request.param == "postgres" else None
    with serving(tmp_path_factory.mktemp("project"), db) as server:
        yield server


def test_every_method_has_a_check():
    checked = {method for _, methods in CHECKS for method in methods}
    for make in (langgraph_sdk.get_sync_client, langgraph_sdk.get_client):
        assert checked == methods_of(make(url="http://127.0.0.1:1", api_key=None)).keys()  # it never connects


@pytest.mark.parametrize(("check", "methods"), CHECKS, ids=[check.__name__ for check, _ in CHECKS])
def test_check(project, check, methods, monkeypatch):
    called, parts = set(), methods_of(project.client)

    def watch(method):
        part, name = parts[method], method.partition(".")[2]
        original = getattr(part, name)

        def watched(*arguments, **keywords):
            called.add(method)
            return original(*arguments, **keywords)

        monkeypatch.setitem(vars(part), name, watched)

    for method in methods:
        watch(method)
    check(project.client, project)
    assert called == {*methods}
