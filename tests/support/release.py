"""The source of the last release, taken from git, for tests that run it beside today's code.

src = release.source(tmp_path)
with Cli(tmp_path, PYTHONPATH=str(src)) as old:
    old("runs", "--db", db)
"""

import os
import shutil
import subprocess
import zipfile
from io import BytesIO
from pathlib import Path

import pytest

COMMIT = "c3f7662"
_PROJECT = Path(__file__).parent.parent.parent


def source(folder):
    """Unpack it under `folder`, and give the folder to put on PYTHONPATH."""
    if not shutil.which("git"):
        _missing(f"git is not installed, so the source of release {COMMIT} cannot be had.")
    archive = subprocess.run(
        ["git", "archive", "--format=zip", COMMIT, "src"], cwd=_PROJECT, capture_output=True
    )
    if archive.returncode:
        _missing(f"This needs a clone that has commit {COMMIT}. git said: {archive.stderr.decode().strip()}")
    unpacked = Path(folder) / f"release-{COMMIT}"
    with zipfile.ZipFile(BytesIO(archive.stdout)) as files:
        files.extractall(unpacked)
    return unpacked / "src"


def _missing(message):
    if os.environ.get("RETOMA_REQUIRE_SERVERS") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)
