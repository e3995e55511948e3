"""A tutor with a calculator, cited search and a memory of each student: the graph behind `retoma tutor`."""

from retoma.apps.tutor._graph import build_graph

__all__ = ["build_graph"]
