"""From the runs of a drill to its report: what went otherwise, and which node is the cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from retoma._common.reporting import listed
from retoma._common.secrets import redact
from retoma._journal.codec import decode, fingerprint
from retoma.constants import START
from retoma.diagnostics._report import DrillReport, Finding, NodeReport, error_text, finding
from retoma.diagnostics._stops import Stop
from retoma.diagnostics._trial import Trial, open_questions
from retoma.diagnostics._watch import Attempt
from retoma.errors import BudgetExceededError


class Verdict:
    def __init__(self, undisturbed: Trial) -> None:
        self._ending, self._results = undisturbed.ending(), _results(undisturbed)
        self._expected = {attempt.key: attempt for attempt in undisturbed.watch.attempts}
        self._nodes = {key: a.node for key, a in self._expected.items() if not a.is_router}
        self._findings: dict[tuple[str, ...], Finding] = {}
        self._suspects: dict[str, set[str]] = {}  # by key, the parallel nodes of which one mutated it
        self._mutators: dict[str, str] = {}
        self._reused, self._ran_again, self._effects_reused = Counter[str](), Counter[str](), Counter[str]()
        self._in_doubt: set[tuple[str, str]] = set()
        self._differing: set[str] = set()
        self._notes: dict[str, None] = {}
        self._stops = 0
        self.observe(undisturbed)
        self._check_coverage(undisturbed)

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects.keys() - self._mutators.keys())

    def observe(self, trial: Trial, *, serial: bool = False) -> None:
        """Take what a run shows by itself."""
        self._add(trial.watch.findings)
        for attempt, key, certain in trial.watch.mutations():
            if certain or serial:
                self._mutators.setdefault(key, attempt.node)
                who = "Its router" if attempt.is_router else "It"
                self._add([_mutation(attempt.node, who, key)], key)
            else:
                self._suspects.setdefault(key, set()).add(attempt.node)

    def compare(self, stop: Stop, trial: Trial) -> None:
        """Take a run that was resumed at `stop`."""
        self.observe(trial)
        self._count(stop, trial)
        if isinstance(trial.error, BudgetExceededError):
            self._notes["Some resumed runs used up the graph's budget, and were not compared."] = None
        elif trial.error:
            message = f"After a resume it failed with {error_text(trial.error)}."
            self._blame(_failed(trial), "resume-failed", message)
        elif (ending := trial.ending()) != self._ending:
            keys = sorted({key for key, _ in ending.items() ^ self._ending.items()})
            self._explain_difference(trial, keys)

    def report(self, boundaries: int) -> DrillReport:
        for key in self._suspects.keys() - self._mutators.keys():
            for node in sorted(self._suspects[key]):
                self._add([_mutation(node, "It, or a node that ran beside it,", key)], key)
        nodes = {
            node: NodeReport(
                tasks,
                self._reused[node],
                self._ran_again[node],
                self._effects_reused[node],
                tuple(sorted(effect for owner, effect in self._in_doubt if owner == node)),
                node in self._differing,
            )
            for node, tasks in Counter(self._nodes.values()).items()
        }
        return DrillReport(tuple(self._findings.values()), nodes, boundaries, self._stops, tuple(self._notes))

    def _add(self, findings: Iterable[Finding], about: str = "") -> None:
        for found in findings:
            self._findings.setdefault((found.code, found.node, about), found)

    def _check_coverage(self, trial: Trial) -> None:
        if trial.error:
            culprit = _failed(trial)
            message = f"The undisturbed run failed with {error_text(trial.error)}, so no stop was tried."
            self._add([finding("run-failed", culprit.node if culprit else START, message)])
        elif questions := open_questions(trial.fold()):
            asked = redact(f"{next(iter(questions.values()))!r:.200}")
            self._notes[f"No answer was left for the question {asked}, so nothing after it was drilled."] = (
                None
            )
        elif trial.unused:
            self._notes[f"The graph never asked for the last {len(trial.unused)} of the answers."] = None

    def _count(self, stop: Stop, trial: Trial) -> None:
        self._stops += 1
        ran = {attempt.key for attempt in trial.watch.attempts}
        self._reused.update(self._nodes[key] for key in (stop.finished - ran) & self._nodes.keys())
        self._ran_again.update(self._nodes[key] for key in stop.pending & ran & self._nodes.keys())
        self._in_doubt.update((self._nodes[key], name) for key, name in stop.in_doubt if key in self._nodes)
        for attempt in trial.watch.attempts:
            self._effects_reused[attempt.node] += attempt.effects_reused

    def _explain_difference(self, trial: Trial, keys: list[str]) -> None:
        last = {attempt.key: attempt for attempt in trial.watch.attempts}
        changed = (a for a in trial.watch.attempts if last[a.key] is a and self._is_unexpected(a))
        culprit = next(changed, None)
        mutators = {self._mutators[key] for key in keys if key in self._mutators}
        if culprit is None and mutators:  # the stop lost a mutation, which has its own finding
            self._differing |= mutators
            return
        if culprit:
            self._differing.add(culprit.node)
        results = _results(trial)
        if any(self._results.get(key, result) != result for key, result in results.items()) and not (
            culprit and self._missing(culprit)
        ):
            # The world answered otherwise the second time, as a model does. That is no fault of the graph.
            self._notes["Some effects gave other results when called anew, so the state differed."] = None
        else:
            self._blame(culprit, "state-differs", f"A resumed run ended with another {listed(keys)}.")

    def _is_unexpected(self, attempt: Attempt) -> bool:
        expected = self._expected.get(attempt.key)
        return expected is None or expected.result != attempt.result

    def _missing(self, attempt: Attempt) -> frozenset[str]:
        expected = self._expected.get(attempt.key)
        return expected.untracked - attempt.untracked if expected else frozenset()

    def _blame(self, culprit: Attempt | None, code: str, message: str) -> None:
        if culprit and (missing := self._missing(culprit)):
            code = "untracked-value"
            message = f"It needs the untracked {listed(sorted(missing))}, which a resume loses. {message}"
        self._add([finding(code, culprit.node if culprit else START, message)])


def _results(trial: Trial) -> dict[str, str]:
    return {key: fingerprint(decode(result)) for key, result in trial.effect_results().items()}


def _failed(trial: Trial) -> Attempt | None:
    """The innermost attempt that raised the run's error; or else the last, whose result was refused."""
    attempts = trial.watch.attempts
    return next((a for a in attempts if a.error is trial.error), attempts[-1] if attempts else None)


def _mutation(node: str, who: str, key: str) -> Finding:
    message = f"{who} changed {key!r} in place without returning it, so the change can be lost."
    return finding("unreturned-mutation", node, message)
