"""The `retoma` command.

A command is the function that has its module's name, and its docstring is its help. It returns an exit
code, or None for 0. It imports heavy things inside the function, so that `retoma --help` stays quick.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

__all__ = ["main"]

_COMMANDS = {  # from a command's name to the panel of the help that lists it
    "exec": "Run a graph",
    "run": "Run a graph",
    "resume": "Run a graph",
    "send": "Run a graph",
    "serve": "Run a graph",
    "worker": "Run on a fleet",
    "submit": "Run on a fleet",
    "cancel": "Run on a fleet",
    "runs": "Look at threads",
    "show": "Look at threads",
    "history": "Look at threads",
    "fork": "Manage threads",
    "export": "Manage threads",
    "delete": "Manage threads",
    "prune": "Manage threads",
    "rekey": "Manage threads",
    "import-langgraph": "Manage threads",
    "check": "Examine a graph",
    "drill": "Examine a graph",
    "replay": "Examine a graph",
    "eval": "Examine a graph",
    "draw": "Examine a graph",
    "ask": "Applications",
    "tutor": "Applications",
    "summarize": "Applications",
}


def main(args: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit code. It takes over the process's standard streams."""
    from retoma.cli._dispatch import dispatch

    return dispatch(_COMMANDS, list(sys.argv[1:] if args is None else args))
