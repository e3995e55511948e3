"""Tools that find out what a graph would do wrong, before it does so in production."""

from retoma.diagnostics._drill import adrill, drill
from retoma.diagnostics._report import DrillReport, Finding, NodeReport

__all__ = ["DrillReport", "Finding", "NodeReport", "adrill", "drill"]
