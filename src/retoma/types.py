"""The values that graphs take and give."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

from retoma._common.clock import Duration, Timeout
from retoma._common.current import current
from retoma._common.left_out import missing_name
from retoma.retry import RetryPolicy

__all__ = [
    "All",
    "CachePolicy",
    "Checkpointer",
    "Command",
    "Durability",
    "GraphOutput",
    "Interrupt",
    "Migration",
    "Overwrite",
    "PregelTask",
    "RetryPolicy",
    "Send",
    "StateSnapshot",
    "StreamMode",
    "StreamWriter",
    "TimeoutPolicy",
    "TracePolicy",
    "interrupt",
    "omit_payload",
]

All: TypeAlias = Literal["*"]
Checkpointer: TypeAlias = Any
"""A saver; or for a subgraph `None` (inherit), `True` (keep state across calls) or `False`."""
Durability: TypeAlias = Literal["sync", "async", "exit"]
StreamMode: TypeAlias = Literal[
    "values", "updates", "messages", "custom", "tasks", "checkpoints", "debug", "tools"
]
StreamWriter: TypeAlias = Callable[[Any], None]

_N = TypeVar("_N", bound=Hashable)
_T = TypeVar("_T")


class _Unset(Enum):
    UNSET = "unset"

    def __bool__(self) -> bool:
        return False


UNSET = _Unset.UNSET
"""No answer, where `None` is one. Stored commands name its class, which therefore stays here."""


@dataclass(frozen=True, kw_only=True)
class TimeoutPolicy:
    """Limits on one attempt of an async node: its whole length, and its time without progress."""

    run_timeout: float | timedelta | None = None
    idle_timeout: float | timedelta | None = None
    refresh_on: Literal["auto", "heartbeat"] = "auto"
    """With "auto", stream output, effects and model tokens count as progress, as `heartbeat()` does."""

    @classmethod
    def coerce(cls, timeout: float | timedelta | TimeoutPolicy | None) -> TimeoutPolicy | None:
        """A checked policy in seconds. A plain number is a run timeout."""
        if timeout is None:
            return None
        policy = timeout if isinstance(timeout, TimeoutPolicy) else cls(run_timeout=timeout)
        if policy.refresh_on not in ("auto", "heartbeat"):
            raise ValueError(f"refresh_on must be 'auto' or 'heartbeat', not {policy.refresh_on!r}.")
        run, idle = _seconds("run_timeout", policy.run_timeout), _seconds("idle_timeout", policy.idle_timeout)
        if run is None and idle is None:
            raise ValueError("A TimeoutPolicy needs a run_timeout, an idle_timeout or both.")
        return cls(run_timeout=run, idle_timeout=idle, refresh_on=policy.refresh_on)


def _seconds(name: str, value: float | timedelta | None) -> float | None:
    if value is None:
        return None
    seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0, not {value!r}.")
    return seconds


@dataclass(frozen=True, kw_only=True)
class CachePolicy:
    """Reuse a node's result for an equal input, across threads, for `ttl` seconds."""

    key_func: Callable[..., Any] | None = None
    ttl: int | None = None


@dataclass(frozen=True, kw_only=True)
class TracePolicy:
    """What LangChain's callbacks are told of a node's input and output. Each function gets the real one."""

    process_inputs: Callable[[Any], Any] | None = None
    process_outputs: Callable[[Any], Any] | None = None


def omit_payload(value: Any) -> dict[str, Any]:
    """For a `TracePolicy` that tells nothing."""
    return {}


@dataclass(slots=True, unsafe_hash=True)
class Send:
    """One more task for the next step: run `node` with `arg` as its whole input."""

    node: str
    arg: Any
    timeout: float | timedelta | TimeoutPolicy | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.timeout is not None:
            self.timeout = TimeoutPolicy.coerce(self.timeout)

    def __repr__(self) -> str:
        timeout = f", timeout={self.timeout!r}" if self.timeout else ""
        return f"Send(node={self.node!r}, arg={self.arg!r}{timeout})"


@dataclass(slots=True)
class Overwrite:
    """A write that replaces the value of a key, skipping its reducer."""

    value: Any


@dataclass(frozen=True, slots=True)
class Migration:
    """An entry of `migrations=` that also converts the inputs of pending Sends, by the node they go to."""

    state: Callable[[Any], Any] | None = None
    sends: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)


class _ToolOutput:
    """Gives `Command` LangChain's marker for tool results, without importing LangChain for it."""

    _marked: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not _ToolOutput._marked and (tools := sys.modules.get("langchain_core.messages.tool")):
            Command.__bases__ = (_ToolOutput, tools.ToolOutputMixin, Generic)
            _ToolOutput._marked = True


@dataclass(frozen=True, kw_only=True, repr=False)
class Command(_ToolOutput, Generic[_N]):
    """As a node's result: an update and where to go next. As a run's input: also an answer."""

    graph: str | None = None
    update: Any = None
    resume: Any = _Unset.UNSET
    """The answer to the open question, or `{interrupt id: answer}`. `None` is an answer."""
    goto: Send | Sequence[Send | _N] | _N = ()

    PARENT: ClassVar[Literal["__parent__"]] = "__parent__"

    def __repr__(self) -> str:
        given = ((f.name, value) for f in fields(self) if (value := getattr(self, f.name)) is not f.default)
        return f"Command({', '.join(f'{name}={value!r}' for name, value in given)})"


@dataclass(slots=True)
class Interrupt:
    """A question that a task waits on."""

    value: Any
    id: str = "placeholder-id"
    response_schema: dict[str, Any] | None = field(default=None, kw_only=True)


def interrupt(
    value: Any, *, response_schema: Any = None, timeout: Duration | None = None, default: Any = UNSET
) -> Any:
    """Pause the task on a question, and return the answer once there is one.

    The node then runs again from its first line, so put what must not repeat in an `@effect`.
    `response_schema` is a type that the answer is validated into, or a JSON schema to show.
    With no answer within `timeout`, this returns `default`, or without one raises `WaitTimeoutError`.
    """
    return current("interrupt()").ask(value, response_schema, Timeout.of(timeout, default, "interrupt()"))


class PregelTask(NamedTuple):
    """A task of the step that follows a checkpoint."""

    id: str
    name: str
    path: tuple[Any, ...]
    error: Any = None
    interrupts: tuple[Interrupt, ...] = ()
    state: Any = None
    """For a task that runs a subgraph: its config, or its snapshot with `subgraphs=True`."""
    result: Any = None


class StateSnapshot(NamedTuple):
    """A thread at one checkpoint."""

    values: Any
    next: tuple[str, ...]
    config: Any
    metadata: Any
    created_at: str | None
    parent_config: Any
    tasks: tuple[PregelTask, ...]
    interrupts: tuple[Interrupt, ...]


@dataclass(frozen=True)
class GraphOutput(Generic[_T]):
    """What `invoke(..., version="v2")` returns."""

    value: _T
    interrupts: tuple[Interrupt, ...] = ()


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
