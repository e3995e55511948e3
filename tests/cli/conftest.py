import shutil
from pathlib import Path

import pytest
from support.cli import Cli


@pytest.fixture
def cli(tmp_path):
    """The command, in a folder that holds flows.py."""
    shutil.copy(Path(__file__).with_name("flows.py"), tmp_path)
    with Cli(tmp_path) as command:
        yield command


@pytest.fixture
def calls(tmp_path):
    """The work that flows.py has done so far."""
    return lambda: (tmp_path / "calls.txt").read_text().split()
