"""The tests of `tests/unchanged`, in one process that has the import hook. See `support/hooked.py`."""

import subprocess
import sys

import pytest
from support.hooked import FOLDER


@pytest.mark.timeout(900)
def test_unchanged_programs():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(FOLDER)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        pytest.fail(done.stdout, pytrace=False)
