"""What a caller asks for. The server, the fleet and the command line each make one, and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from retoma._db import Execute
from retoma._engine.options import merge_configs
from retoma._runs.graphs import assistant_id
from retoma._runs.user import USER
from retoma._threads import configs, rules
from retoma.types import All

JOURNALED = frozenset({"values", "updates"})
"""The stream modes that are read from the journal."""
Strategy = Literal["reject", "enqueue", "interrupt", "rollback"]
Claim = Callable[[Execute, "WorkRequest"], None]
"""More to write in the commit that queues a request. If it raises, the request is not queued."""


class Secrets(NamedTuple):
    """A request's whole config and context, where the stored ones lack something. They stay in memory."""

    config: Mapping[str, Any] | None = None
    context: Any = None
    caller: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Ttl:
    """What becomes of a thread, and how many minutes from now. The strategies' names are stored."""

    DELETE = "delete"
    KEEP_LATEST = "keep_latest"  # its history is dropped, and then again after each such period
    TEMPORARY = "on_completion"  # it was made for one run, and is deleted when that is complete

    strategy: str
    minutes: float = 0


class WorkRequest(NamedTuple):
    """A None stands for whatever the thread's last run had."""

    thread_id: str
    input: Any  # what `invoke` takes
    graph: str | None = None  # a name to look up, never to import
    task_queue: str | None = None
    key: str | None = None  # requests to one thread with the same key are one run; by default, the input
    config: Mapping[str, Any] | None = None
    context: Any = None
    checkpoint_id: str | None = None  # the one to go back to first
    limits: Mapping[str, float | None] | None = None
    interrupt_before: All | Sequence[str] | None = None
    interrupt_after: All | Sequence[str] | None = None
    restart: bool = False  # new input may drop an unfinished thread's pending work
    if_revision: str | None = None  # the thread as the caller saw it. See `_threads/revisions.py`
    wakes: str | None = None  # the pause that it is to end, if nobody asked for it. See `waker.py`
    in_time: bool = False  # its answer has been acknowledged, so a deadline that passes now is too late
    stream_modes: Sequence[str] = ("values",)
    stream_subgraphs: bool = False

    # Only a server's queue uses the rest.
    when_busy: Strategy = "reject"  # a busy thread refuses all but new input, whatever this says
    assistant: Mapping[str, Any] | None = None  # see `Assistant.for_a_run`; by default, the graph's own
    webhook: str | None = None
    ttl: Ttl | None = None  # for its thread, if that is new
    caller: Mapping[str, Any] | None = None  # a config that says who asks, which goes over all others
    thread_metadata: Mapping[str, Any] | None = None  # what makes a new thread its user's
    claim: Claim | None = None
    after_seconds: float = 0  # until then it leaves its thread to others
    create_thread: bool = True
    metadata: Mapping[str, Any] = {}
    withheld: Sequence[str] = ()  # the places of the secrets that `config` and `context` lack
    secrets: Secrets | None = None

    def __repr__(self) -> str:
        """Without what may be secret."""
        return f"WorkRequest(thread_id={self.thread_id!r}, graph={self.graph!r}, key={self.key!r})"

    @property
    def labels(self) -> dict[str, str]:
        """What a server adds to the metadata of its run and its thread."""
        assert self.graph
        assistant = self.assistant["id"] if self.assistant else assistant_id(self.graph)
        return {"graph_id": self.graph, "assistant_id": assistant}

    @property
    def identity(self) -> str | None:
        """That of the user whose run it is."""
        user = self.caller["configurable"].get(USER) if self.caller else None
        return user["identity"] if user else None

    @property
    def fresh(self) -> bool:
        """Whether its input is new to any thread and any kind of graph, which a command is not."""
        return rules.is_new_input(self.input, None, is_entrypoint=True)

    @property
    def answering(self) -> bool:
        return rules.brings_answers(self.input)

    @property
    def continues(self) -> bool:
        """Whether it brings nothing, and only asks the thread to go on."""
        return self.input is None and not self.checkpoint_id

    @property
    def stored_modes(self) -> tuple[str, ...]:
        """The modes of its stream that the journal does not give."""
        return tuple(mode for mode in self.stream_modes if mode not in JOURNALED)

    @property
    def local_only(self) -> list[str]:
        """The secrets that it cannot do without, and that no worker can be given."""
        return [place for place in self.withheld if not place.startswith("caller.")]

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords of `invoke` that it gives."""
        names = ("context", "interrupt_before", "interrupt_after")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}


def checkpoint_id_in(config: Mapping[str, Any] | None) -> str | None:
    """Wherever `invoke` would find it."""
    return configs.checkpoint_id_of(merge_configs(config))
