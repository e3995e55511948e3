"""One run of a drill, on a journal of its own: from the input, or from a prefix of another's journal."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from retoma._common.clock import Clock, skipping_here
from retoma._io.drivers import Program
from retoma._journal import ids
from retoma._journal.backend import Lease
from retoma._journal.codec import decode, fingerprint
from retoma._journal.fold import Fold
from retoma._journal.log import Log, holding
from retoma._journal.reader import Entry, Reader
from retoma._journal.records import Answered, EffectFinished
from retoma.checkpoint._inside import saver_over
from retoma.checkpoint.memory import MemoryBackend
from retoma.diagnostics._skipping import skip_to_deadline
from retoma.diagnostics._watch import Watch
from retoma.graph._inside import as_program, parking, with_hook
from retoma.graph._runnable import Runnable
from retoma.types import Command


@dataclass(frozen=True, slots=True)
class Setup:
    """What all the runs of a drill share."""

    app: Runnable
    config: Mapping[str, Any]
    context: Any
    is_async: bool
    salt: str

    @property
    def thread_id(self) -> str:
        return str(self.config["configurable"]["thread_id"])

    def one_task_at_a_time(self) -> Setup:
        return replace(self, config={**self.config, "max_concurrency": 1})


class _SameThread(MemoryBackend):
    """A resumed thread keeps its salt, and so its task ids and idempotency keys. A plain copy would not."""

    def __init__(self, salt: str) -> None:
        super().__init__()
        self._salt = salt

    def acquire(self, lease: Lease) -> None:
        super().acquire(lease)
        journal = self._journals[lease.thread_id]
        lease.thread = journal.thread = journal.thread._replace(salt=self._salt)


class Trial:
    def __init__(self, setup: Setup, answers: list[tuple[str | None, Any]]) -> None:
        """Each answer comes with the key of the question that it was given to before, if it was."""
        self._setup, self.unused = setup, list(answers)
        self.given: list[tuple[str | None, Any]] = []
        self.error: BaseException | None = None
        self._known_results: Mapping[str, bytes] = {}
        self._backend = _SameThread(setup.salt)
        saver = saver_over(self._backend)
        self.watch = Watch()
        # A cache would answer for the nodes that are to run again.
        app = setup.app.copy({"checkpointer": saver, "cache": None, "debug": False})
        self._app = parking(app, math.inf, accepted_at=0.0)  # its answers are in time, however slow it is

    def start(self, input: Any) -> Program[None]:
        try:
            with skipping_here() as clock:
                yield from self._go_on(input, clock)
        except (Exception, SystemExit) as error:
            if self._reader() is None:  # the input was refused, so there is no run to report on
                raise
            self.error = error
        finally:
            self.watch.close()

    def _go_on(self, input: Any, clock: Clock) -> Program[None]:
        while True:
            yield from self._invoke(input)
            fold = self.fold()
            if not (fold.end and fold.end.status == "paused"):
                return
            questions = open_questions(fold)
            input = self._answer(fold, list(questions)) if questions else None  # None: a breakpoint
            if questions and input is None and not skip_to_deadline(clock, self._backend, fold.thread_id):
                return

    def resume(self, source: Trial, until: int) -> Program[None]:
        """Go on as a new process would, had `source` been killed after its record `until`."""

        def copy(log: Log) -> Program[None]:
            return self._backend.read(lambda: log.copy_from(source.reader(), until))

        yield from holding(self._backend, self._setup.thread_id, copy)
        answered = {e.record.key for e in self.entries() if isinstance(e.record, Answered)}
        self.unused = [(key, answer) for key, answer in self.unused if key not in answered]
        self._known_results = source.effect_results()
        yield from self.start(None)

    def _invoke(self, input: Any) -> Program[Any]:
        setup = self._setup
        app = with_hook(self._app, self.watch)
        return as_program(app, input, setup.config, {"context": setup.context}, is_async=setup.is_async)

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

    def _reader(self) -> Reader | None:
        return Reader.open(self._backend, self._setup.thread_id)

    def reader(self) -> Reader:
        reader = self._reader()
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
