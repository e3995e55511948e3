"""What a fleet raises."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Any

from retoma._common.reporting import install_hint
from retoma._runs.outcomes import DispatchError
from retoma.errors import RetomaError


class FleetError(DispatchError):
    """Temporal could not be used, or a submission is no longer in the journal."""


class RunCancelledError(RetomaError):
    """The run was cancelled. Its finished work is kept, and the thread can be resumed."""


class RunFailedError(RetomaError):
    """The run failed on a worker. `error` has the `class`, `message`, `kind` and `traceback` as text."""

    def __init__(self, thread_id: str, error: dict[str, Any]) -> None:
        super().__init__(thread_id, error)
        self.thread_id, self.error = thread_id, error

    def __str__(self) -> str:
        return f"The run on thread {self.thread_id!r} failed. {self.error['class']}: {self.error['message']}"


def require_sdk() -> None:
    if find_spec("temporalio") is None:
        raise FleetError(f"A fleet needs Temporal's SDK. {install_hint('temporal')}")
