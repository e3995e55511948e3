"""Run graphs on a fleet of workers. The database holds the journal, and Temporal only dispatches.

_fleet        `Fleet` and `RunHandle`
_connection   the calls to Temporal
_workflow     the workflow, and all that Temporal's history holds
_losses       counting the lost workers that left no record
_worker       polling, heartbeats and draining
"""

from retoma.temporal._errors import FleetError, RunCancelledError, RunFailedError
from retoma.temporal._fleet import Fleet, RunHandle

__all__ = ["Fleet", "FleetError", "RunCancelledError", "RunFailedError", "RunHandle"]
