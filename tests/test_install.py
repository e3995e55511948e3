"""`retoma.install()` acts on a whole process, so each test has one. See also `tests/unchanged`."""

import subprocess
import sys
from textwrap import dedent

import pytest

from retoma._langgraph.release import warn_if_newer_is_installed
from retoma.errors import RetomaWarning


def run(program):
    return subprocess.run([sys.executable, "-c", dedent(program)], capture_output=True, text=True)


def test_it_can_be_called_twice_and_imports_nothing_slow():
    done = run("""
        import sys, retoma
        retoma.install()
        from langgraph.graph import StateGraph
        finders = list(sys.meta_path)
        retoma.install()
        assert StateGraph is retoma.StateGraph and sys.meta_path == finders
        print([name for name in ("langchain_core", "pydantic", "langgraph_sdk") if name in sys.modules])
    """)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_too_late_says_what_to_move():
    done = run("import langgraph.version, retoma; retoma.install()")
    assert "already imported. Move `import retoma` and `retoma.install()` to the top" in done.stderr


def pretend_installed(version, folder, monkeypatch):
    record = folder / f"langgraph-{version}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Name: langgraph\nVersion: {version}\n")
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize("version", ["1.4.0a1", "1.10.0", "2.0"])
def test_a_newer_minor_release_is_warned_of(version, tmp_path, monkeypatch):
    pretend_installed(version, tmp_path, monkeypatch)
    with pytest.warns(RetomaWarning, match=f"LangGraph {version} is installed"):
        warn_if_newer_is_installed()


@pytest.mark.parametrize("version", ["1.3.99", "0.6.11"])
def test_other_releases_are_not(version, tmp_path, monkeypatch, recwarn):
    pretend_installed(version, tmp_path, monkeypatch)
    warn_if_newer_is_installed()
    assert not recwarn
