"""What all the tasks of one run share, its subgraphs' included: the journal, the budget and the brakes."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence, Set
from dataclasses import replace
from typing import Any

from retoma._common import clock
from retoma._common.locks import RLock
from retoma._common.reporting import issue_warning
from retoma._common.secrets import redact, secret_values
from retoma._io.drivers import Program, Request
from retoma._io.requests import Sleep
from retoma._journal.log import Log, RunOver
from retoma._journal.progress import Progress, Spent
from retoma._journal.records import Patch, Record, Warned
from retoma._running import budgets
from retoma._running.hooks import Hook
from retoma._running.stillness import Waiters
from retoma.budget import Budget
from retoma.errors import GraphDrained, StrictModeError
from retoma.retry._rules import describe
from retoma.runtime import RunControl

NAP_SECONDS = 0.05  # how often a sleeping task looks for a reason to stop


class Run:
    accepted = False  # something has been committed; until then, an error leaves the thread as it was
    over = False
    deserted = False  # its stream was closed while tasks were in flight, which stop as they would for a drain
    asks_again = False  # paused tasks run again although they have no answer; see `rules.asks_again`
    unsaved_steps = 0  # those that count against the budget, and that no journal counts
    shown: dict[str, Patch | None] | None = None  # for its `End`, if it stops in the middle of a step
    park_after: float | None = None  # a longer wait lets go of the thread; see `waiting`
    continued_at: float | None = None  # by the journal's clock, if the thread had waits
    ready: Set[str] = frozenset()  # the keys of those that could end by then
    _seed: str | None = None
    _waiters: Waiters | None = None
    _excused = _excused_until = 0.0

    def __init__(
        self,
        config: dict[str, Any],
        log: Log | None,
        durability: str,
        budget: Budget | None = None,
        control: RunControl | None = None,
        hooks: Sequence[Hook] = (),
        secrets: Sequence[str] = (),
    ) -> None:
        self.config = config
        self.log = log
        self.durability = durability
        self.budget = budget
        self.control = control or RunControl()
        self.hooks = hooks
        self.lock = log.lock if log else RLock()
        self.given_up: set[str] = set()  # the keys whose attempts ran out in this run
        self.warned: set[str] = set()
        self.acting: set[object] = set()  # running attempts of effects, and subgraphs that may race
        self._secrets = secrets
        self._doubts: set[str] = set()
        self._spent = Spent()  # used only where there is no journal
        self._began = time.time()

    @property
    def seed(self) -> str:
        if self.log:
            return self.log.fold.seed
        with self.lock:
            self._seed = self._seed or os.urandom(8).hex()
        return self._seed

    @property
    def is_rehearsal(self) -> bool:
        return any(hook.is_rehearsal for hook in self.hooks)

    @property
    def spent(self) -> Spent:
        return self.log.fold.spent if self.log else self._spent

    def note(self, record: Record, progress: Progress) -> None:
        """Record something about a task: in the journal, or else just for the length of this run."""
        for hook in self.hooks:
            hook.noted(record)
        if self.log:
            self.log.append(record)
        else:
            with self.lock:
                progress.take(record)
                self._spent.take(record)

    def commit(self, *, urgent: bool = False, may_lag: bool = False) -> Request | None:
        """Send the records so far, as the durability says. The result is to be waited on, if any."""
        self.accepted = True
        if self.log is None or self.durability == "exit":
            return None
        sent = self.log.flush(may_lag)
        if urgent or self.durability == "sync":
            return sent
        self.log.backend.hurry()
        return None

    def warn(self, message: str, node: str | None = None) -> None:
        """Tell the program now, and whoever looks at the thread later."""
        self.keep_warning(message, node)
        if not self.is_rehearsal:
            issue_warning(message)

    def keep_warning(self, message: str, node: str | None) -> None:
        """Put a warning in the journal, once for each run."""
        if self.log is None or self.over or message in self.warned:
            return
        self.warned.add(message)
        self.log.append(Warned(redact(message, self.known_secrets()), node))  # it may quote a value

    def doubt(self, message: str, node: str | None, *, strict: bool) -> None:
        """Say that what comes next may repeat, misdirect or drop work: in a warning, or by stopping."""
        if strict:
            raise StrictModeError(
                f"{message} The run stopped before that, because the graph has strict=True. "
                "To go on regardless, resume the thread without strict."
            )
        if message not in self._doubts:  # a loop gets one warning, and not one for each turn
            self.warn(message, node)
            self._doubts.add(message)

    def describe(self, error: BaseException) -> dict[str, Any]:
        return describe(error, known=self.known_secrets())

    def known_secrets(self) -> list[str]:
        return [*secret_values(self.config), *self._secrets]

    def check_budget(self, about_to: budgets.AboutTo = None) -> None:
        if self.budget is None:
            return
        spent = self.spent
        if self.unsaved_steps:
            spent = replace(spent, steps=spent.steps + self.unsaved_steps)
        budgets.check(self.budget, spent, time.time() - self._began - self._excused, about_to)

    def check_drain(self) -> None:
        if (reason := self.control.drain_reason) is not None:
            raise GraphDrained(reason)
        if self.deserted:
            raise GraphDrained("its stream was closed")

    def now(self) -> Program[float]:
        """By the journal's clock."""
        return (yield from self.log.backend.read(self.log.backend.now)) if self.log else clock.local_now()

    def parks(self, seconds: float) -> bool:
        return self.park_after is not None and self.log is not None and seconds > self.park_after

    @property
    def waiters(self) -> Waiters:
        with self.lock:
            self._waiters = self._waiters or Waiters()
        return self._waiters

    def excuse(self, since: float) -> None:
        """Keep the time since then, in which every task only waited, from counting against the budget."""
        now = time.time()
        seconds = now - max(since, self._excused_until)
        self._excused += seconds
        self._excused_until = now

    def take_excused(self) -> float:
        """Those seconds, for a record that takes them off what was spent."""
        with self.lock:
            seconds, self._excused = self._excused, 0.0
        return seconds

    def sleep_until(self, moment: float) -> Program[None]:
        while (left := moment - time.time()) > 0:
            yield from self._nap(left)

    def check_still_wanted(self) -> None:
        """For work that is waiting: raise if there is now a reason to stop."""
        if self.over:
            raise RunOver("The run has ended.")
        self.check_drain()
        self.check_budget()

    def _nap(self, seconds: float) -> Program[None]:
        self.check_still_wanted()
        yield Sleep(min(seconds, NAP_SECONDS))
