"""Summarise files and folders into a Markdown report: the graph behind `retoma summarize`."""

from retoma.apps.summarize._graph import build_graph

__all__ = ["build_graph"]
