"""Each example runs as a script, and through the commands that its docstring gives."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import warm
from support.cli import Cli

EXAMPLES = Path(__file__).parent.parent / "examples"

PRINTS = {
    "pipeline": ["18 words, mostly about: task, journal"],
    "fan_out": ["Compared 3 files.", "Identical: a.txt, c.txt"],
    "validate_and_fix": [
        "quoted a key",
        "replaced single quotes",
        "dropped a trailing comma",
        '{"city": "Recife", "days": [1, 2]}',
    ],
    "reducers": [
        "cities: ['Recife', 'Porto']",
        "sold: {'tea': 7, 'coffee': 5}",
        "last_order: {'Recife': {'tea': 4, 'coffee': 5}, 'Porto': {'tea': 1}}",
    ],
    "agent": ["start 28 -> 28", "multiply 3 -> 84", "divide 4 -> 21", "add 10 -> 31", "The result is 31."],
    "invoice": [
        "To the manager: invoice A-17 still needs you",
        "To the director: invoice A-17 has waited for three days",
        "Outcome: paid 120",
    ],
    "approval": ["Asked: Ship the lamp?", "Outcome: shipped", "Ledger: ['reserved lamp', 'shipped lamp']"],
}
ENDS_WITH = {
    "pipeline": {"keywords": ["cats", "purr"]},
    "fan_out": {"duplicates": [["a.txt", "c.txt"]]},
    "validate_and_fix": {"value": {"size": 3}},
    "reducers": {"sold": {"tea": 3}},
    "agent": {"reply": "The result is 42."},
    "approval": {"outcome": "shipped"},
}


@pytest.fixture
def folder(tmp_path):
    for name, text in {"a.txt": "same", "b.txt": "other", "c.txt": "same"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize("name", PRINTS)
def test_as_a_script(folder, name):
    ran = subprocess.run(
        [sys.executable, EXAMPLES / f"{name}.py"], cwd=folder, capture_output=True, text=True
    )
    assert (ran.returncode, ran.stderr, ran.stdout.splitlines()) == (0, "", PRINTS[name])


@pytest.mark.parametrize("name", ENDS_WITH)
def test_through_its_documented_commands(folder, name):
    (folder / "examples").symlink_to(EXAMPLES)
    lines = (EXAMPLES / f"{name}.py").read_text(encoding="utf-8").splitlines()
    with Cli(folder, warm.NOTHING) as cli:
        results = [cli(*shlex.split(line)[1:], "--json") for line in lines if line.startswith("retoma ")]
    assert [result.code for result in results] == ([3, 0] if name == "approval" else [0])
    assert ENDS_WITH[name].items() <= results[-1].json["values"].items()
    if name == "approval":
        assert (folder / "ledger.txt").read_text() == "reserved lamp\nshipped lamp\n"
