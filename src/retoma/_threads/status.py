"""Where a thread or a task stands. The values are stored and shown, so none may change."""

from enum import StrEnum


class Status(StrEnum):
    """Of a thread."""

    QUEUED = "queued"  # a run has been accepted, and has not begun
    RUNNING = "running"
    CRASHED = "crashed"  # never stored: its run has no end, and no living owner
    FAILED = "failed"
    PAUSED = "paused"  # on a question, at a breakpoint, or after an edit
    SLEEPING = "sleeping"  # its run has let go of it until a sleep or a back-off ends
    STOPPED = "stopped"  # drained, cancelled or interrupted
    DONE = "done"


class TaskState(StrEnum):
    """Of a task of the current step."""

    PENDING = "pending"
    RETRYING = "retrying"
    WAITING = "waiting"  # for an answer or an event
    SLEEPING = "sleeping"
    FAILED = "failed"
    FINISHED = "finished"  # its node has, although its routers may not have


class WaitKind(StrEnum):
    SLEEP = "sleep"
    BACKOFF = "backoff"  # before a retry, or for a rate limit
    QUESTION = "question"
    EVENT = "event"
