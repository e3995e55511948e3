"""Replay: running new code against a thread's journal, to find where it would go another way.

    recording   the journal, as stretches of steps that only the code has changed
    follower    the hook that takes a run along a stretch, with a `course` for each graph
    visit       one task, whose calls and questions are served from its records
    carrier     what was recorded, as the graph's migrations would leave it

Each run is a real resume, in a sandbox like the drill's, from a state that the thread was once in. The
first starts from its latest state, as a deploy would make it. The others go through its past.
"""

from __future__ import annotations

import re
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from retoma._common import clock
from retoma._engine.loading import missing_node
from retoma._engine.options import merge_configs
from retoma._io.drivers import Program, arun
from retoma._journal.fold import Fold
from retoma._journal.inbox import Inbox
from retoma._journal.reader import Entry, Reader
from retoma._journal.records import End
from retoma._threads.status import Status
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.constants import START
from retoma.diagnostics import _network
from retoma.diagnostics._replay.follower import Follower, Stores
from retoma.diagnostics._replay.recording import Stretch, stretches
from retoma.diagnostics._replay.visit import MISSING_NODE
from retoma.diagnostics._report import ReplayFinding, ReplayReport, error_text, replay_finding
from retoma.diagnostics._sandbox import Sandbox, Setup, compiled, drive
from retoma.errors import MigrationError, NewerThreadError, ResumeError, SerializationError, StrictModeError
from retoma.graph import _durable_models
from retoma.graph._targets import needs_asyncio


def replay(
    graph: Any,
    saver: BaseCheckpointSaver,
    thread_id: str,
    *,
    context: Any = None,
    config: Mapping[str, Any] | None = None,
    allow_network: bool = False,
    enter_paused: bool = False,
) -> ReplayReport:
    """Run a graph, a builder or a compiled one, against what a thread recorded, and say where they part.

    Every effect, model call, tool call, answer, sleep and event comes from the journal. None is called, and
    nothing is written to the journal, the store or the cache. Code outside effects does run, with its network
    use blocked unless `allow_network`. The journal has no `context`, and only the plain values of a `config`.
    With `enter_paused`, a tool, task or effect that the thread is paused in does run, up to that pause.
    """
    app = compiled(graph, "A replay")
    replaying = _Replay(app, saver, thread_id, context, config, allow_network, enter_paused)
    return drive(replaying.report(is_async=needs_asyncio(app)), needs_asyncio(app), "areplay")


async def areplay(
    graph: Any,
    saver: BaseCheckpointSaver,
    thread_id: str,
    *,
    context: Any = None,
    config: Mapping[str, Any] | None = None,
    allow_network: bool = False,
    enter_paused: bool = False,
) -> ReplayReport:
    """`replay`, with the graph run as `ainvoke` runs it, on the caller's event loop."""
    replaying = _Replay(
        compiled(graph, "A replay"), saver, thread_id, context, config, allow_network, enter_paused
    )
    return await arun(replaying.report(is_async=True))


@dataclass(slots=True)
class _Outcome:
    notes: dict[str, None]
    finding: ReplayFinding | None = None
    steps: int = 0


class _Replay:
    _setup: Setup
    _source: Reader
    _entries: Sequence[Entry]

    def __init__(
        self,
        app: Any,
        saver: Any,
        thread_id: str,
        context: Any,
        config: Any,
        allow_network: bool,
        enter_paused: bool,
    ) -> None:
        if not isinstance(saver, BaseCheckpointSaver):
            raise TypeError(
                f"A replay reads a checkpointer, as open_checkpointer gives, and not {saver!r:.100}."
            )
        self._app, self._backend, self._thread_id = app, backend_of(saver), str(thread_id)
        self._context, self._allow_network, self._enter_paused = context, allow_network, enter_paused
        self._given = merge_configs(config, {"configurable": {"thread_id": self._thread_id}})

    def report(self, *, is_async: bool) -> Program[ReplayReport]:
        yield from self._backend.read(self._read)
        _durable_models.checked(True)  # so that a model or a tool that nobody wrapped is seen, and stopped
        # Under `strict`, stored state that the code no longer fits is an error.
        settings = {name: value for name, value in (self._app.config or {}).items() if name != "callbacks"}
        app = self._app.copy({"strict": True, "config": settings})
        self._setup = Setup.of(app, self._given, self._context, is_async, self._source.thread.salt)
        head = self._source.fold_until()
        if head.root.checkpoint is None:
            return ReplayReport(self._thread_id, (), 0, ("It has not begun, so there is nothing to replay.",))

        (last,) = deque(stretches(self._entries), maxlen=1)
        resumed, past = _Outcome({}), _Outcome({})
        yield from self._run(last, head, Stores(hides_newer=False), resumed, is_head=True)
        if not (resumed.finding and resumed.finding.code in _OF_VERSIONS):
            past = yield from self._whole_past()
        findings = {(found.code, found.node): found for found in (resumed.finding, past.finding) if found}
        first_comes_first = sorted(findings.values(), key=lambda found: found is not past.finding)
        notes = tuple(past.notes | resumed.notes)
        return ReplayReport(self._thread_id, tuple(first_comes_first), past.steps, notes)

    def _read(self) -> None:
        """Into memory, so that a run or a pruning that goes on meanwhile changes nothing."""
        reader = Reader.open(self._backend, self._thread_id)
        if reader is None:
            raise ResumeError(f"There is no thread {self._thread_id!r} to replay.")
        self._source = Sandbox.copy_of(reader)
        self._entries = list(self._source.entries(Fold(self._thread_id, reader.thread.salt)))

    def _whole_past(self) -> Program[_Outcome]:
        stores = Stores(hides_newer=True)
        outcome = yield from self._past(stores)
        if outcome.finding and stores.has_hidden:  # the store may be a stand-in, which was filled just now
            again = yield from self._past(Stores(hides_newer=False))
            return outcome if again.finding else again
        return outcome

    def _past(self, stores: Stores) -> Program[_Outcome]:
        outcome, entries = _Outcome({}), iter(self._entries)
        fold = Fold(self._thread_id, self._setup.salt)
        for stretch in stretches(self._entries):
            start = stretch.start if stretch.steps else None
            while start is not None and outcome.finding is None:
                while fold.seq < start:
                    fold.apply(*next(entries)[:3])
                start = yield from self._run(stretch, fold, stores, outcome)
            if outcome.finding:
                break
        return outcome

    def _run(
        self, stretch: Stretch, fold: Fold, stores: Stores, outcome: _Outcome, *, is_head: bool = False
    ) -> Program[int | None]:
        """Resume from `fold`. Returns the record from which to go on, if the run stopped short."""
        follower = Follower(
            stretch,
            fold.seq,
            self._source,
            stores,
            self._given["configurable"],
            enter_paused=self._enter_paused,
        )
        sandbox = Sandbox(self._setup, follower)
        yield from sandbox.restore(_ready_to_go_on(fold))
        error: BaseException | None = None
        network = nullcontext() if self._allow_network else _network.blocked(follower, follower.blocked)
        try:
            with network, _untraced(), clock.skipping_here():  # no back-off is waited for
                yield from sandbox.invoke(None)
        except (Exception, SystemExit) as raised:
            error = raised

        outcome.steps += follower.steps
        outcome.notes |= follower.notes
        outcome.finding = follower.finding
        if isinstance(error, MigrationError) and not is_head:
            outcome.notes[follower.UNMIGRATED] = None
        elif error and not (outcome.finding or follower.expects_an_error):
            outcome.finding = self._refusal(error, has_begun=follower.has_begun)
        return follower.next_start()

    def _refusal(self, error: BaseException, *, has_begun: bool) -> ReplayFinding:
        """For an error that is no task's. Without the thread's id, equal ones can be grouped."""
        said = re.sub(f"(?i)(t)hread {re.escape(repr(self._thread_id))}", r"\1he thread", str(error))
        if isinstance(error, MigrationError | NewerThreadError):
            code = "missing-migration" if isinstance(error, MigrationError) else "newer-thread"
            return replay_finding(code, START, said)
        if node := missing_node(error):
            return replay_finding("missing-node", node, MISSING_NODE)
        if isinstance(error, StrictModeError | SerializationError) and not has_begun:
            return replay_finding("state-unfit", START, said.partition(" The run stopped")[0])
        return replay_finding("replay-failed", START, f"The run failed with {error_text(error)}.")


_OF_VERSIONS = ("missing-migration", "newer-thread")


def _untraced() -> AbstractContextManager[Any]:
    """A replay is no run of the thread. LangSmith sends from a thread of its own, which is not blocked."""
    if "langchain_core" not in sys.modules and "langsmith" not in sys.modules:
        return nullcontext()
    from langsmith import tracing_context

    return tracing_context(enabled=False)


def _ready_to_go_on(fold: Fold) -> Fold:
    """A copy in which every pending task is due, and which waits for no worker, person or budget."""
    twin = fold.copy()
    twin.end, twin.inbox = End(Status.PAUSED), Inbox()
    twin.run = twin.run._replace(budget=None)
    for frame in twin.frames.values():
        frame.at_breakpoint, frame.undo = False, None
        for task in frame.tasks.values():
            if task.progress:
                task.progress.handling = None
    return twin
