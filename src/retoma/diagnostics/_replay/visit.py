"""One task of a replay, held against what it did when it was recorded.

The engine matches its calls and questions to the records, as in any restart. A call that has a result gets
it. At any other the task is stopped, by a pause, so that its siblings go on. Only when the task has ended
is it judged, since a call that ran beside the stopped one may have taken a record meanwhile.

On request, a call that the task is paused in is *entered*: its code runs, and is held to the same rules.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

from retoma._common.secrets import redact
from retoma._engine.loading import missing_node
from retoma._engine.task import FAILED, PAUSED, Task
from retoma._io.drivers import Program
from retoma._io.requests import Sleep
from retoma._journal.codec import decode_plain, to_plain
from retoma._journal.progress import Effect, Wait
from retoma._journal.reader import Reader
from retoma._running.effect import EffectCall
from retoma._running.identity import is_declared
from retoma._running.order import PARALLEL_SLEEP, FinishOrder
from retoma._running.questions import QuestionKeys
from retoma._running.run import NAP_SECONDS
from retoma._running.scope import Scope
from retoma._threads.prompts import ModelRequest, model_request
from retoma._threads.rules import is_sleeping
from retoma._threads.status import WaitKind
from retoma.diagnostics._replay import comparing
from retoma.diagnostics._replay.raising import rebuilt
from retoma.diagnostics._replay.recording import Ending, RecordedStep, RecordedTask
from retoma.diagnostics._report import error_text
from retoma.errors import GraphInterrupt, MigrationError, NewerThreadError
from retoma.graph import _durable_models

MISSING_NODE = "The thread has work for this node, which the graph does not have."
_RACE_SECONDS = 5.0


class Difference(NamedTuple):
    code: str
    message: str
    diff: str = ""
    node: str | None = None  # if it is not the one that was being looked at


class Visit:
    error: BaseException | None = None  # of its latest attempt
    has_given_up = False  # it would have made more attempts than it had
    skipped: str | None = None  # why it cannot be replayed
    unsure: str | None = None  # why a difference may be none of the code's doing
    is_excused = False  # something that it called has been stopped or found to differ
    refusal: Exception | None = None  # of the version of a subgraph that it called
    doubt: str | None = None  # what a real resume would warn of

    def __init__(self, task: Task, recorded: RecordedTask, step: RecordedStep, source: Reader) -> None:
        self.task, self.recorded, self.step = task, recorded, step
        self.unentered: dict[str, str] = {}  # by key, the subgraphs that it has yet to call
        self.inside: list[str] = []  # the calls that the cut is in
        self._source = source
        self._progress = recorded.progress
        self._raised = {key: list(errors) for key, errors in recorded.raised.items()}
        self._taken: set[str] = set()
        self._entered: set[str] = set()
        self._new_calls: list[tuple[EffectCall, bool]] = []  # with whether the node's own code made each
        self._found: Difference | None = None
        self._blocked: str | None = None
        self._got_an_error = False
        made_no_call = not (self._progress.effects or self._progress.subgraphs)
        if task.node.cache and recorded.ending is Ending.FINISHED and made_no_call:
            self.unsure = "its result may have come from the cache"
        if task.writes is not None:  # its node had finished, so only its routers run
            callers = {key: effect.parent for key, effect in self._progress.effects.items()}
            callers |= {key: key for key in (*self._progress.questions, *self._progress.waits)}
            self._taken = {key for key, caller in callers.items() if not caller.startswith(f"{task.key}r")}

    # While it runs

    def call(self, call: EffectCall, work: Program[Any], *, enter_paused: bool) -> Program[Any]:
        scope, effect = call.scope, self._progress.effects.get(call.key)
        self._taken.add(call.key)
        if errors := self._raised.get(call.key):
            self._raise(errors.pop(0))
        if effect and effect.status == "finished":
            if effect.changed_arguments:
                self.unsure = f"effect {effect.name!r} had written into its arguments"
            return (yield from work)
        if effect and effect.status == "failed" and call.key in self.recorded.errors:
            self._raise(self.recorded.errors[call.key])
        if enter_paused and self.recorded.ending is Ending.PAUSED and call.key in self.recorded.paused:
            self._entered.add(call.key)
            return (yield from work)

        is_own = _is_own(scope)
        if effect is None:
            self._new_calls.append((call, is_own))
        elif self.recorded.ending is Ending.FINISHED:
            self.skipped = f"its call of {effect.name!r} was cut off, and has no result"
        else:
            self.inside.append(effect.name)
        yield from self._let_others_catch_up(scope)
        stop(scope)

    def _let_others_catch_up(self, scope: Scope) -> Program[None]:
        """A pause would cut short the calls beside it, and only those tell whether it is past the cut."""
        if not _is_own(scope) and self.recorded.ending is not Ending.FINISHED and any(self._untaken()):
            yield from scope.part(FinishOrder).wait_for_all()

    def _raise(self, error: dict[str, Any]) -> NoReturn:
        self._got_an_error = True
        raise rebuilt(error)

    def ask(self, scope: Scope, key: str, value: Any, *, is_answered: bool) -> None:
        self._taken.add(key)
        before = self._progress.questions.get(key)
        if before is None and not is_answered:
            if self._is_before_the_cut(_is_own(scope)):
                old = [decode_plain(self._progress.questions[key]) for key in self._unasked()]
                message = "It asks a question that it did not ask before."
                self.differ("question-differs", message, comparing.diff(old, [to_plain(value)]))
        elif (
            before
            and key not in self.recorded.inherited
            and not scope.part(QuestionKeys).is_same(before, value)
        ):
            message = "It asks another question, which would get the answer that was meant for the old one."
            self.differ("question-differs", message, comparing.diff(decode_plain(before), to_plain(value)))
        if self._found or not is_answered:
            stop(scope)

    def sleep(self, scope: Scope, key: str) -> Program[None]:
        self._taken.add(key)
        wait = self._progress.waits.get(key)
        if wait and wait.ended:
            return
        if wait and self._had_lost_a_race(wait):
            yield from _until_given_up(scope)
        yield from self._let_others_catch_up(scope)
        if wait is None and self._is_before_the_cut(_is_own(scope)):
            self.differ("new-call", "It sleeps where it did not before.")
        elif wait and self.recorded.ending is Ending.FINISHED:
            self.skipped = "one of its sleeps was cut short"
        stop(scope)

    def _had_lost_a_race(self, wait: Wait) -> bool:
        ending = self.recorded.ending
        return ending is Ending.FINISHED or (
            ending is Ending.PAUSED and not is_sleeping(self._progress, wait)
        )

    def call_graph(self, name: str) -> None:
        """It calls a subgraph that has no record."""
        if self._is_before_the_cut(True):
            self.differ("new-call", f"It calls graph {name!r} where it did not before.")

    def block(self, deed: str) -> None:
        if self._is_before_the_cut(True):
            self._blocked = self._blocked or deed

    def differ(self, code: str, message: str, diff: str = "") -> None:
        self._found = self._found or Difference(code, message, diff)

    # What it has yet to do

    def _is_before_the_cut(self, is_own_worker: bool) -> bool:
        """Whether the recording would show what the task does now, had it done so then."""
        ending = self.recorded.ending
        if ending is Ending.FINISHED or (ending is Ending.PAUSED and is_own_worker):
            return True  # a pause ends the task, wherever its other workers are
        return self._first_omission() is not None

    @property
    def is_needed_by_a_resume(self) -> bool:
        """Whether a resume would run again the code that it has got to."""
        return self.recorded.ending is not Ending.FINISHED and self._is_before_the_cut(True)

    def _is_run(self, caller: str) -> bool:
        """Whether that code is a task's or an entered effect's. Other effects are served whole."""
        return caller.startswith((".", self.task.key, *self._entered))

    def _untaken(self) -> Iterator[tuple[str, Effect]]:
        for key, effect in self._progress.effects.items():
            if self._is_run(effect.parent) and key not in self._taken and key not in self.recorded.inherited:
                yield key, effect

    def _unasked(self) -> Iterator[str]:
        for key in self._progress.questions:
            asker, is_asked, _ = key.partition("?")
            is_own = is_asked and self._is_run(asker) and ">" not in asker.removeprefix(self.task.key)
            if is_own and key not in self._taken and key not in self.recorded.inherited:
                yield key

    def _first_omission(self) -> Difference | None:
        is_open = self.recorded.ending is not Ending.FINISHED
        for key, effect in self._untaken():
            if effect.status == "finished" or (is_open and key not in self.recorded.errors):
                return Difference("call-dropped", f"It no longer makes its recorded call of {effect.name!r}.")
        for key in self._unasked():
            message = "It no longer asks a recorded question, whose answer would be lost."
            return Difference(
                "question-differs", message, comparing.diff([decode_plain(self._progress.questions[key])], [])
            )
        for key, wait in self._progress.waits.items():
            # One that raced with other calls may be cancelled before it begins.
            is_due = wait.kind == WaitKind.SLEEP and PARALLEL_SLEEP not in key and self._is_run(key)
            if is_due and key not in self._taken and key not in self.recorded.inherited:
                return Difference(
                    "call-dropped", "It no longer makes a recorded sleep, so it would act early."
                )
        for key, name in self.unentered.items():
            if self._is_run(key):
                return Difference("call-dropped", f"It no longer makes its recorded call of graph {name!r}.")
        return None

    # When it has ended

    def judge(self) -> Difference | None:
        """Its first difference. It may turn out to be `skipped` instead."""
        if self._blocked:
            return Difference("network-blocked", f"It {self._blocked} outside any effect, which was blocked.")
        if self.skipped or self.is_excused:
            return None
        found = self._found or self._judge_new_calls()
        if found or self.skipped:
            return found
        ending, omission = self.recorded.ending, self._first_omission()
        if self.task.phase is FAILED or self.has_given_up:
            return self._judge_failure(self.task.error or self.error, omission)
        if omission is None and ending is Ending.FINISHED and self.task.phase is PAUSED:
            self.skipped = "it paused where the recording goes on"
        return omission

    def _judge_failure(self, error: BaseException | None, omission: Difference | None) -> Difference | None:
        before = self._progress.error if self.recorded.ending is Ending.FAILED else None
        is_as_before = before is not None and before["class"].rpartition(".")[2] == type(error).__name__
        if error is None or (is_as_before and omission is None) or not self._is_before_the_cut(True):
            return None
        if node := missing_node(error):
            return Difference("missing-node", MISSING_NODE, node=f"{self.task.name}/{node}")
        if isinstance(error, MigrationError | NewerThreadError):
            self.refusal = error
        elif self._got_an_error:
            self.skipped = "it needs more of a recorded error than its class and text"
        elif isinstance(error, KeyError) and set(map(str, error.args)) & self.task.graph.plan.untracked:
            self.skipped = f"it needs the untracked key {error}"
        else:
            return Difference("replay-failed", f"It failed with {error_text(error)}.")
        return None

    def _judge_new_calls(self) -> Difference | None:
        for call, is_own in self._new_calls:
            name, untaken = call.rules.name, dict(self._untaken())
            alike = [key for key, effect in untaken.items() if effect.name == name]
            if call.prompt and not alike:
                alike = [key for key, effect in untaken.items() if effect.model_call]
            if alike:
                return self._changed(call, alike[0])
            if not self._is_before_the_cut(is_own):
                continue
            if self.step.run.outputs is None and _durable_models.is_on(call.scope) and not is_declared(name):
                self.skipped = f"its call of {name!r} was made before such calls were journaled"
                return None
            old = [effect.name for effect in untaken.values() if effect.status == "finished"][:1]
            message = f"It calls {name!r}, which has no record" + (
                f", in place of {old[0]!r}." if old else "."
            )
            return Difference("new-call", message, comparing.diff(old, [_shown(call)]))
        return None

    def _changed(self, call: EffectCall, key: str) -> Difference:
        name, effect = call.rules.name, self._progress.effects[key]
        if call.prompt is None:
            message = f"It calls {name!r} with other arguments, so that call would be made again."
            old = f"{name}(...), known by the digest {effect.meaning or key}"
            return Difference("arguments-differ", message, comparing.diff(old, _shown(call)))
        start = self.recorded.starts.get(key)
        request = model_request(self._source, start) if start else None
        asked = ModelRequest(0, "", "", name, call.prompt(self.task.run.known_secrets())).prompt()
        message = f"It sends the model {name!r} another prompt, so that call would be paid for again."
        shown = comparing.diff(request.prompt() if request else "(the prompt was not kept)", asked)
        return Difference("prompt-differs", message, shown)


def _until_given_up(scope: Scope) -> Program[None]:
    """Give the code time to cancel a sleep, as it did when it was recorded."""
    for _ in range(round(_RACE_SECONDS / NAP_SECONDS)):
        if any(outer.closed for outer in scope.outwards()):
            return
        yield Sleep(NAP_SECONDS)


def _is_own(scope: Scope) -> bool:
    """A tool's code is its own, although LangChain may run it in another thread or asyncio task."""
    return scope.is_in_order() if scope.parent else scope.is_own_worker()


def _shown(call: EffectCall) -> str:
    args, keywords = call.arguments
    words = [*map(repr, args), *(f"{name}={value!r}" for name, value in keywords.items())]
    return redact(f"{call.rules.name}({', '.join(words)})", call.scope.task.run.known_secrets())


def stop(scope: Scope) -> NoReturn:
    """Pause with no question, whatever the code catches."""
    scope.halt()
    scope.pause([])
    raise GraphInterrupt(())
