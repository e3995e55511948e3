"""A pytest plugin that runs the tests of `tests/unchanged` under `retoma.install()`.

The hook is for a whole process, and other tests need the real LangGraph. So a run of that folder alone,
as in `pytest tests/unchanged/test_hook.py`, is hooked from its start. Any other run passes the folder
over, and `tests/test_unchanged.py` runs all of it in one child process.
"""

from pathlib import Path

import pytest

import retoma

FOLDER = Path(__file__).parents[1] / "unchanged"


def chosen(config):
    """For each path on the command line, whether it is in the folder."""
    paths = (config.invocation_params.dir / argument.partition("::")[0] for argument in config.args)
    return [path.resolve().is_relative_to(FOLDER.resolve()) for path in paths]


def pytest_configure(config):
    if all(chosen(config)):
        retoma.install()
    elif any(chosen(config)):
        raise pytest.UsageError("The tests in tests/unchanged need a process of their own. Run them apart.")


def pytest_ignore_collect(collection_path, config):
    return True if collection_path == FOLDER and not all(chosen(config)) else None
