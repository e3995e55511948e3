"""Writing a submission to its thread, and closing one from outside a run."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from retoma._engine import resuming
from retoma._engine.options import PLACE, max_concurrency, merge_configs, recursion_limit
from retoma._engine.recorder import encode_for
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal import ids
from retoma._journal.backend import Backend
from retoma._journal.codec import decode, fingerprint
from retoma._journal.fold import Fold
from retoma._journal.inbox import Ticket
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader
from retoma._journal.records import End, Submission
from retoma._reporting import listed, warn
from retoma._secrets import secret_values
from retoma._threads import configs
from retoma.errors import ResumeError, ThreadBusyError
from retoma.types import Command, _Unset

DEFAULT_QUEUE = "retoma"
_NAME = re.compile(r"([\w.-]{1,100}:)?[\w.-]{1,100}")
_STORED_CONFIG = frozenset(
    {"configurable", "metadata", "tags", "run_name", "recursion_limit", "max_concurrency"}
)
_LEASE_PATIENCE = 5.0  # seconds; another submitter holds a thread only for a commit


class Job(NamedTuple):
    """Which submission. This is all that a dispatcher is told."""

    thread_id: str
    salt: str  # tells the thread from a deleted one of the same id
    seq: int

    @classmethod
    def of(cls, fold: Fold | None, key: str | None = None) -> Job | None:
        """The thread's submission with a caller's key or, with no key, its open one."""
        if fold is None:
            return None
        ticket = fold.inbox.open if key is None else _with_key(fold, _stored_key(key))
        return cls(fold.thread_id, fold.salt, ticket.seq) if ticket else None

    def ticket(self, fold: Fold | None) -> Ticket | None:
        tickets = fold.inbox.tickets if fold and fold.salt == self.salt else ()
        return next((ticket for ticket in reversed(tickets) if ticket.seq == self.seq), None)

    def is_open(self, fold: Fold | None) -> bool:
        return (ticket := self.ticket(fold)) is not None and not ticket.ended


class Receipt(NamedTuple):
    job: Job
    submission: Submission | None  # None once it has ended
    repeated: bool


@dataclasses.dataclass(frozen=True)
class Order:
    """What a caller asks for. A None stands for whatever the thread's last submission had."""

    thread_id: str
    input: Any
    graph: str | None = None
    queue: str | None = None
    key: str | None = None
    config: Mapping[str, Any] | None = None
    limits: Mapping[str, float | None] | None = None
    restart: bool = False
    arguments: Mapping[str, Any] | None = (
        None  # more keywords of `invoke`; a context lasts as the config does
    )

    @property
    def checkpoint(self) -> str | None:
        return configs.checkpoint_id_of(merge_configs(self.config))

    @property
    def continues(self) -> bool:
        """Whether it brings nothing, and only asks the thread to go on."""
        return self.input is None and not self.checkpoint

    @property
    def fresh(self) -> bool:
        return self.input is not None and not isinstance(self.input, Command)

    @property
    def answering(self) -> bool:
        return isinstance(self.input, Command) and self.input.resume is not _Unset.UNSET


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"A graph is named as its workers know it, such as 'agent', not {name!r}.")


def read(backend: Backend, thread_id: str) -> Fold | None:
    reader = Reader.open(backend, thread_id)
    return reader.fold_until() if reader else None


def submit(backend: Backend, order: Order) -> Program[Receipt]:
    """Commit the submission, unless the thread has it already."""

    def write(log: Log) -> Program[Receipt]:
        yield from ()
        if receipt := _earlier(log.fold, order, key):
            return receipt
        log.end(End("queued", submission=_submission(log.fold, order, key)))
        return _receipt(log.fold, log.fold.inbox.tickets[-1], repeated=False)

    key, deadline = _key(order), time.monotonic() + _LEASE_PATIENCE
    while True:
        # First without the lease, which a worker holds for as long as it runs.
        fold = yield from backend.read(lambda: read(backend, order.thread_id))
        if fold and (receipt := _earlier(fold, order, key)):
            return receipt
        try:
            return (yield from holding(backend, order.thread_id, write))
        except ThreadBusyError:
            if time.monotonic() > deadline:
                raise
        yield Sleep(0.05)


def _stored_key(key: str) -> str:
    return ids.digest(f"key:{key}")


def _with_key(fold: Fold, stored_key: str) -> Ticket | None:
    return next((ticket for ticket in reversed(fold.inbox.tickets) if ticket.key == stored_key), None)


def _key(order: Order) -> str:
    if order.key is not None:
        return _stored_key(order.key)
    _encode(order.input)  # for its error, which says whose value it is
    graph = variable_of(order.graph) if order.fresh and order.graph else ""
    return ids.digest(f"input:{graph}:{order.checkpoint}:{fingerprint(order.input)}")


def _encode(input: Any) -> bytes:
    return encode_for(input, "A submission", "the thread")


def _receipt(fold: Fold, ticket: Ticket, *, repeated: bool) -> Receipt:
    job = Job(fold.thread_id, fold.salt, ticket.seq)
    return Receipt(job, None if ticket.ended else fold.inbox.latest, repeated)


def _earlier(fold: Fold, order: Order, key: str) -> Receipt | None:
    """The submission that this one repeats, if any. Another that is still open is an error."""
    inbox, same = fold.inbox, _with_key(fold, key)
    if same and (order.key is not None or not same.ended or not _applies_again(fold, order)):
        if order.fresh and order.key is None and same != inbox.tickets[-1]:
            warn(
                f"Thread {fold.thread_id!r} had this input earlier, so it was taken for a repeat and did "
                "not run. To run it again, give the submission a key of its own."
            )
        return _receipt(fold, same, repeated=True)
    if inbox.open and not order.continues:
        raise ThreadBusyError(
            f"Thread {fold.thread_id!r} has another submission that has not ended. Wait for it, or cancel it."
        )
    is_last_word = inbox.tickets and inbox.tickets[-1].ended == fold.seq
    if order.continues and (inbox.open or (is_last_word and is_finished(fold))):
        return _receipt(fold, inbox.tickets[-1], repeated=True)
    return None


def variable_of(name: str) -> str:
    """A name may follow its module's, as in `flow:agent`."""
    return name.rpartition(":")[2]


def _applies_again(fold: Fold, order: Order) -> bool:
    """Whether it is a plain resume, an answer that the thread waits for, or input that never ran."""
    if order.fresh:
        unused = _unused_input(fold)
        return bool(unused and unused.key == _key(order) and fold.end and fold.end.verdict == "failed")
    if order.checkpoint or not order.answering:
        return order.continues
    if resuming._by_id(order.input.resume):
        return any(ids.public_id(fold.seed, key) in order.input.resume for key in resuming._open_keys(fold))
    return bool(resuming._open_keys(fold)) or _at_breakpoint(fold)


def is_finished(fold: Fold) -> bool:
    """Whether there is nothing to continue."""
    return bool(fold.end and fold.end.status == "done" and not _unused_input(fold))


def _at_breakpoint(fold: Fold) -> bool:
    return bool(fold.root.tasks and fold.end and fold.end.status == "paused")


def _unused_input(fold: Fold) -> Submission | None:
    """New input that was cancelled or refused before it ran, if nothing has happened since."""
    tickets, latest, taken = fold.inbox
    return latest if latest and latest.fresh and not taken and tickets[-1].ended == fold.seq else None


def _submission(fold: Fold, order: Order, key: str) -> Submission:
    last, thread = fold.inbox.latest, fold.thread_id
    unused = _unused_input(fold) if order.continues else None
    can_open = order.input is not None and not order.answering
    if not (can_open or unused or fold.root.checkpoint):
        raise ResumeError(f"Thread {thread!r} has never run, so there is nothing to continue.")
    if order.fresh and fold.root.tasks and not (order.restart or order.checkpoint):
        raise ResumeError(
            f"Thread {thread!r} is unfinished. Resume it, choose another thread, or drop its pending work "
            "with restart=True (--restart)."
        )
    if not (graph := order.graph or (last and last.graph)):
        raise ResumeError(f"Thread {thread!r} was never submitted, so name its graph with name= (--target).")
    queue = order.queue or (last.queue if last and not order.fresh else DEFAULT_QUEUE)
    followed = last if order.config is None and not order.fresh else None
    config = followed.config if followed else _stored_config(order.config)
    kept = arguments_of(unused or followed)
    keywords = {name: kept[name] for name in kept if unused or name == "context"} | {
        **(order.arguments or {})
    }
    arguments = _without_secrets(keywords) if keywords else None
    limits = {**(unused.limits if unused else {}), **(order.limits or {})}
    if unused:
        return Submission(key, graph, queue, True, unused.input, config, limits, arguments, unused.checkpoint)
    input = order.input
    if order.answering and not order.checkpoint:
        input = dataclasses.replace(input, resume=addressed(fold, input.resume, may_repeat=True))
    return Submission(
        key, graph, queue, order.fresh, _encode(input), config, limits, arguments, order.checkpoint
    )


def arguments_of(submission: Submission | None) -> dict[str, Any]:
    return decode(submission.arguments) if submission and submission.arguments else {}


def addressed(fold: Fold, answer: Any, *, may_repeat: bool) -> Any:
    """The answer under its question's id, so that it cannot reach one that is asked later.

    With `may_repeat`, the answer that a question has had already passes, and only continues the thread.
    """
    thread, by_id = fold.thread_id, resuming._by_id(answer)
    if not (by_id or resuming._open_keys(fold) or _at_breakpoint(fold)):
        raise ResumeError(
            f"Thread {thread!r} has no open question, so this answer did not act. "
            "Someone else may have answered first."
        )
    answers = resuming.address(fold, answer, warn, was_paused=bool(fold.end and fold.end.status == "paused"))
    if answers is None and not may_repeat:
        raise ResumeError(
            f"That question on thread {thread!r} has been answered already, so this did not act."
        )
    return {ids.public_id(fold.seed, key): answer for key in answers} if answers and not by_id else answer


def _stored_config(given: Mapping[str, Any] | None) -> bytes:
    config = merge_configs(given)
    config["configurable"].pop("checkpoint_id", None)  # it applies once, so it is kept apart
    if not config["configurable"].get("checkpoint_ns"):
        config["configurable"].pop("checkpoint_ns", None)
    names = [name for name in config["configurable"] if name in PLACE or str(name).startswith("__")]
    if refused := [*(config.keys() - _STORED_CONFIG), *names]:
        raise ValueError(f"A submission's config cannot hold {listed(refused)}.")
    recursion_limit(config)
    max_concurrency(config)
    return _without_secrets(config)


def _without_secrets(settings: Mapping[str, Any]) -> bytes:
    if secret_values({"configurable": settings}):
        raise ValueError(
            "A submission's settings are stored in the journal, and this one holds a secret. "
            "Give it to the workers in their environment instead."
        )
    return _encode(dict(settings))


def close(backend: Backend, job: Job, verdict: str, error: dict[str, Any] | None = None) -> Program[None]:
    """End a submission that no run has ended, if it is still open. This needs the thread's lease."""

    def write(log: Log) -> Program[None]:
        yield from ()
        fold = log.fold
        if not job.is_open(fold):
            return
        if fold.end and not fold.inbox.taken:  # the thread is left as the submission found it
            log.end(End(fold.end.status, error or fold.end.error, verdict=verdict))
        else:
            log.end(End("failed" if error else "stopped", error, verdict=verdict))

    return holding(backend, job.thread_id, write)
