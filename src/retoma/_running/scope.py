"""One attempt of a node, of a router or of an effect, as the code that runs in it sees the runtime.

User code finds its scope through a context variable, and calls effects, subgraphs and `interrupt` in it.
That code may catch anything that we raise, so nothing depends on an exception getting through. The scope
remembers that it must pause or fail, and `guard`, which runs around the code, sees to it afterwards.

An effect's scope is the child of its caller's. A subgraph's tasks have scopes of their own, which reach
the calling one through `task.caller`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from retoma._common.clock import Timeout
from retoma._common.current import CURRENT, SCOPE_KEY, langchain_config
from retoma._common.locks import RLock
from retoma._io.drivers import Program, Request
from retoma._io.requests import Cancel, Mailbox, running_loop, worker
from retoma._journal.log import RunOver
from retoma._journal.progress import Progress
from retoma._journal.records import Usage
from retoma._running.budgets import AboutTo, SubgraphBudget
from retoma._running.run import Run
from retoma.budget import Budget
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

if TYPE_CHECKING:
    from retoma._running.overlap import RunningEffect
    from retoma._running.sending import Sent

T = TypeVar("T")

_lock = RLock()  # held for a few instructions at a time, so one serves every scope

CONFIG_EXTRAS: dict[str, Callable[[Scope], Any]] = {}
"""Further keys of each scope's `configurable`. The import hook adds to them."""


class Question(NamedTuple):
    key: str
    interrupt: Interrupt


class Host(Protocol):
    """The task that a scope belongs to."""

    answered: bool
    """Its result rests on an answer or an event."""

    sent: Sequence[Sent]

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
    def crew(self) -> Collection[Host]:
        """The tasks of its step that are running now. One that is alone is not in it."""

    @property
    def resumes_here(self) -> bool:
        """Whether a restart goes on from this task, with no finished node run again."""

    @property
    def step_has_failed(self) -> bool: ...
    @property
    def managed(self) -> Collection[str]:
        """The keys of its input that the runtime computes."""

    @property
    def budgets(self) -> Sequence[Budget]:
        """All that limit it."""

    @property
    def subgraph_budgets(self) -> Sequence[SubgraphBudget]: ...
    @property
    def progress(self) -> Progress: ...
    def check_budgets(self, about_to: AboutTo = None) -> None: ...
    def config(self) -> dict[str, Any]: ...
    def runtime(self, scope: Scope) -> Runtime[Any]: ...
    def emit(self, mode: str, chunk: Any) -> None: ...
    def doubt(self, message: str) -> None: ...
    def ask(self, scope: Scope, value: Any, schema: Any, timeout: Timeout | None) -> Any: ...


class InFlight:
    """An effect or subgraph that has started. The scope that started it waits for it before it ends."""

    __slots__ = ("ended", "handle", "on_close", "scope")

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.ended = Mailbox()
        self.handle: Any = None  # the asyncio task that runs it, if it has one of its own
        self.on_close: Callable[[], None] | None = None  # told that the scope's code has ended

    def end(self) -> None:
        self.scope.in_flight.discard(self)
        self.ended.put()


class Scope:
    """Most nodes use none of this, so each attribute has a class default, and is made when first needed."""

    parent: Scope | None = None
    label = ""  # for an effect, its part of the namespace of subgraphs called inside it
    running_effect: RunningEffect | None = None
    is_task = False  # it is an attempt of an `@task`
    tool: Any = None  # if it is an attempt of a LangChain tool's call, that tool
    model_call: Any = None  # if it is an attempt of a chat model's call, that call
    on_fault: Callable[[Exception], None] | None = None  # told if it ends in a failure of its own code

    # How it has to end, whatever its code does:
    questions: list[Question] | None = None  # empty for a breakpoint in a subgraph, which asks nothing
    wakes_at: float | None = None  # when that pause ends by itself
    forced_error: Exception | None = None
    halted: frozenset[object] = frozenset()  # the workers in which an interrupt has been raised

    closed = False  # it admits no more calls
    cut_off = False  # it was closed by a timeout or a cancellation, so its sync code may still be running
    answered = False  # its result rests on a person's answer
    in_flight: set[InFlight] = frozenset()  # type: ignore[assignment]

    worker: object = None  # the thread or asyncio task that runs its own code
    blocks = False  # its own code is sync
    sequential = False  # whatever it calls comes in a fixed order, from whichever worker

    callbacks: Any = None
    metadata: dict[str, Any] | None = None  # added to its config's
    last_beat = last_activity = 0.0

    _key: str | None = None
    _parts: dict[object, Any] | None = None
    _shared: dict[str, Any] | None = None
    _config: dict[str, Any] | None = None
    _runtime: Runtime[Any] | None = None

    def __init__(self, task: Host, attempt: int = 1, key: str | None = None) -> None:
        self.task = task
        self.attempt = attempt
        if key:
            self._key = key

    @property
    def key(self) -> str:
        return self._key or self.task.key

    @property
    def has_returned(self) -> bool:
        """Whether its code has come to an end. What calls it after that is background work of its own."""
        return self.closed and not self.cut_off

    def child(self, key: str, name: str, attempt: int) -> Scope:
        inner = Scope(self.task, attempt, key)
        inner.parent = self
        inner.label = f"{self.label}|{name.replace('|', '_').replace(':', '_')}:{key}"
        return inner

    def outwards(self) -> Iterator[Scope]:
        """This scope and those around it, through subgraphs up to the root's task."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent or scope.task.caller

    def part(self, kind: Callable[[Scope], T]) -> T:
        """This attempt's one instance of a class that keeps track of its calls or questions."""
        if self._parts and (made := self._parts.get(kind)) is not None:
            return made  # type: ignore[no-any-return]
        with self.task.run.lock:  # a part reads the task's records when it is made
            if (parts := self._parts) is None:
                parts = self._parts = {}
            if kind not in parts:
                parts[kind] = kind(self)
            return parts[kind]  # type: ignore[no-any-return]

    def shared(self, name: str, make: Callable[[], T]) -> T:
        """Something that the calls made in this scope share, such as a pool, and that ends with it."""
        with _lock:
            if self._shared is None:
                self._shared = {}
            if name not in self._shared:
                self._shared[name] = make()
            return self._shared[name]  # type: ignore[no-any-return]

    def __deepcopy__(self, memo: object) -> Scope:  # it rides in configs, which users copy
        return self

    # What its code can reach

    def context(self, *, with_config: bool = True) -> Context:
        """A context for user code, in which this is the current scope, and LangChain finds its config."""
        context = copy_context()
        context.run(CURRENT.set, self)
        has_own_config = self.parent is None or self.callbacks or self.metadata
        if with_config and has_own_config and (variable := langchain_config()):
            context.run(variable.set, self.config())
        return context

    def config(self) -> dict[str, Any]:
        if (config := self._config) is None:
            config = dict(self.parent.config()) if self.parent else self.task.config()
            config["configurable"] = {**config["configurable"], SCOPE_KEY: self}
            for name, make in CONFIG_EXTRAS.items():
                config["configurable"][name] = make(self)
            if self.callbacks:
                config["callbacks"] = self.callbacks
            if self.metadata:
                config["metadata"] = {**config["metadata"], **self.metadata}
            self._config = config
        return config

    def runtime(self) -> Runtime[Any]:
        self._runtime = self._runtime or self.task.runtime(self)
        return self._runtime

    def ask(self, value: Any, schema: Any = None, timeout: Timeout | None = None) -> Any:
        return self.task.ask(self, value, schema, timeout)

    def write(self, chunk: Any) -> None:
        self.touch()
        self.task.emit("custom", chunk)

    def heartbeat(self) -> None:
        self.touch(beat=True)

    def touch(self, *, beat: bool = False) -> None:
        """Note progress, for the idle timeouts of this scope and of all around it."""
        now = time.monotonic()
        scope: Scope | None = self
        while scope:  # as `outwards` does, but each token comes by here
            scope.last_activity = now
            if beat:
                scope.last_beat = now
            scope = scope.parent or scope.task.caller

    def charge(self, input_tokens: int, output_tokens: int, usd: float | None, model: str | None) -> None:
        self.note_usage(input_tokens, output_tokens, usd, model)
        self.commit_from_user_code()

    def note_usage(self, input_tokens: int, output_tokens: int, usd: float | None, model: str | None) -> None:
        """`charge`, for an effect that is about to commit anyway."""
        task = self.task
        task.run.note(Usage(*task.place, self.key, input_tokens, output_tokens, usd, model), task.progress)
        for budget in task.subgraph_budgets:
            budget.charge(tokens=input_tokens + output_tokens, usd=usd or 0.0)

    def doubt(self, message: str) -> None:
        """Warn that what comes next may repeat or misdirect work. Under `strict`, stop instead."""
        try:
            self.task.doubt(message)
        except Exception as error:  # also the warning itself, where a filter makes it an error
            self.end_in(error)
            raise
        self.commit_from_user_code()

    def commit_from_user_code(self) -> None:
        """There is no driver to wait for the commit, and async code must not block its event loop."""
        run = self.task.run
        if sent := run.commit():
            if not self.may_await():
                sent.block()
            elif run.log:
                run.log.backend.hurry()

    # Who is calling

    def is_own_worker(self) -> bool:
        return self.worker == worker()

    def is_in_order(self) -> bool:
        """Whether the caller is the scope's own code. Calls from other workers may come in any order."""
        return self.sequential or self.is_own_worker()

    def may_await(self) -> bool:
        """Whether the caller is async code. In a notebook, sync code too runs inside an event loop."""
        return running_loop() is not None and not (self.blocks and self.is_own_worker())

    # How it ends

    def halt(self) -> None:
        """Refuse the calling worker any further effect: if it goes on, it has swallowed an interrupt."""
        with _lock:
            self.halted |= {worker()}

    def halt_all(self) -> None:
        """Refuse every worker, here and around: code that only saw a parked sleep end would act early."""
        scope: Scope | None = self
        with _lock:
            while scope:
                scope.halted |= {scope.worker or worker()}
                scope = scope.parent

    def end_in(self, error: Exception) -> None:
        """Make this scope, and those around it, fail whatever their code does next."""
        scope: Scope | None = self
        while scope:
            scope.forced_error = scope.forced_error or error
            scope = scope.parent

    def pause(self, questions: list[Question], wakes_at: float | None = None) -> None:
        """Make this scope, and those around it, end in a pause whatever their code does next."""
        scope: Scope | None = self
        with _lock:
            while scope:
                scope.questions = [*(scope.questions or ()), *questions]
                if wakes_at is not None:
                    scope.wakes_at = min(wakes_at, scope.wakes_at or wakes_at)
                scope = scope.parent

    def begin_call(self, name: str) -> InFlight:
        """Admit an effect or a subgraph."""
        with _lock:
            self.check_may_act(name)
            if not isinstance(self.in_flight, set):
                self.in_flight = set()
            call = InFlight(self)
            self.in_flight.add(call)
        return call

    def check_may_act(self, name: str) -> None:
        self.check_open(name)
        if self.halted and (self.sequential or not self.halted.isdisjoint((self.worker, worker()))):
            raise GraphInterrupt(tuple(question.interrupt for question in self.questions or ()))

    def check_open(self, name: str) -> None:
        if self.forced_error:
            raise self.forced_error
        if self.closed or self.task.run.over:
            raise RunOver(f"{name} was called after its attempt of node {self.task.name!r} had ended.")

    def guard(self, work: Request | Program[Any]) -> Program[Any]:
        """Do the scope's work. Then wait for what it left in flight, and pause or fail if it has to."""
        try:
            result = (yield work) if isinstance(work, Request) else (yield from work)
        except BaseException as error:
            self.cut_off = is_cut_off(error)
            yield from self._close(wait=not self.cut_off)
            if not isinstance(error, Exception):
                raise
            failure = self._failure_after(error)
            if self.on_fault and failure is error and is_fault(error) and not self.cut_off:
                self.on_fault(error)
            if failure is error:
                raise
            if failure is not None:
                raise failure from None
        else:
            self.closed = True
            if self.in_flight or self._shared:
                yield from self._close(wait=True)
            if self.forced_error and (self.questions is None or _beats_a_pause(self.forced_error)):
                raise self.forced_error
            if self.questions is None:
                # These refer back to it, and would keep the whole state in memory until the collector came.
                self._config = self._runtime = self._parts = self.callbacks = self.on_fault = None
                return result
        pause = GraphInterrupt(tuple(question.interrupt for question in self.questions or ()))
        pause.questions = self.questions  # type: ignore[attr-defined]
        pause.wakes_at = self.wakes_at  # type: ignore[attr-defined]
        raise pause

    def _failure_after(self, error: Exception) -> Exception | None:
        """What to raise after the code has raised `error`. None means a pause."""
        if isinstance(error, GraphInterrupt) and self.questions is None:  # raised by hand
            self.pause([Question(f"{self.key}!{n}", shown) for n, shown in enumerate(error.args[0])])
        failure = self.forced_error or _ungrouped(error)
        if self.questions is None or _beats_a_pause(failure):
            return failure
        # An error that follows from a swallowed interrupt gives way to the pause. Any other beats it.
        return failure if is_fault(failure) and self.worker not in self.halted else None

    def _close(self, *, wait: bool) -> Program[None]:
        with _lock:
            self.closed = True
            self._shared = None
            calls = list(self.in_flight)
        try:
            for call in calls:
                if call.on_close:
                    call.on_close()
            for call in calls if wait else ():
                yield call.ended
        finally:
            if self.in_flight:
                yield Cancel([call.handle for call in calls])


def is_fault(error: BaseException) -> bool:
    """Whether an error is the code's own failure. Other errors are neither retried nor handled."""
    return not (isinstance(error, _NO_FAULTS) or is_invalid_resume(error))


_NO_FAULTS = (GraphBubbleUp, BudgetExceededError, EffectMismatchError, ResumeError, RunOver, StrictModeError)


def is_cut_off(error: BaseException) -> bool:
    """Whether an error stopped the waiting for some code, rather than came from that code."""
    return isinstance(error, NodeTimeoutError) or not isinstance(error, Exception)


def _beats_a_pause(error: Exception) -> bool:
    return is_invalid_resume(error) or isinstance(error, StrictModeError)


def _ungrouped(error: Exception) -> Exception:
    """A task group wraps whatever ends it, the runtime's own signals too."""
    if isinstance(error, ExceptionGroup):
        members = [_ungrouped(member) for member in error.exceptions]
        if not any(map(is_fault, members)):
            return members[0]
    return error
