import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from support.cli import Cli

pytest.importorskip("langgraph.checkpoint.sqlite")

FLOW = """
from dataclasses import dataclass
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

@dataclass
class Order:
    id: int

class State(TypedDict):
    order: Order
    paid: str

def pay(state):
    return {"paid": f"{state['order'].id} {interrupt('pay?')}"}

graph = StateGraph(State).add_node(pay).add_edge(START, "pay")

if __name__ == "__main__":
    from langgraph.checkpoint.sqlite import SqliteSaver

    with SqliteSaver.from_conn_string("old.db") as saver:
        for thread in ("a", "b", "damaged"):
            graph.compile(saver).invoke({"order": Order(7)}, {"configurable": {"thread_id": thread}})
        with saver.conn:
            saver.conn.execute("UPDATE checkpoints SET checkpoint = x'c1' WHERE thread_id = 'damaged'")
"""


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as made:
        made.write("flow.py", FLOW.replace("langgraph", "retoma"))
        yield made


def test_import_then_resume(cli):
    subprocess.run([sys.executable, cli.write("old.py", FLOW)], cwd=cli.folder, check=True)
    before = (cli.folder / "old.db").read_bytes()
    first = cli("import-langgraph", "old.db", "flow.py:graph", "--thread", "a", code=0)
    assert first.out.splitlines()[1].split() == ["a", "paused", "pay", "1"]
    assert cli("resume", "a", "--answer", '"yes"', "--json", code=0).json["values"]["paid"] == "7 yes"

    rest = cli("import-langgraph", "old.db", "flow.py:graph", "--json", code=1).json
    assert rest["imported"] == [{"thread": "b", "status": "paused", "next": ["pay"], "questions": 1}]
    assert [thread["thread"] for thread in rest["refused"]] == ["a", "damaged"]
    assert "already has a thread" in rest["refused"][0]["reason"]
    assert (
        "names the source"
        in cli("import-langgraph", "old.db", "flow.py:graph", "--db", "./old.db", code=2).err
    )
    assert (cli.folder / "old.db").read_bytes() == before


def test_a_source_that_is_none(cli):
    with closing(sqlite3.connect(cli.folder / "other.db")) as other:
        other.execute("CREATE TABLE notes (text)")
    assert "as a LangGraph database" in cli("import-langgraph", "other.db", "flow.py:graph", code=2).err
    refused = cli("import-langgraph", "mysql://me:hunter2@127.0.0.1/db", "flow.py:graph", code=2).err
    assert "There is no file" in refused and "hunter2" not in refused
    assert not (cli.folder / ".retoma").exists()
