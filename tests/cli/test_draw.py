import pytest
from support.cli import Cli

FLOW = """
from retoma.graph import START, StateGraph

inner = StateGraph(dict).add_node("fetch", print).add_edge(START, "fetch").compile()
graph = StateGraph(dict).add_node("plan", print).add_node("act", inner)
graph.add_edge(START, "plan").add_edge("plan", "act")
"""


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as made:
        made.write("flow.py", FLOW)
        yield made


def test_text(cli):
    assert "| plan " in cli("draw", "flow.py:graph", code=0).out
    assert "plan --> act;" in cli("draw", "flow.py:graph", "--format", "mermaid", code=0).out
    edges = cli("draw", "flow.py:graph", "--xray", "--json", code=0).json["edges"]
    assert {"source": "plan", "target": "act:fetch"} in edges


def test_a_file_takes_its_format_from_its_name(cli):
    cli("draw", "flow.py:graph", "--output", "graph.png", code=0)
    assert (cli.folder / "graph.png").read_bytes().startswith(b"\x89PNG")
    assert "--output" in cli("draw", "flow.py:graph", "--format", "png", "--json", code=2).err
    assert "--format" in cli("draw", "flow.py:graph", "--output", "graph.jpg", code=2).err
