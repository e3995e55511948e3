"""One attempt of a node, or of an effect inside it, as the code that runs in it sees the runtime."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextvars import Context, copy_context
from typing import Any, NamedTuple, Protocol, TypeVar

from retoma._current import CURRENT, SCOPE_KEY, langchain_config
from retoma._io.drivers import Program, Request
from retoma._io.requests import Cancel, Mailbox, running_loop, worker
from retoma._journal import ids
from retoma._journal.codec import decode, fingerprint
from retoma._journal.log import RunOver
from retoma._journal.progress import Progress
from retoma._journal.records import Answered, Usage
from retoma._running import answers
from retoma._running.run import Run
from retoma.errors import (
    BudgetExceededError,
    EffectMismatchError,
    GraphBubbleUp,
    GraphInterrupt,
    NodeTimeoutError,
    ResumeError,
    StrictModeError,
    is_invalid_resume,
)
from retoma.runtime import Runtime
from retoma.types import Interrupt

T = TypeVar("T")

_lock = threading.RLock()  # held for a few instructions at a time, so one serves every scope


class Question(NamedTuple):
    key: str
    interrupt: Interrupt


class Host(Protocol):
    """The task that a scope belongs to."""

    @property
    def run(self) -> Run: ...
    @property
    def name(self) -> str: ...
    @property
    def key(self) -> str: ...
    @property
    def place(self) -> tuple[int, int]:
        """The frame and number under which its records go."""

    @property
    def caller(self) -> Scope | None:
        """The scope that called its graph, if that is a subgraph."""

    @property
    def managed(self) -> Collection[str]:
        """The keys of its input that the runtime computes."""

    @property
    def progress(self) -> Progress: ...
    def config(self, scope: Scope) -> dict[str, Any]: ...
    def runtime(self, scope: Scope) -> Runtime[Any]: ...
    def emit(self, mode: str, chunk: Any) -> None: ...
    def warn_once(self, about: str, message: str) -> None: ...


class InFlight:
    """An effect or subgraph that has started. The scope that started it waits for it before it ends."""

    __slots__ = ("ended", "handle", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope, self.ended = scope, Mailbox()
        self.handle: Any = None  # the asyncio task that runs it, if it has one of its own

    def end(self) -> None:
        self.scope.in_flight.discard(self)
        self.ended.put()


class Scope:
    """Most nodes use none of this, so an attribute is made only when it is first needed."""

    parent: Scope | None = None
    label = ""
    """For an effect, its part of the namespace of subgraphs called inside it."""
    questions: list[Question] | None = None
    """Not None once the scope has to pause, which a breakpoint in a subgraph does with no question."""
    halted: frozenset[object] = frozenset()  # the workers in which an interrupt has been raised
    doom: Exception | None = None  # what it ends in, even if its code swallows that
    closed = False
    answered = False  # its result rests on a person's answer
    worker: object = None  # the thread or asyncio task that runs its own code
    blocks = False  # its own code is sync
    sequential = False  # whatever it calls comes in a fixed order, from whichever worker
    callbacks: Any = None
    metadata: dict[str, Any] | None = None  # added to its config's
    in_flight: set[InFlight] = frozenset()  # type: ignore[assignment]
    last_beat = last_activity = 0.0
    _key: str | None = None
    _claims: dict[str, int] | None = None
    _shared: dict[str, Any] | None = None
    _config: dict[str, Any] | None = None

    def __init__(self, task: Host, attempt: int = 1, key: str | None = None) -> None:
        self.task, self.attempt = task, attempt
        if key:
            self._key = key

    @property
    def key(self) -> str:
        return self._key or self.task.key

    def child(self, key: str, name: str, attempt: int) -> Scope:
        inner = Scope(self.task, attempt, key)
        inner.parent, inner.label = self, f"{self.label}|{name.replace('|', '_').replace(':', '_')}:{key}"
        return inner

    def context(self) -> Context:
        """A context for user code, in which this is the current scope."""
        context = copy_context()
        context.run(CURRENT.set, self)
        if (self.parent is None or self.callbacks or self.metadata) and (variable := langchain_config()):
            context.run(variable.set, self.config())
        return context

    def config(self) -> dict[str, Any]:
        if self._config is None:
            config = dict(self.parent.config()) if self.parent else self.task.config(self)
            config["configurable"] = {**config["configurable"], SCOPE_KEY: self}
            if self.callbacks:
                config["callbacks"] = self.callbacks
            if self.metadata:
                config["metadata"] = {**config["metadata"], **self.metadata}
            self._config = config
        return self._config

    def runtime(self) -> Runtime[Any]:
        return self.task.runtime(self)

    def __deepcopy__(self, memo: object) -> Scope:  # it rides in configs, which users copy
        return self

    def write(self, chunk: Any) -> None:
        self.touch()
        self.task.emit("custom", chunk)

    def heartbeat(self) -> None:
        self.touch(beat=True)

    def touch(self, *, beat: bool = False) -> None:
        """Note progress, for the idle timeouts of this scope and of all around it."""
        now = time.monotonic()
        for scope in self.outwards():
            scope.last_activity = now
            if beat:
                scope.last_beat = now

    def outwards(self) -> Iterator[Scope]:
        """This scope and those around it, through subgraphs up to the root's task."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent or scope.task.caller

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """Something that the calls made in this scope share, until it ends."""
        with _lock:
            if self._shared is None:
                self._shared = {}
            if name not in self._shared:
                self._shared[name] = make()
            return self._shared[name]  # type: ignore[no-any-return]

    def count(self, what: str) -> int:
        """How many times `what` was counted before."""
        with _lock:
            if self._claims is None:
                self._claims = {}
            seen = self._claims.get(what, 0)
            self._claims[what] = seen + 1
            return seen

    def claim(self, what: str) -> bool:
        return not self.count(what)

    def has_claimed(self, what: str) -> bool:
        return bool(self._claims and self._claims.get(what))

    def rewind(self, what: str, count: int = 0) -> None:
        with _lock:
            if self._claims and what in self._claims:
                self._claims[what] = min(count, self._claims[what])

    def ask(self, value: Any, schema: Any = None, key: str | None = None) -> Any:
        """The answer to a question, or else a pause on it."""
        run = self.task.run
        if key is None:
            mark = "?" if self.is_in_order() else f"?{fingerprint(value, lenient=True)}/"
            key = f"{self.key}{mark}{self.count(mark)}"
        if run.log is None or (stored := run.log.fold.answers.get(key)) is None:
            shown = Interrupt(
                value, ids.public_id(run.seed, key), response_schema=answers.json_schema(schema)
            )
            self.halt()
            self.pause([Question(key, shown)])
            raise GraphInterrupt((shown,))
        for scope in self.outwards():
            scope.answered = True
        try:
            return answers.validate(decode(stored), schema)
        except (ValueError, TypeError) as error:
            run.log.append(Answered(key, None))
            error._retoma_invalid_resume = True  # type: ignore[union-attr]
            self.end_in(error)
            raise

    def is_in_order(self) -> bool:
        """Whether the caller is the scope's own code. Calls from other workers may come in any order."""
        return self.sequential or self.worker == worker()

    def may_await(self) -> bool:
        """Whether the caller is async code. In a notebook, sync code too runs inside an event loop."""
        return running_loop() is not None and not (self.blocks and self.worker == worker())

    def halt(self) -> None:
        """Refuse the calling worker any further effect: if it goes on, it has swallowed an interrupt."""
        with _lock:
            self.halted |= {worker()}

    def end_in(self, error: Exception) -> None:
        scope: Scope | None = self
        while scope:
            scope.doom, scope = scope.doom or error, scope.parent

    def pause(self, questions: list[Question]) -> None:
        """Make this scope, and those around it, end in a pause whatever their code does next."""
        scope: Scope | None = self
        with _lock:
            while scope:
                scope.questions = [*(scope.questions or ()), *questions]
                scope = scope.parent

    def charge(self, input_tokens: int, output_tokens: int, usd: float | None, model: str | None) -> None:
        task = self.task
        task.run.note(Usage(*task.place, self.key, input_tokens, output_tokens, usd, model), task.progress)
        if sent := task.run.commit():
            if not self.may_await():
                sent.block()
            elif task.run.log:
                task.run.log.backend.hurry()

    def begin_call(self, name: str) -> InFlight:
        """Admit an effect or a subgraph."""
        with _lock:
            if self.doom:
                raise self.doom
            if self.halted and (self.sequential or not self.halted.isdisjoint((self.worker, worker()))):
                raise GraphInterrupt(tuple(question.interrupt for question in self.questions or ()))
            if self.closed or self.task.run.over:
                raise RunOver(f"{name} was called after its attempt of node {self.task.name!r} had ended.")
            if not isinstance(self.in_flight, set):
                self.in_flight = set()
            self.in_flight.add(call := InFlight(self))
        return call

    def guard(self, work: Request | Program[Any]) -> Program[Any]:
        """Do the scope's work. Then wait for what it left in flight, and pause if anything asked."""
        try:
            result = (yield work) if isinstance(work, Request) else (yield from work)
        except BaseException as error:
            stopped = isinstance(error, NodeTimeoutError) or not isinstance(error, Exception)
            yield from self._settle(wait=not stopped)
            if isinstance(error, GraphInterrupt) and self.questions is None:  # raised by hand
                self.pause([Question(f"{self.key}!{n}", shown) for n, shown in enumerate(error.args[0])])
            if not isinstance(error, Exception):
                raise
            failure = self.doom or _ungrouped(error)
            # An error that follows from a swallowed interrupt gives way to the pause. Any other beats it.
            unrelated = is_fault(failure) and self.worker not in self.halted
            if self.questions is None or unrelated or is_invalid_resume(failure):
                if failure is error:
                    raise
                raise failure from None
        else:
            self.closed = True
            if self.in_flight or self._shared:
                yield from self._settle(wait=True)
            if self.doom and (self.questions is None or is_invalid_resume(self.doom)):
                raise self.doom
            if self.questions is None:
                if self._claims:
                    self._warn_of_repeats()
                return result
        pause = GraphInterrupt(tuple(question.interrupt for question in self.questions))
        pause.questions = self.questions  # type: ignore[attr-defined]
        raise pause

    def _warn_of_repeats(self) -> None:
        """A finished effect left unused, and then a new one of its name, is likely one call made twice."""
        key, effects = self.key, self.task.progress.effects
        if (own := effects.get(key)) and own.starts == 1:
            return
        for call, (name, parent, status, _, _) in list(effects.items()):
            unused = parent == key and status == "finished" and not self.has_claimed(call)
            if unused and self.has_claimed(f"new {name}"):
                self.task.warn_once(
                    "repeated",
                    f"Node {self.task.name!r} restarted and called {name!r} with other arguments, so the "
                    "call that had finished was not reused. Keep timestamps and random values out of the "
                    "arguments, produce them in an effect, or identify the call with key=.",
                )

    def _settle(self, *, wait: bool) -> Program[None]:
        with _lock:
            self.closed, self._shared, calls = True, None, list(self.in_flight)
        try:
            for call in calls if wait else ():
                yield call.ended
        finally:
            if self.in_flight:
                yield Cancel([call.handle for call in calls])


def is_fault(error: BaseException) -> bool:
    """Whether an error is the code's own failure. Other errors are neither retried nor handled."""
    return not (isinstance(error, _NO_FAULTS) or is_invalid_resume(error))


_NO_FAULTS = (GraphBubbleUp, BudgetExceededError, EffectMismatchError, ResumeError, RunOver, StrictModeError)


def _ungrouped(error: Exception) -> Exception:
    """A task group wraps whatever ends it, the runtime's own signals too."""
    if isinstance(error, ExceptionGroup):
        members = [_ungrouped(member) for member in error.exceptions]
        if not any(map(is_fault, members)):
            return members[0]
    return error
