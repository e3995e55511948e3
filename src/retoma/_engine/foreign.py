"""Signs that code written for the real LangGraph tried to pause inside one of our nodes."""

from __future__ import annotations

from typing import Any

from retoma.errors import RetomaError


def foreign_pause(node: str) -> RetomaError:
    return RetomaError(
        f"The real LangGraph paused inside node {node!r}, where retoma can neither keep its question nor "
        "answer it. Call retoma.install() before anything imports langgraph, or start the program with "
        "`retoma exec`."
    )


def are_foreign_questions(value: Any) -> bool:
    """For what a node returned under `__interrupt__`."""
    return isinstance(value, list) and any(type(one).__module__.startswith("langgraph.") for one in value)


def explained(error: Exception, node: str) -> Exception:
    """LangGraph's `interrupt`, called by our own node, fails on a key that only its own configs have."""
    if type(error) is not KeyError or error.args != ("__pregel_scratchpad",):
        return error
    clearer = foreign_pause(node)
    clearer.__cause__ = error
    return clearer
