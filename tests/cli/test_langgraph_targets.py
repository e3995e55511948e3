"""Commands take a LangGraph program as it is."""

import json
import sqlite3
from contextlib import closing

import pytest
from support.cli import Cli

from retoma._loading.hooking import _builds_with_retoma
from retoma.cli._errors import UsageError
from retoma.cli._fleet import graph_name, graph_names

AGENT = """
import os
from dataclasses import dataclass

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from shop.names import GREETING

@dataclass
class Context:
    user: str = "ana"

def remember(state, runtime):
    runtime.store.put(("notes",), "dog", {"text": "a dog"})
    runtime.store.put(("notes",), "cat", {"text": "a cat"})

def greet(state, runtime):
    pet = runtime.store.search(("notes",), query=interrupt("Which pet?"))[0].key
    return {"said": f"{GREETING} {runtime.context.user} of {os.environ['TOWN']} and her {pet}"}

def embed(texts):
    return [[text.count("cat"), text.count("dog")] for text in texts]

graph = StateGraph(dict, Context).add_sequence([remember, greet]).add_edge(START, "remember").compile()
"""
PROJECT = {
    "dependencies": ["."],
    "graphs": {"Shop agent": "./src/shop/agent.py:graph"},
    "env": ".env",
    "store": {"index": {"dims": 2, "embed": "./src/shop/agent.py:embed"}},
}


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as made:
        yield made


def test_a_project_runs_and_resumes_with_its_environment_store_and_context(cli):
    cli.write("app/src/shop/agent.py", AGENT)
    cli.write("app/src/shop/names.py", "GREETING = 'Hello'")
    cli.write("app/langgraph.json", json.dumps(PROJECT))
    (cli.folder / "app/.env").write_bytes(bytes(range(256)))
    assert ".env: binary data" in cli("run", "app/langgraph.json", code=2).err
    (cli.folder / "app/.env").write_text("TOWN=Recife\r\n", encoding="utf-16")  # as PowerShell saves it
    assert "Warning" not in cli("run", "app/langgraph.json", "--thread", "t", code=3).err
    ended = cli("resume", "t", "--answer", '"dog"', "--json", code=0)
    assert ended.json["values"] == {"said": "Hello ana of Recife and her dog"}
    assert "greet" in cli("draw", "app/langgraph.json:Shop agent", "--format", "mermaid", code=0).out
    assert "Did you mean 'Shop agent'" in cli("check", "app/langgraph.json:Shop", code=2).err


def test_a_retoma_graph_keeps_the_real_langgraph(cli):
    pytest.importorskip("langgraph.constants")
    cli.write("parts.py", "from retoma import StateGraph")
    flow = """
        import langgraph.constants
        from parts import StateGraph

        graph = StateGraph(dict).add_node("n", lambda _: {"file": langgraph.constants.__file__})
        graph.add_edge("__start__", "n")
    """
    cli.write("flow.py", flow)
    assert cli("run", "flow.py:graph", "--json", code=0).json["values"]["file"].endswith("constants.py")


@pytest.mark.parametrize(
    ("code", "builds"),
    [
        ("from retoma import Budget, effect", False),
        ("import retoma\n@retoma.effect\ndef pay(): ...", False),
        ("import json, pytest, not_there  # from retoma import StateGraph", False),
        ("import retoma as r\ngraph = r.StateGraph(dict)", True),
        ("def make():\n    from retoma.func import entrypoint", True),
        ("from retoma.apps.tutor import graph", True),
        ("from .inner import deep", True),
    ],
)
def test_what_counts_as_building_with_retoma(cli, monkeypatch, code, builds):
    cli.write("own_code/inner/deep.py", "from retoma.graph import *")
    cli.write("own_code/inner/__init__.py", "raise SystemExit('it is read, not run')")
    cli.write("own_code/flow.py", code)
    monkeypatch.syspath_prepend(cli.folder)
    assert _builds_with_retoma(cli.folder / "own_code.flow") == builds


def test_a_thread_in_the_graphs_own_saver_is_not_started_again(cli):
    with closing(sqlite3.connect(cli.folder / "old.db")) as old:
        old.execute("CREATE TABLE checkpoints AS SELECT 't' AS thread_id, '' AS checkpoint_ns")
    flow = """
        import sqlite3
        from langgraph.checkpoint.sqlite import SqliteSaver
        from langgraph.graph import StateGraph

        builder = StateGraph(dict).add_node("n", dict).add_edge("__start__", "n")
        graph = builder.compile(SqliteSaver(sqlite3.connect("old.db")))
    """
    cli.write("flow.py", flow)
    refused = cli("run", "flow.py:graph", "--thread", "t")
    assert refused.code and "retoma import-langgraph" in refused.err and "runs.db" in refused.err


def test_a_fleet_knows_a_projects_graphs_by_key_and_where_it_can_by_variable(cli):
    graphs = {"one": "./a.py:graph", "two": "./b.py:graph", "My agent": "./c.py:agent"}
    project = str(cli.write("langgraph.json", json.dumps({"graphs": graphs})))
    assert list(graph_names([project])) == ["one", "two", "c:agent", "My_agent"]
    assert graph_name(f"{project}:My agent") == "My_agent"
    with pytest.raises(UsageError, match="Two targets are named 'graph'"):
        graph_names(["a.py:graph", "b.py:graph"])
