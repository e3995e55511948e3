"""The records of a journal. Their names and their fields' names are the storage format; see `rows`.

A run reads like this, where a step's only task shares its record with the step:

    Begin
    Step                                   the input
    Step                                   a checkpoint, and the tasks that come next
      EffectStarted, EffectFinished ...    inside those tasks
      Done, Done                           each task, as it finishes
    Step
    End

A *frame* is the state of one graph: 0 is the root, and a subgraph's is the sequence number of the record
that opened it. Tasks are numbered within their frame. A *key* names a task, an effect or a question
within its thread, and is the same on every restart. Users' values appear only as bytes from the codec.
"""

# Not `from __future__ import annotations`: a named tuple compiles each such text, which slows the import.
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

ROOT = 0
CANCELLED = "cancelled"  # a verdict of `End`
MIGRATION = "migration"  # the source of a step that brings a frame up to its graph; see `_engine.versions`

Patch: TypeAlias = bytes | Sequence[tuple[int, int, bytes]]
"""A whole encoded value, or splices that make it from the stored value of the same state key."""

Write: TypeAlias = tuple[str, Patch, bool]
"""A state key, the value that a task wrote to it, and whether that was an `Overwrite`."""

Change: TypeAlias = Patch | int | None
"""What a step made of a key: a patch, None for a removal, or a rule below to derive it from the writes."""
TAKE = 0  # the overwriting write, or else the last
EXTEND = 1  # the old list or string, followed by each write
PUSH = 2  # the old list, with each write as one more element

Target: TypeAlias = str | tuple[str, bytes, bytes | None]
"""A node to run on the state; or a node, its own input and its timeout."""

Carried: TypeAlias = tuple[Target, Sequence[Write] | None, Sequence[Target]]
"""A pending task's own target, its writes, and the targets that it has chosen."""

Prompted: TypeAlias = tuple[Patch, int, bool]
"""A prompt; the record whose prompt that is a patch on, or 0; and whether it takes that one's place."""

Asked: TypeAlias = tuple[str, bytes, bytes]
"""A question's key, value and response schema."""


class Submission(NamedTuple):
    """A run that a worker or a server is asked to make. It is a field of `End`."""

    key: str  # the same for a repeat
    graph: str  # a name to look up among a worker's graphs, never to import
    queue: str
    fresh: bool
    input: bytes | None  # what `invoke` is to be given
    config: bytes
    limits: dict[str, float | None]
    arguments: bytes | None = None  # more keywords of `invoke`
    checkpoint: str | None = None  # the one to go back to first
    stream_modes: Sequence[str] = ()  # those whose chunks are to be stored
    stream_subgraphs: bool = False


class Claim(NamedTuple):
    """The run is a turn at the open submission. It is a field of `Begin`."""

    outputs: str | Sequence[str] | None = None  # only in format 1, whose `Begin` has none
    progress: Sequence[int] = ()  # changes whenever a task finishes
    crashes: int = 0  # of the turns just before it, with no task finished in between


class Begin(NamedTuple):
    """A run, or an edit, took the thread."""

    metadata: dict[str, Any]
    durability: str
    fresh: bool = False  # it brings new input
    budget: dict[str, float] | None = None
    target: str | None = None  # where the command line found the graph
    turn: Claim | None = None
    outputs: str | Sequence[str] | None = None  # the state key that is the graph's output, or those in it


class End(NamedTuple):
    """The run let go of the thread. A `Begin` with no `End` is a crash."""

    status: str
    error: dict[str, Any] | None = None
    submission: Submission | None = None  # with the status "queued": no run ended, and one is asked for
    verdict: str | None = None  # closes the open submission from outside a run: cancelled, failed or void
    shown: dict[str, Patch | None] | None = None  # what the finished tasks of an unfinished step change


class Step(NamedTuple):
    """A checkpoint: how the frame's values changed, and what runs next."""

    frame: int = ROOT
    source: str = "loop"  # or "input", "update" for an edit, or MIGRATION
    step: int = 0
    changes: Mapping[str, Change] = {}  # if there are none, each of `task_writes` is taken as it is
    next: Sequence[Target | int] = ()  # a number carries that task over from the step before
    task_writes: Sequence[Write] | None = None  # those of the step's only task, in place of a `Done`
    joins: Sequence[tuple[str, Sequence[str], Sequence[str]]] = ()  # target, sources, those seen
    deferred: Sequence[str] = ()
    at_breakpoint: bool = False  # the run must stop before the next tasks
    input: Sequence[Write] | None = None  # the writes of the START task in `next`
    writers: Sequence[str] | None = None  # the nodes that an edit stands in for
    hidden: bool = False  # left out of history, unless the run ends here
    includes_finished: bool = False  # `changes` has the writes of the finished tasks that it carries over
    reduced: Sequence[str] | None = None  # the keys that have a reducer, if that is news
    answers: Sequence[str] = ()  # an edit came with the answers to these questions, and falls with them
    started: int | None = None  # when the task of `task_writes` began, unless `Started` has said
    version: int | None = None  # the graph's, if that is news; a frame starts at 1
    carried: Mapping[int, Carried] = {}  # by number, the tasks that a migration has changed


class Started(NamedTuple):
    """These tasks have each begun an attempt. It rides along with other records, and costs no commit."""

    tasks: Sequence[tuple[int, int, int]]  # frame, task, time in µs


class Done(NamedTuple):
    """A task finished, or its node did and its routers have yet to."""

    frame: int = ROOT
    task: int = 0
    writes: Sequence[Write] | None = None  # None when an earlier `Done` has them
    goto: Sequence[Target] = ()
    routed: bool = True
    for_parent: bytes | None = None  # commands for the parent graph
    started: int | None = None  # when it began, unless `Started` has said


class Failed(NamedTuple):
    """An attempt of a task, or of something inside it, ended without a result."""

    frame: int
    task: int
    key: str
    name: str
    outcome: str  # retry, failed, handled (by the error handler), rejected (by a reducer) or paused
    error: dict[str, Any] | None
    retry_at: float | None = None
    attempt: int = 0  # its number, if it is retried


class Paused(NamedTuple):
    """A task waits on these questions, its subgraphs' included."""

    frame: int
    task: int
    questions: Sequence[Asked]
    until: float | None = None  # when it can go on without an answer, because a sleep or a back-off ends


class Answered(NamedTuple):
    key: str
    answer: bytes | None  # None takes back one that did not fit
    event: str | None = None  # the name that `wait_for` waited for
    number: int = 0  # of the event that it took
    salt: str = ""  # of the thread that this event was sent to; a copy has events of its own
    timed_out: str | None = None  # "default" if that is the answer, or "error" if the node gets one


class Waiting(NamedTuple):
    """A task began a sleep, a question with a deadline, or a wait for an event. A restart adds none."""

    frame: int
    task: int
    key: str
    kind: str  # sleep, question or event
    until: float | None = None  # by the journal's clock
    event: str | None = None
    value: bytes | None = None  # what is asked
    default: bytes | None = None
    length: float = 0.0  # of a sleep, as it was given, to know the call again
    site: str = ""  # and where in the code it was called


class Waited(NamedTuple):
    """A task stopped waiting in place."""

    frame: int
    task: int
    key: str | None  # the sleep, if that is over
    seconds: float = 0.0  # in which the whole run only waited, and that no earlier record has


class EffectStarted(NamedTuple):
    frame: int
    task: int
    key: str
    name: str
    parent: str  # the key of the task or effect that called it
    model_call: bool
    is_task: bool = False  # an `@task`, whose result is also an update in streams
    meaning: str = ""  # a digest of its arguments that is the same however they were spelled
    origin: Sequence[str] = ()  # which function was called; see `_running.identity.Origin`
    has_key: bool = False  # `key=` chose what identifies it
    prompt: Prompted | None = None  # of a chat model; see `prompts`


class EffectFinished(NamedTuple):
    frame: int
    task: int
    key: str
    result: Any  # bytes, except in a run that has no journal
    changed_arguments: bool = False  # it wrote into one, which a restart will not see
    sent: bytes | None = None  # the writes to the state that it made in mid-call


class Usage(NamedTuple):
    frame: int
    task: int
    key: str
    input_tokens: int
    output_tokens: int
    usd: float | None
    model: str | None


class Opened(NamedTuple):
    """A task called a subgraph."""

    frame: int
    task: int
    key: str  # of this call; the subgraph's tasks extend it
    caller: str  # the key of the task or effect that made it
    input: str  # a digest, to know the call again on replay
    suffix: str  # what follows the task in the subgraph's namespace
    name: str | None  # the namespace of a subgraph that keeps its state across calls
    metadata: dict[str, Any]
    position: int | None = None  # that of the earlier call which it replaces, if it replaces one
    keeps_steps: bool = True  # otherwise it gets no frame
    graph: str = ""  # the name of the graph
    marks: Mapping[str, str] | None = None  # see `_engine.subgraph_marks`


class Amended(NamedTuple):
    """Values of the current checkpoint turned out to have been mutated."""

    frame: int
    changes: Mapping[str, Any]  # patches; a rule would have no writes to follow


class Restored(NamedTuple):
    """The thread's whole state is replaced: by its past, or in place, as when the past is pruned."""

    state: bytes
    origin: str | None  # the checkpoint travelled to, which is forked; None makes no checkpoint
    hidden: bool = False
    undoes: int = 0  # for a rollback, the first of the records that history passes over


class Warned(NamedTuple):
    """A warning about the thread, kept for whoever looks at it later."""

    message: str
    node: str | None = None


class InputChanged(NamedTuple):
    """A restarted task went on with a subgraph call, although it now gave that call another input."""

    frame: int
    task: int
    key: str


class Charged(NamedTuple):
    """A subgraph call that has a budget of its own spent this much more."""

    frame: int
    task: int
    key: str
    model_calls: int = 0
    tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0
    steps: int = 0


class Skipped(NamedTuple):
    """Stands for a record of a later release, which that release has marked as safe to pass over."""

    kind: str
    fields: Any


Record: TypeAlias = (
    Begin
    | End
    | Step
    | Started
    | Done
    | Failed
    | Paused
    | Answered
    | Waiting
    | Waited
    | EffectStarted
    | EffectFinished
    | Usage
    | Opened
    | InputChanged
    | Charged
    | Amended
    | Restored
    | Warned
    | Skipped
)
