"""The release of LangGraph that retoma stands in for."""

from __future__ import annotations

import re

from retoma._common.reporting import issue_warning

__version__ = "1.3.6"


def warn_if_newer_is_installed() -> None:
    """The libraries beside a newer LangGraph may count on something that we have never seen."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = version("langgraph")
    except PackageNotFoundError:
        return
    major, minor = _minor_release(__version__)
    if _minor_release(installed) > [major, minor]:
        issue_warning(
            f"LangGraph {installed} is installed, but retoma was checked against {__version__}. What is new "
            f"in it may be missing or act differently. Upgrade retoma, or pin langgraph<{major}.{minor + 1}."
        )


def _minor_release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
