"""What the drill and a replay hand back, and the fix for each kind of finding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from retoma._common.secrets import redact

_FIXES = {
    "file-outside-effect": "Move the write into a function marked @effect.",
    "connection-outside-effect": "Move the call into a function marked @effect.",
    "process-outside-effect": "Start the process in a function marked @effect.",
    "unreturned-mutation": "Build a new value, and return it from a node under that key.",
    "untracked-value": "Pass it through context=, or rebuild it in the node when it is missing.",
    "effect-repeated": "Keep timestamps and random values out of its arguments, produce them in an "
    "effect, or identify the call with key=.",
    "state-differs": "Read clocks, random values and anything else from outside the state in an @effect.",
    "resume-failed": "Let the node depend only on its state, its context and the results of its effects.",
    "run-failed": "Give the drill an input and answers with which the graph can finish.",
}
_OR_FINISH = "or let the thread finish on the earlier code."
_REPLAY_FIXES = {
    "prompt-differs": f"If that is not meant, keep the prompt as it was, {_OR_FINISH}",
    "arguments-differ": f"Keep the arguments as they were, produce what varies in an effect, {_OR_FINISH}",
    "new-call": f"If an effect was renamed, give it aliases=. Otherwise call it later on, {_OR_FINISH}",
    "call-dropped": f"Keep the call where it was, {_OR_FINISH}",
    "question-differs": f"Keep the question as it was, {_OR_FINISH}",
    "route-differs": f"If that is not meant, restore the edge or the router, {_OR_FINISH}",
    "state-differs": "If the code is unchanged, read clocks, random values and anything else from outside "
    "the state in an @effect. If the state has a new shape, add a migration.",
    "missing-node": "If it was renamed, say so with renamed=.",
    "state-unfit": "Use renamed= for a key that has a new name, and a migration for any other change.",
    "network-blocked": "Move the call into a function marked @effect, or allow the network.",
    "not-replayed": f"Give it a record, with @effect or durable_models=True, {_OR_FINISH}",
    "replay-failed": "If it needs the run's context or config, pass those to the replay.",
    # The engine's own message says what to do:
    "missing-migration": "",
    "newer-thread": "",
    "resume-in-doubt": "",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that a crash would repeat, lose or change. `node` is `outer/inner` in a subgraph."""

    code: str
    node: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.code} in {self.node!r}: {self.message} {self.fix}"


def finding(code: str, node: str, message: str) -> Finding:
    return Finding(code, node, message, _FIXES[code])


@dataclass(frozen=True, slots=True)
class NodeReport:
    """What happened to one node, summed over all the stops."""

    tasks: int
    """How many tasks it had in the undisturbed run."""
    reused: int
    """Tasks that had finished at a stop, and whose results came from the journal."""
    ran_again: int
    """Tasks that a stop cut off, and that started again from their first line."""
    effects_reused: int
    """Effects that returned their recorded result when it started again."""
    in_doubt: tuple[str, ...]
    """The names of its effects that had started at some stop, and not finished."""
    state_differs: bool
    """Whether a resumed run ended in another state, and parted from the undisturbed one here."""


@dataclass(frozen=True, slots=True)
class DrillReport:
    findings: tuple[Finding, ...]
    nodes: Mapping[str, NodeReport]
    boundaries: int
    """The places at which the undisturbed run could have been stopped."""
    stops: int
    """How many of them were tried."""
    notes: tuple[str, ...] = ()
    """What the drill could not cover, or could not compare."""

    @property
    def ok(self) -> bool:
        return not self.findings

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"Stopped and resumed at {self.stops} of {self.boundaries} boundaries."
        yield from self.notes
        yield from map(str, self.findings or ["No findings."])


@dataclass(frozen=True, slots=True)
class ReplayFinding(Finding):
    """Where new code parts from what a thread recorded."""

    diff: str = ""

    def __str__(self) -> str:
        return f"{Finding.__str__(self).rstrip()}\n{self.diff}".rstrip()


def replay_finding(code: str, node: str, message: str, diff: str = "") -> ReplayFinding:
    return ReplayFinding(code, node, message, _REPLAY_FIXES[code], diff)


@dataclass(frozen=True, slots=True)
class ReplayReport:
    thread_id: str
    findings: tuple[ReplayFinding, ...]
    """The first difference; and then what a resume would meet, if that is something else."""
    steps: int
    """How many finished steps were compared, those of subgraphs included."""
    notes: tuple[str, ...] = ()
    """What could not be replayed."""

    @property
    def ok(self) -> bool:
        return not self.findings

    @property
    def complete(self) -> bool:
        """Whether all was replayed. If not, `notes` say what `ok` does not vouch for."""
        return not self.notes

    def __str__(self) -> str:
        extent = "" if self.complete else ", but not all of it"
        head = f"Replayed {self.steps} steps of thread {self.thread_id!r}{extent}."
        return "\n".join([head, *self.notes, *map(str, self.findings or ["No findings."])])


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {redact(str(error)):.300}".rstrip(".: ")
