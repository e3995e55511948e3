"""One run of a drill, on a journal of its own: from the input, or from a prefix of another's journal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from retoma._common.clock import Clock, skipping_here
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.codec import decode, fingerprint
from retoma._journal.fold import Fold
from retoma._journal.reader import Entry, Reader
from retoma._journal.records import Answered, EffectFinished
from retoma.diagnostics._sandbox import Sandbox, Setup
from retoma.diagnostics._skipping import skip_to_deadline
from retoma.diagnostics._watch import Watch
from retoma.graph._inside import parking
from retoma.types import Command


class Trial(Sandbox):
    def __init__(self, setup: Setup, answers: list[tuple[str | None, Any]]) -> None:
        """Each answer comes with the key of the question that it was given to before, if it was."""
        self.watch = Watch()
        super().__init__(setup, self.watch)
        self.unused = list(answers)
        self.given: list[tuple[str | None, Any]] = []
        self.error: BaseException | None = None
        self._known_results: Mapping[str, bytes] = {}
        self._app = parking(self._app, math.inf, accepted_at=0.0)  # so its answers are never late

    def start(self, input: Any) -> Program[None]:
        try:
            with skipping_here() as clock:
                yield from self._go_on(input, clock)
        except (Exception, SystemExit) as error:
            if self.open() is None:  # the input was refused, so there is no run to report on
                raise
            self.error = error
        finally:
            self.watch.close()

    def _go_on(self, input: Any, clock: Clock) -> Program[None]:
        while True:
            yield from self.invoke(input)
            fold = self.fold()
            if not (fold.end and fold.end.status == "paused"):
                return
            questions = open_questions(fold)
            input = self._answer(fold, list(questions)) if questions else None  # None: a breakpoint
            if questions and input is None and not skip_to_deadline(clock, self._backend, fold.thread_id):
                return

    def resume(self, source: Trial, until: int) -> Program[None]:
        """Go on as a new process would, had `source` been killed after its record `until`."""
        yield from self.copy_prefix(source.reader(), until)
        answered = {e.record.key for e in self.entries() if isinstance(e.record, Answered)}
        self.unused = [(key, answer) for key, answer in self.unused if key not in answered]
        self._known_results = source.effect_results()
        yield from self.start(None)

    def _answer(self, fold: Fold, questions: list[str]) -> Command[Any] | None:
        for key in questions:
            effect, is_doubt, _ = key.partition("?doubt")
            if is_doubt:  # as a person would, who looked and found that it had happened
                result = self._known_results.get(effect)
                return _reply(fold, key, "retry" if result is None else {"result": decode(result)})
        if not self.unused:
            return None
        index = next((n for n, (key, _) in enumerate(self.unused) if key in questions), 0)
        asked, answer = self.unused.pop(index)
        key = asked if asked is not None and asked in questions else questions[0]
        self.given.append((key, answer))
        return _reply(fold, key, answer)

    # What its journal says

    def reader(self) -> Reader:
        reader = self.open()
        assert reader is not None
        return reader

    def fold(self) -> Fold:
        return self.reader().fold_until()

    def entries(self) -> list[Entry]:
        return list(self.reader().entries(Fold(self._setup.thread_id, self._setup.salt)))

    def effect_results(self) -> dict[str, bytes]:
        return {e.record.key: e.record.result for e in self.entries() if isinstance(e.record, EffectFinished)}

    def ending(self) -> dict[str, str]:
        """A fingerprint of each key of the final state, and of the questions that are left open."""
        fold = self.fold()
        values = {key: decode(data) for key, data in fold.root.values.items()}
        values["__interrupt__"] = list(open_questions(fold).values())
        return {key: fingerprint(value) for key, value in values.items()}


def open_questions(fold: Fold) -> dict[str, Any]:
    tasks = fold.root.tasks.values()
    return {key: decode(value) for task in tasks for key, value, _ in fold.open_questions(task)}


def _reply(fold: Fold, key: str, answer: Any) -> Command[Any]:
    return Command(resume={ids.public_id(fold.seed, key): answer})
