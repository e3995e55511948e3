"""What a running node can reach, beyond its state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from retoma._common.current import current

if TYPE_CHECKING:
    from retoma.store.base import BaseStore

__all__ = ["ExecutionInfo", "RunControl", "Runtime", "get_runtime"]

_Context = TypeVar("_Context")


class RunControl:
    """A handle to stop a run at its next safe point. Any thread or signal handler may use it."""

    def __init__(self) -> None:
        self._reason: str | None = None

    def request_drain(self, reason: str = "shutdown") -> None:
        """Let the tasks in flight finish, then raise `GraphDrained`. The thread can be resumed."""
        self._reason = reason

    @property
    def drain_requested(self) -> bool:
        return self._reason is not None

    @property
    def drain_reason(self) -> str | None:
        return self._reason


@dataclass(frozen=True, slots=True)
class ExecutionInfo:
    """Which attempt of which task is running."""

    checkpoint_id: str
    checkpoint_ns: str
    task_id: str
    thread_id: str | None = None
    run_id: str | None = None
    node_attempt: int = 1
    node_first_attempt_time: float | None = None

    def patch(self, **changes: Any) -> ExecutionInfo:
        return replace(self, **changes)


def _ignore(*chunk: Any) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Runtime(Generic[_Context]):
    """Given to a node that has a parameter named `runtime`."""

    context: _Context = None  # type: ignore[assignment]
    """The run's `context=`. It is never stored, so clients and keys belong here."""
    store: BaseStore | None = None
    stream_writer: Callable[[Any], None] = _ignore
    heartbeat: Callable[[], None] = _ignore
    """Tells an idle timeout that the node is making progress."""
    previous: Any = None
    """In an entrypoint, what the thread's last run saved."""
    execution_info: ExecutionInfo | None = None
    server_info: Any = None
    control: RunControl | None = None

    @property
    def drain_requested(self) -> bool:
        return self.control is not None and self.control.drain_requested

    @property
    def drain_reason(self) -> str | None:
        return self.control.drain_reason if self.control else None

    def merge(self, other: Runtime[_Context]) -> Runtime[_Context]:
        """This runtime, with whatever `other` sets."""
        given = {f.name: value for f in fields(other) if (value := getattr(other, f.name)) is not f.default}
        return replace(self, **given)

    def override(self, **changes: Any) -> Runtime[_Context]:
        return replace(self, **changes)


def get_runtime(context_schema: type[_Context] | None = None) -> Runtime[_Context]:
    """The running node's `Runtime`. The argument only informs type checkers."""
    return current("get_runtime()").runtime()  # type: ignore[no-any-return]
