"""One graph while it runs: its live values, its step, and its place in the run.

The root graph and each call of a subgraph have one. Tasks read it. Only the end of a step or an edit
changes its values, apart from putting back what a failed attempt has mutated.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from retoma._common.empty import EMPTY
from retoma._common.reporting import issue_warning
from retoma._engine.options import recursion_limit
from retoma._engine.request import RunRequest
from retoma._engine.streams import Outlet
from retoma._journal import ids
from retoma._journal.frame import Frame
from retoma._running.budgets import SubgraphBudget
from retoma._running.run import Run

BEFORE_INPUT = -2
"""Steps are numbered as LangGraph's are: receiving the input is step -1, and applying it is step 0."""


class Place(NamedTuple):
    """Where a subgraph is in its run."""

    key: str = ""  # of the call; the keys of its tasks extend it
    namespace: str = ""
    outer: RunningGraph | None = None
    budgets: Sequence[SubgraphBudget] = ()  # its own and its callers', but not the run's


_ROOT = Place()


class RunningGraph:
    has_failed = False  # a task has, so the step cannot finish

    def __init__(self, request: RunRequest, run: Run, frame: Frame | None, place: Place = _ROOT) -> None:
        self.request = request
        self.plan = request.plan
        self.config = request.config
        self.hooks = request.hooks
        self.run = run
        self.frame = frame  # None if its steps are not stored
        self.key, self.namespace, self.outer, self.budgets = place
        self.values: dict[str, Any] = {}
        self.at_work: set[Any] = set()  # the tasks that a worker is at, and will record itself
        self.values_put_back = 0  # how often, so that what was computed from the old ones can be redone
        self.step = frame.checkpoint.step if frame and frame.checkpoint else BEFORE_INPUT
        # The two steps that take the input do not count against the limit.
        self.last_step = self.step + 2 + recursion_limit(self.config)
        self.outlet = self._open_outlet()

    def _open_outlet(self) -> Outlet | None:
        around = self.outer and self.outer.outlet
        streams = [stream for stream in around.streams if stream.subgraphs] if around else []
        if self.request.stream:
            streams.append(self.request.stream)
        return Outlet(streams, self.namespace) if streams else None

    @property
    def thread_id(self) -> Any:
        return self.config["configurable"].get("thread_id")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """What every task's config carries."""
        metadata = dict(self.config.get("metadata") or {})
        for name in ("thread_id", "run_id", "assistant_id", "graph_id"):
            if (value := self.config["configurable"].get(name)) is not None:
                metadata.setdefault(name, value)
        return metadata

    @cached_property
    def handed_down(self) -> dict[str, Any]:
        """Its config, without what names its own callback run."""
        inherited = {name: value for name, value in self.config.items() if name not in ("run_name", "run_id")}
        return {"callbacks": None, **inherited}

    @property
    def checkpoint_id(self) -> str:
        """A made-up one where steps are not stored, since a node's config always has one."""
        stored = self.frame and self.frame.checkpoint_id
        return stored or ids.task_id(self.run.seed, f"{self.key}@{self.step}")

    def checkpoint_map(self) -> dict[str, str]:
        outer = self.outer.checkpoint_map() if self.outer else {}
        return {**outer, self.namespace: self.checkpoint_id}

    def readable(self, written: dict[str, Any] | None = None) -> dict[str, Any]:
        """The values that a node reads; or a router, with those that its node has `written`."""
        values = self.values
        if written:
            values = values | written
            if self.plan.can_empty:
                values = {name: value for name, value in values.items() if value is not EMPTY}
        if self.plan.managed:
            steps_left = self.last_step - self.step - 1
            values = values | {name: read(steps_left) for name, read in self.plan.managed.items()}
        return values

    def put_back(self, name: str, value: Any) -> None:
        """Undo a mutation of one key."""
        self.values[name] = value
        self.values_put_back += 1

    def warn_once(self, about: Hashable, message: str, node: str | None = None) -> None:
        """Warn of a slip in the graph's code: in every thread that it affects, but only once on screen."""
        self.run.keep_warning(message, node)
        if about not in self.plan.warned and not self.run.is_rehearsal:
            self.plan.warned.add(about)
            issue_warning(message)

    def doubt(self, message: str, node: str | None = None) -> None:
        self.run.doubt(message, node, strict=self.request.strict)
