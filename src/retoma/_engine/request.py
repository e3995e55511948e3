"""What the engine is asked to do. Every way to run or edit a graph comes down to one of these."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from retoma._engine.plan import Plan
from retoma._engine.streams import Stream
from retoma._running.hooks import Hook
from retoma._running.scope import Scope
from retoma.budget import Budget
from retoma.runtime import RunControl


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class RunRequest:
    """One run or edit of one graph."""

    plan: Plan
    input: Any
    config: dict[str, Any]
    is_async: bool
    caller: Scope | None = None  # for a subgraph, the attempt that calls it

    # What its tasks can reach
    checkpointer: Any = None
    context: Any = None
    store: Any = None
    cache: Any = None
    server_info: Any = None

    # When it stops
    control: RunControl | None = None
    budget: Budget | None = None  # given to this call, and kept for its resumes
    default_budget: Budget | None = None  # the graph's
    before: Collection[str] = ()  # breakpoints
    after: Collection[str] = ()
    strict: bool = False  # where it would otherwise warn that it may repeat or misdirect work
    edit_must_reach: bool = False  # an edit is refused if a pending task may go on without it
    park_after: float | None = None  # seconds; a longer sleep or back-off lets go of the thread
    accepted_at: float | None = None  # when its answer was, if that is not now; a deadline is held against it

    # What it leaves behind
    durability: str = "sync"
    target: str | None = None  # where the graph was found, so that it can be found again
    secrets: Sequence[str] = ()  # to mask in stored errors, beyond those in the config

    # Who hears of it
    output_keys: str | Sequence[str] | None = None
    stream: Stream | None = None
    hooks: Sequence[Hook] = ()
    tracer: Hook | None = None  # LangChain's callbacks, the one hook that a subgraph does not inherit

    def inherit(self, outer: RunRequest) -> None:
        """Take from the calling graph's request whatever this one does not set."""
        if self.context is None:
            self.context = outer.context
        if self.store is None:
            self.store = outer.store
        if self.cache is None:
            self.cache = outer.cache
        self.server_info = self.server_info or outer.server_info
        self.strict = self.strict or outer.strict
        self.hooks = [hook for hook in outer.hooks if hook is not outer.tracer]
