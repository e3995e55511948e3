"""`retoma exec`. Under the hook, `langgraph.graph` needs no LangChain, so these children are quick."""

import os
import signal
import sys
import venv

import pytest
from support.cli import Cli

WHOSE = "from langgraph.graph import StateGraph; print(StateGraph.__module__.partition('.')[0], flush=True)"
FAMILY = f"""
import multiprocessing, subprocess, sys

def whose():
    {WHOSE}

if __name__ == "__main__":
    import sitecustomize
    print(sitecustomize.OWNER, *sys.argv[1:], sys.stdin.read(), flush=True)
    child = multiprocessing.get_context("spawn").Process(target=whose)
    child.start()
    child.join()
    subprocess.run([sys.executable, "-c", {WHOSE!r}])
    whose()
    sys.exit(7)
"""


@pytest.fixture
def cli(tmp_path):
    with Cli(tmp_path) as made:
        yield made


def test_children_have_the_hook_and_all_else_passes_through(cli):
    own = cli.write("site/sitecustomize.py", "OWNER = 'mine'").parent
    cli.write("family.py", FAMILY)
    path = os.pathsep.join(filter(None, [str(own), os.environ.get("PYTHONPATH")]))
    command = (sys.executable, "family.py", "--json", "-h", "--", "-I")
    ran = cli("exec", *command, env={"PYTHONPATH": path}, stdin=b"typed", code=7)
    assert ran.out.splitlines() == ["mine --json -h -- -I typed", "retoma", "retoma", "retoma"]
    assert not ran.err


def test_signals_reach_the_command_itself(cli):
    process = cli.start("exec", "sh", "-c", "echo ready >&2; exec sleep 60")
    process.wait_for("ready")
    assert process.signal(signal.SIGPIPE).code == -signal.SIGPIPE


def test_a_python_that_cannot_have_the_hook_says_so(cli):
    venv.create(cli.folder / "bare", symlinks=True)
    ran = cli("exec", "sh", "-c", "PYTHONPATH=${PYTHONPATH%%:*} bare/bin/python -c 'print(1)'", code=0)
    assert ran.out == "1\n" and "bare/bin/python runs WITHOUT retoma" in ran.err
    assert "Drop that option" in cli("exec", sys.executable, "-uI", "-c", WHOSE, code=2).err


def test_a_command_that_cannot_run(cli):
    assert cli("exec", "agent.py", code=127).hint == ["exec", "python", "agent.py"]
