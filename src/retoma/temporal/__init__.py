"""Run graphs on a fleet of workers. The database holds the journal, and Temporal only dispatches.

_submitting   what is written to a thread before a submission is acknowledged, and what is a repeat
_outcomes     how a submission ended, read from the journal
_fleet        `Fleet` and `RunHandle`
_connection   the calls to Temporal
_workflow     the workflow, and all that Temporal's history holds
_turn         one go of a worker at a submission
_worker       polling, heartbeats and draining
"""

from retoma.temporal._errors import FleetError, RunCancelledError, RunFailedError
from retoma.temporal._fleet import Fleet, RunHandle

__all__ = ["Fleet", "FleetError", "RunCancelledError", "RunFailedError", "RunHandle"]
