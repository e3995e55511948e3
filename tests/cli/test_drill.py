import pytest
from support.cli import Cli

FLOW = """
from retoma import effect
from retoma.graph import START, StateGraph
from retoma.types import interrupt

def append(line):
    with open("ledger", "a") as file:
        file.write(line)

def build(write):
    async def pay(state):
        write(state["order"])
        return {"paid": interrupt("pay?")}

    return StateGraph(dict).add_node(pay).add_edge(START, "pay")

careless, careful = build(append), build(effect(append))
"""
ARGUMENTS = ("--input", '{"order": "7"}', "--answer", '"yes"')


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as made:
        made.write("flow.py", FLOW)
        yield made


def test_it_runs_nothing_without_consent(cli):
    assert "--yes" in cli("drill", "flow.py:careless", *ARGUMENTS, stdin=b"y\n", code=2).err
    assert not (cli.folder / "ledger").exists()


def test_a_finding_and_its_fix(cli):
    result = cli("drill", "flow.py:careless", *ARGUMENTS, "--yes", code=1)
    assert "really runs" in result.err
    assert "file-outside-effect in pay" in result.out and "flow.py:7" in result.out

    report = cli("drill", "flow.py:careful", *ARGUMENTS, "--yes", "--json", code=0).json
    assert (report["ok"], report["findings"], report["notes"]) == (True, [], [])
    assert report["nodes"]["pay"]["in_doubt"] == ["append"]
    assert not (cli.folder / ".retoma").exists()
