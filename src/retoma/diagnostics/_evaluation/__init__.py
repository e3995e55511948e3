"""Scoring a graph on cases, alone or against another: the run behind `retoma eval`."""

from retoma.diagnostics._evaluation.graph import build_graph

__all__ = ["build_graph"]
