"""Tools that find out what a graph would do wrong, before it does so in production."""

from retoma.diagnostics._drill import adrill, drill
from retoma.diagnostics._replay import areplay, replay
from retoma.diagnostics._report import DrillReport, Finding, NodeReport, ReplayFinding, ReplayReport

__all__ = [
    "DrillReport",
    "Finding",
    "NodeReport",
    "ReplayFinding",
    "ReplayReport",
    "adrill",
    "areplay",
    "drill",
    "replay",
]
