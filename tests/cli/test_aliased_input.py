"""`retoma run` with an input that uses pydantic aliases."""

from support.cli import Cli

FLOW = """
from pydantic import BaseModel, Field
from retoma import START, StateGraph

class Query(BaseModel):
    row_limit: int = Field(alias="rowLimit")
    doubled: int = 0

graph = StateGraph(Query).add_node("double", lambda state: {"doubled": state.row_limit * 2})
graph.add_edge(START, "double")
"""


def test_it_is_used_and_checked(tmp_path):
    (tmp_path / "flow.py").write_text(FLOW)
    with Cli(tmp_path) as cli:
        assert "42" in cli("run", "flow.py:graph", "--input", '{"rowLimit": 21}', code=0).out
        refused = cli("run", "flow.py:graph", "--input", '{"rowLimit": "many"}', code=2)
        assert "does not fit Query" in refused.err
