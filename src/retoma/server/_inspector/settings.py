"""The settings to go on with, which the page sends so that a person can add what was not stored."""

from __future__ import annotations

from retoma._runs.graphs import Served
from retoma._runs.request import WorkRequest
from retoma._threads.trace import Trace
from retoma._threads.views import Data

_CARRIED = ("config", "context", "interrupt_before", "interrupt_after")
_SET_FOR_EACH_RUN = ("run_id", "graph_id", "assistant_id", "thread_id")


def of_request(request: WorkRequest) -> Data:
    """From the thread's latest run through the API. A person has to give the `missing` ones again."""
    return {
        "settings": {name: getattr(request, name) for name in _CARRIED if getattr(request, name)},
        "missing": [place for place in request.withheld if not place.startswith("caller.")],
    }


def of_journal(trace: Trace, served: Served) -> Data:
    """For a fork, or a thread from Python or the command line. The journal has only a config's scalars."""
    scalars = {name: value for name, value in trace.scalars.items() if name not in _SET_FOR_EACH_RUN}
    return {
        "settings": {"config": {"configurable": scalars}} if scalars else {},
        "missing": ["context"] if served.graph.context_schema else [],
        "partial": bool(scalars),
    }
