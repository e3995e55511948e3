"""The part of `make demo` that the README opens with."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_demo_spares_what_the_readme_says(tmp_path):
    pytest.importorskip("langchain")
    demo = [sys.executable, ROOT / "scripts/demo_agent.py"]
    ran = subprocess.run(demo, cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "warning" not in ran.stderr.lower()
    lines = ran.stdout.splitlines()
    assert [line for line in lines if line.startswith("refunded")] == [
        f"refunded order {order}" for order in range(101, 106)
    ]
    [spared] = [line for line in lines if line.startswith("Spared")]
    assert "4 model calls, 4 tool calls and $0.30. Finished calls repeated: 0." in spared
    assert spared in (ROOT / "README.md").read_text(encoding="utf-8")
