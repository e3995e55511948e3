"""Everything that retoma raises or warns about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Literal

from retoma._common.left_out import missing_name

if TYPE_CHECKING:
    from retoma.types import Command, Interrupt

__all__ = [
    "BudgetExceededError",
    "CorruptJournalError",
    "EffectMismatchError",
    "EmptyChannelError",
    "EmptyInputError",
    "EncryptionKeyError",
    "ErrorCode",
    "GraphBubbleUp",
    "GraphDrained",
    "GraphInterrupt",
    "GraphRecursionError",
    "InvalidUpdateError",
    "MigrationError",
    "NewerThreadError",
    "NodeCancelledError",
    "NodeError",
    "NodeTimeoutError",
    "ParentCommand",
    "ResumeError",
    "RetomaError",
    "RetomaWarning",
    "SerializationError",
    "StorageError",
    "StrictModeError",
    "TaskNotFound",
    "ThreadBusyError",
    "TooManyEventsError",
    "UnknownInterruptError",
    "WaitTimeoutError",
    "is_invalid_resume",
]


class RetomaWarning(UserWarning):
    """Something was dropped, ignored or repaired, and the run went on."""


class RetomaError(Exception):
    """The base of the runtime's own errors. The default retry policy never retries one."""


class InvalidUpdateError(RetomaError):
    """A write, a route or an edit that the graph cannot apply."""


class GraphRecursionError(RetomaError, RecursionError):
    """The run took `recursion_limit` steps without finishing."""


class EmptyInputError(RetomaError):
    """There is no input, and nothing stored to continue from."""


class EmptyChannelError(RetomaError):
    """A state key was read before it had a value."""


class TaskNotFound(RetomaError):
    """No pending task has the given id."""


class ResumeError(RetomaError, RuntimeError):
    """The thread cannot be continued in the way that was asked. It stays as it was."""


class UnknownInterruptError(ResumeError, ValueError):
    """An answer was addressed to a question that is not open on this thread."""

    def __init__(
        self,
        message: str,
        *,
        reason: str = "unknown_id",
        interrupt_ids: Sequence[str] = (),
        pending_ids: Sequence[str] = (),
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.interrupt_ids = tuple(interrupt_ids)
        self.pending_ids = tuple(pending_ids)


class WaitTimeoutError(RetomaError, TimeoutError):
    """The time for an answer or an event ran out, and the wait has no default."""


class TooManyEventsError(RetomaError, ValueError):
    """The thread has as many untaken events as it may have, so this one was not sent."""


class MigrationError(ResumeError):
    """A thread could not be brought up to its graph's version."""


class NewerThreadError(ResumeError):
    """A later version of the graph, or of the subgraph in `node`, has written to the thread."""

    def __init__(
        self, thread_id: str, thread_version: int, graph_version: int, node: str | None = None
    ) -> None:
        super().__init__(thread_id, thread_version, graph_version, node)
        self.thread_id, self.node = thread_id, node
        self.thread_version, self.graph_version = thread_version, graph_version

    def __str__(self) -> str:
        what = f"The subgraph of node {self.node!r} in thread" if self.node else "Thread"
        return (
            f"{what} {self.thread_id!r} is at version {self.thread_version}, and this code is version "
            f"{self.graph_version}, so it did not run. Use code of version {self.thread_version} or later."
        )


class SerializationError(RetomaError, TypeError):
    """A value cannot be stored exactly, or a stored one cannot be rebuilt exactly."""


class StorageError(RetomaError):
    """The database could not be opened, read or written."""


class CorruptJournalError(StorageError):
    """A record of the thread is damaged or missing."""


class EncryptionKeyError(StorageError):
    """An encryption key is malformed, or is not the one that the data needs. The data is as it was."""


class ThreadBusyError(RetomaError):
    """Another run owns the thread."""


class EffectMismatchError(RetomaError):
    """An effect that must not act twice was called with other arguments than those recorded."""


class StrictModeError(RetomaError):
    """A graph compiled with `strict=True` stopped before a step that might repeat, misdirect or drop work."""


class BudgetExceededError(RetomaError):
    """The run reached a limit of its `Budget`. It resumes under a larger one."""

    def __init__(self, limit: str, allowed: float, spent: float) -> None:
        super().__init__(limit, allowed, spent)
        self.limit, self.allowed, self.spent = limit, allowed, spent

    def __str__(self) -> str:
        return (
            f"The budget of {self.limit}={self.allowed:g} is used up ({self.spent:g} spent). "
            "Finished work is kept: resume the thread with a larger budget."
        )


class NodeTimeoutError(Exception):
    """An attempt ran, or stayed silent, for longer than its timeout."""

    def __init__(
        self,
        node: str,
        elapsed: float,
        *,
        kind: Literal["idle", "run"],
        idle_timeout: float | None = None,
        run_timeout: float | None = None,
    ) -> None:
        self.node, self.elapsed, self.kind = node, elapsed, kind
        self.idle_timeout, self.run_timeout = idle_timeout, run_timeout
        self.timeout = idle_timeout if kind == "idle" else run_timeout
        super().__init__(
            f"Node {node!r} passed its {kind} timeout of {self.timeout} s, after {elapsed:.3f} s."
        )


class NodeCancelledError(RetomaError):
    """A node raised `CancelledError` although nobody cancelled the run."""

    def __init__(self, node: str, message: str | None = None) -> None:
        super().__init__(message or f"Node {node!r} raised CancelledError, but the run was not cancelled.")
        self.node = node


@dataclass(frozen=True, slots=True)
class NodeError:
    """What an `error_handler` is told: the node that failed, and its last error."""

    node: str
    error: BaseException


class GraphBubbleUp(Exception):
    """Control flow that travels as an exception. Code inside a node must let it pass."""


class GraphInterrupt(GraphBubbleUp):
    """A task paused, on questions or at a breakpoint of a subgraph."""

    def __init__(self, interrupts: Sequence[Interrupt] = ()) -> None:
        super().__init__(interrupts)


class ParentCommand(GraphBubbleUp):
    """Carries `Command(graph=Command.PARENT)` out of a subgraph."""

    def __init__(self, command: Command[Any]) -> None:
        super().__init__(command)


class GraphDrained(GraphBubbleUp):
    """The run stopped between steps because `RunControl.request_drain` asked it to."""

    def __init__(self, reason: str = "shutdown") -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"The run was drained ({self.reason}). Invoke the thread with None to continue it."


class ErrorCode(Enum):
    """Names for the kinds of mistake in a graph."""

    GRAPH_RECURSION_LIMIT = "GRAPH_RECURSION_LIMIT"
    INVALID_CONCURRENT_GRAPH_UPDATE = "INVALID_CONCURRENT_GRAPH_UPDATE"
    INVALID_GRAPH_NODE_RETURN_VALUE = "INVALID_GRAPH_NODE_RETURN_VALUE"
    MULTIPLE_SUBGRAPHS = "MULTIPLE_SUBGRAPHS"
    INVALID_CHAT_HISTORY = "INVALID_CHAT_HISTORY"


def is_invalid_resume(error: BaseException) -> bool:
    """Whether `error` says that an answer did not fit its question's `response_schema`."""
    return getattr(error, "_retoma_invalid_resume", False)


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
